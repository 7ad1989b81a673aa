"""Can a reader say what a concept is? Draws explanations, and sheets of the concepts in them, to be judged by eye.

python -m benchmarks.nameable RUN... [--images 20] [--out nameable]
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from conceptlight import load
from conceptlight.io.images import open_image
from conceptlight.report import crops
from conceptlight.report.lettering import fonts_for
from conceptlight.report.sheet import GAP, TILE, Sheet
from conceptlight.report.style import styled
from conceptlight.serving.examples import HAVING, LACKING
from conceptlight.serving.reasons import Reason
from conceptlight_pipelines.runs.opened_run import OpenedRun

_ROWS, _COLUMNS = 10, 2
_STEP, _BAND = TILE + GAP, TILE + 24
_WIDTH = (1 + HAVING + LACKING) * _STEP + 70


def contact_sheet(shown: list[tuple[Image.Image, Reason]]) -> Image.Image:
    """Each concept as its explanation shows it: the image's own crop, those that have it, and those that lack it."""
    sheet = Sheet(_COLUMNS * _WIDTH, _ROWS * _BAND)
    for place, (image, reason) in enumerate(shown):
        left, top = place // _ROWS * _WIDTH, place % _ROWS * _BAND
        sheet.text(left, top + 16, f"{reason.tag}: {reason.statement}", 10, _WIDTH, weight="bold")
        sheet.paste(crops.crop(image, reason.heatmap, TILE), left, top + 20)
        for start, examples in ((_STEP + 12, reason.examples), ((1 + HAVING) * _STEP + 32, reason.counterexamples)):
            for column, each in enumerate(examples):
                crop = crops.crop(open_image(each.file), each.heatmap, TILE)
                sheet.paste(crop, left + start + column * _STEP, top + 20)
    return sheet.picture()


def draw(run: Path, n_images: int, folder: Path) -> int:
    """Of test images at even steps through the list. Returns how many different concepts the labels have."""
    model, samples = load(run), OpenedRun(run).config.settings.data.catalog.of("test")
    concepts = dict[str, tuple[Image.Image, Reason]]()
    for row in np.unique(np.linspace(0, len(samples) - 1, n_images).astype(int)).tolist():
        why = model.explain(samples[row].picture.open())
        why.save(folder / f"test-{row}.png")
        print(f"  {row}: {why.sentence}")
        concepts = {each.name: (why.image, each) for each in why.concepts if each.is_own} | concepts
    shown, size = list(concepts.values()), _ROWS * _COLUMNS
    with styled(fonts_for(concepts)[0]):
        for start in range(0, len(shown), size):
            contact_sheet(shown[start : start + size]).save(folder / f"concepts-{start // size}.png", compress_level=3)
    return len(shown)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path("nameable"))
    arguments = parser.parse_args()
    for run in arguments.runs:
        folder = arguments.out / run.resolve().name
        print(f"{run}: {draw(run, arguments.images, folder)} concepts to judge, in {folder}", flush=True)


if __name__ == "__main__":
    main()
