# The demo's generated images, for an adapter that has all of its parts.
data:
  class_path: datamodules.GeneratedDataModule
adapter: {hidden: [16], width: 24}
dense: {lr: 0.01, head_lr: 0.01, label_smoothing: 0.1, temperature: 0.4}
finetune: {lr: 0.01, map_sparsity: 2.0, feature_sparsity: 0.1, temperature: 0.4}
