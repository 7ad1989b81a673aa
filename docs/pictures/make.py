"""The README's pictures, of generated images:  python docs/pictures/make.py [RUNS]"""

import json
import sys
from pathlib import Path

from PIL import Image

from conceptlight import load
from conceptlight_cli import main
from datamodules import GeneratedDataModule

HERE = Path(__file__).parent


def fitted(config: str, runs: Path, *options: str) -> Path:
    run = runs / config
    if status := main(["fit", f"--config={config}.yaml", f"--run_dir={run}", *options]):
        sys.exit(status)
    return run


def keep(picture: Path, name: str) -> None:
    Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MEDIANCUT).save(HERE / name, optimize=True)


def make(runs: Path) -> None:
    qpm = fitted("demo_qpm", runs)
    features = [each["feature"] for each in json.loads((qpm / "model/model.json").read_text())["concepts"]]
    first_in_two = next(feature for feature in features if features.count(feature) == 2)
    keep(qpm / f"figures/features/{first_in_two}.png", "split-feature.png")

    generated = Path(__file__).parents[2] / "benchmarks/generated_dotcbm.yaml"
    dotcbm = fitted("folder_dotcbm", runs, f"--config={generated}", "--keypoints.images=3")
    data = GeneratedDataModule(train_per_class=30, held_out_per_class=12, seed=0)
    load(dotcbm).explain(data.catalog.of("test")[0].picture.open()).save(picture := runs / "explanation.png")
    keep(picture, "heatmaps.png")


if __name__ == "__main__":
    make(Path(sys.argv[1] if sys.argv[1:] else "runs"))
