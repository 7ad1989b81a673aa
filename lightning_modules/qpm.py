"""Fine-tuning: the assignment stays fixed, and the backbone's features adapt to their classes."""

import copy
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from conceptlight import distributed
from conceptlight.errors import InputError
from conceptlight.io.loaders import Converted, share_of
from conceptlight.models.linear import Output
from conceptlight.qpm.assigning import AssignSettings, assign_features
from conceptlight.qpm.losses import grounding_loss
from conceptlight.qpm.model import QPM
from conceptlight.settings import settings_of
from lightning_modules.base import ClassWeights, Term
from lightning_modules.classifier import AnyBackbone, ClassifierModule, backbone_of
from lightning_modules.dense import DenseModule
from lightning_modules.settings import FinetuneSettings, ImageSize

log = logging.getLogger("conceptlight")

_HEAD = ("selected", "assignment", "feature_mean", "feature_std")
_FEW_CLASSES, _MOST_SPARSITY_COST = 100, 0.75


class QPMModule(ClassifierModule):
    """Each class is the sum of a few features. `from_dense` makes one.

    Args:
        head: The QPM's `selected`, `assignment`, `feature_mean` and `feature_std`. The rest is as in `DenseModule`.
    """

    name = "qpm"
    model: QPM
    settings: FinetuneSettings

    def __init__(
        self,
        backbone: AnyBackbone,
        head: Mapping[str, Tensor],
        settings: FinetuneSettings | Mapping[str, Any] | None = None,
        *,
        class_weights: ClassWeights = None,
        image_size: ImageSize | None = None,
        normalized: bool = False,
    ) -> None:
        settings = settings_of(FinetuneSettings(), settings)
        if not isinstance(head, Mapping) or set(head) != set(_HEAD):
            raise InputError(f"head must map {', '.join(_HEAD)} to tensors. QPMModule.from_dense finds them.")
        head = {name: torch.as_tensor(head[name]) for name in _HEAD}
        # Within the features, the temperature leaves each logit the plain sum that the explanations show.
        tempered = {**head, "feature_std": head["feature_std"] * settings.temperature}
        model = QPM(backbone_of(backbone, image_size), dropout=settings.dropout, is_rectified=settings.relu, **tempered)
        super().__init__(model, _limited(settings, head), class_weights, normalized)
        self._head, self._grounding = head, settings.grounding

    @classmethod
    def from_dense(
        cls,
        dense: DenseModule,
        train: Iterable[Any] | LightningDataModule,
        assign: AssignSettings | Mapping[str, Any] | None = None,
        settings: FinetuneSettings | Mapping[str, Any] | None = None,
        *,
        augmented: Iterable[Any] | None = None,
        seed: int = 0,
        progress: bool = False,
    ) -> Self:
        """Choose each class's features by the quadratic program, for a copy of the trained backbone.

        The images pass on the devices of the Trainer that `dense` last had. Under DDP every rank calls this.

        Args:
            train: A loader of the training images, best without augmentation, or one of our datamodules.
            augmented: A loader of the same images with augmentation, for the program's bias. Our datamodules have one.
            seed: Of the solver.
        """
        assign, settings = settings_of(AssignSettings(), assign), settings_of(FinetuneSettings(), settings)
        home, device, is_alone = dense.device, dense.device, False
        with suppress(RuntimeError):  # It has had none.
            device, is_alone = dense.trainer.strategy.root_device, dense.trainer.world_size == 1
        with distributed.alone(is_alone):
            for_bias = None if augmented is None else share_of(augmented)
            if for_bias is None and hasattr(train, "augmented_loader"):
                for_bias = train.augmented_loader(seed, device)
            if hasattr(train, "evaluation_loader"):
                mine = train.evaluation_loader("train", device)
            else:
                mine = share_of(train.train_dataloader() if isinstance(train, LightningDataModule) else train)
            batches = Converted(mine, dense.inputs)
            for_bias = None if for_bias is None else Converted(for_bias, dense.inputs)
            head, _ = assign_features(dense.to(device).model, batches, assign, seed, progress, for_bias)
        backbone = copy.deepcopy(dense.to(home).model.backbone)
        if not any(each.requires_grad for each in backbone.parameters()):
            raise InputError("The dense module is frozen, so its QPM could not be fine-tuned. Call unfreeze() first.")
        module = cls(backbone, head, settings, class_weights=dense.class_weights, normalized=dense.normalized).to(home)
        return module if dense.training else module.train()  # Lightning trains a module in the mode that it finds.

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"head": self._head}

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        finished, epochs_into = divmod(self.current_epoch, self.settings.step_epochs)
        if 0 < finished <= self.settings.rounds and not epochs_into:
            self.trainer.optimizers[0].state.clear()

    def steps_down(self, optimizer: torch.optim.Optimizer) -> LRScheduler:
        if not self.settings.rounds:
            return super().steps_down(optimizer)
        return LambdaLR(optimizer, lambda epoch: self.settings.rate_factor(epoch))  # A lambda stays out of checkpoints.

    def begin_epoch(self, epoch: int) -> None:
        last = self.settings.grounding_epochs
        self._grounding = self.settings.grounding if last is None or epoch < last else 0.0

    def further_terms(self, inputs: Any, output: Output, labels: Tensor) -> dict[str, Term]:
        if not self.settings.grounding:
            return {}
        loss = grounding_loss(self.plain_features(output), self.model.class_weights[labels])
        return {"grounding": Term(self._grounding, loss)}

    def plain_features(self, output: Output) -> Tensor:
        return output.features * self.settings.temperature


def _limited(settings: FinetuneSettings, head: Mapping[str, Tensor]) -> FinetuneSettings:
    """With few classes, a dense feature is strong and fires on many images.

    Its maps could then cost more than all that cross-entropy gains from it, and training would switch it off for good.
    """
    cost = settings.map_sparsity * head["feature_mean"].abs().mean().item()
    if cost <= _MOST_SPARSITY_COST or len(head["assignment"]) > _FEW_CLASSES:
        return settings
    weight = settings.map_sparsity * _MOST_SPARSITY_COST / cost
    log.info("  with so few classes, finetune.map_sparsity is lowered to %.2g", weight)
    return replace(settings, map_sparsity=weight)
