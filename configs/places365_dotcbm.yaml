# Places365 at DOT-CBM's published settings, for a GPU:  fit --config places365_dotcbm.yaml --data.root DIR
# It has no attributes, so it needs a concept table: DIR/concepts.csv, or --concept_set.table FILE.
# With no --data.root it downloads about 25 GB, and DIR is data/places365.
method: dotcbm
data:
  class_path: datamodules.Places365DataModule
  init_args:
    image_size: 252
    batch_size: 128
image_encoder:
  name: vit_large_patch14_dinov2.lvd142m
text_encoder:
  name: ViT-L-14-quickgelu.openai
encode:
  cache: false  # it would take about 1.3 TB of disk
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
