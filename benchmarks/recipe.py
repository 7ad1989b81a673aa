"""How the settings of `folder_qpm.yaml` were chosen: its QPM on folds of the training images, under other settings.

python -m benchmarks.recipe [--vary KEY=VALUE[,KEY=VALUE] ...] [--folds 1 3] [--join_rates 1 0.002]
    [--conftr] --config folder_qpm.yaml [OPTIONS OF fit]

No held-out image is read. A plain loop trains the models of `fit` with its settings, on one fold after another.
"""

import argparse
import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import yaml
from torch import Tensor

from conceptlight import conformal
from conceptlight.conformal.fitting import log_sizes
from conceptlight.encoders.base import Tokens
from conceptlight.folds import folds_of, scored
from conceptlight.models.linear import Output
from conceptlight.models.probe import best_probe
from conceptlight.parts.choosing import choose_parts
from conceptlight.parts.teacher import Teacher, class_means
from conceptlight.qpm.assigning import assign_features
from conceptlight_pipelines.config.reading import read_config
from conceptlight_pipelines.config.sources import from_file
from conceptlight_pipelines.qpm.parts import Parts
from datamodules.loaders.encoded import EncodedImages
from datamodules.loaders.pooled import codes_under_parts
from lightning_modules import DenseModule, QPMModule
from lightning_modules.base import Term
from lightning_modules.classifier import ClassifierModule
from lightning_modules.folds import train
from splitters.joining import JoiningSplitter, joined

COLUMNS = "| | Accuracy | Brier score | Best temperature | THR sets at alpha 0.05 | At 0.02 |\n" + "|---" * 6 + "|"


class ConfTrModule(QPMModule):
    """With the set-size loss of Stutz et al. (2022): half of each batch calibrates soft THR sets for the other half."""

    def further_terms(self, inputs: Any, output: Output, labels: Tensor) -> dict[str, Term]:
        first, rest = output.logits.log_softmax(dim=1).chunk(2)
        own = first.gather(1, labels[: len(first), None])[:, 0]
        threshold = own.quantile(own.new_tensor([0.03, 0.04, 0.05, 0.06, 0.07])).mean()
        excess = (((rest - threshold) / 0.5).sigmoid().sum(dim=1) - 1).relu().mean()
        return super().further_terms(inputs, output, labels) | {"set_size": Term(1.0, excess.log1p())}


class Fold:
    """Everything is fitted on the other folds, the parts too."""

    def __init__(self, tokens: Tokens, labels: Tensor, is_held: Tensor, grid: tuple[int, int]) -> None:
        self.tokens, self.grid, self.rows, self.held = tokens, grid, (~is_held).nonzero()[:, 0], is_held.nonzero()[:, 0]
        self.labels, self.n_classes = labels[self.rows], int(labels.max()) + 1
        self.folds = folds_of(tokens.cls[self.rows], self.labels)
        self._parts: dict[Any, Any] = {}

    def tokens_of(self, rows: Tensor) -> Tokens:
        return Tokens(*(field[rows].float() for field in self.tokens))

    def probe(self) -> Tensor:
        found = best_probe(self.tokens.cls[self.rows].float(), self.labels, self.folds, self.n_classes)
        return found.model(self.tokens.cls[self.held].float()).logits

    def logits(
        self, settings: Any, data: EncodedImages, rates: list[float], kind: type[QPMModule] = QPMModule
    ) -> list[Tensor]:
        """The QPM's, and those of its MonoQPM under each `parts.join_rate`."""
        parts, seed, batch_size = settings.parts, settings.seed_everything, settings.data.batch_size
        if (key := (parts.count, parts.mask, parts.shrinkage)) not in self._parts:
            given = self.labels, self.n_classes, lambda _: self.folds, parts, self.grid, seed
            chosen, _ = choose_parts(lambda rows: self.tokens_of(self.rows[rows]), *given)
            reader, rows = chosen.backbone(parts, self.grid), torch.cat([self.rows, self.held])
            self._parts[key] = chosen, torch.cat([reader.vectors(self.tokens_of(some)) for some in rows.split(32)])
        torch.manual_seed(seed)
        chosen, vectors = self._parts[key]
        backbone = chosen.backbone(parts, self.grid)
        learnt = vectors[: len(self.rows)]
        means = class_means(learnt, self.labels, self.n_classes)

        def trained(module: ClassifierModule) -> Any:
            if parts.teacher and chosen.temperature is not None:
                module.teacher = Teacher(means, chosen.temperature.item())
            n_steps = module.settings.epochs * max(module.settings.min_steps, len(learnt) // batch_size)
            train(module, learnt, self.labels, batch_size, n_steps)
            return module.model

        dense = trained(DenseModule(backbone, self.n_classes, settings.dense))
        head: dict[str, Any] = assign_features(dense, [(learnt, self.labels)], settings.assign, seed)[0]
        qpm = trained(kind(backbone, head, settings.finetune))
        seen, held = qpm(learnt).features.detach(), qpm(vectors[len(self.rows) :])
        if not rates:
            return [held.logits]
        codes = torch.cat([*codes_under_parts(data, backbone.finder)])[self.rows].numpy()
        known = codes, np.array(data.code_widths), self.labels.numpy(), seen, qpm.assignment.numpy()
        split = settings.split.monoqpm.split_by_part(*known, np.array(qpm.feature_parts))
        draws = JoiningSplitter(settings.split.monoqpm, qpm, means, 1).draws()
        splits = [joined(split, *draws, rate) for rate in rates]
        logging.getLogger("conceptlight").info("  concepts: %s", [len(each.concept_feature) for each in splits])
        return [held.logits, *(each.logits(held.features) for each in splits)]


def varied(settings: Any, changes: str) -> Any:
    for change in filter(None, changes.split(",")):
        key, _, value = change.partition("=")
        group, _, name = key.partition(".")
        settings = replace(settings, **{group: replace(getattr(settings, group), **{name: yaml.safe_load(value)})})
    return settings


def row_of(name: str, logits: Tensor, labels: Tensor) -> str:
    brier, temperature = scored(logits, labels)
    _, usual, strict = np.exp(log_sizes(conformal.scores(logits / temperature, "thr"), labels.numpy()))
    accuracy = (logits.argmax(dim=1) == labels).float().mean()
    return f"| {name} | {accuracy:.1%} | {brier:.3f} | {temperature:.2f} | {usual:.2f} | {strict:.2f} |"


def settings_of(configs: list[str], options: list[str]) -> Any:
    return read_config([each for name in configs for each in from_file(name)], (), options).settings


def training_tokens(settings: Any) -> tuple[EncodedImages, Tokens, Tensor]:
    """With their labels."""
    encoding, labels = Parts(settings).encoding, torch.tensor(settings.data.catalog.labels("train"))
    blueprint = encoding.encoder.blueprint
    images = settings.data.resized_by(blueprint.interpolation, blueprint.size)
    images.use(replace(images.catalog, samples=images.catalog.of("train")), images.split)
    cache, cpu = settings.encode.folder(), torch.device("cpu")
    data = EncodedImages(images, encoding.encoder, cache, cpu, True, encoding.code_widths, by_patch=True)
    data.fill_cache()
    batches = (each for each, _ in data.evaluation_loader("train"))
    return data, Tokens(*map(torch.cat, zip(*batches, strict=True))), labels


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--config", action="append", required=True)
    parser.add_argument("--vary", nargs="+", default=[])
    parser.add_argument("--folds", type=int, nargs="+", default=[0, 1, 2, 3])
    parser.add_argument("--join_rates", type=float, nargs="+", default=[])
    parser.add_argument("--conftr", action="store_true", help="also fine-tune with a loss on the size of sets")
    arguments, options = parser.parse_known_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("conceptlight").setLevel(logging.INFO)
    settings = settings_of(arguments.config, options)
    data, tokens, labels = training_tokens(settings)
    every_fold = folds_of(tokens.cls, labels)
    folds = [Fold(tokens, labels, every_fold == fold, data.encoder.blueprint.grid) for fold in arguments.folds]
    answers = torch.cat([labels[fold.held] for fold in folds])

    print(COLUMNS)
    print(row_of("Probe", torch.cat([fold.probe() for fold in folds]).detach(), answers), flush=True)
    trials = [(changes or "The recipe", changes, QPMModule) for changes in ["", *arguments.vary]]
    for title, changes, kind in [*trials, *[("With ConfTr", "", ConfTrModule)] * arguments.conftr]:
        by_fold = [fold.logits(varied(settings, changes), data, arguments.join_rates, kind) for fold in folds]
        names = [title, *(f"Its MonoQPM, joined at {rate:g}" for rate in arguments.join_rates)]
        for name, logits in zip(names, zip(*by_fold, strict=True), strict=True):
            print(row_of(name, torch.cat(logits).detach(), answers), flush=True)


if __name__ == "__main__":
    main()
