"""The names of the files that a run writes, as glob patterns from its folder."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import chain
from pathlib import Path

from conceptlight.errors import InputError, some_of
from conceptlight.io.files import leftovers
from conceptlight.io.own_files import OwnFiles, is_vacant, matches
from conceptlight.methods import Method, registered
from conceptlight.runs.run_state import read_state

FOLDERS = ("checkpoints", "examples", "figures", "model", "study")
CORRECTIONS = "corrections.yaml"
"""All those that the run was trained with."""
TEST_IMAGES_SEEN = ".test-images-seen"
"""`review` leaves it once it has shown their mistakes."""

_OF_THE_START = ("config.yaml", "copies.csv", "images.csv", "split.safetensors", "skipped-images.txt", CORRECTIONS)
_OF_THE_MODEL = (
    *("model/*.json", "model/*.safetensors", "study/*.safetensors", "study/groups.json"),
    *("examples/[0-9]*.jpg", "examples/index.safetensors", "study/tunings/*.json"),
    *("model/class_names.csv", "model/concept_names.csv", "model/part_names.csv", "model/README.md"),
)
_SHARED_FIGURES = ("set_sizes", "confusion", "classes")
_OF_FEATURES = "figures/features/[0-9]*.png"
# A run would lock, mend or read these as its own.
_TAKEN_FOR_ITS_OWN = (".lock", "model/*", "checkpoints/*", "splits/*.json", "wandb/*run-*/*.wandb", "wandb/last-step.*")
# What a report's page and figures always have, and a file that was put in their place seldom has.
_SIGNS = {
    ".html": rb"<footer>Made by conceptlight.*</html>\s*\Z",
    ".png": rb"\A\x89PNG.{33}(pHYs|tEXtSoftware\0Matplotlib).*IEND.{4}\Z",
    ".pdf": rb"/Creator \(Matplotlib.*%%EOF\s*\Z",
}


def own_files(folder: Path) -> OwnFiles:
    return OwnFiles(folder, "run", _recorded(), "and repeat the command")


def has_a_model(run: Path) -> bool:
    """Its report may still be in the making."""
    if not (run / "state.json").is_file():
        return False
    method = registered().get((state := read_state(run)).settings.get("method", ""))
    return bool(method and method.storing_stage in state.stages and (run / "model" / "model.json").is_file())


def refuse_occupied(folder: Path, option: str) -> None:
    """For a run that has not begun. `option` is the one that decides its folder."""
    present = own_files(folder).present([*_recorded(), *_unrecorded(), *_TAKEN_FOR_ITS_OWN])
    present += [folder / name for name in FOLDERS if not (folder / name).is_dir()]
    names = [path.relative_to(folder).as_posix() for path in present if not is_vacant(path)]
    if names and not (folder / "state.json").exists():  # Another job may have just begun one.
        raise InputError(
            f"{folder} is not a run folder, and holds files that a run would overwrite or take for its own: "
            f"{some_of(names, 3)}. Pass a new or empty folder as {option}."
        )


def adopt_unrecorded(own: OwnFiles) -> None:
    """Version 0.1 kept no record, and a copy of a run may have lost it."""
    if not own.has_record:
        own.adopt(filter(_may_be_ours, own.present()))


def remove_leftovers(folder: Path) -> None:
    """Of writes that a kill cut short."""
    patterns = (*_recorded(), *_unrecorded())
    for parent in {pattern.rpartition("/")[0] for pattern in patterns}:
        for each in folder.glob(parent) if parent else [folder]:
            for temporary, target in leftovers(each):
                if matches(target.relative_to(folder), patterns):
                    temporary.unlink()
    for unfinished in folder.glob("checkpoints/*/.new.ckpt.tmp"):
        unfinished.unlink()


def still_to_write(folder: Path, method_name: str, stages: Collection[str], draws: bool) -> list[str]:
    """What those stages write, and what every `fit` ends with."""
    method = registered()[method_name]
    patterns = ["metrics.json", *(pattern for stage in stages for pattern in method.files.get(stage, ()))]
    if method.storing_stage in stages:
        patterns += _OF_THE_MODEL
    if "report" in stages and draws:
        patterns += [*_of_the_report(method), *_feature_pictures(folder, method)]
    return patterns


def figure_names(method: Method) -> list[str]:
    """Of those that its report may write to `figures/`, each as a PNG and a PDF."""
    return [*_SHARED_FIGURES, *method.figures]


def _of_the_report(method: Method) -> list[str]:
    return ["report.html", *(f"figures/{name}.{kind}" for name in figure_names(method) for kind in ("png", "pdf"))]


def _feature_pictures(folder: Path, method: Method) -> list[str]:
    if method.count_features is None:
        return []
    with suppress(OSError, ValueError, LookupError, TypeError):
        n_features = method.count_features(json.loads((folder / "model" / "model.json").read_bytes()))
        return [f"figures/features/{feature}.png" for feature in range(n_features)]
    return [_OF_FEATURES]


def _recorded() -> list[str]:
    """Of every method, since a folder is looked at before its run is."""
    patterns = ["metrics.json", *_OF_THE_START, *_OF_THE_MODEL, _OF_FEATURES]
    for method in registered().values():
        patterns += chain(_of_the_report(method), *method.files.values())
    return patterns


def _unrecorded() -> list[str]:
    """The state is read before it is written. The others are large, and are written again in many epochs."""
    return ["state.json", "checkpoints/*/*", *(each for method in registered().values() for each in method.large_files)]


def _may_be_ours(path: Path) -> bool:
    with suppress(OSError):
        return path.suffix not in _SIGNS or bool(re.search(_SIGNS[path.suffix], path.read_bytes(), re.DOTALL))
    return False
