"""A stored model as an ONNX graph, with all that a program needs beside it to give the same sets."""

import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptlight import __version__
from conceptlight.conformal.calibration import TooFewImagesWarning
from conceptlight.conformal.nonconformity import HIERARCHICAL
from conceptlight.errors import InputError, first_line
from conceptlight.inference import exactly
from conceptlight.io.files import replacing, write_json, write_text
from conceptlight.serving.familiarity import FamiliarityRule
from conceptlight.serving.model_folder import StoredModel
from conceptlight.serving.one_file import as_one_file
from conceptlight.serving.prediction_sets import Thresholds
from conceptlight.serving.wording import Concept

FORMAT_VERSION = 3
OUTPUTS = ("logits", "concepts", "maps", "distance")
"""A model that was stored without the last has no such output."""
TOLERANCE = 1e-3
_SCORES = ("aps", "thr", "raps", "saps", HIERARCHICAL)
_LARGEST_FILE = 2 * 10**9  # Protobuf's limit.


class _Graph(nn.Module):
    def __init__(self, model: StoredModel) -> None:
        super().__init__()
        self.network, self.model = model.modules(), model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features, maps, distances = self.model.look(images)
        outputs = self.model.logits(features), self.model.activations(features), maps
        return outputs if distances is None else (*outputs, distances)


def export(model: StoredModel, folder: Path, alphas: Sequence[float], unfamiliar_rate: float) -> float:
    """Write the three files, and return how far onnxruntime's outputs are from torch's on a few made-up images."""
    description = _description(model, alphas, FamiliarityRule(model.calibration_distances, unfamiliar_rate))
    if sum(each.nbytes for each in model.modules().state_dict().values()) > _LARGEST_FILE:
        raise InputError("The weights exceed 2 GB, which is the most that one ONNX file holds.")
    graph, images = _Graph(model).eval(), _trial_images(model.preprocessing.height, model.preprocessing.width)
    with exactly(images.device), _quietly(), replacing(folder / "model.onnx") as temporary:
        expected = graph(images)
        try:
            batch = ({0: torch.export.Dim("batch")},)
            names: dict[str, Any] = {"input_names": ["images"], "output_names": OUTPUTS[: len(expected)]}
            program = torch.onnx.export(graph, (images[:2],), dynamic_shapes=batch, verbose=False, **names)
        except torch.onnx.OnnxExporterError as error:
            reason = first_line(error.__cause__ if isinstance(error.__cause__, Exception) else error)
            raise InputError(f"torch cannot export this network ({reason:.200}). Use conceptlight.load.") from error
        assert program is not None
        temporary.write_bytes(_without_provenance(program.model_proto).SerializeToString())
        difference = _largest_difference(temporary, images, expected)
    write_text(folder / "predict.py", as_one_file("conceptlight.serving.onnx_example"))
    write_json(folder / "export.json", description)
    return difference


def _description(model: StoredModel, alphas: Sequence[float], familiarity: FamiliarityRule) -> dict[str, Any]:
    thresholds, concepts = Thresholds(model), model.concept_list()
    scores, tuning = [score for score in _SCORES if score in model.scores()], model.tuning

    def table(class_conditional: bool, clustered: bool = False) -> dict[str, Any]:
        return {
            score: {str(alpha): _finite(thresholds.of(score, alpha, class_conditional, clustered)) for alpha in alphas}
            for score in scores
        }

    with warnings.catch_warnings(action="ignore", category=TooFewImagesWarning):
        by_class = table(class_conditional=True)
        by_cluster = table(class_conditional=False, clustered=True) if tuning.clusters else None
    return {
        "format_version": FORMAT_VERSION,
        "conceptlight_version": __version__,
        "model": model.name,
        "preprocessing": asdict(model.preprocessing),
        "class_names": model.class_names,
        "display_names": model.display_names,
        "concepts": [*map(_described, concepts)],
        "parts": [part._asdict() for part in sorted({each.wording.part for each in concepts if each.wording.part})],
        "default_score": tuning.score,
        "temperature": tuning.temperature,
        "temperatures": {score: tuning.temperature_of(score) for score in scores},
        "thresholds": table(class_conditional=False),
        "class_thresholds": by_class,
        "cluster_thresholds": by_cluster,
        "calibration_scores": {score: sorted(thresholds.scores(score).tolist()) for score in scores},
        "unfamiliar": {
            "rate": familiarity.rate,
            "distances": None if familiarity.distances is None else sorted(familiarity.distances.tolist()),
            "reason": familiarity.why_not,
        },
    }


def _described(concept: Concept) -> dict[str, Any]:
    wording = concept.wording
    return {
        "name": concept.name,
        "map": concept.feature,
        "classes": concept.classes,
        "part": wording.part.number if wording.part else None,
        "model_labelled_by": wording.model_labelled_by,
        "correlation": wording.correlation,
        "place": wording.place and wording.place._asdict(),
    }


def _finite(threshold: Any) -> Any:
    """JSON has no infinity."""
    return [*map(_finite, threshold.tolist())] if np.ndim(threshold) else None if math.isinf(threshold) else threshold


def _trial_images(height: int, width: int) -> Tensor:
    coarse = torch.rand(5, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    return (255 * nn.functional.interpolate(coarse, (height, width), mode="bilinear")).to(torch.uint8)


def _largest_difference(file: Path, images: Tensor, expected: Sequence[Tensor]) -> float:
    """In batches of other sizes than the one that was traced."""
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    parts = [session.run(None, {"images": some.numpy()}) for some in images.split([1, 4])]
    gaps = {}
    for name, theirs, ours in zip(OUTPUTS, zip(*parts, strict=True), expected, strict=False):
        scale = ours.clamp_min(1).numpy() if name == "distance" else 1  # Made-up images can lie very far out.
        gaps[name] = float((np.abs(np.concatenate(theirs) - ours.numpy()) / scale).max())
    return max(gaps.values())


def _without_provenance(model: Any) -> Any:
    """The exporter notes each node's stack trace, with the paths of this machine."""

    def clean(graph: Any) -> None:
        for each in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
            each.ClearField("metadata_props")
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.HasField("g"):
                clean(attribute.g)

    clean(model.graph)
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals. What counts is checked by running the result."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
