# Your own images, sized for a laptop:  fit --config folder_qpm.yaml --data.root DIR
# DIR holds <class>/ folders, or train/<class>/ and test/<class>/.
# A frozen DINOv2 sees each image once. Parts are discovered in its tokens, and each feature reads one part.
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
  restarts: 2
finetune:
  epochs: 8
  min_steps: 300
  lr: 0.01
  weight_decay: 0.1
  dropout: 0.0
conformal:
  fitted: true
