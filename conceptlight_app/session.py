"""What the page can ask and do, without HTTP. The corrections' last round says which model is in use."""

import json
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from conceptlight.corrections.rounds import MOST_NAME_CHARACTERS, Round, entries_of
from conceptlight.corrections.standing import Standing
from conceptlight.errors import InputError
from conceptlight.io.private_paths import last_name
from conceptlight.io.text import tidy_name
from conceptlight.methods import registered
from conceptlight.metrics import alphas_to_show, key_at
from conceptlight.review.rows import KINDS
from conceptlight.runs.run_files import has_a_model
from conceptlight.runs.run_state import GUIDED_BY_TEST, read_state
from conceptlight.serving.model_folder import StoredModel
from conceptlight.serving.predictor import Predictor
from conceptlight_app import edits
from conceptlight_app.edits import CorrectionsFile, set_entry
from conceptlight_app.refits import Refits
from conceptlight_app.shown import ShownRun, VisibleImages
from conceptlight_pipelines.config.settings import Settings
from conceptlight_pipelines.dotcbm.to_mark import ToMark, to_mark
from conceptlight_pipelines.refit.earlier import Earlier
from conceptlight_pipelines.refit.plan import Plan
from conceptlight_pipelines.runs.opened_run import OpenedRun
from datamodules.catalog import size_of
from datamodules.custom.folder_labels import part_name

_MOST_LOADED = 3
_OF_IMAGES = ("relabel", "exclude", "keypoints")


@dataclass(frozen=True)
class Start:
    """What `inspect` was given. With no run, `settings` are those that `configs` and `options` make."""

    options: Sequence[str] = ()
    trusts_code: bool = False
    configs: Sequence[str] = ()
    settings: Settings | None = None
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))


class Session:
    def __init__(self, file: CorrectionsFile, start: Start) -> None:
        self.file, self.start, self.refits = file, start, Refits()
        file.catch_up()
        self._lock, self._loaded, self._to_mark = threading.RLock(), dict[str, ShownRun](), dict[str | None, ToMark]()
        self._untrained = VisibleImages(start.settings.data) if start.settings else None

    def shown(self, model: str | None = None) -> ShownRun:
        """The run of one of the rounds. By default it is the last."""
        with self._lock:
            if model not in self._loaded:
                rounds = self.file.rounds()
                own = rounds[-1] if model is None else self._round(rounds, model)
                if own.run is None:
                    raise InputError("No model has been trained yet.")
                model = self._load(own.run, own.model).id
            return self._loaded[str(model)]

    def images(self, model: str | None = None) -> VisibleImages:
        with self._lock:
            is_untrained = model is None and self.file.rounds()[-1].run is None
            return self._untrained if is_untrained and self._untrained else self.shown(model).images

    def named(self, model: str | None = None) -> tuple[ShownRun, StoredModel, Predictor]:
        """With the names that the corrections give by now."""
        rounds, shown = self.file.rounds(), self.shown(model)
        return shown, *shown.named(self._standing(shown, rounds).names)

    def state(self) -> dict[str, Any]:
        """All that an edit or a refit may change."""
        rounds = self.file.rounds()
        last, entries = rounds[-1], entries_of(rounds)
        applied = set(entries_of(Earlier(last.run).rounds if last.run else []))
        state: dict[str, Any] = {
            "file": str(self.file.path),
            "root": str(self.images(last.model).data.folder),
            "model": last.model,
            "test_images_seen": bool(last.test_images_seen),
            "entries": [
                each._asdict() | {"value": json.loads(each.value), "is_applied": each in applied} for each in entries
            ],
            "waiting": len(applied.symmetric_difference(entries)),
            "refit": asdict(self.refits.progress),
            "runs": [{"model": each.model, "name": last_name(each.run.resolve())} for each in rounds if each.run],
            "figures": [_figures(each.run) for each in rounds[-2:] if each.run and has_a_model(each.run)],
        }
        if last.run is None:
            return state
        standing = self._standing(shown := self.shown(last.model), rounds)
        model, _ = shown.named(standing.names)
        concepts = model.concept_list()
        return state | {
            "names": asdict(model.names),
            "titles": {
                "classes": model.display_names,
                "concepts": [each.name + "*" * bool(each.wording.model_labelled_by) for each in concepts],
                "parts": {part.number: part.title for each in concepts if (part := each.wording.part)},
            },
            "banned": {"parts": sorted(standing.banned_parts), "concepts": sorted(standing.banned_concepts)},
        }

    def edit(self, model: str | None, key: str, item: str, value: Any) -> None:
        """In the round of the `model` that the page had before it, which another tab may have refitted since."""
        with self.file.changing() as rounds:
            own = self._round(rounds, model)
            if key in _OF_IMAGES and value is None:
                for each in rounds:
                    set_entry(each, key, item, None)
            elif key.startswith("banned_") and value is False:
                self._lift(rounds, self.shown(own.model), key, item)
            else:
                set_entry(own, key, item, None if value is None else self._checked(rounds, own, key, item, value))
            if value is not None and key not in _OF_IMAGES:
                self._standing(self.shown(rounds[-1].model), rounds)

    def note_that_test_images_were_seen(self, is_so: bool = True) -> None:
        if self.file.rounds()[-1].test_images_seen != is_so:
            with self.file.changing() as rounds:
                rounds[-1].test_images_seen = is_so

    def review(self, kind: str, start: int, count: int) -> dict[str, Any]:
        shown, model, _ = self.named()
        review, listed = shown.review(model), shown.images.data.listing.catalog.samples
        if kind == "mistakes" and count and review.mistakes:
            self.note_that_test_images_were_seen()
        rows = [
            {"name": row.name, "reason": row.reason, "label": row.label, "predicted": row.predicted}
            | {"twins": shown.images.names([] if row.twin is None else [listed[row.twin]])}
            for row in review.of(kind)[start : start + count]
        ]
        kinds = {each: words._asdict() | {"count": len(review.of(each))} for each, words in KINDS.items()}
        return {"kinds": kinds, "rows": rows, "unreviewed": review.n_unreviewed}

    def to_mark(self) -> dict[str, Any]:
        last = (rounds := self.file.rounds())[-1]
        images, marked = self.images(last.model), [name for each in rounds for name in each.keypoints]
        with self._lock:
            if last.model not in self._to_mark:
                settings = self.shown(last.model).run.config.settings if last.run else self.start.settings
                assert settings is not None
                self._to_mark[last.model] = to_mark(settings, last.run)
        found, training = self._to_mark[last.model], set(images.names(images.data.catalog.of("train")))
        names = [name for name in dict.fromkeys([*marked, *found.images]) if name in training]
        names = names[: max(len(found.images), len(training.intersection(marked)))]
        return {"parts": found.parts, "images": [{"name": name, "size": size_of(images[name])} for name in names]}

    def refit(self) -> None:
        with self.file.changing() as rounds:
            start = self.start
            options = ["--wandb.mode=disabled", *start.options, "--corrections", str(self.file.path)]
            job = {"configs": [] if rounds[-1].run else start.configs, "trusts_code": start.trusts_code}
        self.refits.start(job | {"options": options}, self._adopt)

    def undo(self, model: str) -> None:
        if self.refits.progress.state == "running":
            raise InputError("A refit is running. Stop it first.")
        with self.file.changing() as rounds:
            if rounds[-1].model != model:
                raise InputError("Another tab has changed the model in use.")
            edits.undo_round(rounds, self.shown(model).lineage)
            Plan(rounds, str(self.file.path)).completed()  # It refuses a run that has been deleted.
        self.refits.progress.state = "idle"

    def _adopt(self, run: Path) -> None:
        _ = self._load(run, None).images
        with self.file.changing() as rounds:
            edits.begin_round(rounds, run)

    def _load(self, run: Path, model: str | None) -> ShownRun:
        if model not in self._loaded:
            opened = OpenedRun(run, self.start.options, self.start.trusts_code, needs_its_report=False)
            shown = ShownRun(opened, self.start.device)
            with self._lock:
                self._loaded = dict([*self._loaded.items()][1 - _MOST_LOADED :]) | {shown.id: shown}
            return shown
        return self._loaded[str(model)]

    def _standing(self, shown: ShownRun, rounds: list[Round]) -> Standing:
        return shown.standing(rounds[: rounds.index(self._round(rounds, shown.id)) + 1], str(self.file.path))

    def _lift(self, rounds: list[Round], shown: ShownRun, key: str, item: str) -> None:
        """Whatever bans it, which may stand in an earlier round under another number."""
        for each in rounds[: rounds.index(self._round(rounds, shown.id)) + 1]:
            for typed in [*getattr(each, key)]:
                set_entry(alone := Round(each.run, each.model), key, typed, True)
                if item in getattr(shown.standing([alone], str(self.file.path)), key):
                    set_entry(each, key, typed, None)

    def _round(self, rounds: Sequence[Round], model: str | None) -> Round:
        if (own := next((each for each in reversed(rounds) if each.model == model), None)) is None:
            raise InputError(
                "This page shows a model whose refit has been undone. Make that edit again on the one in use."
            )
        return own

    def _checked(self, rounds: Sequence[Round], own: Round, key: str, item: str, value: Any) -> Any:
        """As the file holds it."""
        if key.endswith("_names"):
            if not isinstance(value, str) or len(value) > MOST_NAME_CHARACTERS:
                raise InputError(f"A name is text of at most {MOST_NAME_CHARACTERS} characters.")
            return " ".join(tidy_name(value.encode(errors="replace").decode()).split())
        if key not in _OF_IMAGES:
            return value
        images = self.images(own.model)
        sample = images.correctable(item)
        for each in rounds:  # The latest word on an image stands alone.
            if key == "keypoints" and item in each.keypoints and isinstance(value, dict):
                value = each.keypoints[item] | value
            set_entry(each, key, item, None)
        if key == "relabel":
            listed = images.data.listing.catalog
            if value not in listed.class_names:
                raise InputError(f"There is no class {value!r:.80}.")
            return None if value == listed.class_names[listed.samples[sample.row].label] else value
        return _points(value, size_of(sample)) if key == "keypoints" else value


def _points(given: Any, size: tuple[int, int]) -> dict[str, tuple[int, int]] | None:
    """A part whose point is null is out of sight."""
    try:
        points = {part_name(name): (round(own[0]), round(own[1])) for name, own in given.items() if own is not None}
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError("Keypoints are a map from each part to [x, y].") from error
    if not all(0 < len(name) <= MOST_NAME_CHARACTERS for name in points):
        raise InputError(f"A part's name has from 1 to {MOST_NAME_CHARACTERS} characters.")
    if not all(0 <= x <= size[0] and 0 <= y <= size[1] for x, y in points.values()):
        raise InputError("A keypoint lies outside its image.")
    return points or None


def _figures(run: Path) -> dict[str, Any]:
    state = read_state(run)
    metrics = {key: value for stage in state.stages.values() for key, value in stage.items()}
    model = registered()[state.settings["method"]].stored_model
    figures = {"Accuracy": f"{metrics[f'{model}/accuracy']:.1%}"}
    figures["Mean over classes"] = f"{metrics[f'{model}/balanced_accuracy']:.1%}"
    for alpha in sorted(alphas_to_show(metrics, model), reverse=True):
        size, covered = (metrics[key_at(f"{model}/{key}", alpha)] for key in ("set_size", "coverage"))
        figures[f"Sets for {1 - alpha:.0%} coverage"] = f"{size:.2f} classes, cover {covered:.1%}"
    return {"run": last_name(run.resolve()), "figures": figures, "is_guided": GUIDED_BY_TEST in metrics}
