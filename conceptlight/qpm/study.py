"""What `RUN/study/` holds of a QPM: its answers on the training images, from which any splitter is tried."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from conceptlight.arrays import Array, to_numpy
from conceptlight.conformal.tuning import Tuning, Unseen
from conceptlight.io.files import write_json, write_tensors
from conceptlight.io.row_file import open_rows
from conceptlight.qpm.concepts import ConceptSplit, FeatureDetail
from conceptlight.qpm.model import QPM
from conceptlight.qpm.sets import SplitFitter
from conceptlight.runs.study import Study


@dataclass(frozen=True, eq=False)
class Training:
    """A QPM's answers on its N training images. `Splitter.split` describes them."""

    codes: Array
    layer_widths: Array
    labels: Array
    features: Array
    assignment: Array
    dense_weights: Array
    feature_parts: Array | None = None
    """If there are any, the codes are as `Splitter.split_by_part` takes them."""

    @property
    def answers(self) -> tuple[Array, Array, Array]:
        return self.labels, self.features, self.assignment


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """What the dataset says of its classes, as in `Catalog`. It only scores concepts."""

    similarity: Array | None = None
    origins: Array | None = None
    attributes: Array | None = None
    set_similarity: Array | None = None

    @classmethod
    def of(cls, catalog: Any) -> Self:
        return cls(catalog.class_similarity(), catalog.mixed_origins(), catalog.attributes, catalog.set_similarity())


class Images(Protocol):
    """A run's QPM and its images. They are opened only when they are asked for."""

    @property
    def device(self) -> torch.device: ...

    @property
    def qpm(self) -> QPM: ...

    def batches(self, split: Literal["train", "test"], rows: Array) -> Iterable[tuple[Tensor, Tensor]]:
        """uint8 images on `device`, with their labels."""


class QPMStudy(Study):
    @property
    def others(self) -> Path:
        """Holds a `Trial` for each of `split.others`."""
        return self.folder / "others"

    @property
    def codes(self) -> Path:
        return self.folder / "codes.npy"

    def write_qpm(self, training: Training, split: ConceptSplit, truth: GroundTruth) -> None:
        """The codes are in their file by now."""
        self._write("train", vars(training) | {"codes": None})
        self._write("truth", vars(truth) | {"origins": None})
        details = {f"{feature}/{k}": v for feature, each in split.details.items() for k, v in vars(each).items()}
        arrays = {key: getattr(split, key) for key in ("concept_assignment", "concept_feature", "inactive_value")}
        self._write("concepts", arrays | details)
        origins = None if truth.origins is None else truth.origins.tolist()
        write_json(self.folder / "notes.json", {"origins": origins, "left_whole": split.left_whole})

    def write_fitter(self, fitter: SplitFitter) -> None:
        unseen = fitter.unseen._asdict() if fitter.unseen else {}
        answers = {key: to_numpy(values) for key, values in unseen.items() if values is not None}
        self._write("unseen", answers | {"to_calibrate": fitter.to_calibrate, "is_rectified": fitter.is_rectified})

    def fitter(self) -> SplitFitter:
        if not (self.folder / "tunings" / "qpm.json").exists():
            return SplitFitter(Tuning(), None, np.empty(0), is_rectified=False)
        found = self._read("unseen")
        to_calibrate, is_rectified = found.pop("to_calibrate"), bool(found.pop("is_rectified"))
        unseen = Unseen(**{key: torch.from_numpy(values) for key, values in found.items()}) if found else None
        return SplitFitter(self.tuning("qpm"), unseen, to_calibrate, is_rectified)

    def training(self) -> Training:
        """The codes stay on disk, and cannot be written to."""
        with self._reading(self.codes.name) as path:
            return Training(open_rows(path), **self._read("train"))

    def truth(self) -> GroundTruth:
        truth, origins = GroundTruth(**self._read("truth")), self._notes()["origins"]
        return truth if origins is None else replace(truth, origins=np.array(origins))

    def concepts(self) -> ConceptSplit:
        """MonoQPM's, with their details."""
        groups = defaultdict[str, dict[str, Any]](dict)
        for key, values in self._read("concepts").items():
            feature, _, name = key.rpartition("/")
            groups[feature][name] = values.item() if name == "depth" else values
        details = {int(feature): FeatureDetail(**fields) for feature, fields in groups.items() if feature}
        left_whole = {int(feature): reason for feature, reason in self._notes()["left_whole"].items()}
        reach = self.tuning("monoqpm").reach
        return ConceptSplit(**groups[""], left_whole=left_whole, details=dict(sorted(details.items())), reach=reach)

    def _write(self, name: str, arrays: dict[str, Any]) -> None:
        tensors = {key: torch.from_numpy(np.array(values)) for key, values in arrays.items() if values is not None}
        write_tensors(self.folder / f"{name}.safetensors", tensors)

    def _notes(self) -> dict[str, Any]:
        with self._reading("notes.json") as path:
            return json.loads(path.read_text(encoding="utf-8"))
