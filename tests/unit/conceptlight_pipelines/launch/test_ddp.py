"""What a training step exchanges and waits for on several GPUs."""

from collections import Counter
from unittest.mock import patch

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.plugins import TorchSyncBatchNorm
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from conceptlight.models.backbone import BackboneSettings
from conceptlight_pipelines.launch import ddp, trainers
from datamodules import GeneratedDataModule
from lightning_modules import DenseModule
from tests.support.plain_training import without_lightnings_hints
from tests.support.pretend_gpu import pretend
from tests.support.pretend_gpu.traffic import as_first_of, traffic_of_a_step

pytestmark = without_lightnings_hints


def traffic(n_ranks, *options, backbone=None):
    """With the number of batch norms."""
    tiny = BackboneSettings("resnet10t", pretrained=False, options={"channels": [4, 4, 4, 8], "stem_width": 8})
    module = DenseModule(backbone or tiny, 2, image_size=(16, 16))
    data = GeneratedDataModule(n_classes=2, train_per_class=8, image_size=16, batch_size=3, num_workers=0)
    with pretend("cuda", n_ranks) as gpu:
        found = traffic_of_a_step(
            gpu, module, data, ["--trainer.precision=32-true", "--data.batch_size=3", *options], n_ranks
        )
    return found, sum(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())


def test_a_step_exchanges_only_batch_norms_statistics_and_the_gradients_and_never_waits():
    is_capturing = torch.cuda.is_current_stream_capturing
    found, n_norms = traffic(2)
    assert (found.collectives.total(), found.waits) == (2 * n_norms + 1, Counter())
    assert torch.cuda.is_current_stream_capturing is is_capturing


def test_under_the_overlay_it_exchanges_only_the_gradients():
    """There are more ranks than the recipe's batch has images."""
    assert traffic(4, "--config=many_gpus.yaml")[0] == (Counter(allreduce=1), Counter())


def test_lightnings_own_ways_would_be_counted(monkeypatch):
    monkeypatch.setattr(trainers, "streamline", lambda trainer: None)
    monkeypatch.setattr(trainers, "SyncBatchNormWithActivations", TorchSyncBatchNorm)
    found, n_norms = traffic(2)
    assert found.waits.total() == 3 * n_norms + 1
    assert found.collectives["broadcast"] == 3


def test_the_buffers_of_a_users_network_are_still_kept_alike():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())
    assert traffic(2, backbone=network)[0].collectives["broadcast"] == 1


@pytest.mark.parametrize("is_streamlined", [False, True])
def test_ddp_is_built_on_the_stream_that_trains(is_streamlined):
    trainer = Trainer(accelerator="cpu", strategy=DDPStrategy(bucket_cap_mb=7), logger=False)
    if is_streamlined:
        ddp.streamline(trainer)
    with (
        as_first_of(2),
        patch.object(trainer.strategy, "determine_ddp_device_ids", lambda: []),  # As on a GPU, it is not None.
        patch.object(torch.cuda, "Stream") as new_stream,
        patch.object(torch.cuda, "stream"),
    ):
        wrapped = trainer.strategy._setup_model(nn.Linear(2, 2))
    assert (new_stream.called, wrapped.bucket_bytes_cap) == (not is_streamlined, 7 << 20)
