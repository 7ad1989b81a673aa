"""`RUN/model/`: everything that prediction needs, in JSON and safetensors. `docs/run-folder.md` gives the format."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from conceptlight import __version__
from conceptlight.errors import InputError
from conceptlight.files import write_json, write_tensors
from conceptlight.images import Preprocessing
from conceptlight.models.weights import load_exactly
from conceptlight.plugins import import_class

FORMAT_VERSION = 1

_KINDS = {"qpm": "conceptlight.models.stored:StoredQPM", "dotcbm": "conceptlight.dotcbm.stored:StoredDOTCBM"}


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredModel(ABC):
    """A calibrated model, in two halves: from images to K features, and from those to logits.

    The calibration images are kept as features [n, K] with labels [n], and not as scores, because features give the
    scores under any score function, and those of a QPM as well as of its MonoQPM.
    """

    kind: ClassVar[str]

    class_names: list[str]
    preprocessing: Preprocessing
    calibration_features: Tensor
    calibration_labels: Tensor

    @property
    @abstractmethod
    def network(self) -> nn.Module:
        """Holds all the weights."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """This kind's own part of `model.json`."""

    @classmethod
    def foreign_class(cls, description: dict[str, Any]) -> str | None:
        """The path of a user's class that `rebuild` would import."""
        return None

    @classmethod
    @abstractmethod
    def rebuild(cls, description: dict[str, Any], weights: dict[str, Tensor]) -> dict[str, Any]:
        """This kind's own fields, with a network that `weights` can be loaded into."""

    @abstractmethod
    def features(self, images: Tensor) -> Tensor:
        """[B, K] from resized uint8 images."""

    @abstractmethod
    def logits(self, features: Tensor) -> Tensor:
        """[B, C]"""

    @abstractmethod
    def named_concepts(self, features: Tensor, label: int) -> dict[str, float]:
        """What one image's features [K] say, for the class that was predicted."""

    def heads(self) -> dict[str, Callable[[Tensor], Tensor]]:
        """From features to logits, for each model of `metrics.json` that this one holds."""
        return {self.kind: self.logits}

    def correctable(self) -> list[str]:
        """The names of the features, if they are concepts from 0 to 1 that a person can set."""
        return []


def write_model(folder: Path, model: StoredModel) -> None:
    calibration = {"features": model.calibration_features, "labels": model.calibration_labels}
    write_tensors(folder / "weights.safetensors", model.network.state_dict())
    write_tensors(folder / "calibration.safetensors", calibration)
    description = {
        "format_version": FORMAT_VERSION,
        "conceptlight_version": __version__,
        "kind": model.kind,
        "class_names": model.class_names,
        "preprocessing": asdict(model.preprocessing),
    }
    write_json(folder / "model.json", description | model.description())  # Last: with it, the folder is complete.


def read_model(folder: Path, *, trust_code: bool = False) -> StoredModel:
    """The model on the CPU, in eval mode. This needs no network, and runs no user's code unless `trust_code`."""
    try:
        description = json.loads((folder / "model.json").read_text(encoding="utf-8"))
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a newer conceptlight. Upgrade to read it.")
        weights, calibration = load_file(folder / "weights.safetensors"), load_file(folder / "calibration.safetensors")
        kind = resolve_name(_KINDS[description["kind"]])
        if (foreign := kind.foreign_class(description)) is not None:
            if not trust_code:
                raise InputError(
                    f"{folder} names {foreign!r:.200}, which is not one of conceptlight's classes. Loading it runs its "
                    "code. If you trust the model, pass trust_code=True, or --trust_config on the command line."
                )
            import_class(str(foreign), str(folder / "model.json"), [folder, folder.resolve().parent])
        model = kind(
            class_names=description["class_names"],
            preprocessing=Preprocessing(**description["preprocessing"]),
            calibration_features=calibration["features"],
            calibration_labels=calibration["labels"],
            **kind.rebuild(description, weights),
        )
    except (OSError, KeyError, json.JSONDecodeError, SafetensorError) as error:
        raise InputError(f"{folder} is damaged or incomplete ({error!r}). Copy it from its run again.") from error
    if foreign:
        load_exactly(model.network, weights, str(folder), f"Restore {foreign} to what it was in training.")
    else:
        model.network.load_state_dict(weights)
    model.network.eval()
    return model
