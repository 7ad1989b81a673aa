"""Batch norm over several GPUs, for networks that keep an activation inside it."""

from lightning.pytorch.plugins import TorchSyncBatchNorm
from timm.layers import convert_sync_batchnorm
from torch import nn


class SyncBatchNormWithActivations(TorchSyncBatchNorm):
    """Lightning's conversion takes timm's `BatchNormAct2d` for a plain batch norm, and so drops its activation."""

    def apply(self, model: nn.Module) -> nn.Module:
        return convert_sync_batchnorm(model)

    def revert(self, model: nn.Module) -> nn.Module:
        """The way back would drop them too. No stage trains a module twice, and in eval mode nothing is exchanged."""
        return model
