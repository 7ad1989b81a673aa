"""A DOT-CBM as `RUN/model/` holds it: with its image encoder, and with its concepts' embeddings in place of theirs."""

from dataclasses import asdict, dataclass
from itertools import count
from typing import Any

from torch import Tensor, nn

from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.dotcbm.model import DOTCBM, BottleneckSettings, within
from conceptlight.encoders.base import Blueprint, ImageEncoder
from conceptlight.encoders.choice import untrained_image_encoder
from conceptlight.serving.model_folder import StoredModel, Term
from conceptlight.serving.wording import Concept, Part, Wording


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredDOTCBM(StoredModel):
    kind = "dotcbm"

    encoder: ImageEncoder
    dotcbm: DOTCBM
    concept_names: list[str]
    concept_parts: list[str | None]

    @property
    def network(self) -> nn.Module:
        return nn.ModuleDict({"encoder": self.encoder, "dotcbm": self.dotcbm})

    def description(self) -> dict[str, Any]:
        concepts = zip(self.concept_names, self.concept_parts, strict=True)
        return {
            "encoder": asdict(self.encoder.blueprint),
            "bottleneck": asdict(self.dotcbm.settings),
            "concepts": [{"name": name, "part": part} for name, part in concepts],
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any], weights: dict[str, Tensor]) -> dict[str, Any]:
        encoder = untrained_image_encoder(Blueprint(**description["encoder"]))
        return {
            "encoder": encoder,
            "dotcbm": DOTCBM.from_weights(BottleneckSettings(**description["bottleneck"]), within("dotcbm", weights)),
            "concept_names": [concept["name"] for concept in description["concepts"]],
            "concept_parts": [concept["part"] for concept in description["concepts"]],
        }

    def _look(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        output = self.dotcbm(tokens := self.encoder(images))
        return output.features, output.maps.unflatten(2, self.encoder.blueprint.grid), tokens.cls

    def logits(self, features: Tensor) -> Tensor:
        return self.dotcbm.head(features).logits

    def concept_list(self) -> list[Concept]:
        owners = (column.nonzero()[:, 0].tolist() for column in (self.dotcbm.class_concepts >= PRESENT).T)
        parts = {
            name: Part(number, name) for number, name in enumerate(dict.fromkeys(filter(None, self.concept_parts)))
        }
        wordings = (Wording(part=parts[name] if name else None) for name in self.concept_parts)
        return list(map(Concept, self.concept_names, count(), owners, wordings))

    def activations(self, features: Tensor) -> Tensor:
        return features

    def terms(self, features: Tensor, label: int) -> tuple[list[Term], float]:
        linear, is_own = self.dotcbm.head.linear, self.dotcbm.class_concepts[label] >= PRESENT
        columns = (each.tolist() for each in (features, linear.weight[label] * features, is_own))
        return list(map(Term, count(), self.concept_names, *columns)), linear.bias[label].item()

    def named_concepts(self, features: Tensor, label: int) -> dict[str, float]:
        return dict(zip(self.concept_names, features.tolist(), strict=True))

    def correctable(self) -> list[str]:
        return self.concept_names
