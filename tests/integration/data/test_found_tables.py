"""A run on a table that had to be found keeps its reading, and its pixels, in every later command."""

import json
from pathlib import Path

import pytest
from PIL import Image

from conceptlight.serving.model_folder import read_model
from conceptlight_cli import main
from tests.support.datasets import Item, write
from tests.support.helpers import TINY, write_image

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_an_empty_folder")]


def lay_out(root, numbers):
    items = [Item(f"img_{n:03}", ("orme", "chêne")[n % 2], "") for n in numbers]
    for item in items:
        write_image(root / "photos" / f"{item.name}.jpg", item.number % 2, item.number)
    write(root / "relevé.xlsx", "cliché,essence,lieu", lambda i: [i.name, i.label, "NS"[i.number % 3 > 0]], items)


def test_later_commands_read_as_the_run_did(capsys):
    lay_out(Path("old"), range(60))
    lay_out(Path("new"), range(100, 130))
    large = Path("old/photos/img_000.jpg")
    Image.open(large).resize((2100, 2100)).save(large)
    fit = ["fit", "--config=folder_resnet_qpm.yaml", *TINY, "--data.root=old", "--wandb.mode=disabled", "--run_dir=run"]
    assert main(fit) == 2
    assert "--data.columns.label 'essence'" in capsys.readouterr().err
    assert main([*fit, "--data.columns.label=essence"]) == 0
    assert "The labels are the column 'essence'" in capsys.readouterr().out
    model = read_model(Path("run/model"))
    assert (model.class_names, model.preprocessing.pixel_ranges.least_side) == (["chêne", "orme"], 1024)
    assert main([*fit, "--data.columns.label=lieu"]) == 2
    assert main(["test", "--run_dir=run"]) == 0
    assert main(["test", "--run_dir=run", "--data.root=new"]) == 0
    assert main(["calibrate", "--run_dir=run", "--data.root=new"]) == 0
    assert main(["explain", "--run_dir=run", str(large)]) == 0
    capsys.readouterr()
    assert main(["predict", "--run_dir=run", str(large), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["label"] in model.class_names
