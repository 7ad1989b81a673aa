"""One dataset in grey at 8 bits, and as 10-bit and 12-bit values in 16-bit files: do they train alike?

python -m benchmarks.bit_depths ROOT OUT [--seeds 0 1 2] [OPTIONS OF fit]
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.few_classes import metrics_of


def write_twin(source: Path, root: Path, bits: int) -> None:
    """As a sensor would fill them: the 8 bits on top, and noise in those below."""
    rng = np.random.default_rng(0)
    for file in sorted(source.glob("*/*/*.jpg")):
        grey = np.asarray(Image.open(file).convert("L"))
        deep = (grey.astype(np.uint16) << (bits - 8)) + rng.integers(2 ** (bits - 8), size=grey.shape, dtype=np.uint16)
        (target := root / file.relative_to(source).with_suffix(".png")).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(grey if bits == 8 else deep).save(target, compress_level=1)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("root", type=Path, help="with train/<class>/ and test/<class>/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments, options = parser.parse_known_args()
    options = ["--config=folder_qpm.yaml", "--report.draw=false", *options]
    for bits in (8, 10, 12):
        folder = arguments.out / str(bits)
        write_twin(arguments.root, folder / "images", bits)
        runs = [metrics_of(folder / "images", folder / str(seed), seed, options) for seed in arguments.seeds]
        for model in ("probe", "qpm"):
            accuracies = [run[f"{model}/accuracy"] for run in runs]
            print(
                f"{bits} bits, {model}: {np.mean(accuracies):.1%}",
                *(f"({each:.1%})" for each in accuracies),
                flush=True,
            )


if __name__ == "__main__":
    main()
