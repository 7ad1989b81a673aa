# Generated birds and robots, seen through a small ViT with random weights. No download, and minutes on two cores.
# Random weights know no part, so this is the paper's model, and --keypoints.images 20 gives it heatmaps.
method: dotcbm
data:
  class_path: datamodules.GeneratedDataModule
  init_args:
    n_classes: 12
    train_per_class: 150
    held_out_per_class: 40
    image_size: 96
image_encoder:
  name: vit_tiny_patch16_224
  pretrained: false
  options: {patch_size: 12, embed_dim: 96, depth: 1}
text_encoder:
  name: words
bottleneck:
  hidden: 128
  dropout: 0.0
concepts:
  epochs: 20
  lr: 0.006
trainer:
  precision: 32-true  # these layers are too small to gain from bf16
