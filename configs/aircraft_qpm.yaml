# FGVC-Aircraft at QPM's published settings for Stanford Cars, its other dataset of uncropped images. It needs a GPU.
# With no --data.root it downloads 2.8 GB to data/aircraft.
data:
  class_path: datamodules.AircraftDataModule
  init_args:
    image_size: 224
    batch_size: 16
    augmentation:
      flip: true
      shift: 0.02  # 4 pixels
      color_jitter: 0.1
      trivial_augment: true
    calibration_per_class: 10
backbone:
  name: resnet50.tv_in1k
  unstrided_stages: 2  # maps of 28 x 28
  pixel_mean: [0.4827, 0.5130, 0.5352]  # the dataset's own
  pixel_std: [0.2236, 0.2170, 0.2478]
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
