# Your own images, with a hierarchy of concepts for each image and prediction sets that are branches of it:
#   fit --config folder_chiqpm.yaml --data.root DIR
# It is folder_qpm.yaml as a CHiQPM: similar classes differ in one feature, and a feature is never under 0.
data:
  class_path: datamodules.ImageFolderDataModule
  init_args:
    image_size: auto  # or [height, width], in multiples of the encoder's patch size, 14
    batch_size: 256
    calibration_share: auto
    augmentation:
      flip: false  # true also trains on mirror images, which have to be encoded too
      shift: 0.0
backbone:
  name: facebook/dinov2-small
parts:
  count: 8
  teacher: true
dense:
  epochs: 2
  min_steps: 50  # an epoch repeats a folder of fewer batches
  lr: 0.01
  head_lr: 0.01
  weight_decay: 0.1
  dropout: 0.0
assign:
  # null follows the number of classes: 2 of 8 features for two, 5 of 30 for 6 to 36, and 5 of 50 from 97 on.
  n_features: null
  n_per_class: null
  growth: 5.0
  bias: false
  pair_density: 0.5
  restarts: 2
finetune:
  epochs: 8
  min_steps: 300
  lr: 0.01
  weight_decay: 0.1
  dropout: 0.0
  relu: true
  grounding: 0.1
  grounding_epochs: 3
conformal:
  score: hierarchical
  fitted: true
