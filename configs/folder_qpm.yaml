# Your own images, sized for a laptop:  fit --config folder_qpm.yaml --data.root DIR
# DIR holds <class>/ folders, or train/<class>/ and test/<class>/.
# A frozen DINOv2 sees each image once, and a small adapter trains on its cached tokens.
data:
  class_path: datamodules.ImageFolderDataModule
  init_args:
    image_size: 168  # or [height, width], in multiples of the encoder's patch size, 14
    batch_size: 32
    augmentation:
      flip: true  # turn it off if left and right matter, as they do for text
      shift: 0.0
backbone:
  name: facebook/dinov2-small
adapter:
  hidden: [384, 384]
  width: 512
  norm_maps: false
  whitening: 0.75
  token_share: 0.25
probe:
  temperature: 0.6
dense:
  epochs: 8
  min_steps: 16  # an epoch repeats a folder of fewer batches
  lr: 0.01
  head_lr: 0.01
  weight_decay: 0.3
  label_smoothing: 0.1
  temperature: 0.4
assign:
  # null follows the number of classes: 2 of 8 features for two, 5 of 30 for 6 to 36, and 5 of 50 from 97 on.
  n_features: null
  n_per_class: null
  growth: 5.0
finetune:
  epochs: 80
  min_steps: 16
  lr: 0.01
  weight_decay: 0.3
  dropout: 0.0
  diversity: 0.5
  map_sparsity: 2.0
  map_sparsity_limit: 0.75  # with few classes, the full weight would switch the features off
  label_smoothing: 0.02
  temperature: 0.4
split:
  every_n_epochs: 20
conformal:
  every_n_epochs: 20
