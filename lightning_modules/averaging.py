"""A schedule-free optimiser takes its gradients at one set of weights, and its result is another: their average."""

from collections import deque
from typing import Any

import torch
from lightning import LightningModule
from schedulefree import AdamWScheduleFree
from torch.nn.modules.batchnorm import _BatchNorm

_BATCHES = 30  # At batch norm's usual momentum, 4% of the earlier statistics then remain.


class Averaging:
    """Switches a module between the two. It must hold the average whenever it is evaluated or stored."""

    def __init__(self, module: LightningModule, optimizer: AdamWScheduleFree) -> None:
        self._optimizer = optimizer
        has_statistics = any(isinstance(each, _BatchNorm) for each in module.modules())
        self._recent: deque[Any] = deque(maxlen=_BATCHES * has_statistics)

    def before_step(self, images: Any) -> None:
        self._optimizer.train()
        self._recent.append(images)

    def take_average(self, module: LightningModule) -> None:
        """Batch norm's statistics belong to the other weights, so the last batches pass through once more."""
        self._optimizer.eval()
        with torch.no_grad(), module.trainer.precision_plugin.forward_context():
            while self._recent:
                module(self._recent.popleft())
