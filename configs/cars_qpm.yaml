# Stanford Cars at QPM's published settings, for a GPU:  fit --config cars_qpm.yaml --data.root DIR
# Images are resized whole, where the authors resize the short side and crop.
data:
  class_path: datamodules.CarsDataModule
  init_args:
    crop_to_box: false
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
  pixel_mean: [0.4593, 0.4466, 0.4453]  # the dataset's own
  pixel_std: [0.2920, 0.2910, 0.2988]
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
