"""Generated datasets in their real layouts, and ways to run the program and read what it wrote."""

import io
import json
import os
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Callback
from PIL import Image
from sklearn.metrics import accuracy_score

from conceptlight import conformal
from conceptlight.serving.model_folder import read_model
from conceptlight_cli import main
from conceptlight_cli.options.config import parse_config
from datamodules import GeneratedDataModule
from datamodules.checks import file_checks, problems
from datamodules.listing import Listing

CHECKOUT = Path(__file__).parents[2]
TINY = ["--config", str(CHECKOUT / "tests" / "support" / "tiny.yaml")]
_FEW_IMAGES = ["--data.n_classes=7", "--data.train_per_class=11", "--data.held_out_per_class=7"]
_SMALL_QPM = [*_FEW_IMAGES, "--assign.n_features=6", "--assign.n_per_class=3"]
SMALL_DEMO = ["--config", "demo_qpm.yaml", *TINY, *_SMALL_QPM]
TINY_FROZEN = ["--config", str(CHECKOUT / "tests" / "support" / "tiny_frozen.yaml")]
SMALL_FROZEN_DEMO = ["--config", str(CHECKOUT / "tests" / "support" / "frozen_demo.yaml"), *TINY_FROZEN, *_SMALL_QPM]
SMALL_PARTS_DEMO = ["--config", str(CHECKOUT / "tests" / "support" / "parts_demo.yaml"), *TINY_FROZEN, *_SMALL_QPM]
AS_FITTED_CHIQPM = [
    *["--parts.teacher=true", "--conformal.fitted=true", "--conformal.score=hierarchical"],
    *["--assign.pair_density=0.5", "--finetune.relu=true", "--finetune.grounding=0.1"],
]
TINY_DOTCBM = ["--config", str(CHECKOUT / "tests" / "support" / "tiny_dotcbm.yaml")]
SMALL_DOTCBM_DEMO = ["--config", "demo_dotcbm.yaml", *TINY_DOTCBM, *_FEW_IMAGES]
SMALL_GROUNDED_DEMO = [*SMALL_DOTCBM_DEMO, "--grounding.enabled=true", "--keypoints.images=4"]
INTERRUPTIBLE = "--trainer.callbacks=tests.support.helpers.InterruptAt"


def small_demo_data():
    return GeneratedDataModule(n_classes=7, train_per_class=11, held_out_per_class=7, seed=0)


def fit(*args):
    return main(["fit", *map(str, args)])


def config_of(*args):
    return parse_config([*map(str, args)], "fit")[0]


def command(*args):
    return [sys.executable, str(CHECKOUT / "train.py"), *map(str, args)]


def run_program(arguments, **options):
    done = subprocess.run(arguments, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def check_readable(catalog):
    listing = Listing.of(catalog)
    problems.stop_or_warn(file_checks.of_the_files(listing.catalog.samples, listing.scan))


def read_metrics(run_dir):
    return json.loads((run_dir / "metrics.json").read_text())


def write_image(path, label=0, number=0, size=(24, 20)):
    """A noisy picture in a colour that follows from the label."""
    path.parent.mkdir(parents=True, exist_ok=True)
    colour = np.random.default_rng(label).integers(30, 226, 3)
    noise = np.random.default_rng([label, number]).integers(-30, 30, (size[1], size[0], 3))
    Image.fromarray((colour + noise).astype(np.uint8)).save(path)


def png_header(width, height):
    """A file that claims this size, and holds next to nothing."""
    Image.new("1", (1, 1)).save(buffer := io.BytesIO(), "PNG")
    data = buffer.getvalue()
    chunk = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]


def write_class_folders(root, names, n_images):
    """The splits' folders get other images, so that none is a copy."""
    first = {"val": 1000, "valid": 1000, "test": 2000}.get(root.name.lower(), 0)
    for label, name in enumerate(names):
        for number in range(n_images):
            write_image(root / name / f"{root.name}{number}.png", label, first + number)
    return root


def write_cub(root, class_ids=(1, 3, 4), n_train=4, n_test=3, n_listed=5):
    """CUB's official layout, in which only `class_ids` have images."""
    folder = root / "CUB_200_2011"
    names = {class_id: f"{class_id:03}.Bird_{class_id}" for class_id in range(1, n_listed + 1)}
    tables = {"images": [], "image_class_labels": [], "train_test_split": [], "bounding_boxes": []}
    for class_id in class_ids:
        for number in range(n_train + n_test):
            image_id, path = 100 * class_id + number, f"{names[class_id]}/{number}.jpg"
            write_image(folder / "images" / path, class_id, number)
            values = (path, class_id, int(number < n_train), "2.0 3.0 15.0 10.0")
            for lines, value in zip(tables.values(), values, strict=True):
                lines.append(f"{image_id} {value}\n")
    tables["classes"] = [f"{class_id} {name}\n" for class_id, name in names.items()]
    for name, lines in tables.items():
        (folder / f"{name}.txt").write_text("".join(lines))
    (folder / "parts").mkdir()
    (folder / "parts/parts.txt").write_text("1 beak\n2 left wing\n3 right wing\n")
    ids = [line.split()[0] for line in tables["images"]]
    (folder / "parts/part_locs.txt").write_text(
        "".join(f"{i} 1 5.0 8.0 1\n{i} 2 0.0 0.0 0\n{i} 3 16.0 4.0 1\n" for i in ids)
    )
    (root / "attributes.txt").write_text("1 has_bill_shape::all-purpose\n2 has_wing_color::dark_blue\n")
    (folder / "attributes").mkdir()
    rows = "".join(f"{10.0 * class_id} 50.0\n" for class_id in names)
    (folder / "attributes" / "class_attribute_labels_continuous.txt").write_text(rows)
    return root


def wandb_records(run_dir):
    """Every record of a run's offline W&B parts, oldest first."""
    records = []
    for part in sorted(run_dir.glob("wandb/offline-run-*/*.wandb")):
        text = run_program([sys.executable, "-m", "wandb", "leet", "inspect", "--json", str(part)]).stdout
        records += [json.loads(line) for line in text.splitlines()]
    return records


def wandb_history(run_dir):
    return [record["history"]["item"] for record in wandb_records(run_dir) if record["type"] == "history"]


def assert_model_folder_reproduces_metrics(run_dir, data):
    """From `model/` alone, one image at a time, as someone who was handed the folder would compute them."""
    stored, metrics = read_model(run_dir / "model"), read_metrics(run_dir)

    def features_and_labels(split):
        samples = data.catalog.of(split)
        with torch.no_grad():
            features = [stored.qpm(stored.preprocessing(sample.picture.open())[None]).features for sample in samples]
        return torch.cat(features), torch.tensor([sample.label for sample in samples])

    calibration_features, calibration_labels = features_and_labels("calibration")
    assert stored.class_names == data.catalog.class_names
    assert torch.equal(stored.calibration_labels, calibration_labels)
    torch.testing.assert_close(stored.calibration_features, calibration_features, atol=1e-3, rtol=1e-3)
    features, labels = features_and_labels("test")
    for model, logits_of in {
        "qpm": lambda f: f @ stored.qpm.class_weights.T,
        "monoqpm": stored.concepts.logits,
    }.items():
        logits, tuning = logits_of(features), stored.as_model(model).tuning
        first, rest = (
            each.double() / tuning.temperature_of("aps") for each in (logits_of(calibration_features), logits)
        )
        result = conformal.evaluate(first, calibration_labels, rest, labels)
        assert metrics[f"{model}/accuracy"] == pytest.approx(accuracy_score(labels, logits.argmax(dim=1)))
        assert metrics[f"{model}/nll"] == pytest.approx(
            torch.nn.functional.cross_entropy(logits / tuning.temperature, labels).item(), rel=1e-3, abs=1e-6
        )
        assert metrics[f"{model}/aps_fuzziness"] == pytest.approx(result.fuzziness, abs=0.01)


class InterruptAt(Callback):
    """For `trainer.callbacks`: acts as Ctrl-C does at the step that INTERRUPT_AT names, such as "dense 1 2"."""

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if os.environ.get("INTERRUPT_AT") == f"{module.name} {trainer.current_epoch} {batch_idx}":
            raise KeyboardInterrupt


def assert_resuming_without_the_cache_changes_nothing(arguments, monkeypatch):
    """`arguments` are those of an `INTERRUPTIBLE` QPM whose feature cache is ./cache."""
    assert fit(*arguments, "--run_dir=calm") == 0
    for moment, status in {"dense 1 2": 130, "qpm 1 2": 130, "never": 0}.items():
        monkeypatch.setenv("INTERRUPT_AT", moment)
        shutil.rmtree("cache")
        assert fit(*arguments, "--run_dir=shaken") == status
    assert read_metrics(Path("shaken")) == read_metrics(Path("calm"))
