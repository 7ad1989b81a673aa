# Your own images, with a small ResNet that is fine-tuned whole:  fit --config folder_resnet_qpm.yaml --data.root DIR
# DIR holds <class>/ folders, or train/<class>/ and test/<class>/.
data:
  class_path: datamodules.ImageFolderDataModule
  init_args:
    image_size: 128  # or [height, width]
    batch_size: 32
    calibration_share: auto
    augmentation:
      flip: true  # turn it off if left and right matter, as they do for text
      shift: 0.0625
backbone:
  name: resnet18.a1_in1k
  unstrided_stages: null  # 1 for a ResNet, 0 for any other network
dense:
  epochs: 8
  min_steps: 4  # an epoch repeats a folder of fewer than four batches
  optimizer: adamw
  schedule: one_cycle
  lr: 0.001
  head_lr: 0.005
  weight_decay: 0.05
assign:
  # null follows the number of classes: 5 of 30 features for 6 to 100 classes, 2 of 5 for two.
  n_features: null
  n_per_class: null
finetune:
  epochs: 8
  min_steps: 4
  optimizer: adamw
  schedule: one_cycle
  lr: 0.0005
  weight_decay: 0.05
conformal:
  fitted: true  # on validation images, if there are any
