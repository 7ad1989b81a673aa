"""Writing a run's model card."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import timm
import yaml

from conceptlight.io.files import write_bytes
from conceptlight.io.private_paths import is_path
from conceptlight.report.words import counted
from conceptlight.runs.run_files import own_files
from conceptlight.serving.card import CARD_FILE, Origins, card
from conceptlight.serving.model_folder import read_model
from conceptlight_pipelines.config.settings import Settings
from conceptlight_pipelines.runs.run_folder import RunFolder
from datamodules import ImageFolderDataModule

# As their makers' pages on the Hub give them. timm records those of its own models.
_LICENCES = dict.fromkeys(("facebook/dinov2-", "google/siglip", "google/vit-"), "apache-2.0")


def write_card(run: RunFolder, settings: Settings, is_stale: bool) -> None:
    """One that the user has edited stays as it is."""
    path, network, data = run.model / CARD_FILE, settings.network, settings.data
    if path.exists() and (not is_stale or own_files(run.path).is_users(path)):
        return
    is_own = getattr(network, "class_path", None) is not None
    name = network.name if network and network.pretrained else None
    name = "a network that its owner brought" if is_own or getattr(network, "weights", None) else name
    kind = type(data).__name__.removesuffix("DataModule")
    origins = Origins(
        dataset="Its owner's own images" if isinstance(data, ImageFolderDataModule) else f"The dataset {kind}",
        images={split: len(data.catalog.of(split)) for split in ("train", "validation", "calibration", "test")},
        encoder=name and ("a network from a local folder" if is_path(name) or Path(name).is_dir() else name),
        licence=name and _licence_of(name),
        corrections=[*_corrections(settings)],
    )
    model = read_model(run.model, trust_code=is_own, calibration=0)
    write_bytes(path, card(model, run.metrics, origins).encode())


def _licence_of(name: str) -> str | None:
    if timm.is_model(short := name.removeprefix("timm/")):
        with suppress(RuntimeError):
            return getattr(timm.get_pretrained_cfg(short), "license", None)
    with suppress(OSError, ValueError, LookupError, TypeError, yaml.YAMLError):
        return str(yaml.safe_load(Path(name, CARD_FILE).read_bytes().split(b"---")[1])["license"])
    return next((licence for start, licence in _LICENCES.items() if name.startswith(start)), None)


def _corrections(settings: Settings) -> Iterator[str]:
    kinds = {"relabel": "image relabelled", "exclude": "image excluded", "keypoints": "image marked"}
    kinds |= {"banned_parts": "part banned", "banned_concepts": "concept banned"}
    for key, words in kinds.items():
        if count := sum(len(getattr(each, key)) for each in settings.corrected.plan.rounds):
            noun, verb = words.split()
            yield f"{counted(count, noun)} {verb}"
