"""What happens around the training loop: splitting, evaluation, checkpoints, progress and W&B.

Internal: `fit` builds these from the config's `split`, `conformal` and `wandb` groups.
"""
