"""How a recipe's batches meet the devices: how many GPUs they can keep busy, and how they grow with more."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self, TypeVar

from conceptlight.errors import InputError, require_at_least, require_share
from conceptlight.settings import neutral
from datamodules import ImageDataModule
from lightning_modules.settings import OptimizerSettings

S = TypeVar("S", bound=OptimizerSettings)

LEAST_IMAGES_ON_A_GPU = 8
"""With fewer, a step is mostly the launching of kernels and the exchange between GPUs, which do not shrink."""


@dataclass(frozen=True)
class ScalingSettings:
    """A larger batch than the recipe's, with learning rates to match. many_gpus.yaml sets it.

    Args:
        factor: Multiplies the batch of every stage. SGD's rates grow by it too, and AdamW's by its square root.
            "devices" stands for their number, which the run then records.
        warmup_share: With a factor over 1, the share of each stage over which the rates rise from 0.
    """

    factor: int | Literal["devices"] = neutral(1)
    warmup_share: float = neutral(0.05)

    def __post_init__(self) -> None:
        if self.factor != "devices":
            require_at_least(1, {"scaling.factor": self.factor})
        require_share({"scaling.warmup_share": self.warmup_share}, allow_zero=True)


@dataclass(frozen=True)
class Batching:
    """A run's training batches, each over all devices together.

    Attributes:
        size: `data.batch_size`.
        of_stages: The sizes that stages have of their own, under their keys.
    """

    size: int = ImageDataModule.batch_size
    of_stages: Mapping[str, int] = field(default_factory=dict)
    scaling: ScalingSettings = field(default_factory=ScalingSettings)

    @classmethod
    def of(cls, settings: Any) -> Self:
        """From a method's `Settings`."""
        stages = [group for group in vars(settings).values() if isinstance(group, OptimizerSettings)]
        own = {f"{stage.key}.batch_size": stage.batch_size for stage in stages if stage.batch_size}
        return cls(settings.data.batch_size, own, settings.scaling)

    def on_devices(self, count: int) -> Self:
        return replace(self, scaling=replace(self.scaling, factor=count)) if self.scaling.factor == "devices" else self

    @property
    def usual(self) -> int:
        return self._factor * self.size

    @property
    def smallest(self) -> int:
        return self._factor * min([self.size, *self.of_stages.values()])

    def most_gpus(self, n_nodes: int) -> int:
        """That each node should use, if nobody has named a number."""
        if self.scaling.factor == "devices":
            return sys.maxsize
        return max(self.smallest // (LEAST_IMAGES_ON_A_GPU * n_nodes), 1)

    def check(self, n_devices: int, n_images: int) -> None:
        """A rank without an image would leave the others waiting for its gradients."""
        for key, size in {"data.batch_size": self.size, **self.of_stages}.items():
            if (images := min(self._factor * size, n_images)) < n_devices:
                raise InputError(
                    f"A batch of {images} images cannot be divided among {n_devices} devices. "
                    f"Raise {key}, or lower trainer.devices."
                )

    def of_stage(self, settings: S) -> S:
        """As the stage trains under `scaling`."""
        if self._factor == 1:
            return settings
        # Adam divides by the size of the gradient, whose noise falls with the square root of the batch.
        growth = self._factor if settings.optimizer == "sgd" else math.sqrt(self._factor)
        names = [each.name for each in fields(settings) if each.name == "lr" or each.name.endswith("_lr")]
        rates: dict[str, Any] = {name: growth * getattr(settings, name) for name in names}
        return replace(
            settings,
            batch_size=self._factor * (settings.batch_size or self.size),
            warmup_epochs=max(settings.warmup_epochs, self.scaling.warmup_share * settings.epochs),
            **rates,
        )

    @property
    def _factor(self) -> int:
        assert self.scaling.factor != "devices", "`on_devices` counts them."
        return self.scaling.factor
