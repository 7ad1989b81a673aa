"""A run as the page shows it: its model, which stays loaded, and the images that may be seen."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from conceptlight.corrections import standing
from conceptlight.corrections.lineage import Lineage, id_of
from conceptlight.corrections.rounds import Round
from conceptlight.corrections.standing import Standing
from conceptlight.errors import InputError
from conceptlight.methods import model_title
from conceptlight.review.rows import Review
from conceptlight.serving.examples import Example, Examples
from conceptlight.serving.model_folder import StoredModel, read_model
from conceptlight.serving.name_tables import Names
from conceptlight.serving.predictor import Predictor
from conceptlight_pipelines.refit.earlier import Earlier
from conceptlight_pipelines.refit.plan import Plan
from conceptlight_pipelines.reviewing import Reviewer
from conceptlight_pipelines.runs.opened_run import OpenedRun
from datamodules import ImageDataModule
from datamodules.catalog import Sample

_OF_A_CLASS, _OF_A_PART = 4, 8


class VisibleImages:
    """A dataset's images by name. Calibration images are not among them, so no request can reach one."""

    def __init__(self, data: ImageDataModule) -> None:
        catalog, self.data = data.catalog, data
        kept = (each for each in (*catalog.samples, *catalog.excluded) if each.split in ("train", "validation", "test"))
        self._by_name = {data.path_of(each): each for each in kept}

    def __getitem__(self, name: str) -> Sample:
        if name not in self._by_name:
            raise InputError(f"There is no image {name!r:.200} to show or to correct.")
        return self._by_name[name]

    def correctable(self, name: str) -> Sample:
        if (sample := self[name]).split == "test":
            raise InputError(f"{name} is a test image. Correcting those would make the figures look too good.")
        return sample

    def names(self, samples: Sequence[Sample]) -> list[str]:
        return [self.data.path_of(each) for each in samples]


class ShownRun:
    """Hold `lock` to run the model."""

    def __init__(self, run: OpenedRun, device: torch.device) -> None:
        self.run, self.device, self.id, self.lock = run, device, str(id_of(run.path)), threading.RLock()
        self.model = read_model(run.path / "model", trust_code=run.trusts_code)
        self._own_names = standing.not_from(Earlier(run.path).rounds, self.model.names)
        self._named: tuple[StoredModel, Predictor] | None = None

    @property
    def path(self) -> Path:
        return self.run.path

    @cached_property
    def images(self) -> VisibleImages:
        return VisibleImages(self.run.images())

    @cached_property
    def lineage(self) -> Lineage | None:
        """Only a QPM's concepts go by numbers."""
        model = self.model
        return Lineage.of(self.path, model.concept_list(), model.class_names) if model.kind == "qpm" else None

    def standing(self, rounds: Sequence[Round], source: str) -> Standing:
        own = Plan(rounds).for_method(self.model.kind)
        if self.lineage:
            found = standing.by_numbers(own, self.lineage, source)
        else:  # What the earlier rounds have banned is no longer in the model.
            before = [each for each in own if each.model != self.id]
            concepts = {key for each in before for key in (*each.banned_concepts, *each.concept_names)}
            parts = {key for each in before for key in (*each.banned_parts, *each.part_names)}
            keys = self.model.concept_keys() | concepts, {*self.model.part_keys().values()} | parts
            found = standing.by_names(own, *keys, source)
        classes = {
            *self.model.class_names,
            *(key for each in rounds for key in each.class_names if each.model != self.id),
        }
        return replace(found, names=replace(found.names, classes=standing.class_names(rounds, classes, source)))

    def named(self, names: Names) -> tuple[StoredModel, Predictor]:
        """The model under names that no refit has stored yet."""
        names = self._own_names.under(names)
        with self.lock:
            if not self._named or self._named[0].names != names:
                model = replace(self.model, names=names)
                examples = Examples(self.path / "model", model.class_names, model.display_names)
                self._named = model, Predictor(model, self.device, examples)
            return self._named

    def review(self, model: StoredModel) -> Review:
        """In the words of a `named` model."""
        with self.lock:
            return self._reviewer.under(model).review()

    @cached_property
    def _reviewer(self) -> Reviewer:
        return Reviewer(self.path, self.model, self.images.data, self.device)

    @cached_property
    def examples(self) -> list[dict[str, list[Example]]]:
        """For each concept, those "having" it and those "lacking" it."""
        stored = Examples(self.path / "model", self.model.class_names, self.model.class_names)
        own = ((each.feature, each.classes) for each in self.model.concept_list())
        return [{"having": stored.having(*each), "lacking": stored.lacking(*each)} for each in own]

    @cached_property
    def description(self) -> dict[str, Any]:
        """All that no edit changes, for JSON."""
        model, labels = self.model, {name: label for label, name in enumerate(self.model.class_names)}
        concepts = [
            {
                "key": wording.tag,
                "part": wording.part and wording.part.number,
                "classes": classes,
                "place": wording.place and {"title": wording.place.title, "remedy": wording.place.remedy},
                **{side: [labels[each.class_name] for each in own] for side, own in examples.items()},
            }
            for (_, _, classes, wording), examples in zip(model.concept_list(), self.examples, strict=True)
        ]
        parts = [
            {"key": key, "number": number, "pictures": self._pictures_of(number)}
            for number, key in model.part_keys().items()
        ]
        training: list[list[Sample]] = [[] for _ in labels]
        for sample in self.images.data.catalog.of("train"):
            training[sample.label].append(sample)
        classes = [
            {"key": name, "count": len(own), "images": self.images.names(_spread(own, _OF_A_CLASS))}
            for name, own in zip(model.class_names, training, strict=True)
        ]
        about = {"id": self.id, "title": model_title(model.name), "flips": bool(model.correctable())}
        return about | {"concepts": concepts, "parts": parts, "classes": classes}

    def _pictures_of(self, part: int) -> list[tuple[int, int]]:
        """A concept and the place of one of its examples. Each class gets a turn before any gets a second."""
        turns, seen = [], dict[str, int]()
        for place in range(_OF_A_CLASS):
            for index, concept in enumerate(self.model.concept_list()):
                if concept.wording.part and concept.wording.part.number == part:
                    for example in self.examples[index]["having"][place : place + 1]:
                        turns.append((seen.setdefault(example.class_name, 0), example.file, index, place))
                        seen[example.class_name] += 1
        once_each = {file: (index, place) for _, file, index, place in sorted(turns, key=lambda turn: turn[0])}
        return [*once_each.values()][:_OF_A_PART]


def _spread(samples: Sequence[Sample], most: int) -> list[Sample]:
    return [samples[place] for place in np.unique(np.linspace(0, len(samples) - 1, most).astype(int))]
