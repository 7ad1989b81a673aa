"""A DOT-CBM as `RUN/model/` holds it: with its image encoder, and with its concepts' embeddings in place of theirs."""

from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import count
from typing import Any

from torch import Tensor, nn

from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.dotcbm.grounded import GroundedCBM
from conceptlight.dotcbm.model import DOTCBM, BottleneckSettings, within
from conceptlight.dotcbm.places import of_a_part, of_adapters
from conceptlight.encoders.base import ImageEncoder
from conceptlight.serving.model_folder import StoredModel, Term
from conceptlight.serving.name_tables import shown
from conceptlight.serving.traced import encoder_of
from conceptlight.serving.wording import Concept, Part, Place, Wording


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredDOTCBM(StoredModel):
    """Its `concept_names` and `concept_parts` are the concept table's, which `labelled_by` made if that is set."""

    kind = "dotcbm"

    encoder: ImageEncoder
    dotcbm: DOTCBM | GroundedCBM
    concept_names: list[str]
    concept_parts: list[str | None]
    places: list[Place]
    labelled_by: str | None = None

    @property
    def network(self) -> nn.Module:
        return nn.ModuleDict({"encoder": self.encoder, "dotcbm": self.dotcbm})

    def description(self) -> dict[str, Any]:
        concepts = zip(self.concept_names, self.concept_parts, self.places, strict=True)
        return {
            "encoder": asdict(self.encoder.blueprint),
            "bottleneck": asdict(self.dotcbm.settings),
            "grounded": isinstance(self.dotcbm, GroundedCBM),
            "labelled_by": self.labelled_by,
            "concepts": [
                {"name": name, "part": part, "place": place.kind, "confidence": place.confidence}
                for name, part, place in concepts
            ],
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any], weights: dict[str, Tensor]) -> dict[str, Any]:
        encoder = encoder_of(description)
        settings, concepts = BottleneckSettings(**description["bottleneck"]), description["concepts"]
        model: DOTCBM | GroundedCBM
        if description.get("grounded"):
            model = GroundedCBM.from_weights(settings, encoder.blueprint.grid, within("dotcbm", weights))
            places = [of_a_part(each["part"], each["place"] == "marked", each["confidence"]) for each in concepts]
        else:
            places = of_adapters(model := DOTCBM.from_weights(settings, within("dotcbm", weights)))
        return {
            "encoder": encoder,
            "dotcbm": model,
            "concept_names": [concept["name"] for concept in concepts],
            "concept_parts": [concept["part"] for concept in concepts],
            "places": places,
            "labelled_by": description.get("labelled_by"),
        }

    def _look(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        output = self.dotcbm(tokens := self.encoder(images))
        return output.features, output.maps.unflatten(2, self.encoder.blueprint.grid), tokens.cls

    def logits(self, features: Tensor) -> Tensor:
        return self.dotcbm.head(features).logits

    def concept_list(self) -> list[Concept]:
        owners = (column.nonzero()[:, 0].tolist() for column in (self.dotcbm.class_concepts >= PRESENT).T)
        parts = {key: Part(number, self.names.parts.get(key, key)) for number, key in self.part_keys().items()}
        wordings = (
            Wording(tag=tag, part=parts.get(part or ""), model_labelled_by=self.labelled_by, place=place)
            for tag, part, place in zip(self.concept_names, self.concept_parts, self.places, strict=True)
        )
        return list(map(Concept, self._shown, count(), owners, wordings))

    def part_keys(self) -> dict[int, str]:
        return dict(enumerate(dict.fromkeys(filter(None, self.concept_parts))))

    def concept_keys(self) -> set[str]:
        return set(self.concept_names)

    @cached_property
    def _shown(self) -> list[str]:
        return shown(self.concept_names, self.names.concepts)

    def activations(self, features: Tensor) -> Tensor:
        return features

    def terms(self, features: Tensor, label: int) -> tuple[list[Term], float]:
        linear, is_own = self.dotcbm.head.linear, self.dotcbm.class_concepts[label] >= PRESENT
        columns = (
            each.tolist() for each in (features, linear.weight[label] * self.dotcbm.head.inputs(features), is_own)
        )
        return list(map(Term, count(), self._shown, *columns)), linear.bias[label].item()

    def named_concepts(self, features: Tensor, label: int) -> dict[str, float]:
        return dict(zip(self._shown, features.tolist(), strict=True))

    def model_labelled(self, label: int) -> list[str]:
        return self._shown if self.labelled_by else []

    def correctable(self) -> list[str]:
        return self._shown
