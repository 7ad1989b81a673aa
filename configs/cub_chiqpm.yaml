# CUB-200-2011 at CHiQPM's published settings. It needs a GPU.
# With no --data.root it downloads 1.1 GB to data/cub.
data:
  class_path: datamodules.CUBDataModule
  init_args:
    crop_to_box: true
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
  pixel_mean: [0.4853, 0.4964, 0.4295]  # the dataset's own
  pixel_std: [0.2300, 0.2258, 0.2625]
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
  pair_density: 0.5
finetune:
  epochs: 70
  optimizer: sgd
  lr: 0.0001
  momentum: 0.95
  weight_decay: 0.0005
  schedule: step
  rounds: 3
  step_epochs: 10
  step_factor: 0.4
  dropout: 0.1
  diversity: 0.196
  relu: true
  grounding: 3.0
  grounding_epochs: 60
split:
  every_n_epochs: 10
conformal:
  score: hierarchical
  every_n_epochs: 10
trainer:
  precision: 32-true  # as the authors train; null follows the hardware, which is faster
