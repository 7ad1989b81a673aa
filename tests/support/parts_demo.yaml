# The demo's generated images, for a QPM on parts.
data:
  class_path: datamodules.GeneratedDataModule
  init_args:
    augmentation: {flip: false, shift: 0.0}
parts: {count: 3, features: 24, hidden: 8, noise: 0.5}
dense: {lr: 0.01, head_lr: 0.01, dropout: 0.0}
assign: {bias: false}
finetune: {lr: 0.01, dropout: 0.0}
