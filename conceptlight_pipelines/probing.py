"""The probe's stage: the black box of the methods on a frozen encoder."""

import logging
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from callbacks.conformal import ConformalSettings
from conceptlight import distributed, inference
from conceptlight.folds import even_sample, folds_of
from conceptlight.models.probe import Probe, best_probe
from conceptlight_pipelines.encoding import Encoding
from conceptlight_pipelines.runner import Context, Stage
from conceptlight_pipelines.training import evaluate_and_keep, train_and_evaluate
from datamodules import ImageDataModule
from datamodules.catalog import Split
from datamodules.loaders.features import FeatureTables, Standardised, tables_on_disk
from lightning_modules.linear import LinearModule
from lightning_modules.settings import ProbeSettings

log = logging.getLogger("conceptlight")

_MOST_IMAGES = 20_000


def probe_stage(encoding: Encoding, settings: ProbeSettings, conformal: ConformalSettings) -> Stage:
    def train(context: Context) -> dict[str, float]:
        data = encoding.data
        with ExitStack() as stack:
            tokens = stack.enter_context(encoding.tables(context, encoding.encoder.width, inference.cls_tokens))
            mirrored = stack.enter_context(_mirrored(encoding, context))["train"] if encoding.mirror else None
            rows = even_sample(torch.tensor(data.catalog.labels("train")), _MOST_IMAGES)
            probe = distributed.on_first_rank(lambda: _by_folds(data, rows, tokens["train"], mirrored))
            log.info("  folds chose %s, which classifies %.1f%% of them", probe.choice, 100 * probe.fold_accuracy)

            deviation, mean = torch.std_mean(tokens["train"], dim=0, correction=0)
            standardised = partial(Standardised, mean=mean, deviation=deviation.clamp_min(1e-6))
            with torch.no_grad():  # Gradient descent needs standardised tokens.
                probe.model.linear.bias.add_(probe.model.linear.weight @ mean)
                probe.model.linear.weight.mul_(deviation.clamp_min(1e-6))
            features = {split: standardised(each) for split, each in tokens.items()}
            tables = FeatureTables(data, features, None if mirrored is None else standardised(mirrored))
            module = LinearModule("probe", probe.model, settings)
            if len(rows) < len(tokens["train"]):
                return train_and_evaluate(
                    context, module, tables, settings.epochs, conformal, by_folds=probe.unseen
                ).metrics
            metrics = evaluate_and_keep(context, module.to(context.device), tables, conformal, probe.unseen).metrics
            context.log(metrics)
            return metrics

    return Stage("probe", "Finding the best linear probe, as the baseline", train)


def folds_among(data: ImageDataModule, rows: Tensor, cls: Tensor) -> Tensor:
    """Of those rows of the training images, whose CLS tokens are `cls`."""
    samples = data.catalog.of("train")
    chosen = [samples[row] for row in rows.tolist()]
    return folds_of(cls, torch.tensor([each.label for each in chosen]), [each.group or each.subject for each in chosen])


def weights_among(data: ImageDataModule, rows: Tensor) -> Tensor:
    """What each of those rows of the training images counts for. A thinned class keeps its prior."""
    every_label = torch.tensor(data.catalog.labels("train"))
    weights = every_label.bincount() / every_label[rows].bincount().clamp_min(1)
    if (given := data.loss_weights()) is not None:
        weights = weights * given[: len(weights)]
    return weights[every_label[rows]]


def _by_folds(data: ImageDataModule, rows: Tensor, tokens: Tensor, mirrored: Tensor | None) -> Probe:
    labels, folds = torch.tensor(data.catalog.labels("train"))[rows], folds_among(data, rows, tokens[rows])
    views = [each[rows] for each in (tokens, mirrored) if each is not None]
    labels, folds, weights = (each.repeat(len(views)) for each in (labels, folds, weights_among(data, rows)))
    return best_probe(torch.cat(views), labels, folds, len(data.catalog.class_names), weights)


def _mirrored(encoding: Encoding, context: Context) -> AbstractContextManager[dict[Split, Tensor]]:
    """The mirror images' CLS tokens. Without them the probe would be an easier rival than it should."""
    catalog = replace(encoding.data.catalog, samples=encoding.data.catalog.of("train"))
    batches = inference.cls_tokens(encoding.tokens(context).mirrored_loader(), context.progress_title("train"))
    folder = context.run.stage_folder("probe")
    return tables_on_disk(catalog, lambda _: batches, encoding.encoder.width, folder, "mirrored-")
