# Stanford Cars at DINO-QPM's published settings, for a GPU:  fit --config cars_dino_qpm.yaml --data.root DIR
# The batch size, the augmentation, dropout and weight decay are ours.
data:
  class_path: datamodules.CarsDataModule
  init_args:
    crop_to_box: false
    image_size: 224
    batch_size: 32
    augmentation:
      flip: true
      shift: 0.0
    calibration_per_class: 10
backbone:
  name: facebook/dinov2-with-registers-base
adapter:
  hidden: [2048, 2048, 2048]
  width: 512
  norm_maps: true
dense:
  epochs: 25
  optimizer: schedule_free
  lr: 0.001
  head_lr: 0.001
  diversity: 0.5
assign:
  n_features: 50
  n_per_class: 5
  bias: false
finetune:
  epochs: 25
  optimizer: schedule_free
  lr: 0.005
  diversity: 1.0
  map_sparsity: 5.0
  feature_sparsity: 1.0
split:
  every_n_epochs: 5
conformal:
  every_n_epochs: 5
