"""From files and mappings to typed settings, and which of those make two runs differ."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from conceptlight import InputError
from conceptlight.runs.run_state import RunState
from conceptlight.settings import flatten
from conceptlight_pipelines.config import sources
from conceptlight_pipelines.config.reading import read_config
from conceptlight_pipelines.launch.trainers import Trainers
from conceptlight_pipelines.runs.run_folder import RunFolder
from datamodules import Augmentation, GeneratedDataModule, ListedDataModule
from splitters import KMeansSplitter
from tests.support.helpers import config_of

AWKWARD = st.sampled_from(["007", "1e3", "no", "null", "2020-01-01", "a: b", "[x]", "# c", "Möwe", "鳥", "a.b", "~"])
NAMES = AWKWARD | st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=8)
OVERRIDES = st.fixed_dictionaries(
    {"data.classes": st.lists(NAMES, min_size=1, max_size=4), "dense.lr": st.floats(0, 10)},
    optional={
        "seed_everything": st.integers(0, 2**32 - 1),
        "data.class_weights": st.dictionaries(NAMES, st.floats(0.01, 100), min_size=1, max_size=3),
        "data.image_size": st.integers(8, 999) | st.lists(st.integers(8, 999), min_size=2, max_size=2),
        "conformal.alpha": st.floats(1e-9, 0.99),
        "dense.optimizer": st.sampled_from(["adamw", "sgd", "schedule_free"]),
        "trainer.max_steps": st.integers(1, 10**6),
    },
)


def read(name, overrides):
    return read_config(sources.from_file(name), sources.from_python(overrides))


@settings(max_examples=12, phases=[Phase.explicit, Phase.generate])  # Shrinking would take minutes.
@example({"data.classes": ["1e3", "1.5e3", "-.5E-2", "1_0e3"], "dense.lr": 1e-9})
@given(OVERRIDES)
def test_settings_come_back_from_a_runs_config_as_they_were_given(tmp_path_factory, overrides):
    first = read("demo_qpm.yaml", overrides)
    (run := RunFolder(tmp_path_factory.mktemp("run"), RunState({}))).write_config(first.stored)
    again = read(run.path / "config.yaml", {})
    assert again.stored == first.stored
    assert (again.settings.data.classes, again.settings.dense.lr) == (overrides["data.classes"], overrides["dense.lr"])
    assert again.settings.data.class_weights == overrides.get("data.class_weights")


def test_options_and_python_overrides_give_the_same_config():
    options = config_of("-c", "folder_qpm.yaml", "--data.root=x", "--data.image_size=[32,48]", "--dense.lr", "1e-3")
    given = {"data.root": Path("x"), "data.image_size": (32, np.int64(48)), "dense": {"lr": 0.001}}
    assert read("folder_qpm.yaml", given).stored == options.stored


def test_our_own_objects_stand_for_their_settings():
    data = GeneratedDataModule(n_classes=5, augmentation=Augmentation(flip=False))
    built = read("folder_qpm.yaml", {"data": data, "split.others": [KMeansSplitter(seed=3)]}).settings
    assert (type(built.data), built.data.n_classes, built.data.augmentation) == (type(data), 5, data.augmentation)
    assert built.split.others == [KMeansSplitter(seed=3)]
    with pytest.raises(InputError, match=r"trainer\.profiler.*object"):
        read("folder_qpm.yaml", {"trainer.profiler": object()})


def test_a_file_is_loaded_once_and_the_datamodule_is_built_once(monkeypatch, tmp_path):
    (tmp_path / "base.yaml").write_text("dense: {epochs: 5, lr: 0.5}")
    (file := tmp_path / "mine.yaml").write_text("dense: {epochs: 7}\nconfig: [demo_qpm.yaml, base.yaml]")
    loaded, built, load, post_init = [], [], yaml.load, GeneratedDataModule.__post_init__
    monkeypatch.setattr(
        yaml, "load", lambda text, *args, **options: loaded.append(text) or load(text, *args, **options)
    )
    monkeypatch.setattr(GeneratedDataModule, "__post_init__", lambda self: built.append(self) or post_init(self))
    config = read(file, {"trainer.callbacks": "LearningRateMonitor"})
    first, second = (Trainers(config.settings.trainer).users_callbacks[0] for _ in range(2))
    assert (loaded.count(file.read_text()), built) == (1, [config.settings.data])
    assert (config.settings.dense.epochs, config.settings.dense.lr, first is second) == (7, 0.5, False)


@dataclass(kw_only=True, eq=False)
class Photos(ListedDataModule):
    image_root: str = "here"
    fold: int = 0

    def list_images(self):
        return []


@pytest.mark.parametrize(
    ("name", "harmless", "decisive"),
    [
        (
            "folder_qpm.yaml",
            {"run_dir": "r", "data.root": "x", "data.num_workers": 3, "split.every_n_epochs": 9, "wandb.project": "p"}
            | {"trainer.devices": 2, "trainer.logger": True, "report.draw": False, "encode.cache_dir": "c"},
            {"data.class_weights": {"beetroot": 2.0}, "assign.growth": 3.5, "trainer.max_steps": 5, "dense.lr": 0.123},
        ),
        ("folder_dotcbm.yaml", {"concept_set.table": "t.csv", "bottleneck.gpu_iterations": 7}, {"head.lr": 0.123}),
        ("cubcars_qpm.yaml", {"data.first.root": "a", "data.second.root": "b"}, {"data.first.classes": 3}),
    ],
)
def test_only_what_changes_the_result_makes_another_run(name, harmless, decisive):
    before, after = read(name, {}).identity({}), read(name, harmless | decisive).identity({})
    assert {key: value for key, value in after.items() if before.get(key) != value} == dict(flatten(decisive))


def test_a_users_dataset_may_move_too():
    identity = read("demo_qpm.yaml", {"data": Photos(image_root="there", fold=2), "assign.growth": 3}).identity({})
    assert (identity["data.fold"], identity.keys() & {"data.image_root", "assign.growth"}) == (2, set())
