import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback

from callbacks import validation
from callbacks.checkpoints import AtomicCheckpointIO, EpochCheckpoint
from callbacks.ending import EndAfterResuming
from datamodules import GeneratedDataModule
from tests.support.plain_training import module_of, trainer, without_lightnings_hints


@without_lightnings_hints
@pytest.mark.parametrize(("limits", "patience"), [({"max_epochs": 3}, 9), ({"max_steps": 6}, 9), ({}, 1)])
def test_a_stage_with_no_epoch_left_trains_no_more_and_gets_its_best_epoch(limits, patience, tmp_path, monkeypatch):
    accuracies = iter([0.2, 0.9, 0.3])
    monkeypatch.setattr(validation, "classification_metrics", lambda *_: {"accuracy": next(accuracies), "nll": 1.0})
    sizes = {"n_classes": 6, "train_per_class": 4, "held_out_per_class": 4, "image_size": 16, "batch_size": 8}

    def fit(checkpoint):
        module, weights = module_of("dense"), []
        spy = LambdaCallback(on_train_epoch_end=lambda *_: weights.append(module.model.linear.weight.clone()))
        stopping = EarlyStopping("val_accuracy", mode="max", patience=patience)
        callbacks = [validation.KeepBestEpoch(), stopping, spy, EndAfterResuming(), EpochCheckpoint(tmp_path)]
        options = {"enable_checkpointing": True, "limit_val_batches": 0, "plugins": [AtomicCheckpointIO()]}
        plain = trainer(callbacks=callbacks, **{"max_epochs": 9} | limits, **options)
        plain.fit(module, GeneratedDataModule(**sizes, validation_share=0.3, seed=0), ckpt_path=checkpoint)
        assert (plain.current_epoch, plain.global_step) == (3, 6)
        return module.model.linear.weight, weights

    _, (_, best, last) = fit(None)
    final, trained = fit(tmp_path / "last.ckpt")
    assert (torch.equal(final, best), torch.equal(final, last), trained) == (True, False, [])
