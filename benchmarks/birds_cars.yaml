# Laid over folder_qpm.yaml, this gives the birds and cars table of docs/results.md, which has the command.
data:
  class_path: datamodules.UnionDataModule
  init_args:
    names: [birds, cars]
    first:
      class_path: datamodules.CUBDataModule
      init_args:
        class_step: 2
    second:
      class_path: datamodules.ImageFolderDataModule
