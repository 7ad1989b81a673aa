# CUBCars at the published settings, which are CUB's. It needs a GPU.
#   --data.first.root   CUB-200-2011; without it, a download to data/cub
#   --data.second.root  Stanford Cars, in the layout of any of its mirrors
data:
  class_path: datamodules.UnionDataModule
  init_args:
    names: [birds, cars]
    first:
      class_path: datamodules.CUBDataModule
      init_args:
        crop_to_box: true
    second:
      class_path: datamodules.CarsDataModule
      init_args:
        crop_to_box: false
    image_size: 224
    batch_size: 16
    augmentation:
      flip: true
      shift: 0.0
      color_jitter: 0.1
      trivial_augment: true
    calibration_per_class: 10
backbone:
  name: resnet50.tv_in1k
  unstrided_stages: 2  # maps of 28 x 28
  pixel_mean: [0.4712, 0.4647, 0.4343]  # the dataset's own
  pixel_std: [0.2673, 0.2653, 0.2816]
dense:
  epochs: 150
  optimizer: sgd
  lr: 0.005
  head_lr: 0.01
  momentum: 0.9
  weight_decay: 0.0005
  schedule: step
  step_epochs: 30
  step_factor: 0.4
  dropout: 0.2
  diversity: 0.196
assign:
  n_features: 50
  n_per_class: 5
  clique_size: 50  # also for another n_features
finetune:
  epochs: 40
  optimizer: sgd
  lr: 0.0001
  momentum: 0.95
  weight_decay: 0.0005
  schedule: step
  step_epochs: 10
  step_factor: 0.4
  dropout: 0.1
  diversity: 0.196
split:
  every_n_epochs: 10
conformal:
  every_n_epochs: 10
trainer:
  precision: 32-true  # as the authors train; null follows the hardware, which is faster
