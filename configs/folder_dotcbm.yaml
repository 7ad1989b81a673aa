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
    calibration_share: auto
image_encoder:
  name: facebook/dinov2-small
concept_set:
  table: null  # null is concepts.csv in DIR; a plain list of concepts serves too
  per_image: null  # a table of some images' own concepts
grounding:
  enabled: true  # each concept is read where its part is; false gives the paper's adapters
  model: google/siglip2-base-patch16-224  # finds a part by its name
keypoints:
  images: null  # all that data.keypoints marks; three are enough
conformal:
  fitted: true
