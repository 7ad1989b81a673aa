"""The paper's DOT-CBM through the real command line."""

import json
import os
import shutil
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import conceptlight
from conceptlight import conformal
from conceptlight.encoders.base import ImageEncoder
from conceptlight.serving.model_folder import read_model
from datamodules.synthetic.creatures import Creature
from tests.support.helpers import (
    SMALL_DOTCBM_DEMO,
    TINY_DOTCBM,
    command,
    fit,
    read_metrics,
    run_program,
    small_demo_data,
    wandb_history,
    write_class_folders,
)
from tests.support.tiny_encoders import write_hugging_face_vit, write_sentence_encoder

DEMO = [*SMALL_DOTCBM_DEMO, "--keypoints.images=5", "--localization.transplants=0"]
ADAPTERS = ["--config=folder_dotcbm.yaml", *TINY_DOTCBM, "--grounding.enabled=false"]
QUIET = ["--wandb.mode=disabled"]
TWO_PROCESSES = ["--trainer.devices=2", "--trainer.strategy=ddp"]


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("dotcbm")
    assert fit(*DEMO, "--run_dir", run_dir) == 0
    return run_dir


def assert_model_folder_reproduces_metrics(run_dir):
    """From `model/` alone, one image at a time and with no cache."""
    stored, metrics, catalog = read_model(run_dir / "model"), read_metrics(run_dir), small_demo_data().catalog

    @torch.no_grad()
    def answers(split):
        pixels = [stored.preprocessing(sample.picture.open())[None] for sample in catalog.of(split)]
        outputs = [stored.dotcbm(stored.encoder(image)) for image in pixels]
        return *(torch.cat(field) for field in zip(*outputs, strict=True)), torch.tensor(catalog.labels(split))

    calibration_logits, calibration_features, _, calibration_labels = answers("calibration")
    torch.testing.assert_close(stored.calibration_features, calibration_features, atol=2e-5, rtol=0)
    logits, activations, heatmaps, labels = answers("test")
    truth, hits = catalog.attributes[labels] == 1, []
    for image, concept in zip(*np.nonzero(truth), strict=True):
        row, column = divmod(int(heatmaps[image, concept].argmax()), 4)
        x, y, name = (column + 0.5) / 4, (row + 0.5) / 4, catalog.attribute_names[concept].split()[1]
        boxes = [part.box for part in catalog.of("test")[image].annotation.parts() if part.name == name]
        hits.append(any(left <= x <= right and top <= y <= bottom for left, top, right, bottom in boxes))
    expected = {
        "accuracy": (logits.argmax(dim=1) == labels).float().mean().item(),
        "aps_fuzziness": conformal.evaluate(calibration_logits, calibration_labels, logits, labels).fuzziness,
        "concept_accuracy": np.mean((activations >= 0.5).numpy() == truth),
        "majority_concept_accuracy": np.mean((catalog.attributes.mean(axis=0) > 0.5) == truth),
        "pointing": np.mean(hits),
    }
    assert {key: metrics[f"dotcbm/{key}"] for key in expected} == pytest.approx(expected, abs=1e-3)


def test_the_model_folder_alone_gives_the_metrics(run_dir):
    assert_model_folder_reproduces_metrics(run_dir)


def test_wandb_has_the_curves_and_the_table_of_heatmaps(run_dir):
    rows, metrics = wandb_history(run_dir), read_metrics(run_dir)
    last = {key: value for row in rows for key, value in row.items()}
    assert {key: last[key] for key in metrics} == pytest.approx(metrics)
    curves = ["concepts/train_keypoint_loss", "concepts/train_marginal_error", "dotcbm/pointing", "dotcbm/aps_coverage"]
    assert [sum(key in row for row in rows) for key in curves] == [3, 3, 3, 2]
    steps = [row["trainer/global_step"] for row in rows]
    assert steps == sorted(steps)
    lines = (run_dir / "figures/interventions.csv").read_text().splitlines()[1:]
    curve = [row["interventions/uncertain"] for row in rows if "interventions/uncertain" in row]
    assert curve == [float(line.split(",")[2]) for line in lines]
    assert curve[0] == pytest.approx(metrics["dotcbm/accuracy"])

    (path,) = run_dir.glob("wandb/offline-run-*/files/media/table/dotcbm/heatmaps*.json")
    table = json.loads(path.read_text())
    assert {row[table["columns"].index("concept")] for row in table["data"]} <= {
        *small_demo_data().catalog.attribute_names
    }
    assert len({row[0] for row in table["data"]}) == 6
    for name in ("heatmaps", "interventions"):
        assert np.asarray(Image.open(run_dir / f"figures/{name}.png")).std() > 10


def test_a_second_run_encodes_no_image_and_sees_no_part_that_it_was_not_given(run_dir, tmp_path, monkeypatch, capsys):
    seen, parts = set(), Creature.parts
    monkeypatch.delattr(ImageEncoder, "forward")
    monkeypatch.setattr(Creature, "parts", lambda self: seen.add(self) or parts(self))
    assert fit(*DEMO, *QUIET, "--run_dir", tmp_path) == 0
    assert "all 126 images are in the cache" in capsys.readouterr().out
    assert read_metrics(tmp_path) == read_metrics(run_dir)
    taught = [sample.label for sample in small_demo_data().catalog.of("train") if sample.picture in seen]
    assert len(taught) == len(set(taught)) == 5


@pytest.mark.parametrize("moment", ["concepts 1 2", "dotcbm 1 2"])
def test_an_interrupted_run_ends_as_an_undisturbed_one_even_without_its_cache(run_dir, tmp_path, monkeypatch, moment):
    arguments = [*DEMO, *QUIET, "--run_dir", tmp_path / "run", "--trainer.callbacks+=tests.support.helpers.InterruptAt"]
    monkeypatch.setenv("INTERRUPT_AT", moment)
    assert fit(*arguments) == 130
    monkeypatch.delenv("INTERRUPT_AT")
    assert fit(*arguments, "--encode.cache_dir", tmp_path / "empty") == 0
    assert read_metrics(tmp_path / "run") == pytest.approx(read_metrics(run_dir), abs=1e-4)


@pytest.mark.slow
def test_two_processes_fill_one_cache_and_train_what_one_does(run_dir, tmp_path):
    cache, two = tmp_path / "cache", tmp_path / "two"
    done = run_program(command("fit", *DEMO, *TWO_PROCESSES, "--run_dir", two, "--encode.cache_dir", cache))
    assert "warn" not in done.stderr.lower()
    assert done.stdout.count("They agree with") == 1
    shards = [load_file(path)["keys"] for path in cache.rglob("*.safetensors")]
    # Each rank encodes half. The second has the last 14 training images and the 49 held-out ones, in another precision.
    assert sorted(map(len, shards)) == [14, 49, 63]
    assert len(torch.cat(shards).unique(dim=0)) == 126
    assert_model_folder_reproduces_metrics(two)
    assert {key for row in wandb_history(two) for key in row} >= set(read_metrics(two))

    # 8 images a batch divide evenly, and the demo has no dropout.
    weights = (load_file(run / "checkpoints/head/weights.safetensors") for run in (run_dir, two))
    torch.testing.assert_close(*weights, atol=5e-3, rtol=0)


def test_without_the_cache_training_images_are_augmented(tmp_path, monkeypatch):
    seen, forward = [], ImageEncoder.forward
    monkeypatch.setattr(ImageEncoder, "forward", lambda self, images: seen.extend(images) or forward(self, images))
    assert fit(*DEMO, *QUIET, "--run_dir", tmp_path, "--encode.cache=false", "--encode.cache_dir", tmp_path / "no") == 0
    assert len(torch.stack(seen).unique(dim=0)) > 2 * 126
    assert not (tmp_path / "no").exists()
    assert_model_folder_reproduces_metrics(tmp_path)


def test_the_no_transport_row_has_grad_cam_and_rollout_and_the_shortcut_test_its_figure(tmp_path, capsys):
    switches = ["--bottleneck.transport=false", "--bottleneck.patch_prior=uniform", "--data.shortcut=true"]
    assert fit(*SMALL_DOTCBM_DEMO, *QUIET, *switches, "--run_dir", tmp_path) == 0
    metrics, out = read_metrics(tmp_path), capsys.readouterr().out
    table = out[out.index("rollout") :].splitlines()
    assert table[0].split() == ["rollout", "baseline"]
    keys = [f"dotcbm/{kind}{name}" for kind in ("", "rollout_", "prior_") for name in ("pointing", "map", "miou")]
    assert table[2].split() == ["All", "parts", *(f"{metrics[key]:.2f}" for key in keys)]
    assert max(map(len, table[:-1])) <= 80

    model, data = conceptlight.load(tmp_path), small_demo_data()
    data.shortcut = True
    shifted = data.catalog.of("shifted")
    labels = [each.label for each in model.predict(sample.picture.open() for sample in shifted)]
    right = [label == data.catalog.class_names[sample.label] for label, sample in zip(labels, shifted, strict=True)]
    assert metrics["dotcbm/shifted_accuracy"] == pytest.approx(np.mean(right))
    assert f"DOT-CBM {np.mean(right):.1%}" in out


@pytest.mark.slow
def test_the_demo_at_full_size_with_no_network(tmp_path):
    run_program(
        command("fit", "--config=demo_dotcbm.yaml", "--run_dir", tmp_path), env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )
    metrics = read_metrics(tmp_path)
    assert metrics["dotcbm/accuracy"] >= 0.9
    assert metrics["dotcbm/pointing"] > metrics["dotcbm/prior_pointing"]


class TestOwnImages:
    NAMES = ("$x^2$ <b>", "Sea_Gull", "wren")
    TABLE = "class;$\\red$ wing;long tail\n$x^2$ <b>;yes;no\nsea gull;no;yes\nWREN;yes;yes\n"

    @pytest.fixture
    def root(self, tmp_path):
        root = write_class_folders(tmp_path / "images", self.NAMES, 20)
        (root / "concepts.csv").write_text(self.TABLE)
        return root

    def test_concepts_with_one_embedding_stop_a_new_run_but_not_one_that_has_begun(self, root, tmp_path, capsys):
        (root / "concepts.csv").write_text(self.TABLE.replace("$\\red$ wing;long tail", "翅膀;尾巴"), encoding="utf-8")
        encoder, run = write_sentence_encoder(tmp_path / "text", "mean_tokens"), tmp_path / "run"
        arguments = [*ADAPTERS, *QUIET, "--data.root", root, "--run_dir", run]
        arguments += ["--text_encoder.name", encoder]
        assert fit(*arguments) == 2
        assert "'翅膀' = '尾巴'.\nReword them, or set text_encoder.name" in capsys.readouterr().err
        assert not run.exists()
        with mock.patch("conceptlight_pipelines.dotcbm.adapters.check_text_encoder"):
            assert fit(*arguments) == 0
        assert fit(*arguments) == 0

    def arguments(self, root):
        return [*ADAPTERS, *QUIET, "--data.root", root, "--conformal.alpha=0.3"]

    def test_from_a_folder_to_corrected_predictions_with_the_encoders_gone(self, root, tmp_path, capsys):
        encoders = [
            f"--image_encoder.name={write_hugging_face_vit(tmp_path / 'hub/vit', 'dinov2')}",
            *["--image_encoder.pretrained=true", "--image_encoder.options={}", "--concepts.min_steps=30"],
            f"--text_encoder.name={write_sentence_encoder(tmp_path / 'hub/text', 'mean_tokens')}",
        ]
        capsys.readouterr()
        assert fit(*self.arguments(root), *encoders, "--run_dir", tmp_path / "run") == 0
        out, err = capsys.readouterr()
        assert (err, "no heatmap is drawn" in out) == ("", True)

        shutil.rmtree(tmp_path / "hub")
        model, wren = conceptlight.load(tmp_path / "run/model"), root / "wren/images0.png"
        (plain,), (corrected,) = model.predict(wren), model.predict(wren, corrections={"$\\red$ wing": 0})
        assert (plain.label, corrected.label) == ("wren", "Sea_Gull")
        assert min(plain.concepts.values()) > 0.5
        assert corrected.concepts == plain.concepts | {"$\\red$ wing": 0}

    def test_a_changed_table_is_another_run_and_a_moved_one_is_not(self, root, tmp_path, capsys):
        arguments = [*self.arguments(root), "--run_dir", tmp_path / "run"]
        assert fit(*arguments) == 0
        table = (root / "concepts.csv").rename(tmp_path / "mine.csv")
        assert fit(*arguments, "--concept_set.table", table) == 0
        table.write_text(self.TABLE.replace("WREN;yes", "WREN;0,9"))
        assert fit(*arguments, "--concept_set.table", table) == 2
        assert "the concept table differs" in capsys.readouterr().err

    def test_a_few_own_keypoints(self, root, tmp_path, capsys):
        rows = [f"{name}/images{number}.png,wing,3,4\n" for name in self.NAMES for number in range(6)]
        (root / "points.csv").write_text("".join(["image,part,x,y\n", *rows]))
        keypoints = ["--data.keypoints", root / "points.csv", "--keypoints.images=20"]
        assert fit(*self.arguments(root), *keypoints, "--concepts.min_steps=30", "--run_dir", tmp_path / "run") == 0
        assert "training images have parts. All are used" in capsys.readouterr().err
        assert "dotcbm/pointing_wing" in read_metrics(tmp_path / "run")

    def test_a_trial_keeps_nothing(self, root, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("CONCEPTLIGHT_CACHE", str(tmp_path / "cache"))
        assert fit(*self.arguments(root), "--trainer.fast_dev_run=true") == 0
        assert {each.name for each in tmp_path.iterdir()} == {root.name, "cache"}
        assert [each.name for each in (tmp_path / "cache").iterdir()] == ["images"]  # Their digests, and no features.

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            (["--concept_set.table=none.csv"], "none.csv (No such file or directory). Check concept_set.table"),
            (["--dense.epochs=3"], "It belongs to method qpm"),
            (["--method=qpm"], "It belongs to method dotcbm"),
            (["--method=cbm"], "It takes: qpm, dotcbm"),
            (["--keypoints.images=3"], "data.keypoints"),
            (["--data.image_size=30"], "Try 24 or 32"),
            (["--text_encoder.name=wrods"], "Did you mean 'words'"),
            (["--bottleneck.epsilon=0"], "bottleneck.epsilon must be above 0"),
            (["--bottleneck.patch_prior=atention"], "attention, rollout"),
            (["--bottleneck.activation=printed", "--bottleneck.transport=false"], "needs a plan"),
        ],
    )
    def test_a_mistake_is_told_before_a_run_folder_exists(self, root, tmp_path, capsys, changes, message):
        assert fit(*self.arguments(root), *changes, "--run_dir", tmp_path / "run") == 2
        assert message in capsys.readouterr().err
        assert not (tmp_path / "run").exists()

    def test_without_a_table_the_error_shows_one(self, root, capsys):
        (root / "concepts.csv").unlink()
        assert fit(*self.arguments(root)) == 2
        assert f"there is no {root / 'concepts.csv'}" in capsys.readouterr().err


class TestLoad:
    def test_sets_are_apss_and_no_answer_depends_on_the_others(self, run_dir):
        model, catalog = conceptlight.load(run_dir), small_demo_data().catalog
        images = [sample.picture.open() for sample in catalog.of("test")]
        answers, backwards = model.predict(images, alpha=0.3), model.predict(images[::-1], alpha=0.3)[::-1]
        assert [each.prediction_set for each in answers] == [each.prediction_set for each in backwards]
        truth = [catalog.class_names[label] for label in catalog.labels("test")]
        accuracy = np.mean([each.label == name for each, name in zip(answers, truth, strict=True)])
        assert accuracy == pytest.approx(read_metrics(run_dir)["dotcbm/accuracy"])
        wider = model.predict(images, alpha=0.1)
        assert all(
            a.prediction_set == b.prediction_set[: len(a.prediction_set)] for a, b in zip(answers, wider, strict=True)
        )
        assert 33 < sum(len(each.prediction_set) for each in answers) < sum(len(each.prediction_set) for each in wider)

    def test_mistakes(self, run_dir, tmp_path):
        model, image = conceptlight.load(run_dir), Image.new("RGB", (9, 9))
        with pytest.raises(conceptlight.InputError, match="Did you mean 'gold tail'"):
            model.predict(image, corrections={"gold tails": 1})
        with pytest.raises(conceptlight.InputError, match="must be from 0 to 1"):
            model.predict(image, corrections={"gold tail": 2})
        with pytest.raises(conceptlight.InputError, match="no finished model"):
            conceptlight.load(tmp_path)
        shutil.copytree(run_dir / "model", tmp_path / "model")
        (tmp_path / "model/weights.safetensors").write_bytes(b"cut short")
        with pytest.raises(conceptlight.InputError, match="damaged"):
            conceptlight.load(tmp_path)

    @pytest.mark.slow
    def test_it_does_not_need_lightning(self, run_dir):
        code = "import sys, conceptlight; conceptlight.load(sys.argv[1]); print('lightning' in sys.modules)"
        assert run_program([sys.executable, "-c", code, run_dir]).stdout == "False\n"
