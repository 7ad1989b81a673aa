"""`load`, `predict`, `explain`, `calibrate` and `export`, for QPM, MonoQPM and DOT-CBM."""

import csv
import io
import json
import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from conceptlight import InputError, load
from conceptlight.qpm.concept_tags import concept_tags
from conceptlight.runs.run_state import config_of
from conceptlight.serving.model_folder import read_model
from conceptlight_cli import main
from tests.support.helpers import CHECKOUT, TINY, TINY_DOTCBM, fit, read_metrics, run_program
from tests.support.tiny_encoders import write_hugging_face_vit

NAMES = ["$x$", "50%_x", "<b>", "=1+1", "a, b", "crow", "dove"]
CONCEPTS = ["long tail", "red=ish", "$wing$", "beak"]

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def write_images(root, numbers, labels=range(7)):
    """The classes overlap, so that sets have several members."""
    for label in labels:
        for number in numbers:
            rng = np.random.default_rng([label, number])
            colour = np.random.default_rng(label).integers(60, 196, 3) + rng.normal(0, 20, 3)
            pixels = (colour + rng.normal(0, 25, (30, 36, 3))).clip(0, 255).astype(np.uint8)
            (root / NAMES[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / NAMES[label] / f"{number}.png")
    return root


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("using")
    root = folder / "images"
    write_images(root / "train", range(12)), write_images(root / "test", range(12, 24))
    with (root / "concepts.csv").open("w", newline="") as file:
        rows = [[name, *f"{label + 1:04b}"] for label, name in enumerate(NAMES)]
        csv.writer(file).writerows([["class", *CONCEPTS], *rows])
    shared = ["--data.root", root, "--wandb.mode=disabled"]
    small = ["--assign.n_features=5", "--assign.n_per_class=3"]
    assert fit("--config", "folder_resnet_qpm.yaml", *TINY, *shared, *small, "--run_dir", folder / "qpm") == 0
    encoder = write_hugging_face_vit(folder / "encoder", "dinov2")
    own = folder / "encoder.yaml"
    own.write_text(f"image_encoder: {{name: {encoder}, pretrained: true, options: {{}}}}")
    tiny = (CHECKOUT / TINY_DOTCBM[1]).read_text().replace("  options: {patch_size: 8, embed_dim: 24, depth: 2}\n", "")
    (folder / "tiny.yaml").write_text(tiny)
    configs = ["--config", "folder_dotcbm.yaml", "--config", folder / "tiny.yaml", "--config", own]
    assert fit(*configs, *shared, "--run_dir", folder / "dotcbm") == 0
    shutil.rmtree(encoder)
    return folder


@pytest.fixture(params=["qpm", "monoqpm", "dotcbm"])
def case(request, runs):
    name, files = request.param, sorted((runs / "images" / "test").glob("*/*.png"))
    run = runs / name.removeprefix("mono")
    options = ["--run_dir", str(run), "--model", name]
    return SimpleNamespace(name=name, run=run, files=files, options=options, model=load(run, model=name))


def command(capsys, *args, status=0):
    assert main(list(map(str, args))) == status
    return capsys.readouterr()


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def plain_answers(case, files):
    stored = read_model(case.run / "model").as_model(case.name)
    pixels = torch.stack([stored.preprocessing(Image.open(file)) for file in files])
    with torch.no_grad():
        features, maps, _ = stored.look(pixels)
        return SimpleNamespace(pixels=pixels, features=features, maps=maps, logits=stored.logits(features))


class TestPredict:
    def test_it_reproduces_the_accuracy_of_the_metrics(self, case, runs, capsys):
        from datamodules import ImageFolderDataModule

        share = config_of(case.run)["data"]["init_args"]["calibration_share"]
        data = ImageFolderDataModule(root=runs / "images", calibration_share=share, seed=0)
        files = [each.picture.path for each in data.catalog.of("test")]
        rows = json_lines(command(capsys, "predict", *case.options, *files, "--json").out)
        n_right = sum(row["label"] == Path(row["path"]).parent.name for row in rows)
        assert np.float32(n_right / len(files)) == np.float32(read_metrics(case.run)[f"{case.name}/accuracy"])

    def test_an_answer_depends_on_the_pixels_alone(self, case):
        files = case.files[::4]
        arrays = np.stack([np.asarray(Image.open(file)) for file in files])
        tensors = torch.from_numpy(arrays).permute(0, 3, 1, 2)
        renamed = [shutil.copy(file, f"{number}.other") for number, file in enumerate(files)]

        def answers(images, **options):
            return [(each.label, each.prediction_set) for each in case.model.predict(images, 0.3, **options)]

        expected = answers(files)
        for images in (renamed, map(Image.open, files), arrays, list(arrays / 255), tensors, tensors / 255):
            assert answers(images, batch_size=5) == expected
        assert answers(tensors[0]) == answers(arrays[0]) == answers(str(files[0])) == expected[:1]

    def test_a_stream_reads_one_batch_at_a_time(self, case):
        remaining = iter(case.files)
        next(case.model.stream(remaining, batch_size=4))
        assert len(list(remaining)) == len(case.files) - 4

    def test_a_copy_of_the_model_needs_nothing_else(self, runs, tmp_path):
        image = shutil.copy(runs / "images/test/crow/12.png", tmp_path)
        code = (
            "import sys; sys.modules['wandb'] = None  # As if it were not installed. Otherwise timm imports it.\n"
            "import conceptlight\n"
            "for kind in ('qpm', 'dotcbm'):\n"
            "    answer = conceptlight.load(kind).predict('12.png')[0]\n"
            "    print(answer.label, answer.prediction_set)\n"
            "print({'lightning'} & set(sys.modules))"
        )
        expected = []
        for kind in ("qpm", "dotcbm"):
            shutil.copytree(runs / kind / "model", kind)
            assert not [each for each in Path(kind).iterdir() if str(runs).encode() in each.read_bytes()]
            answer = load(runs / kind).predict(image)[0]
            expected.append(f"{answer.label} {answer.prediction_set}")
        offline = os.environ | {"HF_HOME": str(tmp_path / "none"), "HF_HUB_OFFLINE": "1", "PYTHONPATH": str(CHECKOUT)}
        away = runs.rename(runs.with_name("away"))
        try:
            assert run_program([sys.executable, "-c", code], env=offline).stdout.splitlines() == [*expected, "set()"]
        finally:
            away.rename(runs)

    @pytest.mark.parametrize("form", [[], ["--json"], ["--csv"]])
    def test_an_unreadable_image_gets_a_row_and_the_rest_their_answers(self, runs, capsys, form):
        folder = write_images(Path("new"), range(2), [3, 4])
        (folder / "=1+1/0_broken.jpg").write_bytes(b"no image")
        (folder / "notes.txt").write_text("not one either")
        output = command(capsys, "predict", "--run_dir", runs / "qpm", folder, "missing.png", *form, status=1)
        assert "2 of 6 images" in output.err
        assert "notes.txt" in output.err
        if not form:
            assert ["error" in line for line in output.out.splitlines()] == [0, 0, 1, 0, 0, 0, 1]
            return
        rows = json_lines(output.out) if form == ["--json"] else list(csv.DictReader(io.StringIO(output.out)))
        assert [bool(row.get("error")) for row in rows] == [False, True, False, False, False, True]
        answers = load(runs / "qpm").predict([row["path"] for row in rows if not row.get("error")])
        sets = [row["prediction_set"] for row in rows if not row.get("error")]
        assert [json.loads(each) if form == ["--csv"] else each for each in sets] == [a.prediction_set for a in answers]
        if form == ["--csv"]:
            assert not [cell for row in rows for cell in row.values() if cell.startswith("=")]

    def test_the_table_aligns_paths_with_wide_letters(self, runs, capsys):
        files = [shutil.copy(runs / "images/test/crow/12.png", name) for name in ("小鳥.png", "bird.png")]
        _, wide, narrow = command(capsys, "predict", "--run_dir", runs / "qpm", *files).out.splitlines()
        assert wide.replace("小鳥", "bird") == narrow

    def test_too_small_an_alpha_says_how_many_images_it_needs(self, runs, capsys):
        image = runs / "images/test/crow/12.png"
        output = command(capsys, "predict", "--run_dir", runs / "qpm", image, "--alpha=0.001", "--json")
        assert output.err.count("999 calibration images") == 1
        assert sorted(json.loads(output.out)["prediction_set"]) == NAMES

    @pytest.mark.parametrize(
        ("kind", "args", "words"),
        [
            ("qpm", ["predict", "--alpha=1"], "--alpha must be"),
            ("qpm", ["predict", "--alpha=nan"], "--alpha must be"),
            ("qpm", ["predict", "--model=dotcbm"], "holds: qpm, monoqpm"),
            ("qpm", ["predict", "--calibration=3"], "no calibration 3"),
            ("qpm", ["predict", "--device=abacus"], "'abacus' cannot be used"),
            ("qpm", ["explain", "--versus=crw"], "Did you mean 'crow'"),
            ("qpm", ["explain", "--set=beak=0"], "Only a DOT-CBM"),
            ("dotcbm", ["explain", "--set=long tale=0"], "Did you mean 'long tail'"),
            ("dotcbm", ["explain", "--set=beak=2"], "from 0 to 1"),
            ("dotcbm", ["explain", "--set=beak"], "Write it as"),
            ("qmp", ["predict"], "Did you mean 'qpm'"),
        ],
    )
    def test_a_mistake_gets_a_short_error(self, runs, capsys, kind, args, words):
        output = command(capsys, *args, "--run_dir", runs / kind, runs / "images/test/crow/12.png", status=2)
        assert words in output.err
        assert not output.out

    @pytest.mark.parametrize("image", [np.zeros((8, 8, 5)), torch.randn(3, 8, 8), np.full((8, 8), 300), 7, b"bytes"])
    def test_what_is_no_image_is_refused(self, runs, image):
        with pytest.raises(InputError, match="must be"):
            load(runs / "qpm").predict(image)

    def test_a_half_copied_jpeg_and_a_folder_are_no_images(self, runs):
        model = load(runs / "qpm")
        Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save("a.jpg")
        whole = Path("a.jpg").read_bytes()
        Path("zeros.jpg").write_bytes(whole[:1500].ljust(len(whole), b"\0"))
        Path("short.jpg").write_bytes(whole[:1500])
        for image, words in [
            ("zeros.jpg", "filled with zeros"),
            (Image.open("short.jpg"), "truncated"),
            (".", "folder"),
        ]:
            with pytest.raises(InputError, match=words):
                model.predict(image)


class TestExplain:
    def test_a_qpms_heatmaps_are_the_maps_behind_its_shares(self, runs):
        why, weights = (
            load(runs / "qpm").explain(runs / "images/test/crow/12.png"),
            load_file(runs / "qpm/model/weights.safetensors"),
        )
        own = weights["assignment"][NAMES.index(why.label)]
        means = sorted(each.heatmap.mean() for each in why.concepts)
        shares = np.array([each.share for each in why.concepts])
        options = weights["feature_mean"][own].numpy() + weights["feature_std"][own].numpy() * shares[:, None]
        assert all(np.isclose(options, mean, atol=1e-5).any() for mean in means)

    def test_examples_are_of_the_concepts_classes_and_stay_in_the_run(self, case):
        why, concepts = (
            case.model.explain(case.files[0]),
            read_model(case.run / "model").as_model(case.name).concept_list(),
        )
        for reason in (each for each in why.concepts if each.is_own):
            classes = {
                NAMES[label] for each in concepts if each.name in reason.name.split(" / ") for label in each.classes
            }
            assert {each.class_name for each in reason.examples} <= classes
            assert {each.class_name for each in reason.counterexamples}.isdisjoint(classes)
        assert max(len(each.examples) for each in why.concepts) == 4
        shown = [each for reason in why.concepts for each in (*reason.examples, *reason.counterexamples)]
        assert {each.file.parent for each in shown} == {case.run / "examples"}
        alone = load(shutil.copytree(case.run / "model", "model"), model=case.name).explain(case.files[0])
        assert not any(each.examples for each in alone.concepts)
        assert Image.open(io.BytesIO(alone._repr_png_())).height < Image.open(io.BytesIO(why._repr_png_())).height

    def test_the_command_writes_a_picture_and_json_and_replaces_nothing(self, case, capsys):
        twins = [file for file in case.files if file.name == "12.png"][:2]
        rows = json_lines(command(capsys, "explain", *case.options, *twins, "missing.png", "--json", status=1).out)
        assert [row.get("picture") for row in rows] == ["explanations/12.png", "explanations/12-2.png", None]
        stored = json.loads(Path("explanations/12-2.json").read_text())
        assert Path(rows[1]["path"]).match(stored["path"])
        for each in (stored, rows[1]):
            del each["path"]
            for example in (
                example for own in each["concepts"] for example in own["examples"] + own["counterexamples"]
            ):
                example["file"] = Path(example["file"]).name
        assert stored == rows[1]
        assert Image.open(rows[0]["picture"]).width > 1000

    def test_a_correction_changes_the_answer_to_the_class_that_it_describes(self, runs, capsys):
        image = runs / "images/test/crow/12.png"
        before = load(runs / "dotcbm").predict(image)[0].label
        corrections = [f"--set={name}={value}" for name, value in zip(CONCEPTS, "0001", strict=True)]
        output = command(capsys, "explain", "--run_dir", runs / "dotcbm", image, *corrections)
        first, second, *_ = output.out.splitlines()
        assert first.startswith(f"{image}: {NAMES[0]}: beak. ")
        assert second == f"  without the corrections: {before}"
        assert "no guarantee" in output.err

    def test_a_users_names_show_everywhere(self, runs, capsys):
        run, image = shutil.copytree(runs / "qpm", Path("run")), runs / "images/test/crow/12.png"
        file, tags = run / "model/concept_names.csv", concept_tags(read_model(run / "model").concepts)
        assert file.read_text().split() == ["concept,name", *(f"{tag}," for tag in tags)]
        rows = "".join(f'{tag.upper()};"<i>spot, {tag}"\r\n' for tag in tags)
        file.write_text(f"Concept;Name\r\n{rows}", encoding="utf-16", newline="")
        assert all(name.startswith("<i>spot, ") for name in load(run).predict(image)[0].concepts)
        blank = (classes := run / "model/class_names.csv").read_text()
        classes.write_text(re.sub(r",\n", lambda row: f",Kind {row.start()}\n", blank))
        shown, label = load(run).display_names, load(run).predict(image)[0].label
        assert (list(shown), {name[:5] for name in shown.values()}) == (NAMES, {"Kind "})
        said = command(capsys, "explain", "--run_dir", run, image, "--versus", shown["dove"]).out
        assert said.startswith(f"{image}: {shown[label]}")
        assert "<i>spot, " in said
        assert json.loads(Path("explanations/12.json").read_text())["label"] == label in NAMES
        assert shown[label] in command(capsys, "predict", "--run_dir", run, image).out
        assert "Kind" not in command(capsys, "predict", "--run_dir", run, image, "--csv").out
        command(capsys, "report", "--run_dir", run)
        assert all(each in (run / "report.html").read_text() for each in (f"&lt;i&gt;spot, {tags[0]}", *shown.values()))

        file.write_text("concept,name\n" + "".join(f"{tag},same\n" for tag in tags))
        assert len(load(run).predict(image)[0].concepts) == 3
        mistakes = {f"{tags[0]}zz,x": "line 2.*no concept", f"{tags[0]},a,b": "quotes", "0,a\n0,b": "twice"}
        for rows, words in mistakes.items():
            file.write_text(f"concept,name\n{rows}\n")
            with pytest.raises(InputError, match=words):
                load(run)


class TestCalibrate:
    @pytest.mark.parametrize("kind", ["qpm", "dotcbm"])
    def test_new_images_take_over_and_the_old_calibration_stays(self, runs, capsys, kind):
        run, new = shutil.copytree(runs / kind, Path("run")), write_images(Path("new"), range(100, 106))
        files = sorted(new.glob("*/*.png"))
        before = load(run).predict(files, 0.3, score="thr", allow_empty=True)
        shutil.copy(runs / "images/train/crow/3.png", new / "crow/renamed.png")
        output = command(capsys, "calibrate", "--run_dir", run, "--data.root", new)
        assert re.search("1 images .*trained on: renamed.png", output.err)
        assert "42 images" in output.out

        after = load(run).predict(files, 0.3, score="thr", allow_empty=True)
        n_covered = sum(file.parent.name in each.prediction_set for file, each in zip(files, after, strict=True))
        assert n_covered in (30, 31)  # ceil(43 x 0.7), less the one on the threshold if rounding puts it outside.
        assert load(run, calibration=0).predict(files, 0.3, score="thr", allow_empty=True) == before != after
        assert "calibration 1 holds" in command(capsys, "test", "--run_dir", run, "--data.root", new, status=2).err
        assert "RAPS, class-conditional" in command(capsys, "test", "--run_dir", run, "--calibration=0").out

    def test_it_says_what_the_new_images_lack(self, runs, capsys):
        model, new = shutil.copytree(runs / "qpm/model", Path("handed")), write_images(Path("new"), [100], range(6))
        Path("study").mkdir()  # Not a run's.
        (new / "crow/broken.jpg").write_bytes(b"no image")
        output = command(capsys, "calibrate", "--run_dir", model, "--data.root", new, "--data.skip_unreadable", "true")
        assert all(words in output.err for words in ("at least 9 calibration images", "No image is of dove"))

    def test_mistakes_leave_the_calibration_alone(self, runs, capsys):
        run, new = shutil.copytree(runs / "qpm", Path("run")), write_images(Path("new"), range(100, 102))
        (new / "crow").rename(new / "crows")
        for root, words in {
            new: "Did you mean 'crow'",
            runs / "images/train": "trained on",
            "nowhere": "no folder",
        }.items():
            assert words in command(capsys, "calibrate", "--run_dir", run, "--data.root", root, status=2).err
        assert not list(run.glob("model/calibrations/*.safetensors"))


def test_onnxruntime_gives_torchs_outputs_and_the_example_the_same_sets(case, capsys):
    command(capsys, "export", *case.options, "--out", "out", "--alpha", 0.3)
    session, about = onnxruntime.InferenceSession("out/model.onnx"), json.loads(Path("out/export.json").read_text())
    for files in (case.files[:1], case.files[::5]):
        plain = plain_answers(case, files)
        logits, concepts, maps = session.run(["logits", "concepts", "maps"], {"images": plain.pixels.numpy()})
        np.testing.assert_allclose(logits, plain.logits, atol=1e-3)
        np.testing.assert_allclose(maps, plain.maps, atol=1e-3)
        if case.name == "dotcbm":
            np.testing.assert_allclose(concepts, plain.features, atol=1e-3)
    if case.name != "dotcbm":  # Equation 9: a class sums, over its features, the best of the concepts that it owns.
        for label in range(len(NAMES)):
            owned = [(each["map"], column) for column, each in enumerate(about["concepts"]) if label in each["classes"]]
            best = [concepts[:, [c for f, c in owned if f == feature]].max(axis=1) for feature in dict(owned)]
            np.testing.assert_allclose(sum(best), logits[:, label], atol=1e-3)
    parts = {None, 0, 1, 2} if case.name == "dotcbm" else {None}
    assert (about["display_names"], {each["part"] for each in about["concepts"]}) == (NAMES, parts)
    assert str(CHECKOUT).encode() not in Path("out/model.onnx").read_bytes()

    alone = "import runpy, sys; sys.modules.update(torch=None, conceptlight=None)\n"
    alone += "runpy.run_path('out/predict.py', run_name='__main__')"
    # A calibration image may lie exactly on the threshold, where rounding decides.
    fresh = sorted(write_images(Path("fresh").absolute(), range(24, 30)).glob("*/*.png"))
    for score in ("aps", "thr", "raps"):
        done = run_program([sys.executable, "-c", alone, *fresh, "--alpha=0.3", f"--score={score}"])
        expected = case.model.predict(fresh, 0.3, score=score)
        assert [(row["label"], row["prediction_set"]) for row in json_lines(done.stdout)] == [
            (each.label, each.prediction_set) for each in expected
        ]
