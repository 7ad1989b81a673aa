# Laid over folder_dotcbm.yaml, this gives the generated birds and robots of docs/background/results.md.
data:
  class_path: datamodules.GeneratedDataModule
  init_args:
    image_size: 224
    train_per_class: 30
    held_out_per_class: 12
