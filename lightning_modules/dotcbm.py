"""DOT-CBM: the adapters learn to find the concepts of each image's class, and the head to weigh them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from conceptlight.arrays import ArrayOrTensor, checked, sent_to
from conceptlight.dotcbm.keypoints import PartFinder, keypoint_loss
from conceptlight.dotcbm.losses import orthogonality_loss
from conceptlight.dotcbm.model import DOTCBM, BottleneckSettings
from conceptlight.encoders import choice
from conceptlight.encoders.base import Blueprint, ImageEncoder, Tokens
from conceptlight.encoders.choice import ImageEncoderSettings, TextEncoderSettings
from conceptlight.errors import DivergedError, InputError, require_at_least
from conceptlight.io.loaders import as_pixels
from conceptlight.settings import settings_of
from conceptlight.transport.solver import TOLERANCE
from lightning_modules.base import ClassWeights, Objective, StageModule, Term
from lightning_modules.settings import ConceptsSettings, HeadSettings, ImageSize, height_and_width

log = logging.getLogger("conceptlight")

_KEPT_AS_GIVEN = ("concepts", "head_lr", "class_weights", "normalized", "keypoint_weight", "per_image")


class DOTCBMModule(StageModule):
    """A concept bottleneck on a frozen encoder. Its batches are (images, labels), as those of `DenseModule`.

    Args:
        encoder: A vision transformer's name, or its `ImageEncoderSettings`. Or the width of the `Tokens` that the
            batches hold in place of images, as in `fit`, which caches them.
        concepts: The M concepts' names.
        class_concepts: [C, M] from 0 to 1: which class has which concept.
        settings: Or a mapping of those that differ from the defaults. The Trainer decides the number of epochs.
        embeddings: [M, T] of the concepts. By default `text_encoder` makes them from the names.
        head_lr: The head learns from the activations, and no gradient goes back through them. With 0 it stays the
            table, so that the class whose row is nearest wins.
        class_weights: [C], what each image's losses are multiplied by. By default, the datamodule's.
        image_size: Of the loaders' images.
        normalized: The loaders' images are normalised already, and reach the encoder's network as they are.
        finder: Shows the heatmaps where the concepts' parts are, in a loss of `keypoint_weight`.
        per_image: A training batch has a third item, the images' own concepts [B, M]. Where one is NaN, the class's
            value stands in.
    """

    name = "dotcbm"
    model: DOTCBM
    settings: ConceptsSettings

    def __init__(
        self,
        encoder: str | ImageEncoderSettings | ImageEncoder | Mapping[str, Any] | int,
        concepts: Sequence[str],
        class_concepts: ArrayOrTensor | Sequence[Sequence[float]],
        settings: ConceptsSettings | Mapping[str, Any] | None = None,
        *,
        embeddings: ArrayOrTensor | None = None,
        text_encoder: str | TextEncoderSettings = TextEncoderSettings.name,
        bottleneck: BottleneckSettings | Mapping[str, Any] | None = None,
        head_lr: float = HeadSettings.lr,
        class_weights: ClassWeights = None,
        image_size: ImageSize = 224,
        normalized: bool = False,
        finder: PartFinder | Mapping[str, Tensor] | None = None,
        keypoint_weight: float = 0.0,
        per_image: bool = False,
    ) -> None:
        settings = settings_of(ConceptsSettings(min_steps=1), settings)  # A plain loader has the steps that it has.
        bottleneck = settings_of(BottleneckSettings(), bottleneck)
        require_at_least(0, {"head_lr": head_lr})
        if isinstance(concepts, str) or not all(isinstance(each, str) for each in concepts):
            raise InputError("concepts must be a list of names. Pass their vectors as `embeddings`.")
        names = [str(each) for each in concepts]
        table = _matrix("class_concepts", class_concepts, (None, len(names)))
        if len(table) < 2 or not names or table.min() < 0 or table.max() > 1:
            raise InputError("class_concepts must have a row for each of 2 or more classes, with values from 0 to 1.")
        embeddings = _embedded(names, text_encoder) if embeddings is None else embeddings
        vectors = _matrix("embeddings", embeddings, (len(names), None))
        frozen = encoder if isinstance(encoder, int) else _encoder_of(encoder, height_and_width(image_size))
        finder = PartFinder(**finder) if isinstance(finder, Mapping) else finder
        model = DOTCBM(bottleneck, frozen if isinstance(frozen, int) else frozen.width, vectors, table, finder)
        model.head.requires_grad_(head_lr > 0)
        super().__init__(model, len(table), settings, class_weights)
        self.encoder = None if isinstance(frozen, int) else frozen
        self.concepts = names
        self.head_lr = head_lr
        self.normalized = normalized
        self.keypoint_weight = keypoint_weight
        self.per_image = per_image
        self._own_concepts: Tensor | None = None
        self._has_warned = False

    def inputs(self, images: Any) -> Tokens:
        if (encoder := self.encoder) is None:
            return images
        images = sent_to(encoder.pixel_mean.device, images) if isinstance(images, Tensor) else images
        pixels = as_pixels(images, (encoder.pixel_mean, encoder.pixel_std) if self.normalized else None)
        if (size := tuple(pixels.shape[2:])) != tuple(encoder.blueprint.size):
            raise InputError(
                f"The images have size {size}, and the encoder was built for {tuple(encoder.blueprint.size)}. "
                f"Resize them, or give DOTCBMModule image_size={size}."
            )
        return encoder(pixels)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self.per_image:
            if len(batch) != 3 or batch[2].shape[1:] != (len(self.concepts),):
                raise InputError(
                    f"With per_image, a batch must be (images, labels, concepts [B, {len(self.concepts)}])."
                )
            *batch, self._own_concepts = batch
        super().on_train_batch_start(batch, batch_idx)

    def training_step(self, batch: Any) -> Tensor:
        return super().training_step(batch[:2] if self.per_image else batch)

    def objective(self, inputs: Tokens, labels: Tensor) -> Objective:
        try:
            match = self.model.match(inputs)
        except DivergedError as error:
            raise self.diverged("the cost is not finite at", self.global_step + 1) from error
        settings, concepts = self.settings, match.concepts[None]
        squared, evenly = settings.orthogonality == "squared", torch.full_like(concepts[:, :, 0], 1 / concepts.shape[1])
        targets = self.model.class_concepts[labels]
        if self.training and self._own_concepts is not None:
            own = self._own_concepts[: len(labels)].to(targets)
            targets = targets.where(own.isnan(), own)
        misses = binary_cross_entropy_with_logits(match.logits, targets, reduction="none")
        terms = {
            "concept_loss": Term(settings.concept_loss, self.mean_loss(misses.mean(dim=1), labels)),
            "visual_orthogonality": Term(
                settings.visual_orthogonality, orthogonality_loss(match.patches, match.patch_prior, squared=squared)
            ),
            "text_orthogonality": Term(
                settings.text_orthogonality, orthogonality_loss(concepts, evenly, squared=squared)
            ),
        }
        if match.places is not None:
            terms["keypoint_loss"] = Term(self.keypoint_weight, keypoint_loss(match.heatmaps, match.places))
        logits = self.model.head(match.logits.detach().sigmoid()).logits
        head_loss = self.mean_loss(cross_entropy(logits, labels, reduction="none"), labels) if self.head_lr else 0.0
        return Objective(logits, head_loss, terms, {"marginal_error": match.marginal_error})

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        error = self.trainer.callback_metrics.get(f"{self.name}/train_marginal_error", 0)
        if self.model.runs_fixed_iterations and error > 2 * TOLERANCE and not self._has_warned:
            self._has_warned = True
            log.warning("Sinkhorn did not converge in training. Raise bottleneck.gpu_iterations, or set it to null.")

    def parameter_groups(self) -> list[dict[str, Any]]:
        model, settings = self.model, self.settings
        return [
            {"params": [*model.patch_adapter.parameters(), *model.concept_adapter.parameters()], "lr": settings.lr},
            {"params": [model.scale, model.bias], "lr": settings.activation_lr, "weight_decay": 0.0},
            *([{"params": model.head.parameters(), "lr": self.head_lr}] if self.head_lr else []),
        ]

    def arguments(self) -> dict[str, Any]:
        model = self.model
        return {
            "encoder": asdict(self.encoder.blueprint) if self.encoder else model.token_width,
            "class_concepts": model.class_concepts,
            "settings": asdict(self.settings),
            "embeddings": model.concept_embeddings,
            "bottleneck": asdict(model.settings),
            "finder": dict(model.finder.state_dict()) if model.finder else None,
            **{key: getattr(self, key) for key in _KEPT_AS_GIVEN},
        }


def _matrix(name: str, values: Any, shape: tuple[int | None, int | None]) -> Tensor:
    return torch.tensor(checked(name, values, shape, np.float32))


def _embedded(names: list[str], text_encoder: str | TextEncoderSettings) -> Tensor:
    settings = TextEncoderSettings(text_encoder) if isinstance(text_encoder, str) else text_encoder
    choice.check_text_encoder(settings, names)
    return choice.embed_concepts(settings, names)


def _encoder_of(given: Any, size: tuple[int, int]) -> ImageEncoder:
    """A mapping is the blueprint in a checkpoint."""
    if isinstance(given, ImageEncoder):
        return given
    if isinstance(given, Mapping) and "library" in given:
        return choice.untrained_image_encoder(Blueprint(**given))
    if not isinstance(given, str | ImageEncoderSettings):
        raise InputError(
            "encoder must be a vision transformer's name or an ImageEncoderSettings, since its attention is read too. "
            "For weights of your own, name the folder of a Hugging Face model."
        )
    return choice.image_encoder(ImageEncoderSettings(given) if isinstance(given, str) else given, size, "encoder")
