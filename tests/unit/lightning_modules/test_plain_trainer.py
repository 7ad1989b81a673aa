"""Each entry point of a plain Trainer, for each module, on plain loaders."""

import copy
from unittest.mock import patch

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from sklearn.metrics import accuracy_score, log_loss
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

from conceptlight import InputError, qp
from datamodules import GeneratedDataModule
from lightning_modules import DenseModule, DenseSettings, DOTCBMModule, QPMModule
from tests.support.plain_training import (
    COLOURS,
    KINDS,
    TIMMS,
    dataset,
    loader,
    module_of,
    network,
    trainer,
    without_lightnings_hints,
)
from tests.support.tiny_backbones import normalised

pytestmark = without_lightnings_hints
each_kind = pytest.mark.parametrize("kind", KINDS)


def logits_of(module, images):
    with torch.no_grad():
        return module.eval()(images).logits


def generated(**options):
    sizes = {"n_classes": 6, "train_per_class": 4, "held_out_per_class": 4, "image_size": 16, "batch_size": 8}
    return GeneratedDataModule(**sizes | options, seed=0)


@each_kind
def test_fit_learns_and_validate_test_and_predict_agree_with_scikit_learn(kind):
    module, plain = module_of(kind, {"lr": 0.02}), trainer(max_epochs=12)
    plain.fit(module, loader(45, shuffle=True))
    held_out = loader(29, seed=1)
    images, labels = held_out.dataset.tensors
    predicted = torch.cat([each.logits for each in plain.predict(module, held_out)])
    unlabelled = torch.cat([each.logits for each in plain.predict(module, DataLoader(images, 5))])
    torch.testing.assert_close(unlabelled, predicted, atol=1e-3, rtol=1e-3)
    accuracy, nll = accuracy_score(labels, predicted.argmax(dim=1)), log_loss(labels, predicted.double().softmax(dim=1))
    assert accuracy > 0.8
    loss = module.objective(module.inputs(images), labels).loss.item()
    for prefix, run in {"val": plain.validate, "test": plain.test}.items():
        (found,) = run(module, held_out, verbose=False)
        figures = [found[f"{prefix}_{name}"] for name in ("accuracy", "nll", "loss")]
        assert figures == pytest.approx([accuracy, nll, loss], abs=1e-4)


@each_kind
def test_the_best_checkpoint_loads_safely_with_no_arguments(kind, tmp_path):
    settings = {"lr": 0.01} | ({} if kind == "dotcbm" else {"temperature": 0.5})
    module = module_of(
        kind, settings, TIMMS, class_weights=np.arange(1, 7), image_size=(32, 32) if kind != "dotcbm" else 16
    )
    best, stopping = ModelCheckpoint(tmp_path, monitor="val_loss"), EarlyStopping("val_loss", min_delta=1e3, patience=2)
    plain = trainer(max_epochs=9, callbacks=[best, stopping], enable_checkpointing=True)
    plain.fit(module, loader(16), validation := loader(11, seed=1))
    assert plain.current_epoch == 3
    loaded = type(module).load_from_checkpoint(best.best_model_path, weights_only=True)
    assert loaded.settings == module.settings
    (found,) = trainer().validate(loaded, validation, verbose=False)
    assert found["val_loss"] == pytest.approx(best.best_model_score.item(), abs=1e-5)


@pytest.mark.parametrize("kind", ["dense", "qpm"])
def test_a_checkpoint_imports_no_network_but_takes_one(kind, tmp_path):
    module, plain, images = module_of(kind), trainer(), dataset(4).tensors[0]
    plain.fit(module, loader(8))
    plain.save_checkpoint(path := tmp_path / "own.ckpt")
    with pytest.raises(InputError, match="backbone=network"):
        type(module).load_from_checkpoint(path)
    loaded = type(module).load_from_checkpoint(path, backbone=network())
    assert torch.equal(logits_of(loaded, images), logits_of(module, images))


def test_a_checkpoint_of_a_pretrained_backbone_asks_for_no_weights(tmp_path):
    torch.save(module_of("dense", backbone=TIMMS).model.backbone.network.state_dict(), weights := tmp_path / "start.pt")
    module, plain = DenseModule(type(TIMMS)("test_resnet", weights=weights), 6), trainer()
    plain.fit(module, loader(8))
    plain.save_checkpoint(tmp_path / "timm.ckpt")
    weights.unlink()
    loaded = DenseModule.load_from_checkpoint(tmp_path / "timm.ckpt")
    assert not loaded.model.backbone.settings.pretrained
    torch.testing.assert_close(loaded.state_dict(), module.state_dict())


@each_kind
def test_uint8_float_and_normalised_images_give_the_same_logits_or_are_refused(kind):
    images, module, told = dataset(6).tensors[0], module_of(kind), module_of(kind, normalized=True)
    standard = normalised(images, (0.5,) * 3, (0.5,) * 3) if kind == "dotcbm" else normalised(images)
    for found in (logits_of(module, images / 255), logits_of(module, images.double() / 255), logits_of(told, standard)):
        torch.testing.assert_close(found, logits_of(module, images), atol=1e-4, rtol=1e-4)
    for each, wrong in ((module, standard), (module, images.float()), (told, images)):
        with pytest.raises(InputError, match="normalized"):
            each(wrong)
    with pytest.raises(InputError, match="shape"):
        module(images.permute(0, 2, 3, 1))


@pytest.mark.parametrize(
    "batch", [{"image": torch.zeros(2)}, (torch.zeros(2, 3, 16, 16),), (torch.zeros(2, 3, 16, 16), torch.eye(2))]
)
def test_a_batch_of_another_form_is_refused(batch):
    with pytest.raises(InputError, match="labels"):
        trainer().fit(module_of("dense"), DataLoader([batch], None))


@pytest.mark.parametrize(
    ("build", "key"),
    [
        (lambda: module_of("dense", {"lrr": 1}), "Did you mean 'lr'"),
        (lambda: DenseModule(network(), 6, DenseSettings(optimizer="adam")), "optimizer"),
        (lambda: module_of("dense", {"from_run": "run"}), "from_run"),
        (lambda: module_of("dense", class_weights=[1, 2]), "class_weights"),
        (lambda: module_of("dense", class_weights="balanced"), "class_weights"),
        (lambda: DenseModule("vit_tiny_patch16_224", 6), "conceptlight.fit"),
        (lambda: DenseModule(torch.nn.Sequential(network(), torch.nn.Flatten()), 6), "feature map"),
        (lambda: QPMModule(network(), {}), "from_dense"),
        (lambda: DOTCBMModule(8, ["red", "green"], COLOURS), "class_concepts"),
        (lambda: DOTCBMModule(network(), list("rgb"), COLOURS, text_encoder="words"), "encoder"),
        (lambda: module_of("dotcbm", image_size=24)(dataset(2).tensors[0]), "image_size"),
        (lambda: trainer(max_epochs=-1).fit(module_of("dense"), loader(8)), "max_steps"),
        (lambda: trainer().fit(module_of("dense"), generated(n_classes=4)), "4 classes"),
        (lambda: trainer().validate(module_of("dense"), generated()), "validation_share"),
        (lambda: trainer().fit(module_of("dense", class_weights=[1] * 6), generated(class_weights="balanced")), "Both"),
    ],
)
def test_a_mistake_is_named(build, key):
    with pytest.raises(InputError, match=key):
        build()


def test_epochs_that_the_trainer_overrules_are_told():
    with pytest.warns(UserWarning, match="max_epochs=3"):
        trainer().fit(module_of("dense", {"epochs": 3}), loader(8))


def test_class_weights_multiply_each_images_loss():
    weights, (images, labels) = torch.tensor([0.5, 1, 2, 0, 1, 3]), dataset(13).tensors
    module, plain = module_of("dense", {"diversity": 0}, class_weights=weights), trainer()
    expected = cross_entropy(logits_of(module, images), labels, weights, reduction="sum") / 13
    plain.fit(module.train(), loader(13, batch_size=13))
    assert plain.callback_metrics["dense/train_loss"] == pytest.approx(expected.item())


def test_min_steps_is_met_by_our_datamodule_and_by_a_long_loader_or_else_refused():
    images = dataset(16)
    for data in (generated(), DataLoader(images, 8, sampler=RandomSampler(images, num_samples=72))):
        (plain := trainer()).fit(module_of("dense", {"min_steps": 9}), data)
        assert plain.global_step == 9
    with pytest.raises(InputError, match=r"dense\.min_steps"):
        trainer().fit(module_of("dense", {"min_steps": 9}), loader(16))


@each_kind
def test_our_datamodule_serves_each_entry_point(kind):
    module, plain, data = module_of(kind), trainer(), generated(validation_share=0.3)
    plain.fit(module, data)
    assert plain.callback_metrics["val_loss"] == plain.validate(module, data, verbose=False)[0]["val_loss"]
    predicted = torch.cat([each.logits for each in plain.predict(module, data)]).argmax(dim=1)
    expected = accuracy_score(data.catalog.labels("test"), predicted)
    assert plain.test(module, data, verbose=False)[0]["test_accuracy"] == pytest.approx(expected)


def test_several_loaders_are_measured_apart():
    module, loaders = module_of("dense"), [loader(7, seed=1), loader(9, seed=2)]
    found = trainer().validate(module, loaders, verbose=False)[0]
    for number, each in enumerate(loaders):
        assert (
            found[f"val_nll/dataloader_idx_{number}"] == trainer().validate(module, each, verbose=False)[0]["val_nll"]
        )


def test_accumulated_batches_give_the_weights_of_large_ones_under_max_steps():
    modules = [module_of("dense", {"optimizer": "sgd", "lr": 0.1}) for _ in range(2)]
    for module, parts in zip(modules, (1, 2), strict=True):
        trainer(max_epochs=-1, max_steps=5, accumulate_grad_batches=parts).fit(
            module, loader(16, batch_size=8 // parts)
        )
    torch.testing.assert_close(*(module.state_dict() for module in modules))
    assert not torch.allclose(modules[0].model.linear.weight, module_of("dense").model.linear.weight)


@pytest.mark.parametrize("options", [{"max_epochs": -1, "max_steps": 4}, {"max_epochs": 2, "val_check_interval": 2}])
def test_a_schedule_free_module_holds_its_average_whenever_it_is_looked_at(options):
    differences = []

    def compare(plain, module):
        twin, optimizer = copy.deepcopy((module.model, plain.optimizers[0]))
        optimizer.eval()
        differences.append((twin.linear.weight - module.model.linear.weight).abs().max().item())

    spy = LambdaCallback(on_validation_start=compare, on_train_epoch_end=compare, on_train_end=compare)
    module = module_of("dense", {"optimizer": "schedule_free", "head_lr": 0.1})
    (plain := trainer(callbacks=[spy], **options)).fit(module, loader(24), loader(8, seed=1))
    assert len(differences) > 3
    assert not any(differences)
    averaged = module.model.linear.weight.clone()
    plain.optimizers[0].train()
    assert not torch.allclose(module.model.linear.weight, averaged)


def test_from_dense_solves_for_every_image_once_and_leaves_the_dense_model_alone():
    dense, (images, labels) = module_of("dense", class_weights=[1, 2] * 3), dataset(29).tensors
    shuffled = DataLoader(TensorDataset(images / 255, labels), 8, shuffle=True, drop_last=True)
    module = QPMModule.from_dense(dense, shuffled, {"n_features": 5, "n_per_class": 2, "restarts": 1}, {"lr": 0.1})

    statistics = qp.FeatureStatistics(12, 6)
    statistics.update(maps := dense(images).maps.detach(), labels)
    affinity = statistics.affinity()
    solution = qp.solve(affinity, qp.redundancy(affinity, 5), statistics.bias(), 5, 2, restarts=1)
    features = maps.mean(dim=(2, 3))[:, solution.selected]
    standardised = (features - features.mean(dim=0)) / features.std(dim=0, correction=0)
    expected = standardised.nan_to_num() @ torch.tensor(solution.assignment).float().T
    torch.testing.assert_close(logits_of(module, images), expected, atol=1e-4, rtol=1e-4)
    assert module.class_weights == [1, 2] * 3

    trainer().fit(module.train(), shuffled)
    assert torch.equal(dense(images).maps, maps)
    assert not torch.equal(module.model.backbone(images), maps)


def test_from_dense_measures_the_bias_on_the_augmented_loader():
    torch.manual_seed(0)
    wide = torch.nn.Sequential(torch.nn.Conv2d(3, 60, 3, 2), torch.nn.ReLU())
    dense, (images, labels) = module_of("dense", backbone=wide), dataset(29).tensors
    statistics, assign = qp.FeatureStatistics(60, 6), {"n_features": 5, "n_per_class": 2, "restarts": 1}
    statistics.update(dense(255 - images).maps.detach(), labels)
    with patch.object(qp, "solve", wraps=qp.solve) as solve:
        QPMModule.from_dense(dense, [(images, labels)], assign, augmented=[(255 - images, labels)])
        QPMModule.from_dense(dense, [(images, labels)], assign)
    (affinity, _, bias), (plain_affinity, _, plain_bias) = (call.args[:3] for call in solve.call_args_list)
    torch.testing.assert_close((affinity, bias), (plain_affinity, statistics.bias()))
    assert abs(bias - plain_bias).max() > 0.01


def test_dotcbm_learns_the_same_concepts_whether_or_not_its_head_learns():
    modules = [module_of("dotcbm", head_lr=rate) for rate in (0, 0.01)]
    for module in modules:
        trainer().fit(module, loader(24))
    fixed, learnt = (module.eval()(dataset(6).tensors[0]) for module in modules)
    assert torch.equal(fixed.features, learnt.features)
    assert torch.equal(fixed.logits.argmax(dim=1), torch.cdist(fixed.features, COLOURS.float()).argmin(dim=1))
    assert not torch.allclose(fixed.logits, learnt.logits)


def test_the_users_seed_decides_a_fit_whenever_the_module_was_built():
    def weights(seed):
        module = module_of("dense", {"dropout": 0.5})
        torch.manual_seed(seed)
        trainer().fit(module, loader(16, shuffle=True))
        return module.model.linear.weight.tolist(), torch.rand(1).item()

    first, again, other = map(weights, (1, 1, 2))
    assert first == again
    assert [mine == theirs for mine, theirs in zip(first, other, strict=True)] == [False, False]


def test_a_finished_cycle_cannot_be_resumed_for_longer(tmp_path):
    (plain := trainer()).fit(module_of("dense"), loader(16))
    plain.save_checkpoint(tmp_path / "done.ckpt")
    with pytest.raises(InputError, match="load_from_checkpoint"):
        trainer(max_epochs=2).fit(module_of("dense"), loader(16), ckpt_path=tmp_path / "done.ckpt")
