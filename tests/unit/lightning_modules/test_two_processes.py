"""Under a plain Trainer, with Lightning's own padded sampler, two processes give what one gives."""

import os
from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils.data import DataLoader, DistributedSampler

from datamodules import GeneratedDataModule
from lightning_modules import QPMModule
from tests.support.jobs import needs_linux
from tests.support.plain_training import KINDS, dataset, loader, module_of, on_ranks, trainer, without_lightnings_hints

pytestmark = [needs_linux, without_lightnings_hints]

# The last batch of 8 is short. With 21 a rank has a repeat among its images, and with 17 it has nothing else.
SIZES = (21, 17)


def gradients_and_figures(module, n_ranks, *data):
    steps = []

    def keep(plain, module, optimizer):
        steps.append(torch.cat([each.grad.flatten() for each in module.parameters() if each.requires_grad]))

    plain = trainer(devices=n_ranks, max_epochs=2, callbacks=[LambdaCallback(on_before_optimizer_step=keep)])
    plain.fit(module, *data)
    figures = {key: value.item() for key, value in plain.callback_metrics.items() if "step" not in key}
    return torch.stack(steps), figures | plain.test(module, data[-1], verbose=False)[0]


def everything(n_ranks):
    found, settings = {}, {"optimizer": "sgd", "lr": 0.05}
    for kind in KINDS:
        for size in SIZES:
            # Lightning's sampler shuffles for a loader that does not, so the one process is given that order.
            images = dataset(size)
            order = DistributedSampler(images, 1, 0) if n_ranks == 1 else None
            loaders = DataLoader(images, 8 // n_ranks, sampler=order), loader(size - 8, 1, 8 // n_ranks)
            module = module_of(kind, settings, class_weights=[1, 2, 3, 0.5, 1, 1])
            found[kind, size] = gradients_and_figures(module, n_ranks, *loaders)
    sizes = {"n_classes": 6, "train_per_class": 4, "held_out_per_class": 4, "image_size": 16, "batch_size": 7}
    data = GeneratedDataModule(**sizes, validation_share=0.3, seed=0)
    found["datamodule"] = gradients_and_figures(module_of("dense", settings), n_ranks, data)
    found["head"] = QPMModule.from_dense(module_of("dense"), loader(21), {"restarts": 2}).state_dict()
    return found


@pytest.fixture(scope="module")
def runs():
    os.environ.pop("PL_GLOBAL_SEED", None)  # An earlier test may have left one, which the ranks would not have.
    return everything(1), on_ranks(partial(everything, 2), 2)


@pytest.mark.parametrize("case", [*((kind, size) for kind in KINDS for size in SIZES), "datamodule"], ids=str)
def test_the_gradients_and_the_figures_are_those_of_one_process(runs, case):
    (gradients, figures), ranks = runs[0][case], [each[case] for each in runs[1]]
    print(
        f"{case}: largest gradient {gradients.abs().max():.2g}, difference {(gradients - ranks[0][0]).abs().max():.2g}"
    )
    assert gradients.abs().amax(dim=1).min() > 1e-3
    assert {"val_loss", "test_accuracy"} < set(figures)
    for theirs, their_figures in ranks:
        torch.testing.assert_close(theirs, gradients, atol=2e-5, rtol=1e-4)
        assert their_figures == pytest.approx(figures, abs=2e-4)


def test_every_rank_gets_the_qpm_of_one_process(runs):
    for each in runs[1]:
        torch.testing.assert_close(each["head"], runs[0]["head"])
