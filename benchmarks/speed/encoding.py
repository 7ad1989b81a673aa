"""DINOv2-small in each precision, with its activation codes, against a plain fp32 pass of the same images."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModel

from benchmarks.speed.measuring import DEVICE, Row, measure, speed_up
from conceptlight.encoders.approximate import Precision, computing_in, has_int8
from conceptlight.encoders.base import ImageEncoder
from conceptlight.encoders.choice import ImageEncoderSettings, image_encoder
from conceptlight.encoders.streams import images_at_once, in_streams
from conceptlight.io.images import Preprocessing, open_image
from conceptlight.models.codes import recording_patch_codes
from conceptlight_pipelines.launch.hardware import native_precision

GROCERIES = Path(os.environ.get("CONCEPTLIGHT_TEST_DATA", ""), "data", "groceries")
NO_GROCERIES = "skipped: $CONCEPTLIGHT_TEST_DATA has no data/groceries"

_SIDE, _IMAGES = 168, 128


def precisions() -> list[Precision]:
    """Those that this machine is built for."""
    has: dict[Precision, bool] = {"fp32": True, "bf16": native_precision(DEVICE) != "32-true", "int8": has_int8(DEVICE)}
    return [precision for precision in has if has[precision]]


def rows() -> Iterator[Row]:
    if not GROCERIES.is_dir():
        yield Row("Encoding", "", NO_GROCERIES)
        return
    encoder = image_encoder(settings := ImageEncoderSettings(), (_SIDE, _SIDE))
    files = sorted(GROCERIES.glob("train/*/*"))
    resize = Preprocessing(_SIDE, _SIDE, interpolation=encoder.blueprint.interpolation)
    images = torch.stack([resize(open_image(each)) for each in files[:: len(files) // _IMAGES][:_IMAGES]])
    pixels, network = (images / 255 - encoder.pixel_mean) / encoder.pixel_std, AutoModel.from_pretrained(settings.name)

    @torch.inference_mode()
    def plain() -> Tensor:
        return torch.cat([network(some.to(DEVICE)).last_hidden_state[:, 1:] for some in pixels.split(16)])

    network.to(DEVICE)
    theirs = measure(plain)
    for precision in precisions():
        ours = measure(partial(_patches, encoder, images, precision))
        gap = ((ours.result - theirs.result).norm() / theirs.result.norm()).item()
        result = f"{speed_up(ours, theirs)}. Tokens differ by {gap:.1e}"
        yield Row(f"Encoding {_IMAGES} images in {precision}", "transformers in fp32", result, ours.peak)


def _patches(encoder: ImageEncoder, images: Tensor, precision: Precision) -> Tensor:
    def work(own: ImageEncoder, some: Tensor) -> Tensor:
        rows, columns = own.blueprint.grid
        with computing_in(precision, DEVICE), recording_patch_codes(own, rows * columns):
            return own(some.to(DEVICE)).patches

    return torch.cat([*in_streams(work, images.split(images_at_once(encoder, DEVICE)), encoder, DEVICE, precision)])
