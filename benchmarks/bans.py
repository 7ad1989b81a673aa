"""What a planted shortcut costs, and how much of that one ban and one refit win back.

python -m benchmarks.bans DATA OUT [--cases NAME ...] [--seeds 0 1 2] [--strengths 0 1 4 16] [--on_training_images]

The boxes of the tags stand in for a person's eyes: the part that is banned is the one whose pictures on the page of
`inspect` lie on a tag most often. With --on_training_images, a third of those stand in for the held-out images.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

import conceptlight
from benchmarks.tags import Tags, first_classes
from conceptlight.qpm.study import QPMStudy
from conceptlight_app.shown import ShownRun
from conceptlight_pipelines.refit.earlier import Earlier
from conceptlight_pipelines.runs.opened_run import OpenedRun

# The dataset, its classes, the most images of each in a split, and the tags.
_CASES = {
    "birds": ("birds12_uncropped", 8, 30, Tags(side=0.18)),
    "groceries": ("groceries", 10, 20, Tags(side=0.18)),
    "groceries-corner": ("groceries", 10, 20, Tags(side=0.18, place=(0.15, 0.15))),
    "cells": ("cells", 5, 60, Tags(n_classes=2, n_colours=1, side=0.14)),
}
_QUIET = {"wandb.mode": "disabled", "report.draw": False, "split.every_n_epochs": 0, "conformal.every_n_epochs": 0}


def images_of(root: Path, n_classes: int, most: int, only_training: bool) -> dict[str, dict[str, list[Path]]]:
    every = first_classes(root / "train", n_classes, most)
    if not only_training:
        return {"train": every, "test": first_classes(root / "test", n_classes, most)}
    return {
        "train": {name: own[: 2 * len(own) // 3] for name, own in every.items()},
        "test": {name: own[2 * len(own) // 3 :] for name, own in every.items()},
    }


def fitted(config: list[str], settings: Mapping[str, Any], run: Path) -> float:
    """The accuracy on all held-out images, since a few hundred test images alone would blur a gain of some points."""
    if not (run / "metrics.json").exists():
        with redirect_stdout(sys.stderr):
            conceptlight.fit(config, {**settings, **_QUIET}, run_dir=run)
    logits = QPMStudy(run / "study").held_out("qpm").through(Earlier(run).model.logits)
    right = [logits.calibration.argmax(dim=1) == logits.calibration_labels, logits.test.argmax(dim=1) == logits.labels]
    return float(np.concatenate(right).mean())


def part_on_the_tags(run: Path, boxes: Mapping[str, list[float]]) -> tuple[int, float]:
    """With the share of its pictures whose peak lies within a patch of a tag."""
    shown = ShownRun(opened := OpenedRun(run), opened.device)
    names, shares = shown.images.names(shown.images.data.catalog.of("train")), {}

    def is_on_a_tag(concept: int, place: int) -> bool:
        example = shown.examples[concept]["having"][place]
        sides = np.array(example.heatmap.shape[::-1])
        peak = np.unravel_index(example.heatmap.argmax(), example.heatmap.shape)[::-1]
        box = np.reshape(boxes.get(names[int(example.file.stem)], [-9] * 4), (2, 2)) * sides
        return bool(np.all((box[0] - 1 <= np.add(peak, 0.5)) & (np.add(peak, 0.5) <= box[1] + 1)))

    for part in shown.description["parts"]:
        shares[part["number"]] = float(np.mean([is_on_a_tag(*each) for each in part["pictures"]] or [False]))
    return max(shares.items(), key=lambda each: each[1])


def measured(images: dict[str, Any], tags: Tags, folder: Path, seed: int, strengths: list[float]) -> list[float]:
    """The accuracies with no tags, with held-out ones and with all, how plainly they show, and those after each ban."""
    clean, tagged, file = folder / "clean", folder / f"tagged-{seed}", folder / f"boxes-{seed}.json"
    if not clean.exists():
        Tags(of_training=0, of_others=0, n_classes=1).plant(images, clean, seed)
    if not file.exists():
        file.write_text(json.dumps(tags.plant(images, tagged, seed)))
        for source in (clean / "train", tagged / "test"):
            shutil.copytree(source, folder / f"covered-{seed}" / source.name)
    found = [
        fitted(["folder_qpm.yaml"], {"data.root": root, "seed_everything": seed}, folder / f"run-{name}-{seed}")
        for name, root in {"clean": clean, "covered": folder / f"covered-{seed}", "tagged": tagged}.items()
    ]
    part, share = part_on_the_tags(run := folder / f"run-tagged-{seed}", json.loads(file.read_text()))
    (ban := folder / f"ban-{seed}.yaml").write_text(f"run: {run.name}\nbanned_parts: [{part}]\n")
    refits = ({"corrections": ban, "parts.ban_strength": each} for each in strengths)
    return [*found, share, *(fitted([], own, Path(f"{run}-{own['parts.ban_strength']:g}")) for own in refits)]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the datasets")
    parser.add_argument("out", type=Path, help="where the tagged images and the runs go")
    parser.add_argument("--cases", nargs="+", choices=_CASES, default=[*_CASES])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--strengths", type=float, nargs="+", default=[4.0], help="of parts.ban_strength")
    parser.add_argument("--on_training_images", action="store_true")
    chosen = parser.parse_args()
    bans = "".join(f" Banned at {each:g} | Won back |" for each in chosen.strengths)
    print(f"| | No tags | Tags on held-out images alone | Tags | The part's pictures on a tag |{bans}")
    print("|---" * (5 + 2 * len(chosen.strengths)) + "|")
    for name in chosen.cases:
        dataset, n_classes, most, tags = _CASES[name]
        images = images_of(chosen.data / dataset, n_classes, most, chosen.on_training_images)
        folder = chosen.out.absolute() / (name + "-training" * chosen.on_training_images)
        runs = [measured(images, tags, folder, seed, chosen.strengths) for seed in chosen.seeds]
        clean, covered, tagged, share, *banned = np.mean(runs, axis=0)
        cells = "".join(f" {each:.1%} | {(each - tagged) / (clean - tagged):.0%} |" for each in banned)
        print(f"| `{name}` | {clean:.1%} | {covered:.1%} | {tagged:.1%} | {share:.0%} |{cells}", flush=True)


if __name__ == "__main__":
    main()
