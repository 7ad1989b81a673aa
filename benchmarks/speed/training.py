"""Images a second from JPEG files: `fit`'s dense stage with `folder_resnet_qpm.yaml`, against a plain loop."""

import copy
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lightning import Callback
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.speed.measuring import DEVICE, Row, measure, now
from benchmarks.speed.photos import write_photos
from conceptlight.models.backbone import Backbone
from conceptlight_pipelines.config.reading import read_config
from conceptlight_pipelines.config.sources import from_file, from_python
from conceptlight_pipelines.launch import console
from conceptlight_pipelines.launch.trainers import Trainers
from lightning_modules.dense import DenseModule

_CLASSES, _EPOCHS = 8, 7
_WARM_UP_STEPS = 30 if DEVICE.type == "cuda" else 2
"""The first epoch, which is not timed."""
_STEPS = _EPOCHS * _WARM_UP_STEPS


class _Clock(Callback):
    def __init__(self) -> None:
        self.steps, self.times = 0, list[float]()

    def on_train_batch_end(self, *args: Any) -> None:
        self.steps += 1
        if self.steps in (_WARM_UP_STEPS, _STEPS):  # Reading the clock waits for a GPU.
            self.times.append(now())

    def step_seconds(self) -> float:
        return (self.times[1] - self.times[0]) / (_STEPS - _WARM_UP_STEPS)


def rows() -> Iterator[Row]:
    console.quieten_libraries()
    with TemporaryDirectory() as folder:
        root = Path(folder, "images")
        write_photos(root / "train", _CLASSES, 32 * _WARM_UP_STEPS // _CLASSES)
        write_photos(root / "test", _CLASSES, 4)
        quiet = {"devices": 1, "enable_progress_bar": False, "enable_checkpointing": False}
        overrides = from_python({"data.root": root, "backbone.pretrained": False, "trainer": quiet})
        settings: Any = read_config(from_file("folder_resnet_qpm.yaml"), overrides).settings
        trainers = Trainers(settings.trainer)
        data, clock = settings.data, _Clock()
        backbone = Backbone(settings.backbone, data.height_and_width)
        network = copy.deepcopy(backbone.network).to(memory_format=torch.contiguous_format)
        trainer = trainers.new(_EPOCHS, [], [clock], None, Path(folder))
        ours = measure(lambda: trainer.fit(DenseModule(backbone, _CLASSES, settings.dense), datamodule=data))
        torch.use_deterministic_algorithms(False)  # `Trainers` sets it on a GPU, and a plain loop would not.
        model = nn.Sequential(network, nn.Linear(backbone.n_features, _CLASSES))
        plain = _plain_loop(model, root / "train", data.train_dataloader().num_workers)
    rates = [data.batch_size / each.step_seconds() for each in (clock, plain)]
    result = f"{rates[0] / rates[1]:.2f} times as fast: {rates[0]:.1f} images a second against {rates[1]:.1f}"
    yield Row(
        f"Training ResNet-18 at 128 x 128, {trainers.precision}, after the first epoch",
        "A plain fp32 loop",
        result,
        ours.peak,
    )


def _plain_loop(model: nn.Module, root: Path, n_workers: int) -> _Clock:
    """The same network, strides, augmentation and number of workers."""
    augment = transforms.RandomCrop(128, padding=8, padding_mode="reflect"), transforms.RandomHorizontalFlip()
    steps = [transforms.Resize((128, 128)), *augment, transforms.ToTensor(), transforms.Normalize(0.45, 0.225)]
    loader = DataLoader(
        datasets.ImageFolder(root, transforms.Compose(steps)),
        32,
        shuffle=True,
        num_workers=n_workers,
        persistent_workers=n_workers > 0,
    )
    optimizer, clock = torch.optim.AdamW(model.to(DEVICE).train().parameters()), _Clock()
    for images, labels in (batch for _ in range(_EPOCHS) for batch in loader):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images.to(DEVICE)), labels.to(DEVICE)).backward()
        optimizer.step()
        clock.on_train_batch_end()
    return clock
