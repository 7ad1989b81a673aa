"""`FeatureSplitting` and `ConformalEvaluation`, built directly and given to a plain Trainer."""

import csv
import math
import tempfile
from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.demos.boring_classes import BoringModel
from lightning.pytorch.loggers import CSVLogger
from sklearn.metrics import accuracy_score
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler

from callbacks import ConformalEvaluation, ConformalSettings, FeatureSplitting
from conceptlight import InputError
from datamodules import GeneratedDataModule
from splitters import ActivationSplitter, MonoQPMSplitter, WardSplitter
from tests.support.jobs import needs_linux
from tests.support.plain_training import KINDS, dataset, loader, module_of, on_ranks, trainer, without_lightnings_hints
from tests.support.tiny_backbones import normalised

pytestmark = without_lightnings_hints

ALPHA = 0.2
SETTINGS = ConformalSettings(alpha=ALPHA, every_n_epochs=1)


def both(**options):
    """With sets of odd sizes, and loaders that shuffle and drop images."""
    careless = {"shuffle": True, "drop_last": True}
    splitters = [MonoQPMSplitter(), WardSplitter(np.random.default_rng(0).random((6, 4)))]
    return (
        FeatureSplitting(loader(61, **careless), splitters, **options),
        ConformalEvaluation(loader(23, 1, **careless), loader(19, 2, **careless), SETTINGS),
    )


@torch.no_grad()
def output_of(module, images):
    return module.eval()(images.tensors[0])


def thr_sets(calibration_logits, labels, logits):
    scores = -calibration_logits.double().log_softmax(dim=1)[range(len(labels)), labels]
    threshold = scores.sort().values[math.ceil((len(labels) + 1) * (1 - ALPHA)) - 1]
    return (-logits.double().log_softmax(dim=1) <= threshold).numpy()


def generated(**options):
    sizes = {"n_classes": 6, "train_per_class": 6, "held_out_per_class": 6, "image_size": 16, "batch_size": 8}
    return GeneratedDataModule(**sizes | options, seed=0)


@pytest.fixture(scope="module")
def fitted():
    module, callbacks = module_of("qpm", {"lr": 0.02}), both()
    trainer(max_epochs=6, callbacks=list(callbacks)).fit(module, loader(61))
    return module, *callbacks


def test_the_split_is_monoqpms_of_codes_counted_by_hand(fitted):
    module, splitting, _ = fitted
    images, layers = dataset(61), module.model.backbone.network
    maps = [layers[:end](normalised(images.tensors[0])) for end in (2, 4)]
    codes = torch.cat([(each > 0).float().mean(dim=(2, 3)) for each in maps], dim=1).half()
    features = output_of(module, images).features
    expected = MonoQPMSplitter().split(codes, [8, 12], images.tensors[1], features, module.model.assignment)
    assert len(expected.concept_feature) > 4
    assert splitting.splits["monoqpm"].listed() == expected.listed()
    assert splitting.metrics["monoqpm/concepts_per_feature"] == len(expected.concept_feature) / 4


@pytest.mark.parametrize("name", ["qpm", "monoqpm", "ward1"])
def test_the_figures_and_sets_are_those_of_the_quantile_written_out(fitted, name):
    module, splitting, evaluation = fitted
    calibration, test = dataset(23, 1), dataset(19, 2)
    outputs = [output_of(module, each) for each in (calibration, test)]
    first, second = (each.logits if name == "qpm" else splitting.splits[name].logits(each.features) for each in outputs)
    sets, labels = thr_sets(first, calibration.tensors[1], second), test.tensors[1]
    expected = [sets[range(19), labels].mean(), sets.sum() / 19, accuracy_score(labels, second.argmax(dim=1))]
    found = [evaluation.metrics[f"{name}/{key}"] for key in ("thr_coverage", "thr_set_size", "accuracy")]
    assert found == pytest.approx(expected)
    assert np.array_equal(evaluation.sets(outputs[1], name, score="thr"), sets)


def test_randomised_sets_cover_as_promised():
    module, evaluation = module_of("dense"), ConformalEvaluation(loader(999, 1, 500), settings=SETTINGS)
    trainer(callbacks=[evaluation]).test(module, loader(12, 2), verbose=False)
    fresh = dataset(2000, 3)
    covered = evaluation.sets(output_of(module, fresh))[range(2000), fresh.tensors[1]]
    assert covered.mean() == pytest.approx(1 - ALPHA, abs=0.05)


def test_either_order_logs_the_same_curves_and_leaves_training_and_the_disk_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    weights, curves = [], []
    for callbacks in (both(every_n_epochs=2), both(every_n_epochs=2)[::-1], ()):
        module, logger = module_of("qpm", {"dropout": 0.2}), CSVLogger(tmp_path)
        trainer(max_epochs=4, callbacks=list(callbacks), logger=logger).fit(module, loader(16, shuffle=True))
        weights.append(module.state_dict())
        with open(logger.experiment.metrics_file_path) as file:  # noqa: PTH123
            rows = list(csv.DictReader(file))
        keys = ("qpm/nll", "monoqpm/nll", "monoqpm/concepts_per_feature")
        curves.append([[(int(row["epoch"]), row[key]) for row in rows if row.get(key)] for key in keys])
    assert curves[0] == curves[1]
    assert [[epoch for epoch, _ in curve] for curve in curves[0]] == [[0, 1, 2, 3], [1, 3], [1, 3]]
    torch.testing.assert_close(weights[0], weights[2], atol=0, rtol=0)
    assert not list(scratch.glob("conceptlight*"))


def test_trainer_test_returns_the_figures_of_the_end_of_fit(fitted):
    module, splitting, evaluation = fitted
    again = [ConformalEvaluation(loader(23, 1), settings=SETTINGS), both()[0]]
    (found,) = trainer(callbacks=again).test(module, loader(19, 2), verbose=False)
    expected = splitting.metrics | evaluation.metrics
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_callbacks_find_our_datamodule(kind):
    module, data, evaluation = module_of(kind), generated(), ConformalEvaluation(settings=SETTINGS)
    splitting = FeatureSplitting()
    trainer(callbacks=[evaluation, *[splitting] * (kind == "qpm")]).fit(module, data)
    images = torch.cat([images for images, _ in data.evaluation_loader("calibration")])
    torch.testing.assert_close(evaluation.logits().calibration, module.eval()(images).logits, atol=1e-4, rtol=1e-4)
    assert evaluation.logits().labels.tolist() == data.catalog.labels("test")
    assert ("monoqpm/gt_concept_similarity" in splitting.metrics) == (kind == "qpm")


def test_a_samplers_subset_and_a_list_of_batches_are_taken_as_they_are():
    images = dataset(40)
    subset = DataLoader(images, 4, sampler=SubsetRandomSampler(range(5, 20)))
    evaluation = ConformalEvaluation(subset, [images[20:30], images[30:]], SETTINGS)
    trainer(callbacks=[evaluation]).fit(module_of("dense"), loader(8))
    assert torch.equal(evaluation.logits().calibration_labels, images.tensors[1][5:20])
    assert torch.equal(evaluation.logits().labels, images.tensors[1][20:])


def test_a_fit_that_resumes_with_no_epoch_left_still_evaluates(tmp_path):
    def fit(checkpoint=None):
        evaluation, saving = ConformalEvaluation(loader(9, 1), loader(7, 2), SETTINGS), ModelCheckpoint(tmp_path)
        plain = trainer(callbacks=[evaluation, saving], enable_checkpointing=True)
        plain.fit(module_of("dense"), loader(16), ckpt_path=checkpoint)
        return evaluation.metrics, saving.best_model_path

    metrics, last = fit()
    assert "dense/aps_coverage" in metrics
    with pytest.warns(UserWarning, match="not empty"):
        assert fit(last)[0] == metrics


@pytest.mark.parametrize(
    ("module", "callback", "key"),
    [
        (partial(module_of, "dense"), partial(FeatureSplitting, loader(8)), "QPMModule"),
        (partial(module_of, "qpm"), FeatureSplitting, "`train`"),
        (partial(module_of, "qpm"), partial(FeatureSplitting, loader(8), [ActivationSplitter()]), "splitters"),
        (lambda: module_of("qpm", backbone=nn.Conv2d(3, 8, 3)), partial(FeatureSplitting, loader(8)), "activations"),
        (partial(module_of, "dense"), partial(ConformalEvaluation, loader(8)), "`test`"),
        (partial(module_of, "dense"), partial(ConformalEvaluation, *[loader(8)] * 2), "calibration must"),
        (BoringModel, partial(ConformalEvaluation, loader(8), loader(8, 1)), "lightning_modules"),
    ],
)
def test_a_mistake_is_told_before_training(module, callback, key):
    plain = trainer()
    with pytest.raises(InputError, match=key):  # noqa: PT012
        plain.callbacks.append(callback())
        plain.fit(module(), loader(8))
    assert plain.global_step == 0


def test_results_that_do_not_exist_are_refused(fitted):
    with pytest.raises(InputError, match="fit or test"):
        ConformalEvaluation().logits()
    with pytest.raises(InputError, match="qpm, monoqpm, ward1"):
        fitted[2].logits("dense")


def results(n_ranks):
    module, (splitting, evaluation) = module_of("qpm", {"lr": 0}), both()
    plain = trainer(devices=n_ranks, callbacks=[splitting, evaluation])
    plain.fit(module, loader(16))
    found = evaluation.logits("monoqpm"), splitting.splits["monoqpm"].listed(), splitting.metrics | evaluation.metrics
    evaluation.test = None
    (tested,) = plain.test(module, loader(19, 2), verbose=False)
    if plain.is_global_zero:  # As Lightning advises. It must not wait for the other rank.
        (alone,) = trainer(callbacks=[splitting, evaluation]).test(module, loader(19, 2), verbose=False)
        assert alone == pytest.approx(tested, abs=1e-5)
    return *found, tested


@needs_linux
def test_two_ranks_count_each_image_of_odd_sets_once():
    logits, *expected = results(1)
    for theirs, concepts, metrics, tested in on_ranks(partial(results, 2), 2):
        assert [len(each) for each in theirs] == [23, 23, 19, 19]
        torch.testing.assert_close(theirs, logits)
        assert [concepts, metrics, tested] == [expected[0], *(pytest.approx(each, abs=1e-5) for each in expected[1:])]


@pytest.mark.parametrize("role", ["train", "validation", "test"])
def test_calibration_images_may_serve_nothing_else(role):
    loaders = {name: loader(16, seed) for seed, name in enumerate(["train", "validation", "test"])}
    plain = trainer(callbacks=[ConformalEvaluation(loaders[role], loaders["test"], {"alpha": 0.2})])
    with pytest.raises(InputError, match="calibration must"):
        plain.fit(module_of("dense"), loaders["train"], loaders["validation"])
