"""The names of the files that a run writes, as glob patterns from its folder."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from conceptlight.errors import InputError, some_of
from conceptlight.io.files import leftovers
from conceptlight.io.own_files import OwnFiles, is_vacant, matches
from conceptlight.report.names import SUMMARY_FIGURES

FOLDERS = ("checkpoints", "examples", "figures", "model", "study")

_OF_THE_START = ("config.yaml", "copies.csv", "split.safetensors", "skipped-images.txt")
_OF_THE_MODEL = (
    *("model/*.json", "model/*.safetensors", "model/concept_names.csv", "study/*.safetensors", "study/notes.json"),
    "study/groups.json",
    *("examples/[0-9]*.jpg", "examples/index.safetensors"),
)
_OF_OTHER_SPLITTERS = ("study/others/*.json",)
_OF_ANY_REPORT = ("report.html", *(f"figures/{name}.{kind}" for name in SUMMARY_FIGURES for kind in ("png", "pdf")))
_OF_FEATURES = ("figures/features/[0-9]*.png",)
_OF_DOTCBM = ("figures/heatmaps.png", "figures/interventions.png", "figures/interventions.csv")
_RECORDED = (
    *("metrics.json", *_OF_THE_START, *_OF_THE_MODEL, *_OF_OTHER_SPLITTERS),
    *(*_OF_ANY_REPORT, *_OF_FEATURES, *_OF_DOTCBM),
)
# The state is read before it is written. The others are large, and are written again in many epochs.
_UNRECORDED = ("state.json", "study/codes.npy", "checkpoints/*/*")
# A run would lock, mend or read these as its own.
_TAKEN_FOR_ITS_OWN = (".lock", "model/*", "checkpoints/*", "splits/*.json", "wandb/*run-*/*.wandb", "wandb/last-step.*")
# What a report's page and figures always have, and a file that was put in their place seldom has.
_SIGNS = {
    ".html": rb"<footer>Made by conceptlight.*</html>\s*\Z",
    ".png": rb"\A\x89PNG.{33}(pHYs|tEXtSoftware\0Matplotlib).*IEND.{4}\Z",
    ".pdf": rb"/Creator \(Matplotlib.*%%EOF\s*\Z",
}


def own_files(folder: Path) -> OwnFiles:
    return OwnFiles(folder, "run", _RECORDED, "and repeat the command")


def refuse_occupied(folder: Path, option: str) -> None:
    """For a run that has not begun. `option` is the one that decides its folder."""
    present = own_files(folder).present([*_RECORDED, *_UNRECORDED, *_TAKEN_FOR_ITS_OWN])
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
    patterns = (*_RECORDED, *_UNRECORDED)
    for parent in {pattern.rpartition("/")[0] for pattern in patterns}:
        for each in folder.glob(parent) if parent else [folder]:
            for temporary, target in leftovers(each):
                if matches(target.relative_to(folder), patterns):
                    temporary.unlink()
    for unfinished in folder.glob("checkpoints/*/.new.ckpt.tmp"):
        unfinished.unlink()


def still_to_write(folder: Path, method: str, stages: Collection[str], draws: bool) -> list[str]:
    """What those stages write, and what every `fit` ends with."""
    patterns = ["metrics.json"]
    if "finetune" in stages or "head" in stages:
        patterns += _OF_THE_MODEL
    if "split" in stages:
        patterns += _OF_OTHER_SPLITTERS
    if "report" in stages and method == "dotcbm":
        patterns += [*_OF_DOTCBM, *_OF_ANY_REPORT * draws]
    elif "report" in stages and draws:
        patterns += [*_OF_ANY_REPORT, *_feature_pictures(folder)]
    return patterns


def _feature_pictures(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        n_features = len(json.loads((folder / "model" / "model.json").read_bytes())["inactive_value"])
        return [f"figures/features/{feature}.png" for feature in range(n_features)]
    return [*_OF_FEATURES]


def _may_be_ours(path: Path) -> bool:
    with suppress(OSError):
        return path.suffix not in _SIGNS or bool(re.search(_SIGNS[path.suffix], path.read_bytes(), re.DOTALL))
    return False
