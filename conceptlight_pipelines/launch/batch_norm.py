"""Batch norm over several GPUs, which keeps timm's activations and does not make the host wait."""

import torch
from lightning.pytorch.plugins import TorchSyncBatchNorm
from timm.layers import convert_sync_batchnorm
from torch import nn


class SyncBatchNormWithActivations(TorchSyncBatchNorm):
    """Lightning's conversion takes timm's `BatchNormAct2d` for a plain batch norm, and so drops its activation."""

    def apply(self, model: nn.Module) -> nn.Module:
        model, hooks = convert_sync_batchnorm(model), _NoRankIsEmpty()
        for layer in model.modules():
            if isinstance(layer, nn.SyncBatchNorm):
                layer.register_forward_pre_hook(hooks.enter)
                layer.register_forward_hook(hooks.leave, always_call=True)
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        """The way back would drop them too. No stage trains a module twice, and in eval mode nothing is exchanged."""
        return model


class _NoRankIsEmpty:
    """torch's layer drops the statistics of ranks without images, and waits for the GPU three times to find them.

    Our ranks all have images. The layer has no switch for that search, but skips it while a CUDA graph is captured.
    So for the length of its forward pass it is told that one is.
    """

    def enter(self, *_: object) -> None:
        self._is_capturing, torch.cuda.is_current_stream_capturing = torch.cuda.is_current_stream_capturing, _yes

    def leave(self, *_: object) -> None:
        if torch.cuda.is_current_stream_capturing is _yes:
            torch.cuda.is_current_stream_capturing = self._is_capturing


def _yes() -> bool:
    return True
