"""`fit` with `folder_qpm.yaml` on the groceries, with the feature cache cold and warm, against the encoder alone."""

import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from transformers import AutoModel

from benchmarks.speed.encoding import GROCERIES, NO_GROCERIES
from benchmarks.speed.measuring import DEVICE, PROGRAM, Measured, Row, measure, measure_python
from conceptlight.serving.model_folder import read_model


def rows() -> Iterator[Row]:
    if not (root := GROCERIES).is_dir():
        yield Row("`folder_qpm.yaml`", "", NO_GROCERIES)
        return
    network = AutoModel.from_pretrained("facebook/dinov2-small").to(DEVICE)
    with TemporaryDirectory() as folder:
        os.environ["CONCEPTLIGHT_CACHE"] = f"{folder}/cache"

        def fit(name: str, *options: str) -> Measured:
            own = f"--data.root={root}", f"--run_dir={folder}/{name}", "--trainer.devices=1", "--wandb.mode=offline"
            return measure_python(PROGRAM, "fit", "--config=folder_qpm.yaml", *own, *options)

        cold, warm = fit("cold"), fit("warm", "--report.draw=false", "--seed_everything=1")
        resize = read_model(Path(folder, "cold/model")).preprocessing
    plain = measure(lambda: _plain_pass(network, root, (resize.height, resize.width)))
    against = f"One plain pass of the encoder, which takes {plain.seconds:.0f} s"
    for what, ours in {"with an empty cache and the report": cold, "with a warm cache and no report": warm}.items():
        result = f"{ours.seconds / plain.seconds:.2f} times as long: {ours.seconds:.0f} s"
        yield Row(f"`folder_qpm.yaml` on `groceries`, {what}", against, result, ours.peak)


@torch.inference_mode()
def _plain_pass(network: torch.nn.Module, root: Path, size: tuple[int, int]) -> None:
    """It decodes, resizes and encodes each image in fp32, and keeps nothing. Imports and loading are not timed."""
    images = datasets.ImageFolder(root, transforms.Compose([transforms.Resize(size), transforms.ToTensor()]))
    for batch, _ in DataLoader(images, 16):
        network(batch.to(DEVICE))
