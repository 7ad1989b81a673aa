"""`check-data`, and what `fit` does about the same problems."""

import json
import re
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from conceptlight_cli import main
from tests.support.helpers import TINY, fit, png_header, read_metrics, write_class_folders, write_image
from tests.support.jobs import Fault, Job, needs_linux

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

FOLDER = ["--config=folder_resnet_qpm.yaml", "--data.root=images"]
BRIEF = [*FOLDER, *TINY, "--trainer.max_epochs=1", "--wandb.mode=disabled"]
ROOT = Path("images")


@pytest.fixture(autouse=True)
def images(in_an_empty_folder):
    write_class_folders(ROOT / "train", "abc", 4)
    for label, name in enumerate("abc"):
        for number in range(4, 14):
            write_image(ROOT / "test" / name / f"{number}.png", label, number)


@pytest.fixture
def check(capsys):
    def status_and_report(*args):
        status = main(["check-data", *FOLDER, "--json", *args])
        report = json.loads(capsys.readouterr().out)
        return status, report, {problem["kind"]: problem["items"] for problem in report["problems"]}

    return status_and_report


def damage():
    write_image(cut := ROOT / "train/a/cut.jpg", size=(200, 200))
    cut.write_bytes(cut.read_bytes()[:2000])
    (ROOT / "train/b/empty.png").touch()
    (ROOT / "train/b/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (ROOT / "test/c/gone.png").symlink_to("nowhere")
    return ["cut.jpg (image file is truncated", "empty.png (not an image", "phone.HEIC (not an", "gone.png (No such"]


def test_clean_data_is_counted_as_fit_counts_it(check, capsys):
    status, report, _ = check()
    assert (status, report["classes"], report["problems"]) == (0, ["a", "b", "c"], [])
    assert [report[split] for split in ("train", "calibration", "test")] == [12, 19, 11]
    assert [each["calibration"] + each["test"] for each in report["per_class"].values()] == [10] * 3
    assert sorted(path.name for path in Path().iterdir()) == ["images"]
    assert "images/train (train), images/test (test)" in report["reading"]
    assert fit(*BRIEF) == 0
    assert re.search(r"(?s)images/test \(test\).*12 train.*19 calibration.*11 test", capsys.readouterr().out)


def test_every_problem_is_reported_although_fit_could_not_run(check, capsys):
    damaged = damage()
    write_image(ROOT / "test/only-held-out/1.png", 7)
    write_image(ROOT / "train/A/1.png", 8)
    (ROOT / "train/a/notes.txt").write_text("notes")
    Image.open(ROOT / "train/a/train0.png").save(ROOT / "test/b/copy.bmp")
    status, report, found = check("--conformal.alpha=0.01", "--data.trust_classes=true")
    assert (status, report["train"]) == (1, 16)
    assert [name in item for name, item in zip(damaged, found.pop("unreadable"), strict=True)] == [True] * 4
    (copies,) = found.pop("image_in_two_splits")
    assert copies.startswith("images/train/a/train0.png (train) = images/test/b/copy.bmp")
    assert found == {
        "image_in_two_classes": ["images/train/a/train0.png (train) = images/test/b/copy.bmp (left out)"],
        "class_missing_from_train": ["only-held-out"],
        "class_missing_from_test": ["A"],
        "class_too_small": ["only-held-out"],
        "similar_class_names": ["'A' and 'a'"],
        "not_an_image": ["images/train/a/notes.txt"],
        "too_few_to_calibrate": [],
    }
    assert main(["check-data", *FOLDER, "--preview", "--data.trust_classes=true"]) == 1
    text = capsys.readouterr().out
    assert all(name in text for name in [*damaged, "5 classes", "fit cannot run"])


def test_the_preview_shows_each_classes_pixels(capsys):
    colours = {"a": (250, 10, 10), "b": (10, 250, 10), "c": (10, 10, 250)}
    for name, colour in colours.items():
        Image.new("RGB", (30, 10), colour).save(ROOT / "train" / name / "0.png")
    assert main(["check-data", *FOLDER, "--preview=sheet.png"]) == 0
    sheet = np.asarray(Image.open("sheet.png").convert("RGB"))
    assert min((sheet == colour).all(axis=2).sum() for colour in colours.values()) > 128 * 128


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--data.root=nowhere", "no folder nowhere"),
        ("--data.classes=1", "only one class"),
        (r"--data.group=(\d)\.png", "two splits"),
        ("--assign.n_features=2", "assign.n_features"),
        ("--data.class_weights={d: 2}", "no class 'd'"),
    ],
)
def test_whatever_would_stop_fit_is_a_report_with_status_one(check, option, words):
    status, report, _ = check(option)
    assert (status, report["problems"][0]["fatal"]) == (1, True)
    assert words in report["problems"][0]["message"]


def test_the_keys_that_a_message_names_settle_the_reading(check):
    files = sorted(ROOT.glob("*/*/*.png"))
    rows = [f"{file.relative_to(ROOT)},{file.parent.name},{'xy'[n % 2]},{n % 3}" for n, file in enumerate(files)]
    (ROOT / "labels.csv").write_text("\n".join(["photo,kind,site,part", *rows]))
    assert "--data.columns.label 'site'" in check()[1]["problems"][0]["message"]
    options = ["--data.columns.label=site", "--data.columns.split=part", "--data.splits={0: train, 1: train, 2: test}"]
    status, report, _ = check(*options)
    assert (status, report["classes"], report["train"]) == (0, ["x", "y"], 28)
    assert check("--data.labels=false")[1]["classes"] == ["a", "b", "c"]


def test_if_no_image_can_be_read_the_cause_is_given_once(check):
    for file in ROOT.glob("*/*/*.png"):
        file.write_text("version https://git-lfs")
    for options in ([], ["--data.skip_unreadable=true"]):
        message = check(*options)[1]["problems"][0]["message"]
        assert (message.count(".png"), "git lfs" in message, "skip" in message) == (1, True, False)


def test_fit_names_all_damaged_images_and_skips_them_only_if_told(capsys):
    assert fit(*BRIEF, "--run_dir=clean") == 0
    damaged = damage()
    capsys.readouterr()
    assert fit(*BRIEF, "--run_dir=run") == 2
    error = capsys.readouterr().err
    assert all(name in error for name in [*damaged, "--data.skip_unreadable"])
    assert not Path("run").exists()
    assert fit(*BRIEF, "--run_dir=run", "--data.skip_unreadable=true") == 0
    assert "Unreadable images left out: 4" in capsys.readouterr().out
    assert read_metrics(Path("run")) == read_metrics(Path("clean")) | {"data/skipped_images": 4}
    assert all(name in Path("run/skipped-images.txt").read_text() for name in damaged)


def test_fit_warns_of_a_copy_in_two_splits(capsys):
    shutil.copy(ROOT / "train/a/train0.png", ROOT / "test/a/copy.png")
    assert fit(*BRIEF) == 0
    assert "train0.png (train) = images/test/a/copy.png" in capsys.readouterr().err


LAUGHS = "a0: &a0 [x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        pytest.param("#" * 2_000_000, "longer than", id="long"),
        pytest.param("data: " + "[" * 200_000, "nested more than", id="deep"),
        pytest.param(LAUGHS, "stands for more than", id="aliases"),
        pytest.param("data: [&a " + "x" * 20_000 + ", *a" * 2000 + "]", "stands for more than", id="long aliases"),
        pytest.param("data: &itself [*itself]", "stands for more than", id="endless"),
    ],
)
def test_an_excessive_config_is_refused_before_it_is_built(content, words, capsys):
    Path("mine.yaml").write_text(content)
    assert fit("--config=mine.yaml") == 2
    assert f"mine.yaml {'is ' * ('stands' not in words)}{words}" in capsys.readouterr().err
    assert fit(*FOLDER, "--data.classes", content) == 2
    assert words in capsys.readouterr().err


def cap_memory():
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (700 << 20),) * 2)


@needs_linux
@pytest.mark.slow
def test_what_is_excessive_is_refused_under_a_memory_cap():
    def error(*arguments):
        job = Job(*arguments, faults=[Fault("conceptlight_pipelines.config.sources:_find", cap_memory)]).wait()
        assert job.statuses == [2], job.errors
        return job.errors

    Path("mine.yaml").write_text(LAUGHS)
    assert "stands for more than" in error("--config=mine.yaml")
    (ROOT / "train/a/bomb.png").write_bytes(png_header(21_000, 21_000))
    assert re.search("bomb.png .*limit", error(*BRIEF))
    (ROOT / "train/a/loop").symlink_to("..")
    assert "loop is a link" in error(*BRIEF)


def test_a_huge_concept_table_is_refused_before_the_images_are_read(capsys):
    (ROOT / "train/a/broken.png").touch()
    with (ROOT / "concepts.csv").open("wb") as file:
        file.truncate(100_000_000)
    assert main(["check-data", "--config=folder_dotcbm.yaml", "--data.root=images"]) == 1
    report = capsys.readouterr().out
    assert "concepts.csv has 100 MB" in report
    assert "broken.png" not in report
