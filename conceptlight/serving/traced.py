"""`model/trace.json`, with which `load` runs a model's backbone on the CPU without importing the backbone's library.

The file only saves time. If it is missing, damaged or another model's, the backbone is built from `model.json`.
"""

import copy
import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from conceptlight.encoders.base import Blueprint, ImageEncoder, Tokens
from conceptlight.encoders.choice import untrained_image_encoder
from conceptlight.inference import exactly
from conceptlight.io.files import write_text
from conceptlight.models.backbone import Backbone, in_eval_mode
from conceptlight.models.trace import Replay, Trace, UntraceableError, record

log = logging.getLogger("conceptlight")

FORMAT_VERSION = 1
_FILE = "trace.json"


class TracedBackbone(nn.Module):
    """Stands for a `Backbone`."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._replay = Replay(trace, self)

    def forward(self, images: Tensor, channels: Tensor | None = None) -> Tensor:
        (maps,) = self._replay(images)
        return maps if channels is None else maps.index_select(1, channels)


class TracedEncoder(ImageEncoder):
    def __init__(self, blueprint: Blueprint, trace: Trace) -> None:
        super().__init__(blueprint, nn.Module(), trace["width"])
        self._replay = Replay(trace, self)

    @classmethod
    def named(cls, *args: Any) -> NoReturn:
        raise TypeError("It is made from a trace.")

    @classmethod
    def untrained(cls, blueprint: Blueprint) -> NoReturn:
        raise TypeError("It is made from a trace.")

    def _run(self, pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        raise TypeError("Its trace covers all of `_encode`.")

    def _encode(self, images: Tensor) -> Tokens:
        return Tokens(*self._replay(images))


def encoder_of(description: dict[str, Any]) -> ImageEncoder:
    """To load a stored model's weights into."""
    blueprint, trace = Blueprint(**description["encoder"]), description.get("trace")
    return TracedEncoder(blueprint, trace) if trace else untrained_image_encoder(blueprint)


def write_trace(folder: Path, network: nn.Module, description: dict[str, Any]) -> None:
    """Of the backbone within `network`. A user's own gets none, since its code is theirs to change."""
    backbone = next((each for each in network.modules() if isinstance(each, Backbone | ImageEncoder)), None)
    if backbone is None or (isinstance(backbone, Backbone) and backbone.settings.class_path):
        return
    size = [description["preprocessing"][side] for side in ("height", "width")]
    images = torch.randint(256, (3, 3, *size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    if any(each.device != images.device for each in backbone.buffers()):
        backbone = copy.deepcopy(backbone).cpu()
    try:
        with in_eval_mode(backbone), exactly(images.device):
            trace = record(backbone, images, backbone._encode if isinstance(backbone, ImageEncoder) else None)
    except Exception as error:  # A library may do anything, and the model is whole without a trace.
        log.debug("The backbone has no trace: %s", error)
        return
    if isinstance(backbone, ImageEncoder):
        trace["width"] = backbone.width
    about = {"format_version": FORMAT_VERSION, "torch": torch.__version__, "digest": _digest(trace, description)}
    write_text(folder / _FILE, json.dumps(about | {"trace": trace}, separators=(",", ":")))


def read_trace(folder: Path, description: dict[str, Any]) -> Trace | None:
    """torch keeps old calls of its operators working, but an older torch need not know new ones."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, UntraceableError):
        stored = json.loads((folder / _FILE).read_bytes())
        is_known = stored["format_version"] == FORMAT_VERSION and torch.__version__ >= stored["torch"].partition("+")[0]
        if is_known and stored["digest"] == _digest(stored["trace"], description):
            Replay(stored["trace"] | {"weights": {}}, nn.Module())  # It refuses an unknown operator.
            return stored["trace"]
    return None


def _digest(trace: Trace, description: dict[str, Any]) -> str:
    backbone = json.loads(json.dumps([description.get(key) for key in ("encoder", "backbone", "preprocessing")]))
    return hashlib.sha256(json.dumps([trace, backbone], sort_keys=True).encode()).hexdigest()
