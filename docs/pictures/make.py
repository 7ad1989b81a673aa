"""The README's pictures, of generated images:  python -m docs.pictures.make [RUNS]"""

import json
import shutil
import sys
from pathlib import Path
from threading import Thread

from PIL import Image
from playwright.sync_api import sync_playwright

from benchmarks.bans import part_on_the_tags
from benchmarks.tags import Tags
from conceptlight import load
from conceptlight_app import server
from conceptlight_cli import main
from conceptlight_cli.commands import inspect
from datamodules import GeneratedDataModule

HERE = Path(__file__).parent


def fitted(config: str, runs: Path, *options: str) -> Path:
    run = runs / config
    if status := main(["fit", f"--config={config}.yaml", f"--run_dir={run}", *options]):
        sys.exit(status)
    return run


def keep(picture: Path, name: str) -> None:
    Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MEDIANCUT).save(HERE / name, optimize=True)


def page_of_inspect(runs: Path) -> None:
    """On birds of which some have a tag. It needs Chromium on the PATH."""
    catalog = GeneratedDataModule(n_classes=16, train_per_class=24, held_out_per_class=12, seed=0).listing.catalog
    images: dict[str, dict[str, list[Path]]] = {"train": {}, "test": {}}
    for sample in (each for each in catalog.samples if each.label % 2 == 0):
        (file := runs / "drawn" / f"{sample.row}.png").parent.mkdir(parents=True, exist_ok=True)
        sample.picture.open().resize((224, 224), Image.Resampling.BICUBIC).save(file)
        name = catalog.class_names[sample.label].removeprefix("bird-")
        images["train" if sample.split == "train" else "test"].setdefault(name, []).append(file)
    boxes = Tags(side=0.2).plant(images, runs / "birds", seed=0)
    run = fitted("folder_qpm", runs, f"--data.root={runs / 'birds'}", "--data.copies=exact", "--report.draw=false")
    session = inspect.opened(*inspect.parser().parse_known_args([f"--run_dir={run}"]))
    session.edit(session.shown().id, "banned_parts", str(part_on_the_tags(run, boxes)[0]), True)
    with server.listening(0) as listener, sync_playwright() as playwright:
        Thread(target=server.server_of(session, "token").run, args=[[listener]], daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1100, "height": 760})
        page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/?token=token")
        page.locator(".is-banned").scroll_into_view_if_needed()
        page.wait_for_load_state("networkidle")
        page.screenshot(path=(picture := runs / "inspect.png"))
    keep(picture, "inspect.png")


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
    page_of_inspect(runs)


if __name__ == "__main__":
    make(Path(sys.argv[1] if sys.argv[1:] else "runs"))
