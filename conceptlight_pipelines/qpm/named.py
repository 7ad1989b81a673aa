"""The kind of backbone whose features are born with names, and the stages that only it has."""

import logging
import math
from collections.abc import Callable, Mapping
from functools import cached_property

import torch
from torch import Tensor

from conceptlight import distributed, inference, qp
from conceptlight.encoders.base import ImageEncoder
from conceptlight.encoders.choice import siglip
from conceptlight.errors import InputError, some_of
from conceptlight.naming.born import BornNames
from conceptlight.naming.candidates import Candidates, least_significant
from conceptlight.naming.matching import words_of_parts
from conceptlight.naming.sample import sample_of
from conceptlight.naming.teacher import Words, look_scores, under_parts
from conceptlight.parts.features import PartFeatures
from conceptlight.qpm.assigning import AssignSettings, head_of
from conceptlight.qpm.model import QPM, DenseModel
from conceptlight_pipelines import training
from conceptlight_pipelines.qpm.parts import Parts
from conceptlight_pipelines.qpm.settings import QPMSettings
from conceptlight_pipelines.runner import Context, Stage, read_result, write_result
from lightning_modules.named import NamedQPMModule, UnnamedQPMModule

log = logging.getLogger("conceptlight")

_CANDIDATES_FILE = "checkpoints/name/candidates.safetensors"
_IMAGES_AT_ONCE = 64


class Named(Parts):
    """The dense model is as ever. The QPM takes its features from the candidates instead, on the same parts."""

    def __init__(self, settings: QPMSettings) -> None:
        super().__init__(settings)
        self.naming = settings.naming

    def first_stages(self) -> list[Stage]:
        return [*super().first_stages(), Stage("name", "Naming the parts and their looks", self._name)]

    def stages_after_dense(self, dense_of: Callable[[Context], DenseModel]) -> list[Stage]:
        def train(context: Context) -> dict[str, float]:
            dense, settings = dense_of(context), self.settings.finetune
            module = UnnamedQPMModule(dense.backbone, Parts.assign(self, context, dense)[0], settings)
            with self.training_data(context) as data:
                unseen, conformal = self.prepare(context, module, data), self.settings.conformal
                found = training.train_and_evaluate(context, module, data, settings.epochs, conformal, by_folds=unseen)
            return found.metrics

        return [Stage("unnamed", "Training a QPM without names, to compare with", train)]

    def check(self) -> None:
        self.naming.require_words()
        super().check()
        self._n_features_among(n_parts := self.parts.count or 1)
        if (n_words := len(self.naming.part_words)) > n_parts:
            log.warning(
                "naming.parts has %d words for %d parts, so some will name none. To look for more, raise parts.count.",
                *(n_words, n_parts),
            )

    def check_new(self) -> None:
        super().check_new()
        _ = self._teacher

    def assign(self, context: Context, dense: DenseModel) -> tuple[dict[str, Tensor], qp.Solution]:
        candidates = _candidates(context)
        n_features = self._n_features_among(len(candidates.part_words))
        program = distributed.on_first_rank(lambda: candidates.program(n_features))
        solution = self._solved(context, *program, candidates.part_of)
        return head_of(candidates.mean.numpy(), candidates.deviation.numpy(), solution), solution

    def qpm_module(self, context: Context, dense: DenseModel, head: Mapping[str, Tensor]) -> NamedQPMModule:
        assert isinstance(dense.backbone, PartFeatures)
        candidates = _candidates(context)
        anchors = candidates.anchors(self.naming)[head["selected"]]
        return NamedQPMModule(candidates.backbone(dense.backbone), head, self.settings.finetune, anchors)

    def _warm(self, context: Context) -> None:
        """Its features are born anew. The same look of the same part is the same concept."""

    def born_names(self, context: Context, qpm: QPM) -> tuple[BornNames, dict[str, float]]:
        candidates = _candidates(context)
        with inference.evaluating(qpm), torch.no_grad():
            features = qpm(candidates.check_vectors.to(context.device)).features.cpu()
        selected, assignment = qpm.selected.cpu(), qpm.assignment.cpu()
        born = distributed.on_first_rank(lambda: candidates.checked(features, selected, assignment, self.naming))
        parts = candidates.part_of[selected.numpy()].tolist()
        looks = [(born.parts[part], look) for part, look in zip(parts, born.looks, strict=True) if look]
        metrics = {
            "naming/features": float(len(parts)),
            "naming/features_with_a_look": float(len(looks)),
            "naming/named_features": float(sum(part is not None for part, _ in looks)),
        }
        context.log(metrics)
        return born, metrics

    def _n_features_among(self, n_parts: int) -> int:
        """K, or an error that names the looks where they are too few."""
        settings: AssignSettings = self.settings.assign
        n_looks, n_classes = len(self.naming.look_words), len(self.data.catalog.class_names)
        n_features, n_per_class = settings.sizes(self.n_features, n_classes)
        n_candidates = n_parts * n_looks
        if n_candidates < n_features and (settings.n_features or math.comb(n_candidates, n_per_class) < n_classes):
            raise InputError(
                f"{n_looks} looks on {n_parts} parts give only {n_candidates} features, too few for {n_classes} "
                "classes under assign.n_features and assign.n_per_class. Change those, or add words to naming.looks."
            )
        return min(n_features, n_candidates)

    @cached_property
    def _teacher(self) -> tuple[ImageEncoder, Words | None]:
        """Its text tower is the larger, and is not kept. `prepare` may have no words for it."""
        with siglip(str(self.naming.model), "naming.model") as (images, texts):
            return images, Words.of(self.naming, texts) if self.naming.part_words else None

    def _name(self, context: Context) -> dict[str, float]:
        catalog, (encoder, words) = self.data.catalog, self._teacher
        del self._teacher
        assert words is not None
        identities = [sample.picture.identity() for sample in catalog.of("train")]
        rows = sample_of(identities, catalog.labels("train"), self.naming.n_images(len(catalog.class_names)))
        samples, backbone = catalog.of("train"), self.new(context).eval()
        seen = self.encoding.of_others(context, [samples[row] for row in rows], encoder)
        self.batches(context)

        def fit() -> Candidates:
            vectors, embeddings = [], []
            for some in map(Tensor.tolist, torch.arange(len(rows)).split(_IMAGES_AT_ONCE)):
                tokens = self.inputs(context, [rows[place] for place in some])
                gates = backbone.finder(tokens.patches).unflatten(2, backbone.finder.grid)
                vectors.append(backbone.vectors(tokens))
                embeddings.append(under_parts(seen.tokens_of("train", some).patches, encoder.blueprint.grid, gates))
            labels, parts = torch.tensor(seen.catalog.labels("train")), torch.cat(embeddings)
            part_words, scores = words_of_parts(parts, words.parts, words.decoys), look_scores(parts, words.looks)
            return Candidates.fitted(torch.cat(vectors), scores, labels, len(catalog.class_names), part_words)

        candidates = distributed.on_first_rank(fit)
        write_result(context.run.path / _CANDIDATES_FILE, vars(candidates))
        self._say_what_fits(part_words := candidates.part_words.tolist())
        self._warn_of_a_small_check(len(candidates.check_scores))
        context.log(metrics := {"naming/named_parts": float(sum(word >= 0 for word in part_words))})
        return metrics

    def _warn_of_a_small_check(self, n_images: int) -> None:
        if (needed := least_significant(n_images)) > self.naming.min_correlation:
            log.warning(
                "Too few images are left to check the names well (%d), so %s. Add images, or raise naming.images.",
                n_images,
                f"a name needs a correlation of {needed:.2f}" if needed < 1 else "no look can be shown",
            )

    def _say_what_fits(self, part_words: list[int]) -> None:
        words = self.naming.part_words
        found = ", ".join(f"{part} {words[word] if word >= 0 else '-'}" for part, word in enumerate(part_words))
        log.info("  the parts, model-labelled: %s", found)
        if unused := [repr(word) for place, word in enumerate(words) if place not in part_words]:
            log.warning(
                "These words of naming.parts name no part, since none fits them best: %s. A part without a word keeps "
                "its number. The report shows it, and model/part_names.csv can name it.",
                some_of(unused, len(unused)),
            )


def _candidates(context: Context) -> Candidates:
    return Candidates(**read_result(context.run.path / _CANDIDATES_FILE))
