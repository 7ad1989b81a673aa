"""A stored model as an ONNX graph, with all that a program needs beside it to give the same sets."""

import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptlight import __version__
from conceptlight.conformal.calibration import TooFewImagesWarning
from conceptlight.errors import InputError, first_line
from conceptlight.files import replacing, write_json, write_text
from conceptlight.inference import exactly
from conceptlight.model_folder import StoredModel
from conceptlight.prediction_sets import Thresholds

FORMAT_VERSION = 1
OUTPUTS = ("logits", "concepts", "maps")
TOLERANCE = 1e-3
_LARGEST_FILE = 2 * 10**9  # Protobuf's limit.


class _Graph(nn.Module):
    def __init__(self, model: StoredModel) -> None:
        super().__init__()
        self.network, self.model = model.network, model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features, maps = self.model.look(images)
        return self.model.logits(features), self.model.activations(features), maps


def export(model: StoredModel, folder: Path, alphas: Sequence[float]) -> float:
    """Write the three files, and return how far onnxruntime's outputs are from torch's on a few made-up images."""
    description = _description(model, alphas)
    if sum(each.nbytes for each in model.network.state_dict().values()) > _LARGEST_FILE:
        raise InputError("The weights exceed 2 GB, which is the most that one ONNX file holds.")
    graph, images = _Graph(model).eval(), _trial_images(model.preprocessing.height, model.preprocessing.width)
    with exactly(images.device), _quietly(), replacing(folder / "model.onnx") as temporary:
        expected = graph(images)
        try:
            batch = ({0: torch.export.Dim("batch")},)
            names: dict[str, Any] = {"input_names": ["images"], "output_names": OUTPUTS}
            program = torch.onnx.export(graph, (images[:2],), dynamic_shapes=batch, verbose=False, **names)
        except torch.onnx.OnnxExporterError as error:
            reason = first_line(error.__cause__ if isinstance(error.__cause__, Exception) else error)
            raise InputError(f"torch cannot export this network ({reason:.200}). Use conceptlight.load.") from error
        assert program is not None
        temporary.write_bytes(_without_provenance(program.model_proto).SerializeToString())
        difference = _largest_difference(temporary, images, expected)
    write_text(folder / "predict.py", (resources.files(__package__) / "onnx_example.py").read_text("utf-8"))
    write_json(folder / "export.json", description)
    return difference


def _description(model: StoredModel, alphas: Sequence[float]) -> dict[str, Any]:
    thresholds = Thresholds(model)

    def table(class_conditional: bool) -> dict[str, Any]:
        return {
            score: {str(alpha): _finite(thresholds.of(score, alpha, class_conditional)) for alpha in alphas}
            for score in ("aps", "thr", "raps")
        }

    with warnings.catch_warnings(action="ignore", category=TooFewImagesWarning):
        by_class = table(class_conditional=True)
    return {
        "format_version": FORMAT_VERSION,
        "conceptlight_version": __version__,
        "model": model.name,
        "preprocessing": asdict(model.preprocessing),
        "class_names": model.class_names,
        "concepts": [
            {"name": each.name, "map": each.feature, "classes": each.classes} for each in model.concept_list()
        ],
        "thresholds": table(class_conditional=False),
        "class_thresholds": by_class,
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
    parts = [session.run(OUTPUTS, {"images": some.numpy()}) for some in images.split([1, 4])]
    pairs = zip(zip(*parts, strict=True), expected, strict=True)
    return max(float(np.abs(np.concatenate(theirs) - ours.numpy()).max()) for theirs, ours in pairs)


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
