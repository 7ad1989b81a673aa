"""Whole runs through the real command line."""

import itertools
import json
import os
import re
import shutil
from importlib.metadata import version
from types import SimpleNamespace

import pytest
import torch
import yaml
from filelock import FileLock
from safetensors.torch import load_file

from conceptlight import InputError, load
from conceptlight.serving.model_folder import read_model
from tests.support.helpers import (
    SMALL_DEMO,
    TINY,
    assert_model_folder_reproduces_metrics,
    command,
    fit,
    read_metrics,
    run_program,
    small_demo_data,
    wandb_history,
    wandb_records,
    write_class_folders,
    write_image,
)

NO_WANDB = "--wandb.mode=disabled"
INTERRUPTIBLE = "--trainer.callbacks=tests.support.helpers.InterruptAt"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """What a new user gets: a process of its own, no W&B account, and no run folder named."""
    home = tmp_path_factory.mktemp("home")
    environment = {name: value for name, value in os.environ.items() if name not in ("WANDB_MODE", "NETRC")}
    environment |= {"HOME": str(home), "WANDB_CONFIG_DIR": str(home), "WANDB_PROJECT": "from-the-variable"}
    done = run_program(command("fit", *SMALL_DEMO), cwd=home, env=environment)
    (path,) = (home / "runs").iterdir()
    return SimpleNamespace(path=path, stdout=done.stdout, stderr=done.stderr)


def test_metrics_hold_every_model_and_measure(first_run):
    metrics = read_metrics(first_run.path)
    measures = [
        "accuracy",
        "balanced_accuracy",
        "top2_accuracy",
        "top5_accuracy",
        "nll",
        *("set_size_90", "coverage_90", "coherence_90", "thr_coherence", "aps_coherence"),
        *map(
            "_".join,
            itertools.product(("thr", "aps"), ("fuzziness", "ace", "coverage", "set_size", "worst_class_coverage")),
        ),
    ]
    concept_measures = [
        "concepts_per_feature",
        "effective_concepts_per_feature",
        "gt_concept_similarity",
        "mixed_origin_features",
    ]
    expected = [
        *itertools.product(("dense", "qpm", "ward1", "ward2", "monoqpm"), measures),
        *itertools.product(("qpm", "ward1", "ward2", "monoqpm"), concept_measures),
        *itertools.product(("dense", "qpm"), ["sid5"]),
        *itertools.product(["qpm"], ("class_independence", "contrastiveness", "structural_grounding")),
    ]
    assert set(metrics) == set(map("/".join, expected))
    assert metrics["monoqpm/accuracy"] == metrics["ward2/accuracy"] == metrics["qpm/accuracy"]
    assert [metrics[f"ward{splits}/concepts_per_feature"] for splits in (1, 2)] == [2, 3]


def test_the_terminal_shows_the_table_the_folder_and_no_warning(first_run):
    lines, metrics = first_run.stdout.splitlines(), read_metrics(first_run.path)
    for name in ("Dense", "QPM", "Ward1", "Ward2", "MonoQPM"):
        sets, papers = (line.split() for line in lines if re.match(rf"{name} +\d", line))
        assert (sets[1], sets[2], papers[6]) == (
            f"{metrics[f'{name.lower()}/accuracy']:.1%}",
            f"{metrics[f'{name.lower()}/set_size_90']:.2f}",
            f"{metrics[f'{name.lower()}/aps_fuzziness']:.3f}",
        )
    assert lines[-1] == f"Run folder: runs/{first_run.path.name}"
    assert sum("wandb sync" in line for line in lines) == sum("expect the run to take" in line for line in lines) == 1
    assert [line for line in first_run.stderr.splitlines() if line.strip() and "%|" not in line] == []


def test_wandb_has_one_run_with_every_stages_curves_and_the_final_metrics(first_run):
    (run,) = {(r["run"]["run_id"], r["run"]["project"]) for r in wandb_records(first_run.path) if r["type"] == "run"}
    assert run[1] == "from-the-variable"
    rows = wandb_history(first_run.path)
    steps = [row["trainer/global_step"] for row in rows]
    assert steps == sorted(steps)
    assert steps[-1] == 18 + 1 + 18  # two epochs of nine steps in each training stage, and one restart
    curves = {
        "dense": ["dense/train_loss", "dense/train_accuracy", "dense/aps_fuzziness"],
        "finetune": ["qpm/train_loss", "qpm/aps_fuzziness", "monoqpm/aps_fuzziness", "monoqpm/concepts_per_feature"],
    }
    for stage, keys in curves.items():
        for key in keys:
            assert [row[f"{stage}/epoch"] for row in rows if key in row] == [0, 1], key
    assert [row["assign/restart"] for row in rows if "assign/objective" in row] == [1]
    latest = {key: value for row in rows for key, value in row.items()}
    metrics = read_metrics(first_run.path)
    assert {key: latest[key] for key in metrics} == pytest.approx(metrics)


def test_the_model_folder_alone_reproduces_the_metrics(first_run):
    assert_model_folder_reproduces_metrics(first_run.path, small_demo_data())


def test_the_loaded_model_answers_as_the_metrics_say_and_its_concepts_sum_to_the_logit(first_run):
    model, catalog = load(first_run.path), small_demo_data().catalog
    images = [sample.picture.open() for sample in catalog.of("test")]
    answers = model.predict(images)
    right = [
        each.label == catalog.class_names[label] for each, label in zip(answers, catalog.labels("test"), strict=True)
    ]
    assert sum(right) / len(right) == pytest.approx(read_metrics(first_run.path)["monoqpm/accuracy"])
    stored = read_model(first_run.path / "model")
    logits = stored.qpm(stored.preprocessing(images[0])[None]).logits
    assert sum(answers[0].concepts.values()) == pytest.approx(logits.max().item(), abs=1e-4)
    with pytest.raises(InputError, match="Only a DOT-CBM"):
        model.predict(images, corrections={"concept 0": 1})


def test_fine_tuning_moves_the_backbone_and_not_the_head(first_run):
    dense, head, final = (
        load_file(first_run.path / f"{name}.safetensors")
        for name in ("checkpoints/dense/weights", "checkpoints/assign/head", "model/weights")
    )
    assert not torch.equal(dense["backbone.network.conv1.0.weight"], final["backbone.network.conv1.0.weight"])
    assert all(torch.equal(tensor.to(final[name].dtype), final[name]) for name, tensor in head.items())


def test_a_newer_model_format_is_refused(first_run, tmp_path):
    description = json.loads((first_run.path / "model" / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(description | {"format_version": 99}))
    with pytest.raises(InputError, match="newer conceptlight"):
        read_model(tmp_path)


def test_a_runs_own_config_reads_back_and_repeats_no_stage(first_run, capsys):
    config = first_run.path / "config.yaml"
    assert yaml.safe_load(config.read_text())["versions"]["torch"] == version("torch")
    assert fit("--config", config, "--data.num_workers=1") == 0
    assert capsys.readouterr().out.count("done before") == 4
    assert len(list(first_run.path.glob("wandb/offline-run-*"))) == 1


def test_other_settings_or_a_second_job_are_kept_out_of_a_run_folder(first_run, capsys):
    assert fit(*SMALL_DEMO, "--run_dir", first_run.path, "--dense.lr=0.5") == 2
    assert "dense.lr was 0.005 and is 0.5" in capsys.readouterr().err
    with FileLock(first_run.path / ".lock"):
        assert fit(*SMALL_DEMO, "--run_dir", first_run.path) == 2
    assert "Another job" in capsys.readouterr().err


def test_a_run_interrupted_in_each_stage_ends_as_an_undisturbed_one(tmp_path, monkeypatch, capsys):
    arguments = [*SMALL_DEMO, INTERRUPTIBLE, "--data.validation_share=0.2"]
    assert fit(*arguments, "--run_dir=calm", NO_WANDB, "--split.every_n_epochs=0", "--conformal.every_n_epochs=0") == 0
    capsys.readouterr()
    for moment in ("dense 1 5", "qpm 1 5"):
        monkeypatch.setenv("INTERRUPT_AT", moment)
        assert fit(*arguments, "--run_dir=shaken") == 130
    monkeypatch.delenv("INTERRUPT_AT")
    assert fit(*arguments, "--run_dir=shaken") == 0
    assert capsys.readouterr().out.count("epoch 1/2") == 2
    assert read_metrics(tmp_path / "shaken") == read_metrics(tmp_path / "calm")
    assert len({r["run"]["run_id"] for r in wandb_records(tmp_path / "shaken") if r["type"] == "run"}) == 1
    steps = [row["trainer/global_step"] for row in wandb_history(tmp_path / "shaken")]
    assert steps == sorted(steps)


@pytest.mark.parametrize(("n_classes", "n_per_class", "most_features"), [(2, 2, 5), (10, 5, 24)])
def test_a_folder_of_few_classes_just_works(tmp_path, n_classes, n_per_class, most_features):
    names = ["<b>é 50%", *map(str, range(n_classes - 1))]
    root = write_class_folders(tmp_path / "images", names, 6)
    before = sorted(root.rglob("*"))
    assert (
        fit(
            "--config=folder_resnet_qpm.yaml",
            *TINY,
            "--data.root",
            root,
            "--data.image_size=[24,40]",
            "--run_dir=run",
            NO_WANDB,
        )
        == 0
    )
    model = read_model(tmp_path / "run" / "model")
    assert model.class_names == sorted(names)
    assert (model.preprocessing.height, model.preprocessing.width) == (24, 40)
    assert (model.qpm.assignment.sum(dim=1) == n_per_class).all()
    assert model.qpm.assignment.any(dim=0).all()
    assert len(model.qpm.selected) <= most_features
    assert sorted(root.rglob("*")) == before


def test_held_out_images_have_no_influence_on_the_model(tmp_path):
    write_class_folders(tmp_path / "images" / "train", "abcd", 6)
    for number in (3, 5):
        shutil.rmtree(tmp_path / "images" / "test", ignore_errors=True)
        write_class_folders(tmp_path / "images" / "test", "abcd" if number == 3 else "dcba", number)
        assert fit("--config=folder_resnet_qpm.yaml", *TINY, "--data.root=images", NO_WANDB) == 0
    first, second = (tmp_path / "runs").iterdir()  # Other images start a run of their own.
    for name in ("weights.safetensors", "model.json"):
        assert (first / "model" / name).read_bytes() == (second / "model" / name).read_bytes()
    assert read_metrics(first) != read_metrics(second)


def test_changed_images_never_get_the_old_results(tmp_path, capsys):
    write_class_folders(tmp_path / "images", "ab", 5)
    arguments = [
        "--config=folder_resnet_qpm.yaml",
        *TINY,
        "--data.root=images",
        "--run_dir=run",
        "--trainer.max_epochs=1",
        NO_WANDB,
    ]
    assert fit(*arguments) == 0
    assert "needs 9 calibration images and there are 2" in capsys.readouterr().err
    write_image(tmp_path / "images" / "a" / "new.png", 0, 99)
    assert fit(*arguments) == 2
    assert "the images or their labels differ" in capsys.readouterr().err


def test_training_in_bf16_still_calibrates_in_fp32(tmp_path):
    assert fit(*SMALL_DEMO, "--trainer.precision=bf16-mixed", "--trainer.max_steps=2", "--run_dir=run", NO_WANDB) == 0
    assert_model_folder_reproduces_metrics(tmp_path / "run", small_demo_data())


def test_a_trial_runs_every_stage_and_keeps_nothing(tmp_path, capsys):
    assert fit(*SMALL_DEMO, "--trainer.fast_dev_run=true") == 0
    assert "MonoQPM" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == []


def test_a_users_callback_can_monitor_validation_in_every_stage(capsys):
    stopping = [
        "--trainer.callbacks=EarlyStopping",
        "--trainer.callbacks.monitor=val_accuracy",
        "--trainer.callbacks.mode=max",
        "--trainer.callbacks.stopping_threshold=-1",
    ]
    assert fit(*SMALL_DEMO, *stopping, "--data.validation_share=0.2", NO_WANDB) == 0
    output = capsys.readouterr().out
    assert (output.count("epoch 1/2"), output.count("epoch 2/2")) == (2, 0)


def test_lightnings_own_refusals_come_without_a_traceback(capsys):
    assert fit(*SMALL_DEMO, "--trainer.limit_train_batches=0.01", NO_WANDB) == 2
    assert "limit_train_batches" in capsys.readouterr().err


def test_divergence_is_named(capsys):
    assert fit(*SMALL_DEMO, "--dense.lr=1e30", NO_WANDB) == 2
    assert "diverged" in capsys.readouterr().err
