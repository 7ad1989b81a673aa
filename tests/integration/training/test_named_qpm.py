"""Features born with names, through the commands. The encoders are random, so the names mean nothing."""

import json
import shutil
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import pytest
from safetensors.torch import load_file

from conceptlight.serving.model_folder import read_model
from conceptlight_cli import main
from datamodules import ImageFolderDataModule
from tests.support.helpers import (
    INTERRUPTIBLE,
    TINY_FROZEN,
    assert_model_folder_reproduces_metrics,
    fit,
    read_metrics,
    write_class_folders,
)
from tests.support.jobs import Job, needs_linux
from tests.support.pretend_gpu import pretend
from tests.support.pretend_gpu.fits import on
from tests.support.tiny_encoders import write_siglip

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

N_SEEN = 48


def options(folder):
    words = ["--naming.object=square", "--naming.parts=edge, middle, corner, wheel", "--naming.looks=red, blue, dark"]
    own = [f"--data.root={folder}/images", f"--encode.cache_dir={folder}/cache", "--parts.count=3"]
    own += [f"--naming.model={folder}/siglip", f"--naming.images={N_SEEN}", "--assign.n_per_class=2"]
    own += ["--data.validation_share=0.1"]
    return ["--config=folder_named_qpm.yaml", *TINY_FROZEN, *words, *own, "--wandb.mode=disabled"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    write_class_folders(folder / "images", "abcd", 24)
    write_siglip(folder / "siglip")
    return folder


@pytest.fixture(scope="module")
def run(folder):
    """A random SigLIP seldom fits a word to a part, so here the first part is given the second word."""
    given = patch(
        "conceptlight_pipelines.qpm.named.words_of_parts", lambda parts, *_: [1, None, None][: parts.shape[1]]
    )
    with given, redirect_stdout(output := StringIO()), redirect_stderr(output):
        assert fit(*options(folder), f"--run_dir={folder}/run") == 0
    (folder / "output.txt").write_text(output.getvalue())
    return folder / "run"


def test_the_output_says_which_words_are_left_over_and_what_naming_cost(run):
    output, metrics = (run.parent / "output.txt").read_text(), read_metrics(run)
    assert "naming.parts has 4 words for 3 parts" in output
    assert "name no part, since none fits them best: 'edge', 'corner', 'wheel'" in output
    assert "to check the names well (12), so a name needs a correlation of 0.66" in output
    assert f"it has {100 * (metrics['qpm/accuracy'] - metrics['unnamed/accuracy']):+.1f} points" in output
    assert any(line.startswith("Unnamed") for line in output.splitlines())


def test_siglip_sees_only_the_sample_and_is_not_stored(run):
    counts = [
        sum(len(load_file(shard)["keys"]) for shard in cache.glob("*.safetensors"))
        for cache in (run.parent / "cache/features").iterdir()
    ]
    assert min(counts) == N_SEEN
    assert not any("head.probe" in key for file in run.rglob("*.safetensors") for key in load_file(file))
    assert_model_folder_reproduces_metrics(
        run, ImageFolderDataModule(root=run.parent / "images", seed=0, validation_share=0.1, calibration_share="auto")
    )


def test_only_names_that_passed_are_shown_and_each_says_where_it_comes_from(run):
    model = read_model(run / "model")
    assert any(model.born.looks)
    for name, feature, _, wording in model.concept_list():
        look, part = model.born.looks[feature], wording.part.number
        place = "middle" if part == 0 else f"part {part}"
        assert name.startswith(f"{look} {place}" if look else f"{place}, look")
        assert wording.correlation >= 0.5 if look else wording.correlation is None
        assert bool(wording.model_labelled_by) == bool(look or part == 0)


@pytest.mark.slow
def test_the_names_reach_predictions_explanations_and_the_export(run, capsys):
    shutil.copytree(run / "model", "model")
    concepts, image = read_model(Path("model")).concept_list(), str(run.parent / "images/a/images0.png")
    assert main(["predict", "--run_dir=model", "--json", image]) == 0
    assert json.loads(capsys.readouterr().out)["model_labelled"]
    assert main(["explain", "--run_dir=model", image]) == 0
    assert "(Model-labelled names.)" in capsys.readouterr().out
    assert main(["export", "--run_dir=model", "--out=export"]) == 0
    exported = json.loads(Path("export/export.json").read_text())["concepts"]
    assert [(each["name"], each["model_labelled_by"], each["correlation"]) for each in exported] == [
        (each.name, each.wording.model_labelled_by, each.wording.correlation) for each in concepts
    ]


def test_a_siglip_that_is_not_there_stops_the_run_before_any_image_is_encoded(folder, capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    absent = ["--naming.model=nobody/siglip", "--encode.cache_dir=cache", "--run_dir=run"]
    assert fit(*options(folder), *absent) != 0
    assert "`prepare`" in capsys.readouterr().err
    assert not list(Path("cache").rglob("*.safetensors"))


@pytest.mark.slow
@pytest.mark.parametrize("step", ["unnamed 1 2", "qpm 1 2"])
def test_an_interrupted_run_goes_on_without_siglip_to_the_same_result(folder, monkeypatch, step):
    shutil.copytree(folder / "siglip", "siglip")
    arguments = [*options(folder), "--naming.model=./siglip", INTERRUPTIBLE]
    assert fit(*arguments, "--run_dir=whole") == 0
    with monkeypatch.context() as interrupting:
        interrupting.setenv("INTERRUPT_AT", step)
        assert fit(*arguments, "--run_dir=run") != 0
    shutil.rmtree("siglip")
    assert fit(*arguments, "--run_dir=run") == 0
    assert read_metrics(Path("run")) == pytest.approx(read_metrics(Path("whole")))
    assert read_model(Path("run/model")).born == read_model(Path("whole/model")).born


@needs_linux
@pytest.mark.slow
def test_two_processes_give_the_names_that_one_does(folder):
    for ranks in (1, 2):
        own = [f"--run_dir={ranks}", f"--encode.cache_dir=cache{ranks}", "--parts.noise=0"]
        Job(*options(folder), *own, ranks=ranks).succeed()
    one, two = (read_model(Path(ranks, "model")).born for ranks in "12")
    assert (two.parts, two.looks) == (one.parts, one.looks)
    assert two.correlations == pytest.approx(one.correlations, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_it_trains_on_a_pretend_gpu(folder, kind):
    with pretend(kind):
        assert fit(*options(folder), *on(kind), "--encode.cache_dir=cache", "--run_dir=run") == 0
    assert any(read_model(Path("run/model")).born.looks)
