# Goes after a recipe, to train one model on many GPUs:  fit --config cub_qpm.yaml --config many_gpus.yaml
# Each GPU gets the recipe's whole batch, and the learning rates grow to match. That is not the published recipe, and
# another number of GPUs makes another run.
scaling:
  factor: devices
  warmup_share: 0.05
trainer:
  sync_batchnorm: false  # each GPU normalises as many images as the recipe does, and exchanges only gradients
