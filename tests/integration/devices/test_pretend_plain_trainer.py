"""The modules and the two callbacks under a plain Trainer, on a pretend GPU and on two."""

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from callbacks import ConformalEvaluation, ConformalSettings, FeatureSplitting
from lightning_modules import QPMModule
from tests.support.jobs import needs_linux
from tests.support.plain_training import KINDS, TIMMS, loader, module_of, on_ranks, trainer, without_lightnings_hints
from tests.support.pretend_gpu import pretend

pytestmark = [pytest.mark.slow, without_lightnings_hints, pytest.mark.usefixtures("in_an_empty_folder")]

SGD = {"optimizer": "sgd", "lr": 0.05}


def through_every_entry_point(kind, **hardware):
    """The figures of `validate` and `test`, and the logits of `predict`. A QPM begins as a dense model."""
    weighted = {"class_weights": [1, 2, 3, 0.5, 1, 1]}
    module = module_of("dense" if kind == "qpm" else kind, SGD, TIMMS, **weighted)
    callbacks = [ConformalEvaluation(loader(13, 1), loader(11, 2), ConformalSettings(alpha=0.2, every_n_epochs=1))]
    if kind == "qpm":
        trainer(**hardware).fit(module, loader(16))
        module = QPMModule.from_dense(module, loader(25), {"n_features": 4, "n_per_class": 2, "restarts": 1}, SGD)
        callbacks.append(FeatureSplitting(loader(25), every_n_epochs=1))
    best = ModelCheckpoint(f"{kind} on {hardware['accelerator']}", monitor="val_loss")
    callbacks += [best, EarlyStopping("val_loss")]
    plain = trainer(max_epochs=2, callbacks=callbacks, enable_checkpointing=True, **hardware)
    plain.fit(module, loader(21), held_out := loader(11, 3))
    loaded = type(module).load_from_checkpoint(best.best_model_path)
    figures = plain.validate(loaded, held_out, verbose=False)[0] | plain.test(module, held_out, verbose=False)[0]
    return figures, torch.cat([each.logits for each in plain.predict(module, held_out)]).cpu()


@pytest.mark.parametrize("kind", KINDS)
def test_mps_gives_what_the_cpu_gives(kind):
    with pretend("mps") as gpu:
        figures, logits = through_every_entry_point(kind, accelerator="mps")
    assert gpu.dtypes(training=True) == {torch.float32}
    expected_figures, expected_logits = through_every_entry_point(kind, accelerator="cpu")
    assert figures == pytest.approx(expected_figures, abs=1e-3)
    torch.testing.assert_close(logits, expected_logits, atol=1e-3, rtol=1e-3)


def on_cuda(kind, devices):
    with pretend("cuda", count=devices) as gpu:
        hardware = {"accelerator": "cuda", "devices": devices, "precision": "bf16-mixed", "sync_batchnorm": True}
        figures, logits = through_every_entry_point(kind, **hardware)
    assert torch.bfloat16 in gpu.dtypes(training=True)
    assert logits.dtype == torch.float32
    assert ("monoqpm/aps_fuzziness" in figures) == (kind == "qpm")
    return gpu.current.index, figures


@pytest.mark.parametrize("kind", KINDS)
def test_cuda_trains_in_bf16_and_predicts_in_fp32(kind):
    assert {"val_loss", "test_accuracy", f"{kind}/aps_fuzziness"} < set(on_cuda(kind, devices=1)[1])


def every_kind_on_two_gpus():
    return [on_cuda(kind, devices=2) for kind in KINDS]


@needs_linux
def test_two_gpus_agree_on_the_figures():
    for (first_gpu, first), (second_gpu, second) in zip(*on_ranks(every_kind_on_two_gpus, 2), strict=True):
        assert (first_gpu, second_gpu) == (0, 1)
        assert first == second
