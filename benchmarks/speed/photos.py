"""Made-up JPEG files of a photograph's usual size."""

from pathlib import Path

import numpy as np
from PIL import Image


def write_photos(root: Path, n_classes: int, per_class: int) -> list[Path]:
    rng, paths = np.random.default_rng(0), []
    for label in range(n_classes):
        (folder := root / f"class{label}").mkdir(parents=True)
        for number in range(per_class):
            paths.append(path := folder / f"{number}.jpg")
            Image.fromarray(rng.integers(256, size=(75, 100, 3), dtype=np.uint8)).resize((500, 375)).save(
                path, quality=90
            )
    return paths
