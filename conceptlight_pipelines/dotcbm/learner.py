"""What the two kinds of DOT-CBM share in a run: their inputs, SigLIP, and the test of their concepts."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from conceptlight import distributed, inference
from conceptlight.concept_sets.output import write_table
from conceptlight.conformal.held_out import Evaluated
from conceptlight.dotcbm.concept_lists import table_from_scores
from conceptlight.dotcbm.concept_set import PRESENT, ConceptSet
from conceptlight.dotcbm.evaluation import ConceptTest
from conceptlight.dotcbm.grounded import GroundedCBM
from conceptlight.dotcbm.locating import embed_parts
from conceptlight.dotcbm.method import LABELLED_TABLE
from conceptlight.dotcbm.model import DOTCBM
from conceptlight.dotcbm.transplant import random_grafts, transplant_metrics
from conceptlight.encoders.base import ImageEncoder
from conceptlight.encoders.choice import siglip
from conceptlight.metrics import keyed
from conceptlight.naming.sample import sample_of
from conceptlight.parts.marks import Part
from conceptlight.serving.wording import Place
from conceptlight_pipelines.dotcbm.concept_inputs import ConceptInputs
from conceptlight_pipelines.dotcbm.settings import DOTCBMSettings
from conceptlight_pipelines.encoding import Encoding
from conceptlight_pipelines.runner import Context, Stage, read_result, write_result
from datamodules.loaders.features import FeatureTables
from datamodules.synthetic.grafts import grafted

log = logging.getLogger("conceptlight")

Model = DOTCBM | GroundedCBM

_TABLE_FILE = "checkpoints/encode/table.safetensors"
_SCORED_A_CLASS = 8
_FEWEST_MARKED_HOSTS = 30


class Teacher(NamedTuple):
    """SigLIP's image tower, and what its text tower, which is the larger, made of the words."""

    encoder: ImageEncoder
    parts: dict[str, Tensor]
    rivals: Tensor | None
    concepts: Tensor | None


class Learner(ABC):
    """How one kind of DOT-CBM learns its concepts and its head."""

    def __init__(self, settings: DOTCBMSettings, encoding: Encoding) -> None:
        self.settings, self.encoding, self.data = settings, encoding, settings.data
        self._inputs_of = lru_cache(maxsize=1)(partial(ConceptInputs.of, settings))  # It is long work.

    @abstractmethod
    def stages(self) -> list[Stage]:
        """Those between the probe and the head. The last is "concepts", and writes its `weights_file`."""

    @abstractmethod
    def check(self) -> None: ...

    @abstractmethod
    def fetch_weights(self) -> None:
        """Without reading the data."""

    @abstractmethod
    def train_head(self, context: Context, model: Model, activations: FeatureTables) -> Evaluated: ...

    @abstractmethod
    def model_after(self, stage: str, context: Context) -> Model: ...

    @abstractmethod
    def places(self, context: Context, model: Model) -> list[Place]:
        """Of each concept."""

    def parts_to_find(self) -> list[str]:
        """Those that SigLIP may be asked for."""
        return []

    def found_parts(self, context: Context, model: Model) -> Sequence[Sequence[Part]]:
        """Where the model itself sees the parts of the test images, if it can tell."""
        return []

    @property
    def inputs(self) -> ConceptInputs:
        """For the split that the data has at this moment."""
        return self._inputs_of(self.data.catalog)

    @property
    def grid(self) -> tuple[int, int]:
        return self.encoding.encoder.blueprint.grid

    def check_new(self) -> None:
        if self.inputs.concepts.labelled_by or self.parts_to_find():
            _ = self.teacher

    @cached_property
    def teacher(self) -> Teacher:
        concepts, names = self.inputs.concepts, self.parts_to_find()
        with siglip(str(self.settings.grounding.model), "grounding.model") as (images, texts):
            parts, rivals = embed_parts(names, texts) if names else (torch.zeros(0), None)
            listed = texts.embed(concepts.names) if concepts.labelled_by else None
        return Teacher(images, dict(zip(names, parts, strict=True)), rivals, listed)

    def sample(self, size: int) -> list[int]:
        """Rows of training images from every class, which other seeds share."""
        catalog = self.data.catalog
        return sample_of([each.picture.identity() for each in catalog.of("train")], catalog.labels("train"), size)

    def encode(self, context: Context) -> None:
        """What the concepts need beside the images' tokens. A plain list of them gets its table."""
        concepts, catalog = self.inputs.concepts, self.data.catalog
        if not concepts.labelled_by:
            return
        training, teacher = catalog.of("train"), self.teacher
        samples = [training[row] for row in self.sample(_SCORED_A_CLASS * len(catalog.class_names))]
        batches = self.encoding.of_others(context, samples, teacher.encoder).evaluation_loader("train")
        (embeddings,) = inference.joined([inference.copied(each) for each in inference.cls_tokens(batches)])
        assert teacher.concepts is not None
        scores, labels = normalize(embeddings, dim=1) @ teacher.concepts.T, np.array([each.label for each in samples])
        table = table_from_scores(scores.numpy(), labels, len(catalog.class_names))
        write_result(context.run.path / _TABLE_FILE, {"values": torch.tensor(table)})
        path = context.run.path / LABELLED_TABLE
        distributed.on_first_rank(lambda: write_table(path, catalog.class_names, concepts.names, table))
        log.info("  %s made the table, which is model-labelled. Read it in %s", concepts.labelled_by, path)

    def concepts(self, context: Context) -> ConceptSet:
        if not (concepts := self.inputs.concepts).labelled_by:
            return concepts
        return replace(concepts, values=read_result(context.run.path / _TABLE_FILE)["values"].numpy())

    def test(self, context: Context, model: Model) -> ConceptTest:
        catalog, inputs = self.data.catalog, self.inputs
        shown = {concept for concept, place in enumerate(self.places(context, model)) if place.is_known}
        return ConceptTest(
            *(self.concepts(context), catalog.counts("train"), catalog.labels("test"), inputs.test_parts),
            *(self.grid, self.settings.localization, shown, inputs.own.get("test")),
        )

    def measure(self, context: Context, model: Model) -> dict[str, float]:
        """Of the finished concepts, on the test images."""
        test, batches = self.test(context, model), self.encoding.tokens(context).evaluation_loader("test")
        metrics, activations = test.measure(model, batches, context.trainers.shows_progress)
        if not (count := self.settings.localization.transplants):
            return metrics
        parts = test.parts if sum(map(bool, test.parts)) >= _FEWEST_MARKED_HOSTS else self.found_parts(context, model)
        if not (grafts := random_grafts(parts, test.labels, test.concepts.parts, count, context.seed)):
            return metrics
        samples = grafted(self.data.catalog.of("test"), grafts, self.encoding.encoder.blueprint.size)
        after = inference.predict(model, self.encoding.of_others(context, samples).evaluation_loader("test")).features
        before, now, truth = (each >= PRESENT for each in (activations, after.numpy(), test.truth))
        return metrics | keyed("dotcbm", transplant_metrics(grafts, before, now, truth, parts, test.concepts.parts))


def weights_file(context: Context, stage: str) -> Path:
    return context.run.stage_folder(stage) / "weights.safetensors"
