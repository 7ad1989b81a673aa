# Stanford Cars at DINO-QPM's published settings, for a GPU:  fit --config cars_dino_qpm.yaml --data.root DIR
# Pixels are normalised as the encoder expects, where the authors stretch each image from 0 to 1.
data:
  class_path: datamodules.CarsDataModule
  init_args:
    crop_to_box: false
    image_size: 224
    batch_size: 32
    augmentation:
      flip: false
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
  weight_decay: 0.0007
  dropout: 0.2
  diversity: 0.5
assign:
  n_features: 50
  n_per_class: 5
  bias: false
finetune:
  epochs: 25
  batch_size: 16
  optimizer: schedule_free
  lr: 0.005
  weight_decay: 0.0008
  dropout: 0.0
  diversity: 1.0
  # The authors' 5 on the maps and 1 on the features. They take the features before standardising them, as the means
  # of maps that are never negative, so their two losses are the same one.
  map_sparsity: 6.0
split:
  every_n_epochs: 5
conformal:
  every_n_epochs: 5
trainer:
  precision: 32-true  # as the authors train; null follows the hardware, which is faster
