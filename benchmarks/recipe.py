"""How the settings of `folder_qpm.yaml` were chosen: its QPM on folds of the training images, under other settings.

python -m benchmarks.recipe [--vary KEY=VALUE[,KEY=VALUE] ...] [--folds 1 3] [--join_rates 1 0.002]
    --config folder_qpm.yaml [OPTIONS OF fit]

No held-out image is read. A plain loop trains the models of `fit` with its settings, in seconds a fold.
"""

import argparse
import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import yaml
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from conceptlight.encoders.base import Tokens
from conceptlight.folds import folds_of, scored
from conceptlight.models.probe import best_probe
from conceptlight.parts.choosing import choose_parts
from conceptlight.qpm.assigning import assign_features
from conceptlight.qpm.model import QPM, DenseModel
from conceptlight_pipelines.config.reading import read_config
from conceptlight_pipelines.config.sources import from_file
from conceptlight_pipelines.qpm.parts import Parts
from datamodules.loaders.encoded import EncodedImages
from datamodules.loaders.pooled import codes_under_parts
from lightning_modules.settings import TrainingSettings
from splitters.joining import JoiningSplitter, joined

COLUMNS = "| | Accuracy | Brier score | Best temperature | THR set size at alpha 0.05 |\n|---|---|---|---|---|"


def train(model: nn.Module, vectors: Tensor, labels: Tensor, settings: TrainingSettings, batch_size: int) -> None:
    n_steps = settings.epochs * max(settings.min_steps, len(labels) // batch_size)
    optimizer = torch.optim.AdamW(model.train().parameters(), weight_decay=settings.weight_decay, fused=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, settings.lr, total_steps=n_steps)
    for _ in range(n_steps):
        rows = torch.randperm(len(labels))[:batch_size]
        optimizer.zero_grad()
        cross_entropy(model(vectors[rows]).logits, labels[rows], label_smoothing=settings.label_smoothing).backward()
        optimizer.step()
        cycle.step()
    model.eval()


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

    def logits(self, settings: Any, data: EncodedImages, rates: list[float]) -> list[Tensor]:
        """The QPM's, and those of its MonoQPM under each `parts.join_rate`."""
        parts, seed, batch_size = settings.parts, settings.seed_everything, settings.data.batch_size
        if (key := (parts.count, parts.mask, parts.shrinkage)) not in self._parts:
            given = self.labels, self.n_classes, lambda _: self.folds, parts, self.grid, seed
            chosen = choose_parts(lambda rows: self.tokens_of(self.rows[rows]), *given)
            reader, rows = chosen.backbone(parts, self.grid), torch.cat([self.rows, self.held])
            self._parts[key] = chosen, torch.cat([reader.vectors(self.tokens_of(some)) for some in rows.split(32)])
        torch.manual_seed(seed)
        chosen, vectors = self._parts[key]
        backbone = chosen.backbone(parts, self.grid)
        learnt, dense = vectors[: len(self.rows)], DenseModel(backbone, self.n_classes)
        train(dense, learnt, self.labels, settings.dense, batch_size)
        head: dict[str, Any] = assign_features(dense, [(learnt, self.labels)], settings.assign, seed)[0]
        qpm = QPM(backbone, **head)
        train(qpm, learnt, self.labels, settings.finetune, batch_size)
        seen, held = qpm(learnt).features.detach(), qpm(vectors[len(self.rows) :])
        if not rates:
            return [held.logits]
        codes = torch.cat([*codes_under_parts(data, backbone.finder)])[self.rows].numpy()
        known = codes, np.array(data.code_widths), self.labels.numpy(), seen, qpm.assignment.numpy()
        split = settings.split.monoqpm.split_by_part(*known, np.array(qpm.feature_parts))
        means = torch.stack([learnt[self.labels == label].mean(dim=0) for label in range(self.n_classes)])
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
    probabilities = logits.softmax(dim=1)
    in_set = probabilities >= probabilities[range(len(labels)), labels].quantile(0.05)
    accuracy, size = (logits.argmax(dim=1) == labels).float().mean(), in_set.sum(dim=1).clamp_min(1).float().mean()
    return f"| {name} | {accuracy:.1%} | {brier:.3f} | {temperature:.2f} | {size:.2f} |"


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
    for changes in ["", *arguments.vary]:
        by_fold = [fold.logits(varied(settings, changes), data, arguments.join_rates) for fold in folds]
        names = [changes or "The recipe", *(f"Its MonoQPM, joined at {rate:g}" for rate in arguments.join_rates)]
        for name, logits in zip(names, zip(*by_fold, strict=True), strict=True):
            print(row_of(name, torch.cat(logits).detach(), answers), flush=True)


if __name__ == "__main__":
    main()
