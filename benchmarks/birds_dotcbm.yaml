# Laid over folder_dotcbm.yaml, this gives the DOT-CBM tables of docs/background/results.md, which has the commands.
data:
  class_path: datamodules.CUBDataModule
  init_args:
    class_step: 2
    image_size: 224
concept_set:
  threshold: 0.5
  min_classes: 3
