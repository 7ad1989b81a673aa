"""Reviewing, correcting and refitting through the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from huggingface_hub import ModelCard

import conceptlight
from conceptlight.serving.model_folder import read_model
from conceptlight_cli import main
from tests.support.correcting import (
    HOSTILE_CLASS,
    HOSTILE_FILE,
    contents_of,
    fitted,
    images_of,
    in_split,
    options_of,
    write_creatures,
)
from tests.support.helpers import CHECKOUT, INTERRUPTIBLE, fit, read_metrics, write_image
from tests.support.jobs import Job, needs_linux
from tests.support.pretend_gpu import pretend

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

MISFILED = f"train/{HOSTILE_CLASS}/{HOSTILE_FILE}"
GUIDED = "data/guided_by_test"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    return fitted("parts", write_creatures(folder / "images"), folder / "run")


@pytest.fixture
def run(first):
    """A copy, with its own images in ./images."""
    shutil.copytree(first.parent, ".", dirs_exist_ok=True)
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace(str(first.parent), str(Path.cwd())))
    return Path("run")


def refit(*rounds, options=(), status=0):
    Path("c.yaml").write_text(yaml.safe_dump_all(rounds))
    assert fit("--corrections=c.yaml", *options) == status


def concepts_of(run):
    model = read_model(Path(run, "model"))
    return {each.wording.tag: each for each in model.concept_list()}, model


def test_the_loop(run, capsys):
    assert main(["review", "--run_dir=run", "--json", "--training_only"]) == 0
    suspect = json.loads(capsys.readouterr().out)["suspect_labels"][0]
    concepts, model = concepts_of(run)
    assert (suspect["name"], Path(suspect["path"]).is_file()) == (MISFILED, True)
    assert (suspect["label"], suspect["predicted"]) == (HOSTILE_CLASS, "robot" + suspect["predicted"][5:])

    banned, kept = sorted(model.part_keys())[:2]
    named = next(tag for tag, each in concepts.items() if each.wording.part.number == kept)
    excluded, untouched = in_split(run, "train")[-1], contents_of("run", "images")
    first = {"run": "run", "test_images_seen": False, "banned_parts": [banned], "part_names": {kept: "wing"}}
    first |= {"concept_names": {named: "=red"}, "class_names": {HOSTILE_CLASS: "a|b"}}
    first |= {"relabel": {suspect["path"]: suspect["predicted"]}, "exclude": [excluded.replace("/", "\\")]}
    refit(first)
    assert contents_of("run", "images") == untouched
    changed = {MISFILED: (suspect["predicted"], "train"), excluded: (images_of(run)[excluded][0], "left_out")}
    assert images_of("run-refit1") == images_of(run) | changed
    after, new = concepts_of("run-refit1")
    (heir,) = (each for each in after.values() if each.name == "=red")
    assert set(heir.classes) >= set(concepts[named].classes)
    assert (heir.wording.part.title, new.display_names[0], banned in new.part_keys()) == ("wing", "a|b", False)
    assert not new.qpm.backbone.adapter.projection[banned].any()
    assert GUIDED not in read_metrics(Path("run-refit1"))

    capsys.readouterr()
    refit(first)
    assert (capsys.readouterr().out.count("done before"), Path("run-refit2").exists()) == (7, False)

    # Another file, which knows nothing of the first. The old run is gone, a class is added and an image removed.
    shutil.rmtree(run)
    Path("images", excluded).unlink()
    for number in range(9):
        write_image(Path("images", "train" if number < 6 else "test", "new", f"{number}.png"), 5, number, (48, 48))
    refit({"run": "run-refit1", "class_names": {"new": "Newcomer"}})
    said = capsys.readouterr()
    assert "encoding 9 of" in said.out
    assert excluded.replace("/", "\\") in said.err.partition("are gone")[2]
    assert {k: v for k, v in images_of("run-refit1").items() if k != excluded}.items() < images_of("run-refit2").items()
    after, new = concepts_of("run-refit2")
    assert ("=red" in [each.stem for each in after.values()], banned in new.part_keys()) == (True, False)
    assert {"a|b", "Newcomer"} < set(new.display_names)

    card = ModelCard.load("run-refit2/model/README.md")
    accuracy = read_metrics(Path("run-refit2"))["monoqpm/accuracy"]
    assert card.data.pipeline_tag == "image-classification"
    assert all(each in card.text for each in (f"{accuracy:.1%}", r"a\|b (\<img", "1 part banned", "=red", "1 - alpha"))
    assert str(Path.cwd()) not in card.text

    shutil.rmtree("run-refit1")
    Path("c.yaml").unlink()
    Path("run-refit2").rename("moved")
    assert (
        main(["review", "--run_dir=moved"]) == main(["test", "--run_dir=moved"]) == fit("-c", "moved/config.yaml") == 0
    )


def test_a_banned_concept_stays_away_from_its_classes_and_seen_mistakes_flag_the_figures(run, capsys):
    assert main(["review", "--run_dir=run", "--json"]) == 0
    mistakes = json.loads(capsys.readouterr().out)["mistakes"]
    tested, predictor = in_split(run, "test"), conceptlight.load(run)
    answers = {name: predictor.predict(Path("images", name))[0].label for name in tested}
    wrong = {name: label for name, label in answers.items() if label != images_of(run)[name][0]}
    assert {row["name"]: row["predicted"] for row in mistakes} == wrong != {}
    assert [row["score"] for row in mistakes] == sorted((row["score"] for row in mistakes), reverse=True)
    why = predictor.explain(mistakes[0]["path"], versus=mistakes[0]["label"]).sentence
    assert mistakes[0]["reason"] == why.replace("Less likely", "Not")

    tag, concept = min(concepts_of(run)[0].items(), key=lambda each: len(each[1].classes))
    refit({"run": "run", "test_images_seen": False, "banned_concepts": [tag]}, options=["--report.draw=true"])
    assert "Test images may have guided" in capsys.readouterr().err
    assert fit("--refit=run-refit1", "--report.draw=false") == 0
    for later in map(Path, ("run-refit1", "run-refit2")):
        on_its_part = (each for each in concepts_of(later)[0].values() if each.wording.part == concept.wording.part)
        assert set(concept.classes).isdisjoint(label for each in on_its_part for label in each.classes)
        assert GUIDED in read_metrics(later)
        assert "may have guided" in (later / "model/README.md").read_text()
    page = Path("run-refit1/report.html").read_text()
    assert ("may have guided" in page, mistakes[0]["name"].rpartition("/")[2] in page) == (True, True)
    assert not any(json.dumps(name)[1:] in page for name in in_split(run, "calibration"))


def test_bad_corrections_are_named_before_any_run_is_made(run, first, capsys):
    held_out, (training, replaced) = in_split(run, "calibration")[-1], in_split(run, "train")[-2:]
    write_image(Path("images", replaced), 9, 9, (48, 48))
    for corrections, words in [
        ({"exclude": [held_out]}, "not a training image"),
        ({"relabel": {in_split(run, "test")[-1]: HOSTILE_CLASS}}, "not a training image"),
        ({"relabel": {training: "dodo"}}, "no class 'dodo'"),
        ({"exclude": ["train/none.png"]}, "no image 'train/none.png'"),
        ({"exclude": [replaced]}, "no longer the image"),
        ({"banned_concepts": ["99"]}, "no concept '99'"),
        ({"banned_parts": [*concepts_of(run)[1].part_keys()], "banned_concepts": []}, "Lift a ban"),
        ({"banned_parts": [0], "model": "00000000"}, "another model"),
        ({"run": "nowhere"}, "no finished run"),
    ]:
        refit({"run": "run"} | corrections, status=2)
        assert words in capsys.readouterr().err.splitlines()[-1]
    refit({"run": "other", "model": "12345678", "banned_concepts": [0]}, {"run": "run"}, status=2)
    assert "other, which is not a run that led" in capsys.readouterr().err
    refit(status=2)
    assert "c.yaml is empty" in capsys.readouterr().err
    Path("images", training).rename(Path("images", training.replace("train/", "test/").replace(".png", "x.png")))
    refit({"run": "run"}, status=2)
    assert "learnt from images that are now in another split" in capsys.readouterr().err
    assert not Path("run-refit1").exists()


def test_an_image_returns_to_its_split_a_name_is_taken_back_and_a_deleted_test_image_flags_the_run(run, capsys):
    away, tested = in_split(run, "train")[::4], in_split(run, "test")[0]
    for number, name in enumerate(away):
        Path("images", name).rename(f"{number}.png")
    first = {"run": "run", "test_images_seen": False}
    refit(first | {"class_names": {HOSTILE_CLASS: "mine"}})
    assert GUIDED not in read_metrics(Path("run-refit1"))
    Path("0.png").rename(moved := Path("images/test", HOSTILE_CLASS, "back.png"))
    assert (fit("--refit=run-refit1"), "learnt from" in capsys.readouterr().err) == (2, True)
    moved.rename(Path("images", away[0]))
    Path("images", tested).unlink()
    refit(first, {"run": "run-refit1", "test_images_seen": False})
    assert "takes back" in capsys.readouterr().err
    assert (concepts_of("run-refit2")[1].names.classes, GUIDED in read_metrics(Path("run-refit2"))) == ({}, True)


def test_the_same_command_on_a_changed_folder_keeps_the_split():
    for name in "abc":
        for number in range(12):
            write_image(Path("images", name, f"{number}.png"), ord(name), number)
    options = [*options_of("parts", Path("images")), "--conformal.fitted=false"]
    assert fit(*options) == 0
    (before,) = Path("runs").iterdir()
    write_image(Path("images/a/00.png"), ord("a"), 99)
    assert fit(*options) == 0
    (after,) = set(Path("runs").iterdir()) - {before}
    assert images_of(before).items() < images_of(after).items()


@pytest.mark.parametrize("kind", ["dotcbm", pytest.param("paper", marks=pytest.mark.slow)])
def test_a_dotcbm_is_marked_renamed_and_banned(run, kind, capsys):
    marks = {name: {"Wing": [20, 24], "head": [30.5, 9]} for name in in_split(run, "train")[:3]}
    first = {"run": "run", "keypoints": marks, "banned_parts": [0]}
    refit(first, options=options_of(kind, Path("images")))
    assert "have no effect on a dotcbm" in capsys.readouterr().err
    assert images_of("run-refit1") == images_of(run)
    concepts = concepts_of("run-refit1")[0]
    wings = [tag for tag in concepts if tag.endswith(" wing")]
    assert {concepts[tag].wording.place.kind for tag in wings} == {"marked"}

    second = {"run": "run-refit1", "banned_parts": ["head"], "banned_concepts": [wings[0]]}
    refit(first, second | {"concept_names": {wings[1]: "shiny"}, "part_names": {"wing": "arm"}})
    after = concepts_of("run-refit2")[0]
    assert [*after] == [tag for tag in concepts if tag != wings[0] and not tag.endswith(" head")]
    assert (after[wings[1]].name, after[wings[1]].wording.part.title) == ("shiny", "arm")
    predictor, photo = conceptlight.load("run-refit2"), Path("images", MISFILED)
    for name in ("shiny", wings[1]):
        assert predictor.predict(photo, corrections={name: 0.25})[0].concepts["shiny"] == 0.25


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Found .* in eval mode at the start of training")
@pytest.mark.parametrize("kind", ["resnet", "adapter", "named", "chiqpm"])
def test_every_other_kind_of_qpm_is_refitted(kind):
    run = fitted(kind, write_creatures(Path("images").absolute()), "run")
    tag = min(concepts_of(run)[0].items(), key=lambda each: len(each[1].classes))[0]
    refit({"run": "run", "banned_concepts": [tag], "exclude": [MISFILED]})
    assert images_of("run-refit1") == images_of(run) | {MISFILED: (HOSTILE_CLASS, "left_out")}
    lineage = json.loads(Path("run-refit1/study/lineage.json").read_text())
    assert [own[tag]["now"] for own in lineage["concepts"].values()] == [[]]


@pytest.mark.slow
def test_an_interrupted_refit_goes_on_to_the_same_model(run, monkeypatch):
    corrections, options = {"run": "run", "banned_parts": [0]}, [INTERRUPTIBLE, "--finetune.epochs=8"]
    refit(corrections, options=[*options, "--run_dir=calm"])
    for moment, status in {"dense 1 2": 130, "qpm 1 2": 130, "never": 0}.items():
        monkeypatch.setenv("INTERRUPT_AT", moment)
        refit(corrections, options=[*options, "--run_dir=shaken"], status=status)
    assert read_metrics(Path("shaken")) == read_metrics(Path("calm"))


@pytest.mark.slow
@needs_linux
def test_two_ranks_and_a_gpu_refit_as_one_process_does(run):
    refit({"run": "run", "banned_parts": [0], "exclude": [MISFILED]}, options=["--run_dir=one"])
    Job("--corrections=c.yaml", "--run_dir=two", ranks=2).succeed()
    with pretend("cuda"):
        assert fit("--corrections=c.yaml", "--run_dir=gpu", "--trainer.accelerator=cuda", "--report.draw=true") == 0
        assert main(["review", "--run_dir=gpu"]) == 0
    one, two = (read_model(Path(each, "model")).qpm.backbone.adapter.projection for each in ("one", "two"))
    torch.testing.assert_close(one @ one.mT, two @ two.mT, atol=1e-2, rtol=1e-2)
    assert images_of("one") == images_of("two") == images_of("gpu")


def test_a_run_of_the_first_release_is_reviewed_and_refitted(capsys):
    shutil.copytree(CHECKOUT / "tests/fixtures/format1/project", ".", dirs_exist_ok=True)
    (run,) = Path("runs").iterdir()
    root, before = "--data.root=images", contents_of(run)
    assert main(["review", f"--run_dir={run}", root, "--json", "--training_only"]) == 0
    assert [*json.loads(capsys.readouterr().out)] == ["suspect_labels", "unfamiliar", "copies"]
    assert fit(f"--refit={run}", root, "--wandb.mode=disabled", "--report.draw=false") == 0
    old, new = (read_model(Path(each, "model")) for each in (run, f"{run}-refit1"))
    assert np.array_equal(old.calibration_labels, new.calibration_labels)
    assert contents_of(run) == before
