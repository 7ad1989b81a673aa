"""`RUN/model/`: everything that prediction needs, in JSON and safetensors. `docs/run-folder.md` gives the format."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.torch import load_file
from torch import Tensor

from conceptlight import __version__
from conceptlight.concepts import ConceptSplit
from conceptlight.errors import InputError
from conceptlight.files import write_json, write_tensors
from conceptlight.images import Preprocessing
from conceptlight.models.backbone import Backbone, BackboneSettings
from conceptlight.models.classifiers import QPM

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A calibrated MonoQPM.

    The calibration images are kept as features [n, K] with labels [n], and not as scores, because features give the
    scores of the QPM and of the MonoQPM, under any score function.
    """

    qpm: QPM
    concepts: ConceptSplit
    class_names: list[str]
    preprocessing: Preprocessing
    calibration_features: Tensor
    calibration_labels: Tensor


def write_model(folder: Path, model: StoredModel) -> None:
    concepts = model.concepts
    calibration = {"features": model.calibration_features, "labels": model.calibration_labels}
    write_tensors(folder / "weights.safetensors", model.qpm.state_dict())
    write_tensors(folder / "calibration.safetensors", calibration)
    description = {
        "format_version": FORMAT_VERSION,
        "conceptlight_version": __version__,
        "kind": "qpm",
        "class_names": model.class_names,
        "preprocessing": asdict(model.preprocessing),
        "backbone": asdict(model.qpm.backbone.settings),
        "concepts": [
            {"feature": int(feature), "classes": np.flatnonzero(owners).tolist()}
            for feature, owners in zip(concepts.concept_feature, concepts.concept_assignment.T, strict=True)
        ],
        "inactive_value": concepts.inactive_value.tolist(),
        "left_whole": concepts.left_whole,
    }
    write_json(folder / "model.json", description)  # Last: a folder that has this file is complete.


def read_model(folder: Path) -> StoredModel:
    """The model on the CPU, in eval mode. This needs no network."""
    description = json.loads((folder / "model.json").read_text(encoding="utf-8"))
    if description["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer conceptlight. Upgrade to read it.")
    weights, calibration = load_file(folder / "weights.safetensors"), load_file(folder / "calibration.safetensors")
    backbone = Backbone(replace(BackboneSettings(**description["backbone"]), pretrained=False))
    qpm = QPM(backbone, weights["selected"], weights["assignment"], weights["feature_mean"], weights["feature_std"])
    qpm.load_state_dict(weights)

    labels = np.arange(len(description["class_names"]))
    concepts = ConceptSplit(
        concept_assignment=np.stack([np.isin(labels, each["classes"]) for each in description["concepts"]], axis=1),
        concept_feature=np.array([each["feature"] for each in description["concepts"]]),
        inactive_value=np.array(description["inactive_value"], np.float32),
        left_whole={int(feature): reason for feature, reason in description["left_whole"].items()},
    )
    preprocessing = Preprocessing(**description["preprocessing"])
    return StoredModel(
        qpm.eval(), concepts, description["class_names"], preprocessing, calibration["features"], calibration["labels"]
    )
