"""A MonoQPM as `RUN/model/` holds it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from conceptlight.concepts import ConceptSplit
from conceptlight.model_folder import StoredModel
from conceptlight.models.backbone import TIMMS_KEYS, Backbone, BackboneSettings
from conceptlight.models.classifiers import QPM


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredQPM(StoredModel):
    kind = "qpm"

    qpm: QPM
    concepts: ConceptSplit

    @property
    def network(self) -> nn.Module:
        return self.qpm

    def description(self) -> dict[str, Any]:
        concepts, backbone = self.concepts, asdict(self.qpm.backbone.settings.untrained())
        keys = ("class_path", "init_args") if backbone["class_path"] else TIMMS_KEYS
        return {
            "backbone": {key: backbone[key] for key in keys},
            "concepts": concepts.listed(),
            "inactive_value": concepts.inactive_value.tolist(),
            "left_whole": concepts.left_whole,
        }

    @classmethod
    def foreign_class(cls, description: dict[str, Any]) -> str | None:
        return description["backbone"].get("class_path")

    @classmethod
    def rebuild(cls, description: dict[str, Any], weights: dict[str, Tensor]) -> dict[str, Any]:
        image_size = description["preprocessing"]["height"], description["preprocessing"]["width"]
        backbone = Backbone(BackboneSettings(**description["backbone"]).untrained(), image_size)
        qpm = QPM(backbone, weights["selected"], weights["assignment"], weights["feature_mean"], weights["feature_std"])
        labels = np.arange(len(description["class_names"]))
        concepts = ConceptSplit(
            concept_assignment=np.stack([np.isin(labels, each["classes"]) for each in description["concepts"]], axis=1),
            concept_feature=np.array([each["feature"] for each in description["concepts"]]),
            inactive_value=np.array(description["inactive_value"], np.float32),
            left_whole={int(feature): reason for feature, reason in description["left_whole"].items()},
        )
        return {"qpm": qpm, "concepts": concepts}

    def features(self, images: Tensor) -> Tensor:
        return self.qpm(images).features

    def logits(self, features: Tensor) -> Tensor:
        return self.concepts.logits(features)

    def heads(self) -> dict[str, Callable[[Tensor], Tensor]]:
        return {"qpm": ConceptSplit.unsplit(self.concepts.assignment).logits, "monoqpm": self.logits}

    def named_concepts(self, features: Tensor, label: int) -> dict[str, float]:
        """One for each of the class's features, so that they sum to its logit."""
        owned, feature_of = self.concepts.concept_assignment[label], self.concepts.concept_feature
        return {
            f"concept {'+'.join(map(str, np.flatnonzero(owned & (feature_of == feature))))}": features[feature].item()
            for feature in np.unique(feature_of[owned]).tolist()
        }
