"""The settings of naming, each changed in turn, on folds of CUB's training images. No held-out image is read.

python -m benchmarks.naming_folds CUB

It follows the stages of `fit` in memory. Each fold has other parts, since it has another seed.
"""

import argparse
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.naming import OBJECT, PARTS, mean_of, names_of, print_rows, scores
from conceptlight.encoders.base import ImageEncoder, Tokens
from conceptlight.encoders.choice import ImageEncoderSettings, image_encoder, siglip
from conceptlight.folds import folds_of
from conceptlight.models.probe import best_probe
from conceptlight.naming.candidates import Candidates
from conceptlight.naming.matching import words_of_parts
from conceptlight.naming.sample import sample_of
from conceptlight.naming.teacher import Words, look_scores, under_parts
from conceptlight.parts.choosing import choose_parts
from conceptlight.parts.features import PartFeatures
from conceptlight.parts.spreading import spread
from conceptlight.qpm.assigning import head_of, solved
from conceptlight_cli.options.config import parse_config
from datamodules import CUBDataModule, ImageDataModule
from datamodules.catalog import Catalog
from datamodules.loaders.encoded import EncodedImages
from lightning_modules.named import NamedQPMModule

VARIANTS: list[dict[str, Any]] = [
    {},
    *({"naming.anchor": value} for value in (0.0, 0.3, 1.0)),
    {"assign.growth": 7.0},
    {"assign.same_part_cost": 0.15},
    *({"parts.noise": value} for value in (2.0, 4.0)),
    {"candidates._SUPPORT_POWER": 0},
    {"candidates._WITHOUT_A_PARTS_NAME": 1.0},
    {"teacher._GATE_POWER": 1},
]
"""Keys of the config, and constants of `conceptlight.naming`."""


@dataclass(frozen=True)
class Fold:
    """`sample` has the rows that SigLIP saw, and `patches` and `gates` are of those."""

    backbone: PartFeatures
    vectors: Tensor
    labels: Tensor
    is_held: Tensor
    sample: Tensor
    patches: Tensor
    gates: Tensor
    probe_accuracy: float


def settings_under(variant: Mapping[str, Any]) -> Any:
    options = [f"--{key}={value}" for key, value in variant.items() if "._" not in key]
    words = [f"--naming.object={OBJECT}", f"--naming.parts={PARTS}"]
    return parse_config(["--config=folder_named_qpm.yaml", *words, *options], "fit")[0].settings


def tokens_of(data: ImageDataModule, rows: list[int], encoder: ImageEncoder, cache: Path) -> Tokens:
    images, training = (
        data.resized_by(encoder.blueprint.interpolation, encoder.blueprint.size),
        data.catalog.of("train"),
    )
    images.use(replace(data.catalog, samples=[training[row] for row in rows]), data.split)
    encoded = EncodedImages(images, encoder, cache, torch.device("cpu"), progress=True)
    encoded.fill_cache()
    return encoded.tokens_of("train", range(len(rows)))


def folds_on(data: ImageDataModule, teacher: ImageEncoder, settings: Any) -> Iterator[Fold]:
    catalog, n_classes, cache = data.catalog, len(data.catalog.class_names), settings.encode.folder()
    encoder, labels = image_encoder(ImageEncoderSettings(), (168, 168)), torch.tensor(catalog.labels("train"))
    identities, grid = [sample.picture.identity() for sample in catalog.of("train")], encoder.blueprint.grid
    sample = torch.tensor(sample_of(identities, labels.tolist(), settings.naming.n_images(n_classes)))
    tokens = tokens_of(data, list(range(len(labels))), encoder, cache)
    patches = tokens_of(data, sample.tolist(), teacher, cache).patches

    def among(rows: Tensor, places: Tensor) -> Tokens:
        return Tokens(*(field[rows[places]] for field in tokens))

    for fold in range(4):
        rows = (~(is_held := torch.arange(len(labels)) % 4 == fold)).nonzero()[:, 0]
        inner = partial(folds_of, labels=labels[rows])
        chosen, _ = choose_parts(partial(among, rows), labels[rows], n_classes, inner, settings.parts, grid, fold)
        backbone, is_seen = chosen.backbone(settings.parts, grid), ~is_held[sample]
        gates = backbone.finder(tokens.patches[sample[is_seen]]).unflatten(2, grid)
        probe = best_probe(tokens.cls[rows], labels[rows], inner(tokens.cls[rows]), n_classes).model
        accuracy = (probe.linear(tokens.cls[is_held]).argmax(dim=1) == labels[is_held]).float().mean().item()
        vectors = backbone.vectors(tokens)
        yield Fold(backbone, vectors, labels, is_held, sample[is_seen], patches[is_seen], gates, accuracy)


def result_on(fold: Fold, words: Words, settings: Any, catalog: Catalog) -> dict[str, float]:
    torch.manual_seed(0)
    side, n_classes = int(fold.patches.shape[1] ** 0.5), len(catalog.class_names)
    parts = under_parts(fold.patches, (side, side), fold.gates)
    part_words, looks = words_of_parts(parts, words.parts, words.decoys), look_scores(parts, words.looks)
    born = Candidates.fitted(fold.vectors[fold.sample], looks, fold.labels[fold.sample], n_classes, part_words)
    program = born.program(settings.assign.sizes(len(born.mean), n_classes)[0])
    solution = solved(*program, replace(settings.assign, restarts=1), seed=0, progress=False)
    solution = spread(solution, program[0], born.part_of, settings.assign.same_part_cost)
    head, backbone = head_of(born.mean.numpy(), born.deviation.numpy(), solution), born.backbone(fold.backbone)
    backbone.noise = settings.parts.noise
    module = NamedQPMModule(backbone, head, settings.finetune, born.anchors(settings.naming)[head["selected"]])
    train(module, fold.vectors[~fold.is_held], fold.labels[~fold.is_held], settings.data.batch_size)
    qpm = module.model.eval().requires_grad_(False)
    checked = born.checked(qpm(born.check_vectors).features, qpm.selected, qpm.assignment, settings.naming)
    names = names_of(checked, backbone.part_of[qpm.selected].tolist())
    is_right = qpm(fold.vectors[fold.is_held]).logits.argmax(dim=1) == fold.labels[fold.is_held]
    accuracies = {"Accuracy": is_right.float().mean().item(), "Probe": fold.probe_accuracy}
    return scores(names, qpm.assignment.numpy(), catalog) | accuracies


def train(module: NamedQPMModule, vectors: Tensor, labels: Tensor, batch_size: int) -> None:
    settings, groups = module.settings, module.parameter_groups()
    optimizer = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
    n_steps = settings.epochs * settings.min_steps
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, [group["lr"] for group in groups], n_steps)
    for rows in torch.randint(len(labels), (n_steps, batch_size)):
        optimizer.zero_grad()
        module.objective(vectors[rows], labels[rows]).loss.backward()
        optimizer.step()
        cycle.step()


def compare(variants: list[dict[str, Any]], folds: list[Fold], words: Words, catalog: Catalog) -> None:
    for place, variant in enumerate(variants):
        with ExitStack() as stack:
            for key in (key for key in variant if "._" in key):
                stack.enter_context(patch(f"conceptlight.naming.{key}", variant[key]))
            settings = settings_under(variant)
            row = mean_of([result_on(fold, words, settings, catalog) for fold in folds])
        print_rows({", ".join(f"{k} {v}" for k, v in variant.items()) or "As shipped": row}, with_head=not place)


def prepared(cub: Path) -> tuple[list[Fold], Words, Catalog]:
    settings, data = settings_under({}), CUBDataModule(root=cub, class_step=2)
    with siglip(settings.naming.model, "naming.model") as (teacher, texts):
        words = Words.of(settings.naming, texts)
    return list(folds_on(data, teacher, settings)), words, replace(data.catalog, samples=[])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cub", type=Path, help="in the official layout; every second class is used")
    compare(VARIANTS, *prepared(parser.parse_args().cub))
