# Your own images, sized for a laptop:  fit --config folder_dotcbm.yaml --data.root DIR
# DIR holds <class>/ folders, or train/<class>/ and test/<class>/, and concepts.csv:
#   class,red wings,long tail
#   cardinal,1,1
#   wren,0,0
method: dotcbm
data:
  class_path: datamodules.ImageFolderDataModule
  init_args:
    image_size: 224  # or [height, width], in multiples of the encoder's patch size, 14
    batch_size: 32
image_encoder:
  name: facebook/dinov2-small
text_encoder:
  name: sentence-transformers/all-MiniLM-L6-v2
concept_set:
  table: null  # null is concepts.csv in DIR
bottleneck:
  hidden: 256
  dropout: 0.1
concepts:
  epochs: 12
  lr: 0.004
keypoints:
  images: 0  # with data.keypoints, 20 marked images teach the heatmaps where the parts are
