"""CHiQPM's loss and schedule, the teacher, and training without each fold."""

import pytest
import torch
from lightning import Callback, Trainer
from torch.utils.data import DataLoader, TensorDataset

from conceptlight import InputError
from conceptlight.parts.features import PartFeatures, PartsShape
from conceptlight.parts.refitting import refitted
from conceptlight.parts.teacher import Teacher, class_means
from conceptlight.qpm.losses import grounding_loss
from lightning_modules import DenseModule, FinetuneSettings, QPMModule
from lightning_modules.folds import unseen_answers


def backbone():
    return PartFeatures.blank(PartsShape(2, 2, 2, 0, 4, avoids_rim=False), 4, (2, 2))


def test_the_grounding_loss_and_its_gradient_through_the_divisor_follow_the_formula():
    features = torch.tensor([[1.0, 2, 0, 4, 0.5], [0, 0.002, 0, 0, 0.001]], requires_grad=True)
    first, second = features
    expected = (2 * first[2:].mean() - first[:2].mean()) / first[3] + (2 * second[2:].mean() - second[:2].mean()) / 0.01
    found = grounding_loss(features, torch.tensor([[1.0, 1, 0, 0, 0]] * 2))
    torch.testing.assert_close(found, expected / 2)
    torch.testing.assert_close(torch.autograd.grad(found, features), torch.autograd.grad(expected / 2, features))


def test_each_round_has_its_rate_and_a_fresh_optimiser_and_the_last_epochs_have_no_grounding():
    settings = {"optimizer": "sgd", "schedule": "step", "lr": 1e-4, "step_epochs": 2, "rounds": 3}
    head = {"selected": [0, 3, 5], "assignment": torch.eye(3), "feature_mean": [0.7] * 3, "feature_std": [1.0] * 3}
    module = QPMModule(backbone(), head, settings | {"relu": True, "grounding": 3.0, "grounding_epochs": 9})
    vectors, labels, seen = torch.randn(6, 2, 2), torch.arange(6) % 3, []

    class Watch(Callback):
        def on_train_batch_start(self, trainer, *_):
            optimizer, weight = trainer.optimizers[0], module.objective(vectors, labels).terms["grounding"].weight
            seen.append((optimizer.param_groups[0]["lr"], not optimizer.state, weight))

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = Trainer(accelerator="cpu", max_epochs=11, callbacks=Watch(), limit_val_batches=0, **quiet)
    trainer.fit(module, DataLoader(TensorDataset(vectors, labels), 6))
    rates, fresh, weights = zip(*seen, strict=True)
    assert rates[::2] == pytest.approx([1e-4, 9e-5, 8.1e-5, 7.29e-5, 0.4 * 7.29e-5, 0.16 * 7.29e-5])
    assert [epoch for epoch, each in enumerate(fresh) if each] == [0, 2, 4, 6]
    assert weights == (3,) * 9 + (0,) * 2
    assert module(vectors).features.min() == 0


@pytest.mark.parametrize("settings", [{"grounding": 1.0}, {"rounds": 2}, {"relu": True, "grounding_epochs": -1}])
def test_settings_that_would_do_nothing_are_refused(settings):
    with pytest.raises(InputError, match=f"finetune.{[*settings][-1]}"):
        FinetuneSettings(**settings)


def test_the_teacher_mixes_a_class_mostly_with_its_neighbour_and_doubts_between_the_two():
    torch.manual_seed(0)
    means = torch.tensor([[[1.0, 0.3]], [[1, -0.3]], [[-1, 0]]])
    mixed, targets = Teacher(means, 0.05)(means[[0] * 500], torch.zeros(500, dtype=torch.long))
    cosines = torch.cosine_similarity(mixed, means.transpose(0, 1), dim=2)
    torch.testing.assert_close(targets, (cosines / 0.05).softmax(dim=1))  # One part's fading changes no cosine.
    first, second, third = targets.mean(dim=0).tolist()
    assert first > 0.7 > second > 4 * third


def test_answers_by_folds_know_nothing_of_labels_that_only_the_training_images_could_give():
    torch.manual_seed(0)
    labels, folds, noise = torch.arange(48) % 3, torch.arange(48) // 12, torch.randn(48, 2, 60)

    def accuracy(vectors):
        found = [*refitted(vectors, labels, 3, folds, shrinkage=0.1)]
        means = class_means(found[0].learnt, found[0].learnt_labels, 3)
        start = DenseModule(backbone(), 3, {"lr": 0.05, "head_lr": 0.05, "dropout": 0.0})
        before = [each.clone() for each in start.parameters()]
        unseen = unseen_answers(start, [each.turned_to(means) for each in found], batch_size=16, n_steps=25)
        assert all(map(torch.equal, before, start.parameters()))
        assert torch.equal(unseen.labels, labels)
        return (unseen.logits.argmax(dim=1) == labels).float().mean()

    assert accuracy(noise) < 0.55
    assert accuracy(noise + 2 * torch.randn(3, 2, 60)[labels]) > 0.95
