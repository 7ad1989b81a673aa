"""What a user of a plain Trainer brings: small networks, plain loaders, and ranks as real processes."""

import multiprocessing
import os
import tempfile
from pathlib import Path

import pytest
import torch
from lightning import Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_modules import BackboneSettings, DenseModule, DOTCBMModule, ImageEncoderSettings, QPMModule
from tests.support.jobs import free_port, start_forkserver, wait_until
from tests.support.tiny_encoders import TIMM

N_CLASSES = 6
COLOURS = torch.tensor([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]])
TIMMS = BackboneSettings("test_resnet", pretrained=False)
KINDS = ("dense", "qpm", "dotcbm")

without_lightnings_hints = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning",
    "ignore:.*LeafSpec",
    "ignore:Total length of `list`",
)


def network():
    """Without batch norm, whose statistics would depend on how a batch is shared."""
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 12, 3), nn.ReLU())


def dataset(n_images, seed=0, noise=130):
    """uint8 images whose colour tells the class."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randperm(n_images, generator=generator) % N_CLASSES
    images = (255 - noise) * COLOURS[labels, :, None, None] + torch.randint(
        noise, (n_images, 3, 2, 2), generator=generator
    )
    return TensorDataset(images.repeat_interleave(8, 2).repeat_interleave(8, 3).byte(), labels)


def loader(n_images, seed=0, batch_size=8, **options):
    return DataLoader(dataset(n_images, seed), batch_size, **options)


def trainer(**options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return Trainer(**{"accelerator": "cpu", "devices": 1, "max_epochs": 1, **quiet, **options})


def module_of(kind, settings=(), backbone=None, **options):
    """With no dropout, and the same weights at each call."""
    torch.manual_seed(0)
    settings, options = dict(settings), {"image_size": 16, **options}
    if kind == "dotcbm":
        encoder = ImageEncoderSettings("vit_tiny_patch16_224", pretrained=False, options=TIMM)
        options = {"text_encoder": "words", "bottleneck": {"hidden": 16, "dropout": 0.0}, **options}
        return DOTCBMModule(encoder, ["red", "green", "blue"], COLOURS, settings, **options)
    backbone, settings = backbone or network(), {"dropout": 0.0, **settings}
    if kind == "dense":
        return DenseModule(backbone, N_CLASSES, settings, **options)
    pairs = torch.eye(4)[torch.combinations(torch.arange(4))].sum(dim=1)
    head = {"selected": torch.tensor([7, 2, 5, 0]), "assignment": pairs}
    head |= {"feature_mean": torch.rand(4) / 10, "feature_std": 0.2 + torch.rand(4)}
    return QPMModule(backbone, head, settings, **options)


def on_ranks(work, n_ranks):
    """What `work()` returns on each rank."""
    start_forkserver()
    context, shared = multiprocessing.get_context("forkserver"), {"MASTER_PORT": str(free_port())}
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(rank)) for rank in range(n_ranks)]
        processes = [context.Process(target=_run, args=(work, shared, path)) for path in paths]
        for process in processes:
            process.start()
        try:
            wait_until(
                lambda: any(each.exitcode for each in processes) or not any(each.is_alive() for each in processes)
            )
            assert [each.exitcode for each in processes] == [0] * n_ranks
        finally:
            for process in processes:
                process.kill()
        return [torch.load(path, weights_only=False) for path in paths]


def _run(work, variables, path):
    os.environ.pop("PL_GLOBAL_SEED", None)
    os.environ.update(variables, MASTER_ADDR="127.0.0.1", LOCAL_RANK=path.name)
    torch.save(work(), path)
