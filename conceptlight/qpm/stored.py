"""A MonoQPM as `RUN/model/` holds it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from conceptlight.arrays import Array
from conceptlight.conformal.hierarchy import Hierarchy
from conceptlight.conformal.nonconformity import Score
from conceptlight.models.adapter import AdaptedEncoder, Adapter, AdapterSettings
from conceptlight.models.backbone import TIMMS_KEYS, Backbone, BackboneSettings
from conceptlight.naming.born import BornNames
from conceptlight.parts.features import PartFeatures, PartsShape
from conceptlight.qpm import concept_names, sets
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.model import QPM
from conceptlight.report import typical
from conceptlight.runs.retired import without_retired
from conceptlight.serving.model_folder import StoredModel, Term
from conceptlight.serving.traced import TracedBackbone, encoder_of
from conceptlight.serving.wording import Concept


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredQPM(StoredModel):
    kind = "qpm"

    qpm: QPM
    concepts: ConceptSplit
    typical: Array | None = None
    is_split: bool = True
    born: BornNames | None = None

    @property
    def network(self) -> nn.Module:
        return self.qpm

    def description(self) -> dict[str, Any]:
        concepts = self.concepts
        return _describe_backbone(self.qpm.backbone) | {
            "concepts": concepts.listed(),
            "inactive_value": concepts.inactive_value.tolist(),
            "left_whole": concepts.left_whole,
            "is_rectified": self.qpm.is_rectified,
            "typical_values": self.typical_values().tolist(),
            **({"born_names": asdict(self.born)} if self.born else {}),
        }

    @classmethod
    def foreign_class(cls, description: dict[str, Any]) -> str | None:
        return description.get("backbone", {}).get("class_path")

    @classmethod
    def rebuild(cls, description: dict[str, Any], weights: dict[str, Tensor]) -> dict[str, Any]:
        backbone = _rebuild_backbone(description)
        head = (weights[key] for key in ("selected", "assignment", "feature_mean", "feature_std"))
        qpm = QPM(backbone, *head)  # type: ignore[arg-type]
        qpm.is_rectified = bool(description.get("is_rectified"))
        labels = np.arange(len(description["class_names"]))
        concepts = ConceptSplit(
            concept_assignment=np.stack([np.isin(labels, each["classes"]) for each in description["concepts"]], axis=1),
            concept_feature=np.array([each["feature"] for each in description["concepts"]]),
            inactive_value=np.array(description["inactive_value"], np.float32),
            left_whole={int(feature): reason for feature, reason in description["left_whole"].items()},
            reach=description.get("tunings", {}).get("monoqpm", {}).get("reach", 1.0),
        )
        if not np.array_equal(concepts.assignment, weights["assignment"]):
            raise ValueError("its concepts and its assignment do not match")
        born = BornNames(**description["born_names"]) if "born_names" in description else None
        if born and len(born.looks) != len(qpm.selected):
            raise ValueError("its names and its features do not match")
        levels = (
            np.reshape(description["typical_values"], (2, len(qpm.selected)))
            if "typical_values" in description
            else None
        )
        return {"qpm": qpm, "concepts": concepts, "born": born, "typical": levels}

    def _look(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        output, embeddings = self.qpm.with_embeddings(images)
        return output.features, output.maps, embeddings

    def logits(self, features: Tensor) -> Tensor:
        return self.concepts.logits(features)

    def heads(self) -> dict[str, Callable[[Tensor], Tensor]]:
        return {"qpm": ConceptSplit.unsplit(self.concepts.assignment).logits, "monoqpm": self.logits}

    def scores(self) -> Mapping[str, Score]:
        return sets.scores_of(self.concepts, self.qpm.is_rectified)

    def hierarchy(self) -> Hierarchy | None:
        return sets.hierarchy_of(self.concepts) if self.qpm.is_rectified else None

    @property
    def name(self) -> str:
        return "monoqpm" if self.is_split else "qpm"

    def as_model(self, name: str) -> Self:
        if super().as_model(name).name == name:
            return self
        return replace(self, concepts=ConceptSplit.unsplit(self.concepts.assignment), is_split=False)

    def typical_values(self) -> Array:
        if self.typical is None:  # Format 1 keeps nothing of its training images.
            return typical.typical_values(
                self.calibration_features.numpy(), self.calibration_labels.numpy(), self.concepts.assignment
            )
        return self.typical

    def with_typical_values(self, features: Array, labels: Array) -> Self:
        return replace(self, typical=typical.typical_values(features, labels, self.concepts.assignment))

    def concept_keys(self) -> set[str]:
        return super().concept_keys() | set(map(str, range(len(self.qpm.selected))))

    def concept_list(self) -> list[Concept]:
        return self._named

    def activations(self, features: Tensor) -> Tensor:
        return self.concepts.activations(features)

    def terms(self, features: Tensor, label: int) -> tuple[list[Term], float]:
        activations, terms = self.activations(features[None])[0], []
        for feature, name, concepts in self._owned(label):
            value, share = features[feature].item(), activations[concepts].max().item()
            terms.append(Term(feature, name, value, share, is_own=True, is_active=share == value))
        return terms, 0.0

    def named_concepts(self, features: Tensor, label: int) -> dict[str, float]:
        """The predicted class's concepts are all active, so these sum to its logit."""
        return {name: features[feature].item() for feature, name, _ in self._owned(label)}

    def model_labelled(self, label: int) -> list[str]:
        owned = ((name, [self._named[each].wording for each in concepts]) for _, name, concepts in self._owned(label))
        return [name for name, wordings in owned if any(each.model_labelled_by for each in wordings)]

    def _owned(self, label: int) -> Iterator[tuple[int, str, list[int]]]:
        """Each of the class's features, with its concepts of that feature, which count once together."""
        owned, feature_of = self.concepts.concept_assignment[label], self.concepts.concept_feature
        for feature in np.unique(feature_of[owned]).tolist():
            concepts = np.flatnonzero(owned & (feature_of == feature)).tolist()
            yield feature, " / ".join(self._named[concept].name for concept in concepts), concepts

    @cached_property
    def _named(self) -> list[Concept]:
        noun = "concept" if self.is_split else "feature"
        return concept_names.named_concepts(self.concepts, self.names, self._feature_parts, self.born, noun)

    @property
    def _feature_parts(self) -> list[int] | None:
        parts = self.qpm.feature_parts
        return None if parts is None else parts.tolist()


def _describe_backbone(backbone: nn.Module) -> dict[str, Any]:
    if isinstance(backbone, AdaptedEncoder):
        encoder, reader = {"encoder": asdict(backbone.encoder.blueprint)}, backbone.adapter
        if isinstance(reader, PartFeatures):
            return encoder | {"parts": asdict(reader.shape)}
        assert isinstance(reader, Adapter)
        return encoder | {"adapter": asdict(reader.settings)}
    assert isinstance(backbone, Backbone)
    settings = asdict(backbone.settings.untrained())
    keys = ("class_path", "init_args") if settings["class_path"] else TIMMS_KEYS
    return {"backbone": {key: settings[key] for key in keys}}


def _rebuild_backbone(description: dict[str, Any]) -> Backbone | TracedBackbone | AdaptedEncoder:
    if "encoder" in description:
        encoder = encoder_of(description)
        sizes = encoder.width, encoder.blueprint.grid
        if "parts" in description:
            return AdaptedEncoder(encoder, PartFeatures.blank(PartsShape(**description["parts"]), *sizes))
        return AdaptedEncoder(encoder, Adapter(AdapterSettings(**without_retired(description)["adapter"]), *sizes))
    if description.get("trace"):
        return TracedBackbone(description["trace"])
    image_size = description["preprocessing"]["height"], description["preprocessing"]["width"]
    return Backbone(BackboneSettings(**description["backbone"]).untrained(), image_size)
