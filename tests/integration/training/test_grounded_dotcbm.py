"""The grounded DOT-CBM through the commands. Its encoders are random, so only the machinery is judged here."""

import csv
import json
import shutil
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import conceptlight
from conceptlight.dotcbm.places import MARK, NAME
from conceptlight.report import crops
from conceptlight.serving.model_folder import read_model
from conceptlight_cli import main
from conceptlight_pipelines.dotcbm.concept_inputs import ConceptInputs
from conceptlight_pipelines.dotcbm.grounded import Grounded
from datamodules import ImageFolderDataModule
from tests.support.helpers import (
    SMALL_GROUNDED_DEMO,
    TINY_DOTCBM,
    command,
    config_of,
    fit,
    read_metrics,
    run_program,
    write_class_folders,
    write_cub,
)
from tests.support.pretend_gpu import pretend
from tests.support.pretend_gpu.fits import on
from tests.support.tiny_encoders import write_hugging_face_vit, write_siglip

TABLE = "class,red wing,long tail,size: small\na,1,0,0\nb,0,1,0\nc,1,1,1\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Odd images have a white spot, which only their own labels tell."""
    folder = tmp_path_factory.mktemp("grounded")
    rows = ["file,label,spotted,size"]
    for split, count in {"train": 16, "test": 40}.items():
        for path in sorted(write_class_folders(folder / "images" / split, "abc", count).glob("*/*.png")):
            if is_spotted := int(path.stem.removeprefix(split)) % 2:
                (image := Image.open(path)).paste("white", (4, 4, 16, 14))
                image.save(path)
            size = "" if path.stem.endswith("3") else "small" if path.parent.name == "c" else "large"
            rows.append(f"{path.relative_to(folder / 'images')},{path.parent.name},{['no', 'yes'][is_spotted]},{size}")
    (folder / "own.csv").write_text("\n".join(rows))
    (folder / "images/concepts.csv").write_text(TABLE)
    write_hugging_face_vit(folder / "vit", "dinov2")
    write_siglip(folder / "siglip")
    return folder


def options(folder, *more):
    encoder = [f"--image_encoder.name={folder}/vit", "--image_encoder.pretrained=true", "--image_encoder.options={}"]
    own = [f"--data.root={folder}/images", f"--grounding.model={folder}/siglip", "--grounding.images=12"]
    own += ["--data.calibration_share=0.2", "--wandb.mode=disabled", "--localization.transplants=60"]
    return ["--config=folder_dotcbm.yaml", *TINY_DOTCBM, *encoder, *own, *more]


@pytest.fixture(scope="module")
def worded(folder):
    with redirect_stdout(out := StringIO()):
        assert fit(*options(folder), "--report.draw=true", "--run_dir", folder / "worded") == 0
    return folder / "worded", " ".join(out.getvalue().split())


@pytest.fixture(scope="module")
def marked(folder, worded):
    """The user fills in the wings of the table that the first run suggested, and leaves the tails empty."""
    header, *rows = csv.reader((worded[0] / "to-mark.csv").read_text().splitlines())
    lines = [header, *([image, part, *(["6", "8"] if part == "wing" else ["", ""])] for image, part, *_ in rows)]
    (folder / "marks.csv").write_text("\n".join(map(",".join, lines)))
    own = [f"--data.keypoints={folder}/marks.csv", f"--concept_set.per_image={folder}/own.csv"]
    assert fit(*options(folder, *own), "--run_dir", folder / "marked") == 0
    return folder / "marked"


def test_words_that_find_nothing_give_no_heatmap_but_a_remedy(folder, worded, monkeypatch, capsys):
    (run, out), image = worded, folder / "images/test/c/test0.png"
    assert "The place is known for 0 of 3 concepts" in out
    assert "agree with the class's row" in out
    assert [(place.kind, place.remedy) for place in read_model(run / "model").places] == [
        *[("unknown", MARK)] * 2,
        ("unknown", NAME),
    ]
    for name in ("heated", "framed", "crop"):
        monkeypatch.delattr(crops, name)
    assert main(["explain", "--run_dir", str(run), str(image), "--out", str(folder / "why")]) == 0
    assert MARK in capsys.readouterr().out
    assert {each["place"]["kind"] for each in json.loads((folder / "why/test0.json").read_text())["concepts"]} == {
        "unknown"
    }
    assert "Heatmap of" not in (run / "report.html").read_text()


def test_the_suggested_images_are_for_training_and_their_marks_overrule_words(worded, marked):
    rows = list(csv.DictReader((worded[0] / "to-mark.csv").read_text().splitlines()))
    assert (len({row["image"] for row in rows}), {row["part"] for row in rows}) == (3, {"wing", "tail"})
    assert all(row["image"].startswith("train/") for row in rows)
    model = read_model(marked / "model")
    kinds = {name: place.kind for name, place in zip(model.concept_names, model.places, strict=True)}
    assert kinds == {"red wing": "marked"} | dict.fromkeys(
        ["long tail", "size: small", "spotted", "size: large"], "unknown"
    )
    assert "dotcbm/transplant_follows" in read_metrics(marked)


def test_metrics_and_corrections_use_each_images_own_labels(folder, marked):
    model, metrics = conceptlight.load(marked), read_metrics(marked)
    samples = ImageFolderDataModule(root=folder / "images", calibration_share=0.2, seed=0).catalog.of("test")
    answers, right, corrected = model.predict([each.picture.path for each in samples]), [], []
    for sample, answer in zip(samples, answers, strict=True):
        number, name = int(sample.picture.path.stem.removeprefix("test")), "abc"[sample.label]
        own = {"spotted": number % 2} | (
            {} if number % 10 == 3 else {"size: small": name == "c", "size: large": name != "c"}
        )
        right += [(answer.concepts[concept] >= 0.5) == value for concept, value in own.items()]
        row = {
            "red wing": name != "b",
            "long tail": name != "a",
            "size: small": name == "c",
            "size: large": name != "c",
        }
        values = {concept: float(value) for concept, value in (row | own).items()}
        corrected.append(model.predict(sample.picture.path, corrections=values)[0].label == name)
    assert metrics["dotcbm/concept_accuracy"] == pytest.approx(np.mean(right))
    assert metrics["dotcbm/corrected_100_accuracy"] == pytest.approx(np.mean(corrected))
    assert metrics["dotcbm/within_class_auc"] > 0.9
    assert metrics["dotcbm/concept_accuracy"] > 0.95 > metrics["dotcbm/recited_concept_accuracy"]


def test_a_concept_that_no_class_has_as_a_rule_is_explained_with_examples(folder, tmp_path):
    rows = [
        f"train{n}.png,{name},{int(name == 'a')},train,{n % 2}" for name in "abc" for n in (0, 1, 2, 3, 4, 6, 8, 10)
    ]
    (tmp_path / "own.csv").write_text("\n".join(["file,label,a,split,spotted", *rows]))
    assert (
        fit(
            *options(folder),
            "--grounding.model=null",
            "--concept_set.per_image",
            tmp_path / "own.csv",
            "--run_dir",
            tmp_path / "run",
        )
        == 0
    )
    why = conceptlight.load(tmp_path / "run").explain(folder / "images/test/a/test1.png")
    assert {each.name for each in why.concepts} == {"red wing", "long tail", "size: small", "spotted"}
    (spotted,) = (each for each in why.concepts if each.name == "spotted")
    assert (spotted.is_present, spotted.is_own) == (True, False)
    shown = [
        [min(Image.open(each.file).getpixel((9, 9))) > 230 for each in own]
        for own in (spotted.examples, spotted.counterexamples)
    ]
    assert shown == [[True] * 4, [False] * 3]


def test_the_papers_model_learns_from_own_labels_alone(folder, tmp_path):
    shutil.copytree(folder / "images", tmp_path / "images", ignore=shutil.ignore_patterns("*.csv"))
    own = [f"--data.root={tmp_path}/images", f"--concept_set.per_image={folder}/own.csv", "--concepts.min_steps=40"]
    assert fit(*options(folder, *own), "--grounding.enabled=false", "--run_dir", tmp_path / "run") == 0
    assert read_model(tmp_path / "run/model").concept_names == ["spotted", "size: large", "size: small"]
    assert read_metrics(tmp_path / "run")["dotcbm/within_class_auc"] > 0.9


def test_a_plain_list_becomes_a_table_that_is_marked_as_model_labelled(folder, tmp_path, capsys):
    (tmp_path / "list.txt").write_text("red\nblue\ndark\n")
    assert fit(*options(folder), "--concept_set.table", tmp_path / "list.txt", "--run_dir", tmp_path / "run") == 0
    assert "The concept table is model-labelled" in capsys.readouterr().out
    header, *rows = csv.reader((tmp_path / "run/concepts-model-labelled.csv").read_text().splitlines())
    table = read_model(tmp_path / "run/model").dotcbm.class_concepts
    assert [[int(cell) for cell in row[1:]] for row in rows] == table.tolist()
    assert table.any(dim=0).all()
    (answer,) = conceptlight.load(tmp_path / "run").predict(folder / "images/test/a/test0.png")
    assert answer.model_labelled == header[1:] == ["red", "blue", "dark"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,big\ntrain/a/train0.png,yes\ntrain/a/train1.png,no\ntrain/a/none.png,no\n", "line 4: there is no image"),
        ("path,big\ntrain/a/train0.png,yes\ntrain/a/train1.png,no\ntrain/a/train0.png,no\n", "line 4: .* stands twice"),
        ("path,age\ntrain/a/train0.png,37\ntrain/a/train1.png,1\n", "line 2: 'age' is '37'"),
        ("path,big\ntest/a/test0.png,yes\ntest/a/test1.png,no\n", "no training image a value for 'big'"),
        ("path,label\ntrain/a/train0.png,a\ntrain/a/train1.png,a\n", "no column of concepts"),
        (TABLE, "No column of .* names the images"),
    ],
)
def test_a_bad_table_of_images_is_named_with_its_fault(folder, tmp_path, text, message):
    (tmp_path / "own.csv").write_text(text)
    settings = config_of(*options(folder), "--concept_set.per_image", tmp_path / "own.csv").settings
    with pytest.raises(conceptlight.InputError, match=message) as error:
        ConceptInputs.of(settings, settings.data.catalog)
    assert "own.csv" in str(error.value)


def test_cubs_answers_for_each_image(tmp_path):
    path = write_cub(tmp_path) / "CUB_200_2011/attributes/image_attribute_labels.txt"
    path.write_text("100 1 1 3 27.7080\n100 2 0 1 4.2\n101 1 0 4 0 1.509\n101 2 1 2 3.0\n")
    own = ["--data.root", tmp_path, "--concept_set.per_image", path]
    settings = config_of(
        "--config=cub_dotcbm.yaml", "--concept_set.min_classes=0", "--data.calibration_per_class=1", *own
    ).settings
    inputs = ConceptInputs.of(settings, settings.data.catalog)
    assert inputs.concepts.names == ["bill shape: all-purpose", "wing color: dark blue"]
    np.testing.assert_array_equal(inputs.own["train"][:3], [[1, np.nan], [0, 1], [np.nan, np.nan]])


def test_settings_of_the_adapters_are_said_to_have_no_effect(folder, caplog):
    settings = config_of("--config=folder_dotcbm.yaml", f"--data.root={folder}/images", "--concepts.lr=0.1").settings
    Grounded(settings, None).check()
    assert "concepts.lr: no effect" in caplog.text


@pytest.mark.slow
def test_a_resumed_run_on_a_gpu_gives_what_the_cpu_gives(tmp_path, monkeypatch):
    arguments = [*SMALL_GROUNDED_DEMO, "--wandb.mode=disabled"]
    assert fit(*arguments, "--run_dir", tmp_path / "cpu") == 0
    with pretend("cuda"):
        with monkeypatch.context() as patch:
            patch.setattr(Grounded, "train_head", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
            assert fit(*arguments, *on("cuda"), "--run_dir", tmp_path / "gpu") == 130
        assert fit(*arguments, *on("cuda"), "--run_dir", tmp_path / "gpu") == 0
    assert read_metrics(tmp_path / "gpu") == pytest.approx(read_metrics(tmp_path / "cpu"), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("cache", ["true", "false"])
def test_two_processes_fit_what_one_does(folder, marked, tmp_path, cache):
    own = [
        f"--data.keypoints={folder}/marks.csv",
        f"--concept_set.per_image={folder}/own.csv",
        f"--encode.cache={cache}",
    ]
    two = ["--trainer.devices=2", "--trainer.strategy=ddp", "--run_dir", tmp_path]
    run_program(command("fit", *options(folder, *own), *two))
    assert read_metrics(tmp_path).keys() == read_metrics(marked).keys()
    if cache == "true":  # Without it, the training images' tokens are not rounded.
        weights = (load_file(run / "checkpoints/concepts/weights.safetensors") for run in (marked, tmp_path))
        torch.testing.assert_close(
            *({k: v for k, v in each.items() if "head" not in k} for each in weights), atol=1e-3, rtol=1e-3
        )
