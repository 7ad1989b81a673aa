# Laid over a shipped config, this makes every stage take about a second.
data:
  image_size: 32
  batch_size: 8
backbone:
  name: resnet10t
  pretrained: false
  unstrided_stages: 1
  options: {channels: [8, 12, 16, 24], stem_width: 8}
dense: {epochs: 2, min_steps: 1}
assign: {n_features: null, n_per_class: null, restarts: 1}
finetune: {epochs: 2, min_steps: 1}
split: {every_n_epochs: 1}
conformal: {every_n_epochs: 1}
report: {draw: false}
trainer: {accelerator: cpu, precision: 32-true, log_every_n_steps: 2}
