# ImageNet-1K at QPM's published settings, for a GPU:  fit --config imagenet_qpm.yaml --data.root DIR
# Images are resized whole and shifted, where the authors take random crops and add lighting noise.
data:
  class_path: datamodules.ImageNetDataModule
  init_args:
    image_size: 224
    batch_size: 64
    augmentation:
      flip: true
      shift: 0.0625
      color_jitter: 0.1
      trivial_augment: false
    calibration_per_class: 10
backbone:
  name: resnet50.tv_in1k
  unstrided_stages: 0  # the strides that its classifier was trained with
dense:
  epochs: 0  # the pretrained classifier is the dense model
assign:
  n_features: 50
  n_per_class: 5
  clique_size: 50  # also for another n_features
finetune:
  epochs: 40
  optimizer: sgd
  lr: 0.000128  # the last rate of the other datasets' dense stage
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
