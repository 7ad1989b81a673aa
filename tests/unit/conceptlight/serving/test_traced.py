import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from conceptlight import load
from conceptlight.copies.seen import TRAINED_FILE, Seen
from conceptlight.serving import calibrations, traced
from conceptlight.serving.model_folder import read_model, write_model

FIXTURES = Path(__file__).parents[3] / "fixtures" / "format3"
IMAGES = sorted((FIXTURES / "images").iterdir())
KINDS = ("qpm", "parts", "grounded")
PROGRAM = """
import sys
from conceptlight_cli import main
assert not any(main(["predict", "--device=cpu", "--run_dir", folder, sys.argv[1]]) for folder in sys.argv[2:])
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for kind in KINDS:
        old = FIXTURES / kind
        write_model(folder / kind, read_model(old), Seen.read(old / TRAINED_FILE), calibrations.seen(old, 0))
    return folder


def is_traced(folder):
    modules = read_model(folder, by_trace=True).network.modules()
    return any(isinstance(each, traced.TracedBackbone | traced.TracedEncoder) for each in modules)


def test_predict_imports_no_library_that_takes_seconds(models):
    arguments = [sys.executable, "-c", PROGRAM, IMAGES[0], *(models / kind for kind in KINDS)]
    imported = subprocess.run(arguments, check=True, capture_output=True, text=True).stdout.splitlines()[-1].split()
    slow = {"timm", "transformers", "torchvision", "torchmetrics", "torch._dynamo", "sympy", "matplotlib", "sklearn"}
    assert "torch" in imported
    assert not {*slow, "scipy.stats", "scipy.sparse", "scipy.special", "scipy.linalg"} & set(imported)


@pytest.mark.parametrize("fault", ["missing", "cut", "edited", "another's", "newer torch", "unknown operator"])
def test_a_trace_that_cannot_be_trusted_is_passed_over(models, tmp_path, monkeypatch, fault):
    folder = shutil.copytree(models / "qpm", tmp_path / "copy")
    file, text = folder / "trace.json", (folder / "trace.json").read_text()
    assert is_traced(folder)
    expected = load(folder).predict(IMAGES)
    texts = {
        "cut": text[:-9],
        "edited": text.replace("255", "256"),
        "another's": (models / "parts" / "trace.json").read_text(),
        "newer torch": json.dumps(json.loads(text) | {"torch": "99.0"}),
    }
    file.write_text(texts.get(fault, text))
    if fault == "missing":
        file.unlink()
    if fault == "unknown operator":
        monkeypatch.setattr("conceptlight.models.trace._OPERATORS", "add")
    assert not is_traced(folder)
    assert load(folder).predict(IMAGES) == expected


def test_a_backbone_that_cannot_be_traced_is_stored_without_a_trace(tmp_path):
    model = read_model(old := FIXTURES / "qpm")
    model.qpm.backbone.register_forward_hook(lambda _, inputs, maps: torch.erfinv(maps.tanh()))
    write_model(tmp_path, model, Seen.read(old / TRAINED_FILE), calibrations.seen(old, 0))
    assert not (tmp_path / "trace.json").exists()
    assert load(tmp_path).predict(IMAGES) == load(old).predict(IMAGES)
