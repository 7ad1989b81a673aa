# Your own images, with features that are born with names such as "black wing":
#   fit --config folder_named_qpm.yaml --data.root DIR --naming.object bird --naming.parts "head, wing, tail, breast"
# It is folder_qpm.yaml, but SigLIP 2 sees a sample of the training images and says how each part looks.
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
  noise: 3.0
naming:
  model: google/siglip2-base-patch16-224
  object: null
  parts: null
  looks: null  # by default, colours and patterns
  anchor: 0.5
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
  same_part_cost: 0.0  # few parts have a word, so spreading a class over them costs accuracy
  restarts: 2
finetune:
  epochs: 4
  min_steps: 100
  lr: 0.01
  weight_decay: 0.1
  dropout: 0.0
conformal:
  fitted: true
