"""`sweep` on tiny runs. Only the agent's command starts real processes, which take seconds to import Lightning."""

import csv
import json
import os
import shutil
import sys
import threading
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import yaml
from PIL import Image
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args
from wandb.sdk.lib.config_util import save_config_file_from_dict

from conceptlight_cli import main
from conceptlight_pipelines.launch.signals import Stopped
from conceptlight_pipelines.runs import sweep_folder
from conceptlight_pipelines.runs.sweep_folder import Cell, SweepFolder
from tests.support.helpers import CHECKOUT, SMALL_DEMO, SMALL_DOTCBM_DEMO, read_metrics, run_program, wandb_records

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

QUICK = [*SMALL_DEMO, "--dense.epochs=1", "--finetune.epochs=1", "--data.num_workers=0"]
SWEEP_FILE = yaml.safe_load((CHECKOUT / "sweeps" / "qpm_grid.yaml").read_text())


def sweep(*args):
    return main(["sweep", *QUICK, "--wandb.mode=disabled", *map(str, args)])


def ended(status):
    return Mock(returncode=status, poll=lambda: status)


def fit_in_this_process(args, environment):
    return ended(main(["fit", *args]))


def options_of(args):
    return dict(arg.removeprefix("--").split("=", 1) for arg in args if "=" in arg)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Two seeds with K = 6, and then the first with K = 7 too. Seven classes cannot have 3 each of 4 features."""
    folder = tmp_path_factory.mktemp("sweep")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sweep_folder, "start_fit", fit_in_this_process)
        assert sweep("--out", folder, "--seeds", 0, 1, "--n_features", 4, 6) == 0
        assert sweep("--out", folder, "--n_features", 6, 7) == 0
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.fixture
def fits(monkeypatch):
    """The options of each fit that is started. All of them fail."""
    started = []
    monkeypatch.setattr(sweep_folder, "start_fit", lambda args, _: started.append(options_of(args)) or ended(1))
    return started


def test_each_seed_has_a_dense_model_of_its_own_which_its_grid_shares(finished):
    names = ["seed0-k6-m3", "seed0-k7-m3", "seed1-k6-m3"]
    assert sorted(path.name for path in finished.glob("seed*")) == names
    first, same_seed, other_seed = (
        (finished / n / "checkpoints/dense/weights.safetensors").read_bytes() for n in names
    )
    assert first == same_seed != other_seed
    config = yaml.safe_load((finished / names[1] / "config.yaml").read_text())
    assert (config["dense"]["from_run"], config["assign"]["n_features"]) == (str(finished / names[0]), 7)


def test_a_real_pair_of_seeds_is_averaged_as_numpy_does(finished):
    pair = [read_metrics(finished / f"seed{seed}-k6-m3") for seed in (0, 1)]
    rows = list(csv.DictReader((finished / "comparison.csv").read_text().splitlines()))
    assert {(row["group"], row["assign.n_features"]) for row in rows} == {("1", "6"), ("2", "7")}
    by_key = {f"{row['model']}/{row['metric']}": row for row in rows if row["group"] == "1"}
    assert by_key.keys() == pair[0].keys() | pair[1].keys()
    for key in pair[0].keys() & pair[1].keys():
        values = [metrics[key] for metrics in pair]
        found = [float(by_key[key][name]) for name in ("n", "mean", "std")]
        assert found == pytest.approx([2, np.mean(values), np.std(values, ddof=1)])


def test_the_heatmaps_are_written(finished):
    for name in ("concepts_per_feature", "accuracy", "thr_fuzziness", "aps_fuzziness", "nll"):
        with Image.open(finished / "figures" / f"grid_{name}.png") as picture:
            assert np.ptp(np.asarray(picture.convert("L"))) > 200
        assert (finished / "figures" / f"grid_{name}.pdf").read_bytes().startswith(b"%PDF")


class TestOnAFinishedSweep:
    @pytest.fixture(autouse=True)
    def _save_the_time_of_drawing(self, monkeypatch):
        monkeypatch.setattr("conceptlight_pipelines.runs.sweeping.write_heatmaps", lambda *_: None)

    def test_finished_runs_are_not_started_again_and_infeasible_ones_are_named(self, copy, fits, capsys):
        assert sweep("--out", copy, "--n_features", 4, 6, 7) == 0
        assert fits == []
        assert "Skipped K=4, m=3" in capsys.readouterr().err

    def test_other_settings_are_refused(self, copy, fits, capsys):
        assert sweep("--out", copy, "--finetune.epochs=3") == 2
        assert "finetune.epochs was 1 and is 3" in capsys.readouterr().err

    def test_a_failure_stops_only_the_runs_that_need_its_dense_model(self, copy, fits, capsys):
        assert sweep("--out", copy, "--seeds", 2, 1, "--n_features", 8, 9) == 1
        source = str(copy / "seed1-k6-m3")
        started = [(Path(each["run_dir"]).name, each.get("dense.from_run")) for each in fits]
        assert started == [("seed2-k8-m3", None), ("seed1-k8-m3", source), ("seed1-k9-m3", source)]
        assert "Failed: seed2-k8-m3, seed2-k9-m3, seed1-k8-m3, seed1-k9-m3." in capsys.readouterr().err

    def test_a_stopped_dense_model_is_finished_first_and_not_trained_twice(self, copy, fits):
        (copy / "seed1-k6-m3" / "metrics.json").unlink()
        state = copy / "seed1-k6-m3" / "state.json"
        state.write_text(json.dumps(json.loads(state.read_text()) | {"stages": {}}))
        assert sweep("--out", copy, "--seeds", 1, "--n_features", 8) == 1
        assert [Path(each["run_dir"]).name for each in fits] == ["seed1-k6-m3"]


def test_two_jobs_with_one_seed_train_one_dense_model(tmp_path, monkeypatch):
    started, has_begun, second_is_running = [], threading.Event(), threading.Event()

    def start_fit(args, environment):
        started.append(options := options_of(args))
        if "dense.from_run" in options:
            second_is_running.set()
            return ended(0)
        has_begun.set()
        assert not second_is_running.wait(0.3)
        (folder := Path(options["run_dir"])).mkdir()
        settings = {"seed_everything": 0, "assign.n_features": 6, "assign.n_per_class": 3}
        state = {"format_version": 1, "settings": settings, "stages": {"dense": {}}}
        (folder / "state.json").write_text(json.dumps(state))
        # It fine-tunes until the other job has started, which must not wait for that.
        return Mock(returncode=0, poll=lambda: 0 if second_is_running.is_set() else None, wait=second_is_running.wait)

    monkeypatch.setattr(sweep_folder, "start_fit", start_fit)
    jobs = [
        threading.Thread(target=SweepFolder(tmp_path, []).complete, args=[Cell(0, (k, 3))], daemon=True) for k in (6, 7)
    ]
    jobs[0].start()
    assert has_begun.wait(10)
    jobs[1].start()
    for job in jobs:
        job.join(10)
    assert [each.get("dense.from_run") for each in started] == [None, str(tmp_path / "seed0-k6-m3")]


def test_a_stopped_sweep_stops_its_fit(tmp_path, monkeypatch):
    process = Mock(poll=lambda: None, wait=Mock(side_effect=[Stopped, 0]))
    monkeypatch.setattr(sweep_folder, "start_fit", lambda *_: process)
    with pytest.raises(Stopped):
        SweepFolder(tmp_path, []).complete(Cell(0))
    process.terminate.assert_called_once()


def test_dotcbm_has_seeds_and_no_grid(fits, capsys):
    assert main(["sweep", *SMALL_DOTCBM_DEMO, "--n_features", "5"]) == 2
    assert "belong to method qpm" in capsys.readouterr().err
    assert main(["sweep", *SMALL_DOTCBM_DEMO, "--seeds", "4"]) == 1
    assert [(each["seed_everything"], Path(each["run_dir"]).name) for each in fits] == [("4", "seed4")]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--run_dir", "x"], "Name their folder with --out"),
        (["--seeds", -1], "--seeds must be from 0"),
        (["--n_features", 0], "--n_features must be at least 1"),
        (["--n_features", 3, 4], "No cell of the grid is feasible"),
        (["--trainer.fast_dev_run=true"], "keeps nothing"),
    ],
)
def test_a_mistake_is_refused_before_the_first_fit(fits, capsys, args, message):
    assert sweep(*args) == 2
    assert message in capsys.readouterr().err
    assert fits == []
    assert not Path("runs").exists()


def as_an_agent(run_id, **point):
    """The command and the variables that `wandb agent` makes of the file, with the tiny demo in place of CUB."""
    assert point.keys() == SWEEP_FILE["parameters"].keys()
    values = {name: {"value": value} for name, value in point.items()}
    save_config_file_from_dict(file := f"wandb/sweep-grid/config-{run_id}.yaml", values)
    macros = {
        "${env}": ["/usr/bin/env"],
        "${interpreter}": [sys.executable],
        "${program}": [str(CHECKOUT / SWEEP_FILE["program"])],
        "${args}": create_sweep_command_args({"args": values})["args"],
        "--config=cub_qpm.yaml": QUICK,
    }
    assert macros.keys() <= {*SWEEP_FILE["command"]}
    command = [word for each in SWEEP_FILE["command"] for word in macros.get(each, [each])]
    return command, {"WANDB_SWEEP_ID": "grid", "WANDB_RUN_ID": run_id, "WANDB_SWEEP_PARAM_PATH": file}


def runs_logged_in(folder):
    return [part.name.rpartition("-")[2] for part in sorted(folder.glob("wandb/offline-run-*"))]


def summary_in(run):
    updates = [record["summary"]["update"] for record in wandb_records(run) if record["type"] == "summary"]
    return {key: value for update in updates for key, value in update.items()}


@pytest.mark.slow
def test_an_agents_command_reports_the_sweeps_metric_under_the_agents_run(tmp_path):
    command, variables = as_an_agent("first", seeds=1, n_features=7, n_per_class=2)
    run_program(command, env=os.environ | variables)
    (run,) = tmp_path.glob("runs/*/seed1-k7-m2")
    assert runs_logged_in(run) == ["first"]

    name = SWEEP_FILE["metric"]["name"]
    assert summary_in(run)[name] == pytest.approx(read_metrics(run)[name])


@pytest.mark.parametrize(("n_features", "where"), [(6, "seed1-k6-m3"), (4, "")], ids=["done before", "infeasible"])
def test_an_agent_gets_its_run_when_there_is_nothing_to_fit(copy, fits, monkeypatch, n_features, where):
    monkeypatch.setattr("conceptlight_pipelines.runs.sweeping.write_heatmaps", lambda *_: None)
    command, variables = as_an_agent("second", seeds=1, n_features=n_features, n_per_class=3)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert main([*command[3:], f"--out={copy}"]) == 0
    assert (fits, runs_logged_in(copy / where)) == ([], ["second"])
    if where:
        assert summary_in(copy / where).items() >= read_metrics(copy / where).items()
