"""Labels and prediction sets from an exported model, with onnxruntime, NumPy and Pillow alone.

    python predict.py photo.jpg ... [--alpha 0.1] [--score aps]

conceptlight also converts colour profiles and lays transparent pixels on white. For such files, do that first.
"""

import argparse
import hashlib
import json
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def pixels_of(path: str, height: int, width: int, interpolation: str, box_crops: bool) -> np.ndarray:
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode[0] in "IF":
        raise SystemExit(f"{path} has more than 8 bits a pixel, which Pillow would clip. Convert it first.")
    image = image.convert("RGB")
    return np.asarray(image.resize((width, height), Image.Resampling[interpolation.upper()])).transpose(2, 0, 1)


def scores_of(logits: np.ndarray, pixels: np.ndarray, score: str) -> np.ndarray:
    """The higher, the worse a class fits. These are the forms that the thresholds are for."""
    exponentials = np.exp(logits - logits.max())
    if score == "thr":
        return logits.max() - logits + np.log1p(np.delete(exponentials, logits.argmax()).sum())
    p = exponentials / exponentials.sum()
    noise = int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:6], "big") / 2**48
    aps = noise * p - (p <= p[:, None]) @ p
    ranks = 1 + (logits > logits[:, None]).sum(axis=1)
    return aps + 0.01 * np.maximum(ranks - 2, 0) if score == "raps" else aps


def main() -> None:
    folder = Path(__file__).parent
    about = json.loads((folder / "export.json").read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser()
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--score", default="aps", choices=about["thresholds"])
    parser.add_argument("--alpha", default="0.1", choices=about["thresholds"]["aps"])
    options = parser.parse_args()
    threshold = about["thresholds"][options.score][options.alpha]  # None stands for infinity.
    session, names = onnxruntime.InferenceSession(folder / "model.onnx"), about["class_names"]
    for path in options.paths:
        pixels = pixels_of(path, **about["preprocessing"])
        logits = session.run(["logits"], {"images": pixels[None]})[0][0].astype(np.float64)
        ranking, scores = np.argsort(-logits, kind="stable"), scores_of(logits, pixels, options.score)
        chosen = [names[each] for each in ranking if threshold is None or scores[each] <= threshold]
        print(json.dumps({"path": path, "label": names[ranking[0]], "prediction_set": chosen or [names[ranking[0]]]}))


if __name__ == "__main__":
    main()
