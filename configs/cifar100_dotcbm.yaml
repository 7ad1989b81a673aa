# CIFAR-100 at DOT-CBM's published settings, for a GPU:  fit --config cifar100_dotcbm.yaml --data.root DIR
# It has no attributes, so it needs a concept table: DIR/concepts.csv, or --concept_set.table FILE.
# With no --data.root it downloads 170 MB, and DIR is data/cifar100. The feature cache takes about 50 GB of disk.
method: dotcbm
data:
  class_path: datamodules.CIFAR100DataModule
  init_args:
    image_size: 252
    batch_size: 128
image_encoder:
  name: vit_large_patch14_dinov2.lvd142m
text_encoder:
  name: ViT-L-14-quickgelu.openai
concept_set:
  table: null  # null is concepts.csv in DIR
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
head:
  epochs: 20
