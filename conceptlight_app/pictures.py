"""The page's pictures, and the photos that it is sent."""

import io
import tempfile
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from conceptlight.arrays import Array
from conceptlight.errors import InputError
from conceptlight.io.images import UnreadableImageError, frame_of, open_image
from conceptlight.io.pixel_ranges import PixelRanges
from conceptlight.report import crops
from conceptlight.report.page import as_base64
from conceptlight.serving.explanation import Explanation
from conceptlight.serving.reasons import Reason

MOST_UPLOAD_BYTES, MOST_UPLOAD_PIXELS = 32_000_000, 64_000_000
TOO_LARGE = f"The photo is too large. It may have {MOST_UPLOAD_BYTES // 10**6} MB and {MOST_UPLOAD_PIXELS:,} pixels."
SMALL, LARGE = 256, 800

View = Literal["small", "crop", "whole"]

_MOST_REASONS = 10
_HEATED = 384


def uploaded(content: bytes, ranges: PixelRanges) -> Image.Image:
    """Through a file, so that it is decoded exactly as `predict` would."""
    with tempfile.TemporaryDirectory(prefix="conceptlight-photo-") as folder:
        (file := Path(folder, "photo")).write_bytes(content)
        try:
            _, _, width, height = frame_of(file)
            if width * height > MOST_UPLOAD_PIXELS:
                raise InputError(TOO_LARGE)
            return open_image(file, ranges=ranges)
        except UnreadableImageError as error:
            raise InputError(f"Cannot read this photo ({error.reason}). Send a JPEG, a PNG or the like.") from None


def viewed(image: Image.Image, view: View, heatmap: Array | None = None, presence: float = 1) -> bytes:
    """A JPEG. Without a heatmap, every view is the whole image."""
    if heatmap is None:
        picture = crops.fitted_into(image, LARGE if view == "whole" else SMALL)
    elif view == "whole":
        picture = crops.framed(crops.heated(crops.fitted_into(image, _HEATED), heatmap, presence), heatmap)
    else:
        picture = crops.crop(image, heatmap, SMALL if view == "small" else 2 * SMALL)
    picture.save(file := io.BytesIO(), "jpeg", quality=88)
    return file.getvalue()


def with_pictures(explanation: Explanation) -> dict[str, Any]:
    """What the page shows of an explanation: the label's reasons, and those that the runner-up would need."""

    def source(view: View, reason: Reason | None = None) -> str:
        heatmap = reason.heatmap if reason and reason.has_a_place else None
        return "data:image/jpeg;base64," + as_base64(
            viewed(explanation.image, view, heatmap, reason.presence if reason else 1)
        )

    def described(reason: Reason, share: float) -> dict[str, Any]:
        pictures = [source("whole", reason), source("small", reason)] if reason.has_a_place else []
        facts = {key: getattr(reason, key) for key in ("tag", "statement", "presence", "is_present", "is_corrected")}
        return facts | {"share": share, "pictures": pictures}

    own = [each for each in explanation.concepts if each.is_own or each.is_present or each.is_corrected]
    own = [each for place, each in enumerate(own) if place < _MOST_REASONS or each.is_corrected]
    shown = {each.tag for each in own}
    theirs = [each for each in explanation.differences if each.of_runner_up and each.concept.tag not in shown]
    keys = ("label", "prediction_set", "probabilities", "sentence", "display_names", "runner_up", "label_before")
    return {key: getattr(explanation, key) for key in (*keys, "unfamiliar")} | {
        "photo": source("whole"),
        "hierarchy": explanation.hierarchy.lines() if explanation.hierarchy else [],
        "reasons": [described(each, each.share) for each in own],
        "against": [described(each.concept, each.runner_up_share) for each in theirs[: _MOST_REASONS // 2]],
    }
