# A tiny ResNet learns generated birds and robots from scratch. No download, and minutes on two cores.
data:
  class_path: datamodules.GeneratedDataModule
  init_args:
    n_classes: 24
    train_per_class: 50
    held_out_per_class: 30
    image_size: 48
backbone:
  name: resnet10t
  pretrained: false
  options: {channels: [16, 32, 48, 96], stem_width: 16}
dense:
  epochs: 6
  lr: 0.005
  head_lr: 0.02
assign:
  n_features: 10
  n_per_class: 3
finetune:
  epochs: 6
  lr: 0.003
split:
  every_n_epochs: 2
conformal:
  every_n_epochs: 2
trainer:
  precision: 32-true  # this network is too small to gain from bf16
