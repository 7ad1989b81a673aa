"""DOT-CBM's first stage: the adapters learn to find the concepts of each image's class."""

import logging
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from conceptlight.dotcbm.keypoints import keypoint_loss
from conceptlight.dotcbm.losses import orthogonality_loss
from conceptlight.dotcbm.model import DOTCBM
from conceptlight.encoders.base import Tokens
from conceptlight.errors import DivergedError
from conceptlight.transport.solver import TOLERANCE
from lightning_modules.base import StageModule
from lightning_modules.settings import ConceptsSettings

log = logging.getLogger("conceptlight")


class ConceptsModule(StageModule):
    """The head stays the concept table, so this stage's accuracy is that of the nearest row."""

    name = "concepts"
    model: DOTCBM
    settings: ConceptsSettings

    def __init__(self, model: DOTCBM, settings: ConceptsSettings, keypoint_weight: float = 0.0) -> None:
        self.weights = {
            "concept_loss": settings.concept_loss,
            "visual_orthogonality": settings.visual_orthogonality,
            "text_orthogonality": settings.text_orthogonality,
        }
        if model.finder is not None:
            self.weights["keypoint_loss"] = keypoint_weight
        super().__init__(model, settings, curves=[*self.weights, "marginal_error"])
        model.head.requires_grad_(False)
        self._has_warned = False

    def training_step(self, batch: tuple[Tokens, Tensor]) -> Tensor:
        tokens, labels = batch
        try:
            match = self.model.match(tokens)
        except DivergedError as error:
            raise self.diverged("the cost is not finite at", self.global_step + 1) from error
        concepts, squared = match.concepts[None], self.settings.orthogonality == "squared"
        evenly = torch.full_like(concepts[:, :, 0], 1 / concepts.shape[1])
        misses = binary_cross_entropy_with_logits(match.logits, self.model.class_concepts[labels], reduction="none")
        terms = {
            "concept_loss": self.mean_loss(misses.mean(dim=1), labels),
            "visual_orthogonality": orthogonality_loss(match.patches, match.patch_prior, squared=squared),
            "text_orthogonality": orthogonality_loss(concepts, evenly, squared=squared),
        }
        if match.places is not None:
            terms["keypoint_loss"] = keypoint_loss(match.heatmaps, match.places)
        loss = torch.stack([weight * terms[name] for name, weight in self.weights.items()]).sum()
        logits = self.model.head(match.logits.detach().sigmoid()).logits
        return self.finish_step(loss, logits, labels, terms | {"marginal_error": match.marginal_error})

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        error = self.trainer.callback_metrics["concepts/train_marginal_error"]
        if self.model.runs_fixed_iterations and error > 2 * TOLERANCE and not self._has_warned:
            self._has_warned = True
            log.warning("Sinkhorn did not converge in training. Raise bottleneck.gpu_iterations, or set it to null.")

    def parameter_groups(self) -> list[dict[str, Any]]:
        model, settings = self.model, self.settings
        return [
            {"params": [*model.patch_adapter.parameters(), *model.concept_adapter.parameters()], "lr": settings.lr},
            {"params": [model.scale, model.bias], "lr": settings.activation_lr, "weight_decay": 0.0},
        ]
