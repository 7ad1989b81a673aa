"""Parsing, and the answers to bad input."""

import os
import re
import sys
from operator import attrgetter
from pathlib import Path

import pytest
import torch
import wandb
import yaml

from callbacks.wandb_logging import WandbSettings
from conceptlight import InputError
from conceptlight.qpm.assigning import AssignSettings
from conceptlight_pipelines.config.sources import shipped_configs
from conceptlight_pipelines.launch.hardware import native_precision
from datamodules import Augmentation
from tests.support.helpers import CHECKOUT, SMALL_DEMO, config_of, fit, run_program, write_class_folders

STOPPING = ["--trainer.callbacks=EarlyStopping", "--trainer.callbacks.monitor=val_loss"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config=folder_qpm.yaml"], "Pass --data.root DIR"),
        (["--config=folder_qpm.yaml", "--data.root=nowhere"], "no folder nowhere. Point --data.root"),
        (["--config=cub_qpm.yaml", "--data.root=nowhere"], "CUB-200-2011 is not in nowhere"),
        (["--config=cubcars_qpm.yaml", "--data.root=x"], "Pass --data.first.root and --data.second.root"),
        (["--config=cubcars_qpm.yaml", "--data.second.rot=x"], "data.second.rot is not .* Did you mean 'root'"),
        (["--config=demo.yaml"], "Did you mean 'demo_qpm.yaml'"),
        ([*SMALL_DEMO, "--dense.epoch=3"], "dense.epoch is not a setting. Did you mean 'epochs'"),
        ([*SMALL_DEMO, "--data.augmentation.flop=true"], "data.augmentation.flop is not"),
        ([*SMALL_DEMO, "--dense.epochs=many"], "dense.epochs cannot be 'many'. It takes: int"),
        ([*SMALL_DEMO, "--data.image_size=64x64"], r"data.image_size cannot be '64x64'. It takes: int, tuple"),
        ([*SMALL_DEMO, "--finetune.epochs=0"], "finetune.epochs must be at least 1"),
        ([*SMALL_DEMO, "--conformal.alpha=10"], "conformal.alpha must be above 0 and below 1"),
        ([*SMALL_DEMO, "--assign.n_features=4"], "at most 4 classes apart.*Raise assign.n_features to at least 5"),
        ([*SMALL_DEMO, "--assign.n_features=25"], "only 24 features"),
        ([*SMALL_DEMO, "--data.classes=1"], "only one class"),
        ([*SMALL_DEMO, "--data.held_out_per_class=0"], "no images to calibrate on"),
        (["--config=cub_qpm.yaml", "--data.root=x", "--data.calibration_share=0.5"], "no effect beside"),
        ([*SMALL_DEMO, "--ckpt_path=last.ckpt"], "--run_dir"),
        ([*SMALL_DEMO, "--trainer.logger=false", "--wandb.project=mine"], r"wandb\.\* has no effect"),
        ([*SMALL_DEMO, "--trainer.logger=CSVLogger"], "CSVLogger needs trainer.logger.save_dir.*name, version"),
        ([*SMALL_DEMO, "--trainer.callbacks=EarlyStopping"], "needs trainer.callbacks.monitor.*min_delta, patience"),
        ([*SMALL_DEMO, *STOPPING, "--trainer.callbacks.patients=2"], "patients is not .* Did you mean 'patience'"),
        ([*SMALL_DEMO, *STOPPING], "val_loss.*data.validation_share.*train_loss"),
        ([*SMALL_DEMO, "--trainer.callbacks=LearningRateMonitor", "--wandb.mode=disabled"], "--trainer.logger"),
        ([*SMALL_DEMO, STOPPING[0], "--trainer.callbacks+=Timer"], "EarlyStopping needs trainer.callbacks.monitor"),
        ([*SMALL_DEMO, "--trainer.callbacks=EarlyStoping"], "Did you mean 'EarlyStopping'"),
        ([*SMALL_DEMO, "--trainer.logger=csv"], "loggers has no class csv"),
        ([*SMALL_DEMO, "--split.others=KMeansSplitter"], r"--split.others\+="),
        ([*SMALL_DEMO, "--wandb.mode=off"], "cannot be 'off'. It takes: online, offline, disabled, null"),
        ([*SMALL_DEMO, "--wandb.project=a: b", "--dense.epochs=x"], "dense.epochs cannot be 'x'"),
        ([*SMALL_DEMO, "--bottleneck.hidden=8"], "method dotcbm"),
        ([*SMALL_DEMO, "--wandb.project=7", "--dense.optimizer=adam"], "dense.optimizer cannot be 'adam'.*adamw"),
        ([*SMALL_DEMO, "--trainer.devices=2", "--trainer.strategy=ddp_spawn"], "--trainer.strategy ddp"),
        ([*SMALL_DEMO, "--trainer.devices=2", "--trainer.strategy=ddp_fork"], "--trainer.strategy ddp"),
        ([*SMALL_DEMO, "--trainer.devices=9"], "8 images cannot be divided among 9 devices"),
        ([*SMALL_DEMO, "--trainer.precision=bf16-true"], "needs fp32 weights"),
        ([*SMALL_DEMO, "images"], "'images' follows no option"),
    ],
)
def test_a_mistake_gets_a_short_error_before_anything_is_written(arguments, message, capsys, tmp_path):
    assert fit(*arguments) == 2
    error = capsys.readouterr().err
    assert re.search(message, error), error
    assert len(error.splitlines()) <= 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"dense: {epoch: 3}", "dense.epoch is not a setting"),
        (b"desne: {epochs: 3}", "Did you mean 'dense.epochs'"),
        (b"data: {init_args: {clases: 3}}", "data.clases is not"),
        (b"data: [", "not valid YAML"),
        (b"", "key: value"),
        (b"config: mine.yaml", "includes itself"),
        (b"# caf\xe9\ndense: {epochs: 3}", "UTF-8"),
    ],
)
def test_a_mistake_in_a_file_names_the_file(content, message, capsys):
    Path("mine.yaml").write_bytes(content)
    assert fit("--config=demo_qpm.yaml", "--config=mine.yaml") == 2
    assert re.match(rf"error: mine\.yaml.*{message}", capsys.readouterr().err)


@pytest.mark.slow
def test_a_config_is_utf_8_whatever_the_locale():
    Path("mine.yaml").write_text("wandb: {project: Möwe}", encoding="utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": "utf-8"}
    command = [sys.executable, CHECKOUT / "train.py", "fit", "--config=mine.yaml", "--print_config"]
    printed = yaml.safe_load(run_program(command, env=os.environ | locale, encoding="utf-8").stdout)
    assert printed["wandb"]["project"] == "Möwe"


@pytest.mark.parametrize("key", ["seed_everything", "dense.optimizer", "data.batch_size", "data.augmentation.flip"])
def test_a_key_left_empty_is_refused(key, capsys):
    lines = [f"{'  ' * depth}{name}:" for depth, name in enumerate(key.split("."))]
    Path("mine.yaml").write_text("\n".join([*lines, "run_dir: run"]))
    assert fit("--config=demo_qpm.yaml", "--config=mine.yaml") == 2
    assert capsys.readouterr().err.startswith(f"error: {key} has no value")


def test_a_group_given_one_value_is_refused(capsys):
    Path("mine.yaml").write_text("dense: 3")
    assert fit("--config=mine.yaml") == 2
    assert "dense is a group of settings" in capsys.readouterr().err


def test_a_folder_that_is_no_run_is_not_overwritten(capsys):
    Path("config.yaml").write_text("mine")
    assert fit(*SMALL_DEMO, "--run_dir=.") == 2
    assert "not a run folder" in capsys.readouterr().err
    assert Path("config.yaml").read_text() == "mine"


def test_a_run_is_not_put_inside_the_data_unasked(capsys, tmp_path):
    write_class_folders(tmp_path, "ab", 4)
    assert fit("--config=folder_resnet_qpm.yaml", "--data.root=.") == 2
    assert "runs/ would lie inside data.root" in capsys.readouterr().err
    assert not Path("runs").exists()


def test_an_override_wins_even_before_the_config(capsys):
    with pytest.raises(SystemExit, match="0"):
        fit("--dense.epochs", "3", "--data.root", "birds", "--print_config", "--config", "cub_qpm.yaml")
    printed = yaml.safe_load(capsys.readouterr().out)
    assert (printed["dense"]["epochs"], printed["finetune"]["epochs"]) == (3, 40)
    assert printed["data"]["init_args"]["root"] == "birds"


def test_a_callback_with_an_enum_among_its_arguments_can_be_stored():
    stored = config_of("--trainer.callbacks=Timer", "--trainer.callbacks.duration=00:01:00:00").stored
    Path("stored.yaml").write_text(yaml.safe_dump(stored))
    assert config_of("--config=stored.yaml", "--trust_config").stored == stored


def test_a_config_in_the_working_folder_comes_before_a_shipped_one():
    Path("demo_qpm.yaml").write_text("dense: {epochs: 77}")
    assert config_of("--config", "demo_qpm.yaml").settings.dense.epochs == 77


@pytest.mark.parametrize("name", shipped_configs())
def test_every_shipped_config_survives_being_stored(name):
    resolved = config_of("--config", name).stored
    Path("stored.yaml").write_text(yaml.safe_dump(resolved))
    assert config_of("--config", "stored.yaml").stored == resolved


def test_cub_has_the_published_settings():
    cub = config_of("--config", "cub_qpm.yaml").settings
    names = (
        "epochs",
        "optimizer",
        "lr",
        "momentum",
        "weight_decay",
        "schedule",
        "step_epochs",
        "step_factor",
        "dropout",
        "diversity",
    )
    assert attrgetter(*names, "head_lr")(cub.dense) == (
        150,
        "sgd",
        0.005,
        0.9,
        0.0005,
        "step",
        30,
        0.4,
        0.2,
        0.196,
        0.01,
    )
    assert attrgetter(*names)(cub.finetune) == (40, "sgd", 0.0001, 0.95, 0.0005, "step", 10, 0.4, 0.1, 0.196)
    assert (cub.backbone.name, cub.backbone.unstrided_stages, *cub.assign.sizes(2048, 200)) == (
        "resnet50.tv_in1k",
        2,
        50,
        5,
    )
    assert attrgetter("image_size", "batch_size", "calibration_per_class", "crop_to_box")(cub.data) == (
        224,
        16,
        10,
        True,
    )
    assert cub.data.augmentation == Augmentation(flip=True, shift=0, color_jitter=0.1, trivial_augment=True)


def test_cubcars_has_cubs_settings():
    cub, cubcars = (config_of("--config", name).stored for name in ("cub_qpm.yaml", "cubcars_qpm.yaml"))
    cub_data, cubcars_data = cub.pop("data")["init_args"], cubcars.pop("data")["init_args"]
    for key in ("pixel_mean", "pixel_std"):  # Each dataset's own.
        assert cub["backbone"].pop(key) != cubcars["backbone"].pop(key)
    assert cub == cubcars
    assert all(cub_data[key] == cubcars_data[key] for key in cub_data.keys() & cubcars_data.keys())


def test_the_default_sizes_suit_any_number_of_classes():
    sizes = {n_classes: AssignSettings().sizes(512, n_classes) for n_classes in range(2, 1001)}
    assert [sizes[n_classes] for n_classes in (2, 4, 10, 100, 1000)] == [(5, 2), (16, 4), (30, 5), (30, 5), (50, 5)]


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16-mixed"), (False, "32-true")])
def test_bf16_only_where_it_is_native(monkeypatch, native, precision):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0) if native else (7, 5))
    assert native_precision(torch.device("cpu")) == native_precision(torch.device("cuda")) == precision


@pytest.mark.parametrize(
    ("key", "variable", "setting", "expected"),
    [
        (None, None, None, "offline"),
        (40 * "a", None, None, "online"),
        (40 * "a", "offline", None, "offline"),
        (40 * "a", "disabled", None, "disabled"),
        (40 * "a", "online", "offline", "offline"),
        (40 * "a", "offline", "online", "online"),
        (None, None, "online", None),
    ],
)
def test_wandb_is_online_only_for_a_user_who_is_logged_in(monkeypatch, tmp_path, key, variable, setting, expected):
    wandb.teardown()
    environment = {
        "WANDB_API_KEY": key,
        "WANDB_MODE": variable,
        "WANDB_BASE_URL": "http://127.0.0.1:9",  # No request is due; if one were made, it would stay on this machine.
        "WANDB_CONFIG_DIR": str(tmp_path),
        "NETRC": str(tmp_path / "netrc"),
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
    try:
        if expected:
            assert WandbSettings(mode=setting).resolved_mode() == expected
        else:
            with pytest.raises(InputError, match="wandb login"):
                WandbSettings(mode=setting).resolved_mode()
    finally:
        wandb.teardown()


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("from conceptlight_cli import main; main(['--help'])", ["torch", "lightning"]),
        (  # timm imports W&B where it is installed, so here it is as if it were not.
            "sys.modules['wandb'] = None; import splitters, conceptlight as c; c.qp.solve, c.conformal",
            ["lightning"],
        ),
    ],
)
def test_heavy_packages_stay_unimported(code, heavy):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    modules = run_program([sys.executable, "-c", report + code], cwd=CHECKOUT).stdout.splitlines()[-1].split()
    assert "conceptlight" in modules
    assert not set(heavy) & set(modules)
