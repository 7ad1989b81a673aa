"""Trying splitters on the answers that a run has stored, for `fit`'s split stage and for the `split` command."""

import logging
import re
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from conceptlight.conformal.tuning import Tuning
from conceptlight.errors import InputError, some_of
from conceptlight.methods import model_titles
from conceptlight.metrics import keyed
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.feature_views import FeatureEmbeddings, ViewSettings, embed_features
from conceptlight.qpm.metrics import concept_classes_similarity, concept_metrics
from conceptlight.qpm.sets import scores_of
from conceptlight.qpm.study import Images, QPMStudy, Training
from conceptlight.report.analysis import Analysis
from conceptlight.runs.trials import Trial
from splitters import Splitter, WardSplitter

log = logging.getLogger("conceptlight")

SIMILARITY = "dino_concept_similarity"
TAKEN_NAMES = (*model_titles(), "data", "naming", "assign", "finetune", "report", "trainer")


def checked_name(name: object, key: str) -> str:
    """It becomes a file's name and a section in W&B."""
    if not (isinstance(name, str) and re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,49}", name)):
        raise InputError(f"{key} cannot be {name!r}. Use at most 50 lower-case letters, digits and the signs _ . -")
    return name


def own_splits(study: QPMStudy) -> dict[str, ConceptSplit]:
    """Those of every QPM run."""
    training = study.training()
    wards = {f"ward{splits}": ward_split(training, splits) for splits in (1, 2)}
    baselines = {name: replace(split, reach=study.tuning(name).reach) for name, split in wards.items()}
    return {"qpm": ConceptSplit.unsplit(training.assignment), **baselines, "monoqpm": study.concepts()}


def analysis_of(analysis: Analysis, study: QPMStudy, split: ConceptSplit, tuning: Tuning) -> Analysis:
    """Of the run's QPM under one split."""
    offered, similarity = scores_of(split, study.fitter().is_rectified), study.truth().set_similarity
    return replace(analysis, similarity=similarity, tuning=tuning, offered=offered, features=study.held_out("qpm"))


def ward_split(training: Training, splits: float) -> ConceptSplit:
    return WardSplitter(training.dense_weights, splits).split(training.codes, training.layer_widths, *training.answers)


@dataclass(frozen=True)
class Bench:
    """One run's QPM, on which every splitter is measured alike."""

    study: QPMStudy
    images: Images
    analysis: Analysis
    similarity: ViewSettings

    def split(self, splitter: Splitter) -> ConceptSplit:
        split = splitter.split_from_run(self.study.training(), self.images)
        _check(split, self.study.training(), type(splitter).__name__)
        return split

    def trial(self, split: ConceptSplit, name: str, splitter: dict[str, Any]) -> Trial:
        tuning = self.study.fitter()(split)
        split = replace(split, reach=tuning.reach)
        analysis = analysis_of(self.analysis, self.study, split, tuning)
        logits, truth = self.study.held_out("qpm").through(split.logits), self.study.truth()
        metrics = analysis.metrics(logits) | concept_metrics(split, truth.similarity, truth.origins)
        return Trial(
            name=name,
            splitter=splitter,
            similarity=self.similarity_settings,
            metrics=self.own_similarities | keyed(name, metrics | self._similarity_of(split)),
            spread=keyed(name, analysis.spread(logits)),
            concepts=split.listed(),
            left_whole={str(feature): str(reason) for feature, reason in split.left_whole.items()},
        )

    @property
    def similarity_settings(self) -> dict[str, Any] | None:
        return asdict(self.similarity) if self.similarity.encoder else None

    @cached_property
    def own_similarities(self) -> dict[str, float]:
        splits = own_splits(self.study) if self.similarity.encoder else {}
        return {k: v for name, each in splits.items() for k, v in keyed(name, self._similarity_of(each)).items()}

    def _similarity_of(self, split: ConceptSplit) -> dict[str, float]:
        value = concept_classes_similarity(split, self._embeddings.similarity) if self.similarity.encoder else None
        return {} if value is None else {SIMILARITY: value}

    @cached_property
    def _embeddings(self) -> FeatureEmbeddings:
        rows = self.similarity.subset(self.study.held_out("qpm").labels.numpy(), self.analysis.seed)
        encoder, batches = self.similarity.build_encoder(), self.images.batches("test", rows)
        return embed_features(self.images.qpm, encoder, batches, "pooled_masked_cls")


def say_what_is_left_whole(split: ConceptSplit) -> None:
    for reason in sorted(set(split.left_whole.values())):
        features = [str(feature) for feature, why in split.left_whole.items() if why == reason]
        log.info("  left whole, since %s: feature %s", reason, some_of(features))


def _check(split: object, training: Training, kind: str) -> None:
    remedy = "Return ConceptSplit.of_owners(owners, features), with a bool [classes, concepts] for each feature."
    if not isinstance(split, ConceptSplit):
        raise InputError(f"{kind}.split returned {type(split).__name__}. {remedy}")
    n_classes, n_features = training.assignment.shape
    owners = split.concept_assignment
    shapes = np.shape(owners), np.shape(split.inactive_value)
    if shapes != ((n_classes, len(split.concept_feature)), (n_features,)) or owners.dtype != bool:
        raise InputError(f"{kind}'s concepts do not fit {n_classes} classes and {n_features} features. {remedy}")
    if len(wrong := np.argwhere(split.assignment != training.assignment)):
        raise InputError(
            f"{kind} changes whether class {wrong[0, 0]} has feature {wrong[0, 1]}, so the top-1 could change. "
            "Each class must own a concept of each of its features, and of no other."
        )
    if not owners.any(axis=0).all():
        raise InputError(f"{kind} made a concept that no class owns, which would count as one. Leave it out.")
