"""A run keeps its split, its fingerprint follows the images' contents, and runs of format 1 still open.

`fixtures/format1/project` has a run of format 1 beside its images: 12-bit TIFF files, some of them twice, in a table
with a patient_id. Each of those is treated otherwise today.
"""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from conceptlight.io.pixel_ranges import WHOLE_RANGES
from conceptlight.runs.retired import without_idle
from conceptlight.serving.model_folder import read_model
from conceptlight_cli import main
from datamodules import splits
from tests.support.helpers import CHECKOUT, TINY, fit, read_metrics
from tests.support.photos import photo, save, write_photos

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

AS_IN_RELEASE_0_1 = ["--config=folder_resnet_qpm.yaml", "--conformal.fitted=false", "--data.calibration_share=0.33"]
FIT = [*AS_IN_RELEASE_0_1, *TINY, "--data.root=images", "--wandb.mode=disabled"]


def command(capsys, *args, status=0):
    capsys.readouterr()
    assert main(list(map(str, args))) == status
    return capsys.readouterr()


def state_of(run):
    return json.loads((run / "state.json").read_text())


def assert_test_gives_the_metrics(capsys, run, *options):
    found, stored = json.loads(command(capsys, "test", "--run_dir", run, "--json", *options).out), read_metrics(run)
    for key in ("qpm/nll", "monoqpm/nll", "monoqpm/accuracy", "monoqpm/aps_fuzziness"):
        assert found[key] == pytest.approx(stored[key], rel=1e-3)


def edit_in_place(file):
    """Neither its size nor its date changes."""
    before = file.stat()
    Image.fromarray(np.asarray(Image.open(file))[::-1]).save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size


class TestToday:
    @pytest.fixture
    def run(self):
        write_photos(Path("images"), range(10), suffix=".tif")
        assert fit(*FIT) == 0
        (run,) = Path("runs").iterdir()
        return run

    def test_the_split_stays_when_the_way_of_splitting_changes_or_the_data_moves(self, run, capsys, monkeypatch):
        monkeypatch.setattr(splits, "_generator", lambda *_: np.random.default_rng(5))
        shutil.move("images", "moved")
        assert_test_gives_the_metrics(capsys, run, "--data.root=moved")
        assert command(capsys, "fit", *FIT, "--data.root=moved").out.count("done before") == 4
        assert list(Path("runs").iterdir()) == [run]

    def test_an_edit_of_the_same_size_makes_another_run(self, run, capsys):
        edit_in_place(Path("images/b/3-same.tif"))
        assert "contents of the images differ" in command(capsys, "fit", *FIT, "--run_dir", run, status=2).err
        assert "done before" not in command(capsys, "fit", *FIT).out
        assert len(list(Path("runs").iterdir())) == 2


class TestFormat1:
    @pytest.fixture
    def run(self, tmp_path):
        shutil.copytree(CHECKOUT / "tests/fixtures/format1/project", tmp_path, dirs_exist_ok=True)
        (run,) = Path("runs").iterdir()
        return run

    def test_it_keeps_its_split_fingerprints_and_pixels(self, run, capsys):
        before, metrics = state_of(run), read_metrics(run)
        assert_test_gives_the_metrics(capsys, run)
        assert state_of(run) == before
        said = command(capsys, "fit", *FIT)
        assert (said.out.count("done before"), list(Path("runs").iterdir())) == (4, [run])
        assert "split is kept" in said.err
        assert "divides these groups" in said.err
        assert "0 to 4095" in said.err
        assert (state_of(run)["format_version"], read_metrics(run)) == (2, metrics)
        assert state_of(run)["settings"].items() >= without_idle(before["settings"]).items()
        assert_test_gives_the_metrics(capsys, run)
        command(capsys, "report", "--run_dir", run)
        assert (run / "report.html").read_text().count("The split divides") == 2
        (why,) = map(
            json.loads, command(capsys, "explain", "--run_dir", run, "images/a0.tif", "--json").out.splitlines()
        )
        assert all(each["examples"] and not each["counterexamples"] for each in why["concepts"])

    def test_an_unfinished_one_goes_on_with_them(self, run, capsys):
        old, state = read_model(run / "model"), state_of(run)
        state["stages"] = {stage: state["stages"][stage] for stage in ("dense", "assign")}
        (run / "state.json").write_text(json.dumps(state))
        (run / "metrics.json").unlink()
        for folder in ("model", "examples"):
            shutil.rmtree(run / folder)
        assert command(capsys, "fit", "--config", run / "config.yaml").out.count("done before") == 2
        new = read_model(run / "model")
        assert new.preprocessing.pixel_ranges == WHOLE_RANGES
        assert torch.equal(new.calibration_labels, old.calibration_labels)
        assert new.distance is not None

    def test_an_edited_image_is_noticed(self, run, capsys):
        for file in Path("images").glob("a*.tif"):
            edit_in_place(file)
        assert ".tif has changed" in command(capsys, "fit", *FIT, "--run_dir", run, status=2).err
        assert "done before" not in command(capsys, "fit", *FIT).out

    def test_a_new_run_does_not_take_over_its_leaks(self, run, capsys):
        said = command(capsys, "fit", *FIT, "--dense.from_run", run, "--run_dir=new", status=2)
        assert re.search("labels differ.*before copies", said.err)

    def test_compare_takes_it_for_a_seed_of_todays_runs_and_says_that_it_leaks(self, run, capsys):
        command(capsys, "fit", *FIT, "--seed_everything=1", "--run_dir=new")
        said = command(capsys, "compare", run, "new")
        assert "Seeds 0, 1" in said.out
        assert re.search(f"before copies.*{run.name}", said.out + said.err)

    def test_calibrate_knows_copies_of_its_training_images(self, run, capsys):
        for file in Path("images").glob("*.tif"):
            pixels = (np.asarray(Image.open(file)) // 16).astype(np.uint8)
            save(Image.fromarray(pixels), Path("again", file.name[0], f"{file.stem}.png"))
        for label, name in enumerate("abc"):
            for number in range(50, 60):
                save(photo(label, number, side=16), Path("again", name, f"{number}.png"))
        said = command(capsys, "calibrate", "--run_dir", run, "--data.root=again")
        assert re.search("trained on.*copies", said.err)
        assert 30 <= len(read_model(run / "model").calibration_labels) <= 30 + 12
