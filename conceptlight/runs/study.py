"""`RUN/study/`: the models' answers, from which any splitter is tried and any figure drawn without training again."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file
from torch import Tensor

from conceptlight.arrays import Array
from conceptlight.errors import InputError
from conceptlight.io.files import write_json, write_tensors
from conceptlight.io.row_file import open_rows
from conceptlight.qpm.concepts import ConceptSplit, FeatureDetail
from conceptlight.qpm.model import QPM


class HeldOut(NamedTuple):
    """A model's logits on the calibration and the test images, or a QPM's features."""

    calibration: Tensor
    calibration_labels: Tensor
    test: Tensor
    labels: Tensor

    def through(self, function: Callable[[Tensor], Tensor]) -> Self:
        return self._replace(calibration=function(self.calibration), test=function(self.test))


@dataclass(frozen=True, eq=False)
class Training:
    """A QPM's answers on its N training images. `Splitter.split` describes them."""

    codes: Array
    layer_widths: Array
    labels: Array
    features: Array
    assignment: Array
    dense_weights: Array

    @property
    def answers(self) -> tuple[Array, Array, Array]:
        return self.labels, self.features, self.assignment


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """What the dataset says of its classes, as in `Catalog`. It only scores concepts."""

    similarity: Array | None = None
    origins: Array | None = None
    attributes: Array | None = None

    @classmethod
    def of(cls, catalog: Any) -> Self:
        return cls(catalog.class_similarity(), catalog.mixed_origins(), catalog.attributes)


class Images(Protocol):
    """A run's QPM and its images. They are opened only when they are asked for."""

    @property
    def device(self) -> torch.device: ...

    @property
    def qpm(self) -> QPM: ...

    def batches(self, split: Literal["train", "test"], rows: Array) -> Iterable[tuple[Tensor, Tensor]]:
        """uint8 images on `device`, with their labels."""


@dataclass(frozen=True)
class Study:
    """`docs/reference/run-folder.md` gives the format."""

    folder: Path

    @property
    def others(self) -> Path:
        """Holds a `Trial` for each of `split.others`."""
        return self.folder / "others"

    @property
    def codes(self) -> Path:
        return self.folder / "codes.npy"

    def write_groups(self, groups: Iterable[str]) -> None:
        write_json(self.folder / "groups.json", sorted(groups))

    def groups(self) -> set[str]:
        """Such as patients, whose images the model has trained on. Their names stay out of the shared `model/`."""
        with self._reading("groups.json") as path:
            return set(json.loads(path.read_bytes())) if path.exists() else set()

    def seen(self) -> dict[str, Array]:
        """In format 1, the `marks_of` the images that the model has "trained" and "calibrated" on."""
        return self._read("seen")

    def write_held_out(self, model: str, answers: HeldOut) -> None:
        write_tensors(self.folder / f"{model}.safetensors", answers._asdict())

    def held_out(self, model: str) -> HeldOut:
        return HeldOut(**{name: torch.from_numpy(each) for name, each in self._read(model).items()})

    def write_qpm(self, training: Training, split: ConceptSplit, truth: GroundTruth) -> None:
        """The codes are in their file by now."""
        self._write("train", vars(training) | {"codes": None})
        self._write("truth", vars(truth) | {"origins": None})
        details = {f"{feature}/{k}": v for feature, each in split.details.items() for k, v in vars(each).items()}
        arrays = {key: getattr(split, key) for key in ("concept_assignment", "concept_feature", "inactive_value")}
        self._write("concepts", arrays | details)
        origins = None if truth.origins is None else truth.origins.tolist()
        write_json(self.folder / "notes.json", {"origins": origins, "left_whole": split.left_whole})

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
        return ConceptSplit(**groups[""], left_whole=left_whole, details=dict(sorted(details.items())))

    def _write(self, name: str, arrays: dict[str, Any]) -> None:
        tensors = {key: torch.from_numpy(np.array(values)) for key, values in arrays.items() if values is not None}
        write_tensors(self.folder / f"{name}.safetensors", tensors)

    def _read(self, name: str) -> dict[str, Array]:
        with self._reading(f"{name}.safetensors") as path:
            return load_file(path)

    def _notes(self) -> dict[str, Any]:
        with self._reading("notes.json") as path:
            return json.loads(path.read_text(encoding="utf-8"))

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.folder / name
        except InputError:
            raise
        except (OSError, ValueError, EOFError, SafetensorError) as error:
            raise InputError(f"{self.folder / name} is missing or damaged. Restore it, or train again.") from error
