"""`predict` against `import torch` and the bare backbone, and its memory as the images grow in number."""

import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from benchmarks.speed.measuring import DEVICE, PROGRAM, Row, measure, measure_python
from benchmarks.speed.photos import write_photos
from conceptlight import load
from conceptlight.copies.prints import PRINT
from conceptlight.copies.seen import Seen
from conceptlight.encoders.choice import ImageEncoderSettings, image_encoder
from conceptlight.io.images import Preprocessing, open_image
from conceptlight.models.adapter import AdaptedEncoder
from conceptlight.models.backbone import Backbone, BackboneSettings
from conceptlight.parts.features import PartFeatures, PartsShape
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.model import QPM
from conceptlight.qpm.stored import StoredQPM
from conceptlight.serving.familiarity import TrainingDistance
from conceptlight.serving.model_folder import write_model

_CLASSES, _FEATURES, _BATCH = 100, 30, 16


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        photos = write_photos(folder / "photos", 1, 2 * _BATCH)
        stored = _write_model(folder / "resnet18", _network("resnet18", 128), 128)
        _write_model(folder / "parts", _on_parts(168), 168)
        yield _one_image("DINOv2-small and parts", folder / "parts", photos[0])
        yield _one_image("ResNet-18", folder / "resnet18", photos[0])
        model, backbone = load(folder / "resnet18", device=DEVICE), stored.qpm.backbone.to(DEVICE).eval()

        @torch.no_grad()
        def bare() -> None:
            for start in range(0, len(photos), _BATCH):
                pixels = torch.stack(
                    [stored.preprocessing(open_image(each)) for each in photos[start : start + _BATCH]]
                )
                backbone(pixels.to(DEVICE)).mean(dim=(2, 3)).cpu()

        turns = [(measure(lambda: model.predict(photos)), measure(bare)) for _ in range(15)]
        ours, theirs = sorted(turns, key=lambda turn: turn[0].seconds / turn[1].seconds)[len(turns) // 2]  # the median
        result = f"{ours.seconds / theirs.seconds:.2f} times as long"
        yield Row("`predict`, ResNet-18 and 100 classes", "The backbone, with the same loading", result, ours.peak)

        narrow = {"channels": [8, 16, 24, 32], "stem_width": 8}
        _write_model(folder / "narrow", _network("resnet10t", 64, **narrow), 64)
        peaks = []
        for count in (1000, 10_000):
            (many := folder / str(count)).mkdir()
            for number in range(count):
                os.link(photos[number % len(photos)], many / f"{number}.jpg")
            peaks.append(measure_python(PROGRAM, "predict", "--run_dir", folder / "narrow", many, "--json").peak)
        result = f"{peaks[1] / peaks[0]:.2f} times the memory"
        yield Row("`predict` on 10,000 files, with a narrow network", "1,000 files", result, peaks[1])


def _one_image(what: str, model: Path, photo: Path) -> Row:
    command = PROGRAM, "predict", "--run_dir", model, photo
    turns = [(measure_python(*command), measure_python("-c", "import torch")) for _ in range(5)]
    ours, theirs = (sorted(each, key=lambda turn: turn.seconds)[len(turns) // 2] for each in zip(*turns, strict=True))
    result = f"{ours.seconds / theirs.seconds:.2f} times as long: {ours.seconds:.2f} s"
    return Row(f"`predict` on one image, {what}", f"`import torch`, {theirs.seconds:.2f} s", result, ours.peak)


def _network(name: str, side: int, **options: Any) -> Backbone:
    return Backbone(BackboneSettings(name, pretrained=False, options=options), (side, side))


def _on_parts(side: int) -> AdaptedEncoder:
    """Of the size that `folder_qpm.yaml` gives."""
    encoder = image_encoder(ImageEncoderSettings(), (side, side))
    shape = PartsShape(8, 8, n_directions=80, hidden=128, features_per_part=32, avoids_rim=False)
    return AdaptedEncoder(encoder, PartFeatures.blank(shape, encoder.width, encoder.blueprint.grid))


def _write_model(folder: Path, backbone: Backbone | AdaptedEncoder, side: int) -> StoredQPM:
    """With random weights, and with each feature split in two."""
    rng = np.random.default_rng(0)
    assignment = rng.random((_CLASSES, _FEATURES)).argsort(axis=1) < 5
    features, halves = rng.standard_normal((1000, _FEATURES), np.float32), np.arange(_CLASSES)[:, None] % 2 == [0, 1]
    head = torch.arange(_FEATURES), torch.as_tensor(assignment), torch.zeros(_FEATURES), torch.ones(_FEATURES)
    width = backbone.n_features if isinstance(backbone, Backbone) else backbone.encoder.width
    stored = StoredQPM(
        qpm=QPM(backbone, *head),
        concepts=ConceptSplit.of_owners([classes[:, None] & halves for classes in assignment.T], features),
        class_names=[f"class{label}" for label in range(_CLASSES)],
        preprocessing=Preprocessing(side, side),
        calibration_features=torch.as_tensor(features),
        calibration_labels=torch.arange(len(features)) % _CLASSES,
        distance=TrainingDistance(torch.zeros(width), torch.eye(width), torch.zeros(_CLASSES, width)),
        calibration_distances=torch.ones(len(features)),
    )
    write_model(folder, stored, *[Seen(np.zeros(1, np.int64), np.zeros(1, PRINT))] * 2)
    return stored
