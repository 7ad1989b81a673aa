# Seeds, and the K by m grid on each seed's dense model. From the checkout, with its environment active:
#   wandb sweep sweeps/qpm_grid.yaml
#   wandb agent SWEEP_ID    (once for each GPU: a run takes one that is free. All agents must see the same runs/ folder.)
name: qpm-grid
project: conceptlight
program: train.py
method: grid
metric:
  name: monoqpm/aps_fuzziness
  goal: minimize
parameters:
  seeds:
    values: [0, 1, 2]
  n_features:
    values: [20, 30, 40, 50]
  n_per_class:
    values: [2, 3, 4, 5]
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - sweep
  - --config=cub_qpm.yaml  # Add any of fit's options here, such as --data.root=DIR.
  - ${args}
