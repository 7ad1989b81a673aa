"""`conceptlight.fit`, with a caller's own callbacks and loggers, in this process and from a script."""

import csv
import json
import logging
import os
import random
import signal
import sys
import warnings
from pathlib import Path

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import (
    EarlyStopping,
    GradientAccumulationScheduler,
    LearningRateMonitor,
    ModelCheckpoint,
    StochasticWeightAveraging,
    Timer,
    TQDMProgressBar,
)
from lightning.pytorch.loggers import CSVLogger

import conceptlight
from conceptlight import InputError
from conceptlight_cli import main
from conceptlight_pipelines.launch.users_callbacks import described
from tests.support.helpers import CHECKOUT, SMALL_DEMO, TINY, fit, read_metrics, run_program, small_demo_data
from tests.support.jobs import needs_linux

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

CONFIG = ["demo_qpm.yaml", TINY[1]]
SMALL = {"data.n_classes": 7, "data.train_per_class": 11, "data.held_out_per_class": 7}
SMALL |= {"assign": {"n_features": 6, "n_per_class": 3}, "wandb.mode": "disabled", "report.draw": False}
QUIET = ["--wandb.mode=disabled", "--report.draw=false"]


class Epochs(Callback):
    """Notes each epoch, and presses Ctrl-C at the start of one."""

    def __init__(self):
        self.seen, self.interrupt_at = [], None

    def on_train_epoch_start(self, trainer, module):
        if (module.name, trainer.current_epoch) == self.interrupt_at:
            signal.raise_signal(signal.SIGINT)
        self.seen.append((module.name, trainer.current_epoch))


def columns_of(folder):
    (file,) = Path(folder).rglob("metrics.csv")
    rows = list(csv.DictReader(file.read_text().splitlines()))
    return {key: [float(row[key]) for row in rows if row[key]] for key in rows[0]}


def surroundings():
    log = logging.getLogger("conceptlight")
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("TORCH", "KMP_"))}
    return variables, handlers, log.level, [*log.handlers], random.getstate(), torch.get_rng_state().tolist()


def test_a_call_makes_the_commands_run_and_leaves_the_process_as_it_was():
    assert fit(*SMALL_DEMO, *QUIET, "--run_dir=command") == 0
    before, filters = surroundings(), [*warnings.filters]
    run = conceptlight.fit(CONFIG, SMALL)
    assert (surroundings(), warnings.filters) == (before, filters)
    assert run.metrics == read_metrics(run.path) == read_metrics(Path("command"))
    samples = small_demo_data().catalog.of("test")
    model = run.load()
    answers = model.predict([sample.picture.open() for sample in samples])
    right = [answer.label == model.class_names[sample.label] for answer, sample in zip(answers, samples, strict=True)]
    assert sum(right) / len(right) == pytest.approx(run.metrics["monoqpm/accuracy"])
    assert conceptlight.fit(run.path / "config.yaml") == conceptlight.fit(CONFIG, SMALL) == run

    epochs = Epochs()
    epochs.interrupt_at = ("qpm", 1)
    with pytest.raises(KeyboardInterrupt):
        conceptlight.fit(CONFIG, SMALL, run_dir="stopped", callbacks=[epochs])
    epochs.interrupt_at = None
    assert conceptlight.fit(CONFIG, SMALL, run_dir="stopped", callbacks=epochs).metrics == run.metrics
    assert epochs.seen == [("dense", 0), ("dense", 1), ("qpm", 0), ("qpm", 1)]


def test_lightnings_callbacks_and_loggers_serve_every_stage():
    overrides = SMALL | {"data.validation_share": 0.2, "trainer.log_every_n_steps": 1}
    overrides |= {"dense.epochs": 4, "finetune.epochs": 4}
    stopping, epochs = EarlyStopping("val_loss", min_delta=100, patience=1), Epochs()
    callbacks = [stopping, LearningRateMonitor(), epochs, saving := ModelCheckpoint(monitor="val_accuracy", mode="max")]
    run = conceptlight.fit(CONFIG, overrides, callbacks=callbacks, logger=CSVLogger("logs"))
    assert epochs.seen == [("dense", 0), ("dense", 1), ("qpm", 0), ("qpm", 1)]
    assert torch.load(saving.best_model_path, weights_only=True)["state_dict"].keys() >= {"model.assignment"}
    columns = columns_of("logs")
    assert {key: columns[key][-1] for key in run.metrics} == pytest.approx(run.metrics)
    assert {"assign/objective", "dense/train_loss", "qpm/train_loss", "lr-AdamW"} <= columns.keys()
    assert not (run.path / "wandb").exists()

    stopping.patience = 2
    other = conceptlight.fit(CONFIG, overrides, callbacks=[stopping, epochs])
    assert (other.path != run.path, len(epochs.seen)) == (True, 4 + 6)


@pytest.mark.slow
def test_a_configs_logger_runs_beside_wandb_and_later_commands_do_without_it():
    logger = ["--trainer.logger=CSVLogger", "--trainer.logger.save_dir=logs", "--trainer.callbacks=LearningRateMonitor"]
    assert fit(*SMALL_DEMO, "--report.draw=false", *logger, "--trainer.log_every_n_steps=1", "--run_dir=run") == 0
    assert "lr-AdamW" in columns_of("logs")
    assert len(list(Path("run").glob("wandb/offline-run-*"))) == 1
    assert main(["test", "--run_dir=run"]) == main(["report", "--run_dir=run"]) == 0
    assert len(list(Path("logs").rglob("hparams.yaml"))) == 1


@pytest.mark.parametrize(
    "make",
    [StochasticWeightAveraging, lambda n: Timer({"hours": n}), lambda n: GradientAccumulationScheduler({0: int(n)})],
)
def test_a_callback_with_other_arguments_makes_another_run(make):
    assert described([make(1.0), TQDMProgressBar()]) == described([make(1.0)]) != described([make(2.0)])


def test_a_trial_takes_callbacks_that_need_a_logger_and_keeps_nothing():
    run = conceptlight.fit(CONFIG, SMALL | {"trainer.fast_dev_run": True}, callbacks=LearningRateMonitor(), logger=True)
    with pytest.raises(InputError, match="fast_dev_run"):
        run.load()
    assert list(Path().iterdir()) == []


def test_a_runs_config_needs_trust_also_where_a_mapping_includes_it():
    Path("theirs.yaml").write_text("versions: {}\ntrainer: {callbacks: {class_path: their_file.Theirs}}")
    with pytest.raises(InputError, match="trust_config"):
        conceptlight.fit({"config": "theirs.yaml"})


@pytest.mark.parametrize("kind", [EarlyStopping, ModelCheckpoint])
def test_a_key_that_is_not_logged_gets_the_list_of_those_that_are(kind):
    with pytest.raises(InputError, match=rf"^{kind.__name__} monitors loss,.*dense/train_loss.* train_loss.*$"):
        conceptlight.fit(CONFIG, SMALL, callbacks=[kind(monitor="loss")])


@pytest.mark.parametrize(
    ("arguments", "options", "named"),
    [
        ((3,), {}, "config must"),
        (("demo.yaml",), {}, "demo_qpm.yaml"),
        ((CONFIG, ["--dense.epochs=1"]), {}, "overrides must"),
        ((CONFIG, {"dense.epoch": 1}), {}, "dense.epoch .*'epochs'"),
        (({"method": "dotcbm", "head": {"lr": "fast"}},), {}, "head.lr cannot be 'fast'"),
        ((CONFIG, {"trainer.callbacks": [EarlyStopping("x")]}), {}, "callbacks="),
        ((CONFIG,), {"callbacks": [EarlyStopping]}, "callbacks must"),
        ((CONFIG, SMALL), {"callbacks": EarlyStopping("train_loss", check_on_train_epoch_end=False)}, "never act"),
        ((CONFIG,), {"logger": "csv"}, "logger must"),
    ],
)
def test_a_mistake_raises_before_anything_is_written(arguments, options, named):
    with pytest.raises(InputError, match=named):
        conceptlight.fit(*arguments, **options)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("file", ["callbacks.py", "datamodules/__init__.py"])
def test_a_users_file_that_hides_our_package_is_named(file, monkeypatch, tmp_path):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    name = file.removesuffix(".py").partition("/")[0]
    monkeypatch.delitem(sys.modules, name)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=f"{tmp_path / name}.* hides"):
        conceptlight.fit("demo_qpm.yaml")


def test_an_edited_class_of_a_notebook_starts_another_run():
    def digest(activation):
        cell = f"class Net(torch.nn.Sequential):\n def __init__(self): super().__init__(torch.nn.{activation}())"
        exec(cell, names := {"torch": torch, "__name__": "a_notebook"})
        return conceptlight.io.plugins.source_digest(names["Net"])

    assert digest("ReLU") == digest("ReLU") != digest("GELU")


SCRIPT = """
import json, os
from pathlib import Path
import conceptlight

config, small = json.loads(os.environ["SETTINGS"])
two = small | {"trainer.max_epochs": 1, "trainer.devices": 2}
runs = [] if Path("skipped").exists() else [conceptlight.fit(config, two | {"trainer.devices": 1}, run_dir="skipped")]
try:
    conceptlight.fit(config, two | {"dense.lr": 0.01 + int(os.environ.get("LOCAL_RANK", 0))}, run_dir="refused")
except conceptlight.InputError as error:
    refusal = str(error)
runs.append(conceptlight.fit(config, two))
with open("results.jsonl", "a") as file:
    print(json.dumps([refusal, {str(run.path): run.metrics for run in runs}]), file=file)
"""


@pytest.mark.slow
@needs_linux
def test_a_script_fits_on_one_device_and_on_two_and_catches_that_its_ranks_disagree():
    Path("script.py").write_text(SCRIPT)
    variables = os.environ | {"SETTINGS": json.dumps([CONFIG, SMALL]), "PYTHONPATH": str(CHECKOUT)}
    done = run_program([sys.executable, "script.py"], env=variables)
    assert (done.stdout.count("Run folder"), done.stderr) == (2, "")
    refusal, results = json.loads(Path("results.jsonl").read_text())  # One line: the other ranks have ended by then.
    assert "dense.lr was 0.01 and is" in refusal
    assert [metrics == read_metrics(Path(path)) for path, metrics in results.items()] == [True, True]
