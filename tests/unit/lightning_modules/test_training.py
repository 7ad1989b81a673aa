"""The LightningModules and callbacks under a plain Trainer."""

import copy

import numpy as np
import pytest
import torch
from lightning import Callback, Trainer
from sklearn.metrics import balanced_accuracy_score, top_k_accuracy_score
from sklearn.utils import compute_class_weight
from torch.nn.functional import cross_entropy

from callbacks import validation
from conceptlight import InputError
from conceptlight.metrics import classification_metrics
from conceptlight.models.backbone import Backbone, BackboneSettings
from conceptlight.qpm.losses import diversity_loss
from datamodules import GeneratedDataModule, ImageFolderDataModule
from lightning_modules.dense import DenseModule
from lightning_modules.qpm import QPMModule
from lightning_modules.settings import DenseSettings, FinetuneSettings
from tests.support.helpers import write_class_folders
from tests.support.plain_training import without_lightnings_hints

pytestmark = without_lightnings_hints


def train(settings, *callbacks):
    torch.manual_seed(0)
    module = DenseModule(Backbone(BackboneSettings("test_resnet", pretrained=False)), 2, settings)
    data = GeneratedDataModule(n_classes=2, train_per_class=6, image_size=32, batch_size=4, validation_share=0.3)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    Trainer(max_epochs=settings.epochs, callbacks=list(callbacks), **quiet).fit(module, data)
    return module


class Recorder(Callback):
    def __init__(self):
        self.rates, self.losses, self.expected_losses, self.weights = [], [], [], []

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.rates.append([group["lr"] for group in trainer.optimizers[0].param_groups])
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            logits, _, maps = module.model(batch[0])
            diversity = diversity_loss(maps, module.model.linear.weight[logits.argmax(dim=1)])
        self.expected_losses.append((cross_entropy(logits, batch[1]) + 0.196 * diversity).item())

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.losses.append(outputs["loss"].item())

    def on_train_epoch_end(self, trainer, module):
        self.weights.append(module.model.linear.weight.detach().clone())


def test_the_published_loss_and_step_schedule():
    recorder = Recorder()
    train(DenseSettings(epochs=3, optimizer="sgd", schedule="step", step_epochs=2, lr=0.005, head_lr=0.01), recorder)
    assert recorder.losses == pytest.approx(recorder.expected_losses, abs=1e-5)
    torch.testing.assert_close(recorder.rates, 4 * [[0.005, 0.01]] + 2 * [[0.002, 0.004]])


def test_a_warm_up_comes_before_the_steps_down():
    steps = {"optimizer": "sgd", "schedule": "step", "step_epochs": 2, "lr": 0.3, "head_lr": 0.6}
    train(DenseSettings(epochs=3, warmup_epochs=1.5, **steps), recorder := Recorder())
    torch.testing.assert_close(recorder.rates, [[rate, 2 * rate] for rate in (0.1, 0.2, 0.3, 0.3, 0.12, 0.12)])


def test_a_schedule_free_optimiser_warms_up_too():
    module = train(DenseSettings(epochs=1, optimizer="schedule_free", warmup_epochs=4, lr=0.008))
    assert module.trainer.optimizers[0].param_groups[0]["scheduled_lr"] == pytest.approx(0.002)


def test_a_stages_batch_size_is_refused_where_it_would_have_no_effect():
    module = DenseModule(BackboneSettings("test_resnet", pretrained=False), 2, {"batch_size": 4})
    with pytest.raises(InputError, match=r"dense\.batch_size"):
        Trainer(max_steps=1, barebones=True).fit(module, [(torch.rand(2, 3, 32, 32), torch.tensor([0, 1]))])


def test_the_sparsity_losses_and_smoothing_and_a_temperature_that_the_loss_does_not_see():
    torch.manual_seed(0)
    backbone = Backbone(BackboneSettings("test_resnet", pretrained=False)).eval()
    images, labels = torch.randint(256, (4, 3, 64, 64)), torch.tensor([0, 1, 2, 1])
    assignment, mean, std = torch.tensor([[1, 1, 0], [0, 1, 1], [1, 0, 1]]), torch.rand(3), 0.5 + torch.rand(3)
    head = {"selected": torch.tensor([7, 2, 5]), "assignment": assignment, "feature_mean": mean, "feature_std": std}
    settings = FinetuneSettings(diversity=0, map_sparsity=0.7, feature_sparsity=2, label_smoothing=0.3, temperature=0.4)
    module = QPMModule(backbone, head, settings).eval()

    maps = backbone(images)[:, [7, 2, 5]]
    features = (maps.mean(dim=(2, 3)) - mean) / std
    logits = features @ assignment.float().T
    entropy = -((0.7 * torch.eye(3)[labels] + 0.1) * logits.log_softmax(dim=1)).sum(dim=1).mean()
    expected = entropy + 0.7 * maps.abs().mean() + 2 * features.abs().mean()
    assert maps.abs().mean() > 1e-3
    torch.testing.assert_close(module.objective(images, labels).loss, expected)
    torch.testing.assert_close(module(images).logits, logits / 0.4)


@pytest.mark.parametrize(("n_classes", "given", "weight"), [(2, 0.2, 0.2), (2, 2, 0.25), (196, 2, 2)])
def test_with_few_classes_the_maps_sparsity_starts_at_no_more_than_its_limit(n_classes, given, weight):
    head = {"selected": torch.arange(2), "assignment": torch.ones(n_classes, 2), "feature_std": torch.ones(2)}
    settings = FinetuneSettings(map_sparsity=given)
    module = QPMModule(torch.nn.Conv2d(3, 2, 1), head | {"feature_mean": torch.tensor([2.0, -4.0])}, settings)
    assert module.settings.map_sparsity == weight


def test_a_schedule_free_stage_ends_with_the_averaged_weights_and_their_batch_statistics():
    class Spy(Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
            self.model, self.optimizer = copy.deepcopy((module.model, trainer.optimizers[0]))
            self.batches = [*(self.batches if batch_idx else []), batch[0]]

    spy = Spy()
    module = train(DenseSettings(epochs=2, optimizer="schedule_free", lr=0.01, dropout=0), spy)
    assert not torch.allclose(module.model.linear.weight, spy.model.linear.weight, atol=1e-4)
    spy.optimizer.eval()
    for images in spy.batches:
        spy.model(images)
    torch.testing.assert_close(module.model.state_dict(), spy.model.state_dict())


def test_one_cycle_peaks_at_each_groups_rate_and_ends_near_zero():
    recorder = Recorder()
    train(DenseSettings(epochs=5), recorder)
    assert max(recorder.rates) == pytest.approx([1e-3, 5e-3])
    assert max(recorder.rates[-1]) < 1e-6


def test_the_best_validation_epoch_is_kept_and_nll_breaks_ties(monkeypatch):
    results = iter([(0.5, 0.1), (0.9, 0.7), (0.9, 0.6), (0.8, 0.2)])
    monkeypatch.setattr(
        validation, "classification_metrics", lambda *_: dict(zip(("accuracy", "nll"), next(results), strict=True))
    )
    recorder = Recorder()
    module = train(DenseSettings(epochs=4), validation.KeepBestEpoch(), recorder)
    assert [torch.equal(module.model.linear.weight, weights) for weights in recorder.weights] == [
        False,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("setting", ["balanced", {"b": 3.0}])
def test_class_weights_give_torchs_weighted_loss_over_the_training_set(tmp_path, setting, monkeypatch):
    write_class_folders(tmp_path, "a", 20)
    write_class_folders(tmp_path, "bc", 7)
    data = ImageFolderDataModule(root=tmp_path, class_weights=setting, image_size=32)
    images, labels = next(iter(data.evaluation_loader("train")))
    expected = compute_class_weight(
        "balanced" if setting == "balanced" else {1: 3}, classes=np.arange(3), y=labels.numpy()
    )
    module = DenseModule(Backbone(BackboneSettings("test_resnet", pretrained=False)), 3, DenseSettings(diversity=0))
    monkeypatch.setattr(data, "test_dataloader", lambda: data.evaluation_loader("train"))
    loss = torch.tensor(Trainer(accelerator="cpu", logger=False).test(module.eval(), data)[0]["test_loss"])
    assert len(labels) == len(data.catalog.of("train"))
    torch.testing.assert_close(loss, cross_entropy(module(images).logits, labels, torch.tensor(expected).float()))


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
def test_balanced_and_top_k_accuracy_are_scikit_learns_also_when_a_class_has_no_image():
    generator = torch.Generator().manual_seed(0)
    labels = torch.tensor([0] * 30 + [1] * 5 + [3] * 2)
    logits = torch.randn(37, 5, generator=generator) + 1.5 * torch.eye(5)[labels]
    expected = balanced_accuracy_score(labels, logits.argmax(dim=1))
    assert classification_metrics(logits, labels)["balanced_accuracy"] == pytest.approx(expected)
    expected = top_k_accuracy_score(labels, logits, k=2, labels=range(5))
    assert classification_metrics(logits, labels)["top2_accuracy"] == pytest.approx(expected)
