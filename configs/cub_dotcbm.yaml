# CUB-200-2011 at DOT-CBM's published settings, with CUB's own attributes as concepts. It needs a GPU, and 12 GB of disk
# for the feature cache. With no --data.root it downloads 1.1 GB to data/cub.
method: dotcbm
data:
  class_path: datamodules.CUBDataModule
  init_args:
    image_size: 252
    batch_size: 128
    crop_to_box: true
    calibration_per_class: 10
image_encoder:
  name: vit_large_patch14_dinov2.lvd142m
text_encoder:
  name: ViT-L-14-quickgelu.openai
concept_set:
  threshold: 0.5  # a class has an attribute if half of the answers for it said so
  min_classes: 1
bottleneck:
  hidden: 1096
  dropout: 0.4
concepts:
  epochs: 200
  optimizer: adamw
  lr: 0.0001
  activation_lr: 0.01
  weight_decay: 0.00001
  schedule: step
  step_epochs: 10
  step_factor: 0.5
  visual_orthogonality: 0.15
  text_orthogonality: 0.1
  concept_loss: 0.8
localization:
  every_n_epochs: 10
head:
  epochs: 20
