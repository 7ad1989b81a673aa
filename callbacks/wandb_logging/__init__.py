"""One Weights & Biases run for all the stages of a fit, and the saved workspace that shows it."""

from callbacks.wandb_logging.logger import StagedWandbLogger
from callbacks.wandb_logging.settings import WandbSettings

__all__ = ["StagedWandbLogger", "WandbSettings"]
