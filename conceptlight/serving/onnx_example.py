"""Labels and prediction sets from an exported model, as `conceptlight predict --json` gives them.

    python predict.py photo.jpg some_folder ... [--alpha 0.1] [--score thr]

It needs onnxruntime, NumPy and Pillow; for HEIC also pi-heif, and for colours of more than 8 bits also imagecodecs.
Its own part is at the end. All above that is conceptlight's code for hierarchies and for reading images.
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from conceptlight.conformal.hierarchy import Hierarchy
from conceptlight.errors import InputError
from conceptlight.io.images import UnreadableImageError, open_image, resized
from conceptlight.io.pixel_ranges import PixelRanges
from conceptlight.io.walking import image_files


def pixels_of(path: str, preprocessing: dict[str, Any]) -> np.ndarray:
    image = open_image(path, ranges=PixelRanges.of(preprocessing["pixel_ranges"]))
    return resized(image, preprocessing["height"], preprocessing["width"], preprocessing["interpolation"])


def scores_of(logits: np.ndarray, pixels: np.ndarray, score: str) -> np.ndarray:
    """The higher, the worse a class fits. These are the forms that the thresholds are for."""
    exponentials = np.exp(logits - logits.max())
    if score == "thr":
        return logits.max() - logits + np.log1p(np.delete(exponentials, logits.argmax()).sum())
    p = exponentials / exponentials.sum()
    noise = int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:6], "big") / 2**48
    aps = noise * p - (p <= p[:, None]) @ p
    ranks = 1 + (logits > logits[:, None]).sum(axis=1)
    if score == "saps":
        return np.where(ranks == 1, noise * p.max(), p.max() + 0.2 * (ranks - 2 + noise))
    return aps + 0.01 * np.maximum(ranks - 2, 0) if score == "raps" else aps


def p_values_of(scores: np.ndarray, calibration: list[float]) -> np.ndarray:
    """`calibration` is in rising order."""
    return (len(calibration) - np.searchsorted(calibration, scores) + 1) / (len(calibration) + 1)


def answer(path: str, session: Any, about: dict[str, Any], score: str, alpha: str) -> dict[str, Any]:
    pixels, names, check = pixels_of(path, about["preprocessing"]), about["class_names"], about["unfamiliar"]
    outputs = session.run(["logits", "concepts", *["distance"] * bool(check["distances"])], {"images": pixels[None]})
    logits, threshold = outputs[0][0].astype(np.float64), about["thresholds"][score][alpha]  # None is infinity.
    ranking, tempered = np.argsort(-logits, kind="stable"), logits / about["temperatures"][score]
    if score == "hierarchical":
        hierarchy = Hierarchy((each["map"], each["classes"]) for each in about["concepts"])
        scores = hierarchy.scores(outputs[1], tempered[None])[0]
    else:
        scores = scores_of(tempered, pixels, score)
    chosen = [each for each in ranking if threshold is None or scores[each] <= threshold] or [ranking[0]]
    shown = [each for place, each in enumerate(ranking) if place < 5 or each in chosen]
    exponentials = np.exp((logits - logits.max()) / about["temperature"])
    p_values = p_values_of(scores, about["calibration_scores"][score])
    p_value = float(p_values_of(outputs[2], check["distances"])[0]) if check["distances"] else None
    return {
        "label": names[ranking[0]],
        "prediction_set": [names[each] for each in chosen],
        "probabilities": {names[each]: exponentials[each] / exponentials.sum() for each in shown},
        "p_values": {names[each]: p_values[each] for each in shown},
        "unfamiliar": None if check["reason"] else p_value <= check["rate"],
        "unfamiliar_p_value": p_value,
        "unfamiliar_reason": check["reason"],
    }


def main() -> int:
    folder = Path(__file__).parent
    about = json.loads((folder / "export.json").read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser()
    parser.add_argument("paths", nargs="+", help="Image files, or folders to search at any depth.")
    parser.add_argument("--score", default=about["default_score"], choices=about["thresholds"])
    parser.add_argument("--alpha", default="0.1", choices=about["thresholds"]["aps"])
    options = parser.parse_intermixed_args()
    try:
        paths, skipped = image_files(options.paths)
    except InputError as error:
        parser.exit(2, f"error: {error}\n")
    if skipped:
        print(f"warning: Skipped {len(skipped)} files that are not images, such as {skipped[0]!a}.", file=sys.stderr)
    session, status = onnxruntime.InferenceSession(folder / "model.onnx"), 0
    for path in paths:
        try:
            row = answer(path, session, about, options.score, options.alpha)
        except UnreadableImageError as error:
            status, row = 1, {"error": error.reason}
        print(json.dumps({"path": path, **row}))
    return status


if __name__ == "__main__":
    sys.exit(main())
