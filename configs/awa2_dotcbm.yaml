# AwA2 at DOT-CBM's published settings, for a GPU:  fit --config awa2_dotcbm.yaml --data.root DIR
# Its own attributes are the concepts. The feature cache takes about 35 GB of disk.
method: dotcbm
data:
  class_path: datamodules.AwA2DataModule
  init_args:
    image_size: 252
    batch_size: 128
image_encoder:
  name: vit_large_patch14_dinov2.lvd142m
text_encoder:
  name: ViT-L-14-quickgelu.openai
concept_set:
  table: null  # null takes the 85 attributes of the dataset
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
