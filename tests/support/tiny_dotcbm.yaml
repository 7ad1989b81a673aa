# Laid over a shipped DOT-CBM config, this makes every stage take about a second.
data:
  image_size: 32
  batch_size: 8
image_encoder:
  name: vit_tiny_patch16_224
  pretrained: false
  options: {patch_size: 8, embed_dim: 24, depth: 2}
text_encoder: {name: words}
grounding: {model: null}
probe: {epochs: 2, min_steps: 1}
bottleneck: {hidden: 16}
concepts: {epochs: 3, min_steps: 1}
localization: {every_n_epochs: 1, transplants: 16}
head: {epochs: 2, min_steps: 1}
conformal: {every_n_epochs: 1}
report: {draw: false}
trainer: {accelerator: cpu, precision: 32-true, log_every_n_steps: 2}
