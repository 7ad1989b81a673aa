"""Small runs of each kind on a folder of generated images, and the page of `inspect` on them."""

import csv
import hashlib
import threading
from contextlib import contextmanager
from pathlib import Path

from conceptlight_app import server
from conceptlight_cli.commands import inspect
from datamodules import GeneratedDataModule
from tests.support.helpers import AS_FITTED_CHIQPM, TINY, TINY_DOTCBM, TINY_FROZEN, fit
from tests.support.tiny_encoders import write_siglip

HOSTILE_CLASS = "<img src=x onerror=window.ran=1>"
HOSTILE_FILE = "<b>&#? 100%.png"
TOKEN = "secret"

_PARTS = ["--config=folder_qpm.yaml", *TINY_FROZEN, "--parts.count=3", "--parts.features=24", "--parts.hidden=8"]
_PARTS += ["--assign.n_per_class=2", "--parts.mask=false", "--parts.shrinkage=0.2"]
_DOTCBM = ["--config=folder_dotcbm.yaml", *TINY_DOTCBM, "--localization.transplants=0"]
_WORDS = ["--naming.object=bird", "--naming.parts=head, wing, tail", "--naming.looks=red, blue, dark, pale"]
KINDS = {
    "parts": _PARTS,
    "chiqpm": [*_PARTS, *AS_FITTED_CHIQPM],
    "named": ["--config=folder_named_qpm.yaml", *_PARTS[1:], *_WORDS, "--naming.images=40"],
    "adapter": [*_PARTS, "--parts.count=null", "--adapter.hidden=[16]", "--adapter.width=16"],
    "resnet": ["--config=folder_resnet_qpm.yaml", *TINY, "--assign.n_per_class=2"],
    "dotcbm": _DOTCBM,
    "paper": [*_DOTCBM, "--grounding.enabled=false"],
}


def write_creatures(root, n_classes=4, n_each=16, side=48):
    """With concepts.csv. The first class has a hostile name, and a hostile file that shows the second class."""
    catalog = GeneratedDataModule(
        n_classes=n_classes, train_per_class=n_each, held_out_per_class=0, seed=0
    ).listing.catalog
    names = [HOSTILE_CLASS, *catalog.class_names[1:]]
    for sample in catalog.samples:
        label, number = sample.label, sample.row % n_each
        folder = root / ("train" if number < 2 * n_each // 3 else "test")
        path = (
            folder / names[0] / HOSTILE_FILE if (label, number) == (1, 0) else folder / names[label] / f"{number}.png"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        sample.picture.open().resize((side, side)).save(path)
    rows = ([name, *own.astype(int)] for name, own in zip(names, catalog.attributes, strict=True))
    with (root / "concepts.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["class", *catalog.attribute_names], *rows])
    return root


def options_of(kind, root):
    own = [f"--data.root={root}", "--data.copies=exact", "--wandb.mode=disabled", "--split.every_n_epochs=0"]
    if kind == "named" and not (root.parent / "siglip").exists():
        write_siglip(root.parent / "siglip")
    own += [f"--naming.model={root.parent / 'siglip'}"] * (kind == "named")
    return [*KINDS[kind], *(each for each in own if "split" not in each or kind not in ("dotcbm", "paper"))]


def fitted(kind, root, run, *more):
    assert fit(*options_of(kind, root), f"--run_dir={run}", "--conformal.every_n_epochs=0", *more) == 0
    return Path(run)


def images_of(run):
    """Each path with its label and its split."""
    with (Path(run) / "images.csv").open(encoding="utf-8-sig") as file:
        return {row["path"]: (row["label"], row["split"]) for row in csv.DictReader(file)}


def in_split(run, split):
    return [path for path, (_, own) in images_of(run).items() if own == split]


def contents_of(*folders):
    files = (each for folder in folders for each in Path(folder).rglob("*") if each.is_file())
    return {each: hashlib.sha256(each.read_bytes()).digest() for each in files}


@contextmanager
def serving(*args):
    """Yields the page's address without its token, and its session."""
    session = inspect.opened(*inspect.parser().parse_known_args([*map(str, args), "--device=cpu"]))
    with server.listening(0) as listener:
        running = server.server_of(session, TOKEN)
        (thread := threading.Thread(target=running.run, args=[[listener]])).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", session
        finally:
            running.should_exit = True
            thread.join()
            for process in session.refits.close():
                process.wait()
