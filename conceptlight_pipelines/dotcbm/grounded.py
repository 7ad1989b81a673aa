"""The grounded DOT-CBM in a run: find the parts, read the concepts there, and fit the head. No gradient is needed."""

import logging
from dataclasses import fields

import torch
from torch import Tensor

from conceptlight import distributed, inference
from conceptlight.conformal.held_out import Evaluated
from conceptlight.dotcbm import places
from conceptlight.dotcbm.concept_set import ConceptSet
from conceptlight.dotcbm.grounded import MOST_CONCEPTS, MOST_PARTS, GroundedCBM, last_block
from conceptlight.dotcbm.locator import PartLocator
from conceptlight.dotcbm.model import within
from conceptlight.dotcbm.reading import Targets, Training, fit_head, random_table, window_means
from conceptlight.encoders.base import Tokens
from conceptlight.encoders.choice import siglip
from conceptlight.errors import InputError, some_of
from conceptlight.folds import even_sample
from conceptlight.parts.marks import Part
from conceptlight.serving.wording import Place
from conceptlight_pipelines import training
from conceptlight_pipelines.dotcbm.finding_parts import PartSearch, named_parts
from conceptlight_pipelines.dotcbm.learner import Learner, Model, weights_file
from conceptlight_pipelines.probing import folds_among, weights_among
from conceptlight_pipelines.runner import Context, Stage, read_result, write_result
from datamodules.loaders.features import FeatureTables
from lightning_modules.linear import LinearModule

log = logging.getLogger("conceptlight")

_MOST_IMAGES = 20_000
_IMAGES_AT_ONCE = 32
_MOST_HOSTS = 400
_UNSEEN_FILE = "checkpoints/concepts/activations.safetensors"
_OF_THE_ADAPTERS = {
    "bottleneck": ("hidden", "dropout", "patch_prior", "activation", "gpu_iterations"),
    "keypoints": ("weight", "prior_share"),
    **dict.fromkeys(("text_encoder", "concepts", "head"), ()),
}


class Grounded(Learner):
    def stages(self) -> list[Stage]:
        return [
            Stage("places", "Finding the parts", self._find_parts),
            Stage("concepts", "Learning the concepts on their parts", self._read),
        ]

    def check(self) -> None:
        if (n_concepts := len(self.inputs.concepts.names)) > MOST_CONCEPTS:
            raise InputError(
                f"concept_set has {n_concepts:,} concepts, and a grounded DOT-CBM takes at most {MOST_CONCEPTS:,}. "
                "Keep fewer, or pass --grounding.enabled false."
            )
        groups = {name: getattr(self.settings, name) for name in _OF_THE_ADAPTERS}
        groups["data.augmentation"] = self.data.augmentation
        if idle := [
            f"{name}.{key}"
            for name, group in groups.items()
            for key in _OF_THE_ADAPTERS.get(name) or (each.name for each in fields(group))
            if getattr(group, key) != getattr(type(group)(), key)
        ]:
            log.warning(
                "%s: no effect on a grounded DOT-CBM, which is fitted in closed form. For the paper's adapters, pass "
                "--grounding.enabled false.",
                some_of(idle),
            )

    def fetch_weights(self) -> None:
        if self._finds_words:
            with siglip(str(self.settings.grounding.model), "grounding.model"):
                pass

    def parts_to_find(self) -> list[str]:
        """A part that every marked image shows is sure to be found without."""
        marks = [{part.name for part in own} for own in self.inputs.keypoints.values()]
        lacking = {name: sum(name not in own for own in marks) for name in named_parts(self.inputs.concepts.parts)}
        return [name for name, n in lacking.items() if n >= self.inputs.n_marked][:MOST_PARTS] * self._finds_words

    def train_head(self, context: Context, model: Model, activations: FeatureTables) -> Evaluated:
        unseen = read_result(context.run.path / _UNSEEN_FILE)
        head, by_folds = distributed.on_first_rank(lambda: fit_head(**unseen, n_classes=len(model.class_concepts)))
        model.head.load_state_dict(head.state_dict())
        module = LinearModule("dotcbm", model.head, self.settings.head)
        found = training.evaluate_and_keep(context, module, activations, self.settings.conformal, by_folds)
        context.log(found.metrics)
        return found

    def model_after(self, stage: str, context: Context) -> GroundedCBM:
        return self._model(read_result(weights_file(context, stage))).to(context.device)

    def places(self, context: Context, model: Model | None = None) -> list[Place]:
        found = read_result(weights_file(context, "places"))
        by_part = dict(
            zip(
                self._located(found),
                zip(found["is_marked"].tolist(), found["confidence"].tolist(), strict=True),
                strict=True,
            )
        )
        return [places.of_a_part(part, *by_part.get(part or "", (False, None))) for part in self.inputs.concepts.parts]

    def found_parts(self, context: Context, model: Model) -> list[list[Part]]:
        """Only those whose place is shown, in images at even steps."""
        pairs = zip(self.inputs.concepts.parts, self.places(context), strict=True)
        shown, names = (
            {part for part, place in pairs if place.is_known},
            self._located(read_result(weights_file(context, "places"))),
        )
        n_images, data = len(self.data.catalog.of("test")), self.encoding.tokens(context)

        def find() -> list[list[Part]]:
            assert isinstance(model, GroundedCBM)
            parts: list[list[Part]] = [[] for _ in range(n_images)]
            for rows in torch.arange(0, n_images, -(-n_images // _MOST_HOSTS)).split(_IMAGES_AT_ONCE):
                with inference.exactly(context.device):
                    middles = model.locator.middles(
                        last_block(data.tokens_of("test", rows.tolist()).patches).to(context.device)
                    )
                for row, own in zip(rows.tolist(), middles.tolist(), strict=True):
                    parts[row] = [
                        Part(name, (x, y, x, y)) for name, (x, y) in zip(names, own, strict=True) if name in shown
                    ]
            return parts

        return distributed.on_first_rank(find) if shown else []

    @property
    def _finds_words(self) -> bool:
        """Random weights know no part that a word could name."""
        return bool(self.settings.grounding.model) and self.settings.image_encoder.pretrained

    def _located(self, found: dict[str, Tensor]) -> list[str]:
        every = named_parts(self.inputs.concepts.parts)
        return [every[place] for place in found["parts"].tolist()]

    def _model(self, weights: dict[str, Tensor]) -> GroundedCBM:
        return GroundedCBM.from_weights(self.settings.bottleneck, self.grid, weights)

    def _find_parts(self, context: Context) -> dict[str, float]:
        write_result(weights_file(context, "places"), PartSearch(self, context, self.concepts(context)).run())
        vars(self).pop("teacher", None)
        return {}

    def _read(self, context: Context) -> dict[str, float]:
        data, concepts = self.encoding.tokens(context), self.concepts(context)
        found = read_result(weights_file(context, "places"))
        window_of = self._windows(concepts, self._located(found), self.places(context))
        locator = PartLocator(self.grid, **within("locator", found)).to(context.device)

        def fit() -> tuple[dict[str, Tensor], dict[str, Tensor], dict[str, Tensor]]:
            rows, table = self._rows(), torch.tensor(concepts.values).float()

            def tokens_of(some: Tensor) -> Tokens:
                return data.tokens_of("train", rows[some].tolist())

            cls, vectors = window_means(locator, map(tokens_of, torch.arange(len(rows)).split(_IMAGES_AT_ONCE)))
            labels = torch.tensor(data.catalog.labels("train"))[rows]
            shared = {
                "labels": labels,
                "folds": folds_among(self.data, rows, cls),
                "weights": weights_among(self.data, rows),
            }
            images = Training(tokens_of, locator=locator, cls=cls, vectors=vectors, **shared)

            def learn(table: Tensor, own: Tensor | None) -> tuple[GroundedCBM, dict[str, Tensor]]:
                targets = Targets.of(table, labels, own)
                model, activations = images.concepts(self.settings.bottleneck, window_of, table, targets)
                return model, {"activations": activations, "truth": targets.values, **shared}

            model, unseen = learn(table, torch.tensor(self.inputs.own["train"])[rows] if self.inputs.own else None)
            control, its_unseen = learn(random_table(table, context.seed), None)
            control.head = fit_head(**its_unseen, n_classes=len(table))[0]
            return model.cpu().state_dict(), unseen, control.cpu().state_dict()

        weights, unseen, control = distributed.on_first_rank(fit)
        write_result(context.run.path / _UNSEEN_FILE, unseen)
        write_result(weights_file(context, "concepts"), weights)
        metrics = self.measure(context, self._model(weights).to(context.device))
        test = inference.predict(self._model(control).to(context.device), data.evaluation_loader("test"))
        metrics["dotcbm/random_table_accuracy"] = (test.logits.argmax(dim=1) == test.labels).double().mean().item()
        context.log(metrics)
        return metrics

    def _rows(self) -> Tensor:
        """Of the training images that are learnt from. Those with labels of their own come first."""
        labels = torch.tensor(self.data.catalog.labels("train"))
        if len(labels) <= _MOST_IMAGES:
            return torch.arange(len(labels))
        rows = even_sample(labels, _MOST_IMAGES)
        if self.inputs.own:
            labelled = (~torch.tensor(self.inputs.own["train"]).isnan()).any(dim=1).nonzero()[:, 0]
            rows = torch.cat([rows, labelled[even_sample(labels[labelled], _MOST_IMAGES)]]).unique()
        log.info("  learning from %s of the training images, evenly over the classes", f"{len(rows):,}")
        return rows

    def _windows(self, concepts: ConceptSet, located: list[str], known: list[Place]) -> Tensor:
        """[M]. A doubtful place still keeps a concept from reciting, which images' own labels do better without it."""
        has_own = (~torch.tensor(self.inputs.own["train"]).isnan()).any(dim=0) if self.inputs.own else None
        windows = [
            located.index(part)
            if part in located and (place.is_known or has_own is None or not has_own[concept])
            else len(located)
            for concept, (part, place) in enumerate(zip(concepts.parts, known, strict=True))
        ]
        return torch.tensor(windows)
