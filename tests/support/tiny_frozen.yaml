# Laid over a shipped config with a frozen encoder, this makes every stage take about a second.
data:
  image_size: 32
  batch_size: 8
backbone:
  name: vit_tiny_patch16_224
  pretrained: false
  options: {patch_size: 8, embed_dim: 24, depth: 2}
probe: {epochs: 2, min_steps: 1}
dense: {epochs: 2, min_steps: 1}
assign: {n_features: null, n_per_class: null, restarts: 1}
finetune: {epochs: 2, min_steps: 1}
split: {every_n_epochs: 1}
conformal: {every_n_epochs: 1}
report: {draw: false}
trainer: {accelerator: cpu, precision: 32-true, log_every_n_steps: 2}
