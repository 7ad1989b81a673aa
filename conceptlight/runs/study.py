"""`RUN/study/`: the models' answers, from which any figure is drawn without training again."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file
from torch import Tensor

from conceptlight.arrays import Array
from conceptlight.conformal.tuning import Tuning
from conceptlight.errors import InputError
from conceptlight.io.files import write_json, write_tensors


class HeldOut(NamedTuple):
    """A model's logits on the calibration and the test images, or a QPM's features."""

    calibration: Tensor
    calibration_labels: Tensor
    test: Tensor
    labels: Tensor

    def through(self, function: Callable[[Tensor], Tensor]) -> Self:
        return self._replace(calibration=function(self.calibration), test=function(self.test))


@dataclass(frozen=True)
class Study:
    """`docs/reference/run-folder.md` gives the format."""

    folder: Path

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

    def write_tuning(self, model: str, tuning: Tuning) -> None:
        write_json(self.folder / "tunings" / f"{model}.json", asdict(tuning))

    def tuning(self, model: str) -> Tuning:
        """A run from before there were tunings has the papers'."""
        with self._reading(f"tunings/{model}.json") as path:
            return Tuning(**json.loads(path.read_bytes())) if path.exists() else Tuning()

    def tunings(self) -> dict[str, Tuning]:
        return {path.stem: self.tuning(path.stem) for path in sorted(self.folder.glob("tunings/[!.]*.json"))}

    def _read(self, name: str) -> dict[str, Array]:
        with self._reading(f"{name}.safetensors") as path:
            return load_file(path)

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.folder / name
        except InputError:
            raise
        except (OSError, TypeError, ValueError, EOFError, SafetensorError) as error:
            raise InputError(f"{self.folder / name} is missing or damaged. Restore it, or train again.") from error
