# Laid over folder_qpm.yaml or folder_resnet_qpm.yaml, this gives the birds and cars of docs/background/results.md.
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
