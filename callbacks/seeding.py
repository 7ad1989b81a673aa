"""Making an epoch's random draws follow from the stage's seed."""

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer


class SeedEachEpoch(Callback):
    """Each rank gets dropout masks of its own, and an epoch gets the same ones after an interruption."""

    def __init__(self) -> None:
        self._seed = torch.initial_seed()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        entropy = [self._seed, trainer.current_epoch, trainer.global_rank]
        torch.manual_seed(np.random.default_rng(entropy).integers(2**32))
