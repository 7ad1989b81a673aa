"""W&B's real client against a stand-in server on loopback, with faults that really happen."""

import os
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import wandb
from lightning import Trainer
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.demos.boring_classes import BoringModel
from lightning.pytorch.loggers import WandbLogger
from PIL import Image

from callbacks.wandb_logging import WandbSettings, parts
from conceptlight import InputError
from conceptlight_pipelines.launch.console import console
from conceptlight_pipelines.reporting.tracking import tracking
from conceptlight_pipelines.runs.run_folder import RunFolder, RunState
from tests.support.helpers import (
    CHECKOUT,
    SMALL_DEMO,
    command,
    fit,
    read_metrics,
    run_program,
    wandb_history,
    wandb_records,
)
from tests.support.wandb_server import KEY, logged_in

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds and limits processes as Linux does")

TOKEN, RUN_ID = "hf_madeUpForThisTest", "abcd1234"


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "conceptlight")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    with logged_in(monkeypatch, tmp_path / "home") as server:
        yield server


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "Jo's run [1] $x").mkdir()
    return path


@contextmanager
def part(folder, mode, rows=(), **settings):
    with tracking(WandbSettings(**settings), mode, RunFolder(folder, RunState({}, wandb_id=RUN_ID)), {}) as logger:
        log_rows(logger, rows)
        yield logger


def whole_part(folder, mode, rows=(), **settings):
    with part(folder, mode, rows, **settings):
        pass


def log_rows(logger, rows):
    for row in rows:
        logger.log_metrics({"row": row}, row)


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("It never happened.")


def service_pid():
    """Of the open session. The service of an earlier test may still be trying to reach its server."""
    return int(re.search(r"wandb-\d+-(\d+)-", os.environ["WANDB_SERVICE"])[1])


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


def warnings_of(caplog):
    return [each.getMessage() for each in caplog.records if (each.name, each.levelname) == ("conceptlight", "WARNING")]


def upload(output):
    """Run the last command that was printed, as a user who pastes it would."""
    assert "To upload: " in output
    assert "ERROR" not in run_program(output.rpartition("To upload: ")[2].splitlines()[0], shell=True).stderr


def assert_has_rows(server, rows):
    run = server.runs[RUN_ID]
    assert [(each["_step"], each["row"]) for each in run.history if "row" in each] == list(enumerate(rows))
    assert run.overwritten == []


def in_a_process(function, *args):
    code = f"from tests.integration.training.test_wandb import *; {function.__name__}(*sys.argv[1:])"
    return subprocess.run([sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, timeout=600)


def die_with_the_service(folder):
    with part(Path(folder), "offline", range(3, 500)):
        wait_until(lambda: any(row["row"] == 499 for row in wandb_history(Path(folder))))
        os.kill(service_pid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)


def leave_from_a_watchdog(folder):
    def watchdog():
        logger.close(1, 5)
        os._exit(7)

    with console(), part(Path(folder), "offline", range(300)) as logger:
        print(service_pid(), flush=True)
        threading.Thread(target=watchdog).start()
        for row in range(300, 10**6):
            log_rows(logger, [row])
            time.sleep(0.01)


@pytest.mark.slow
def test_one_command_uploads_online_killed_and_offline_parts_in_order(server, folder, caplog):
    whole_part(folder, "online", range(3))
    assert "To upload" not in caplog.text
    assert in_a_process(die_with_the_service, folder).returncode == -signal.SIGKILL
    whole_part(folder, "offline", range(500, 503))
    whole_part(folder, "online", range(503, 506))
    assert ["stays offline" in each for each in warnings_of(caplog)] == [True]
    caplog.clear()
    whole_part(folder, "disabled")
    upload(caplog.text)
    assert_has_rows(server, range(506))
    caplog.clear()
    whole_part(folder, "disabled")
    whole_part(folder, "online", range(506, 509))
    assert "To upload" not in caplog.text
    assert_has_rows(server, range(509))


def test_logs_that_were_cut_short_do_not_hold_up_the_later_parts(server, folder, caplog):
    def cut(rows, size_of):
        before = set(parts.waiting_logs(folder))
        whole_part(folder, "offline", rows)
        (log,) = set(parts.waiting_logs(folder)) - before
        os.truncate(log, size_of(log.read_bytes()))

    cut([-1], lambda data: 0)
    cut([-1], lambda data: data.index(RUN_ID.encode()))
    cut([*range(900), 123456], lambda data: data.index(b"123456"))
    whole_part(folder, "offline", range(900, 903))
    upload(caplog.text)
    assert_has_rows(server, range(903))


@pytest.mark.parametrize("fault", ["refuses", "drops", "stalls", "malformed key"])
def test_a_failed_start_goes_on_offline(server, folder, fault, monkeypatch, caplog, capfd):
    server.fault = fault
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_INIT_TIMEOUT", "1")
        patch.setenv("WANDB_API_KEY", "not a key" if fault == "malformed key" else KEY)
        whole_part(folder, WandbSettings().resolved_mode(), range(3))
    assert ["goes on offline" in each for each in warnings_of(caplog)] == [True]
    assert capfd.readouterr().err == ""
    assert [row["row"] for row in wandb_history(folder)] == [0, 1, 2]


def test_a_service_that_cannot_start_is_done_without(folder, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_X_SERVICE_WAIT", "1e-9")
    with part(folder, WandbSettings().resolved_mode(), range(3)) as logger:
        logger.log_summary({"accuracy": 1.0})
    assert ["goes on without it" in each for each in warnings_of(caplog)] == [True]


def test_bad_names_and_a_missing_login_are_still_errors(folder, monkeypatch):
    with pytest.raises(InputError, match="Invalid project name"):
        whole_part(folder, "online", project="team/project")
    monkeypatch.delenv("WANDB_API_KEY")
    with pytest.raises(InputError, match="wandb login"):
        WandbSettings(mode="online").resolved_mode()


@pytest.mark.parametrize("mode", ["online", "offline"])
@pytest.mark.parametrize("fault", ["killed", "frozen", "folder"])
def test_a_fault_in_mid_run_costs_one_warning(folder, mode, fault, monkeypatch, caplog, capfd):
    monkeypatch.setattr("callbacks.wandb_logging.logger._CALL_SECONDS", 1)
    with part(folder, mode) as logger:
        pid = service_pid()
        if fault == "folder":  # Permissions would not stop root.
            (folder / "wandb").rename(folder / "moved")
            (folder / "wandb").touch()
        else:
            os.kill(pid, signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
        log_rows(logger, range(5000 if fault == "frozen" else 5))  # More than the service's socket holds.
        logger.log_rows("pictures", ["picture"], [[Image.new("RGB", (4, 4))]])
        logger.log_summary({"accuracy": 1.0})
        logger.close(0, 1)
    if fault == "frozen":
        os.kill(pid, signal.SIGCONT)
    wait_until(lambda: has_ended(pid))
    assert (len(warnings_of(caplog)), wandb.run) == (1, None)
    assert capfd.readouterr().err == ""


def test_a_log_that_cannot_grow_keeps_its_rows_and_the_later_parts(server, folder, caplog):
    with part(folder, "offline") as logger:
        resource.prlimit(service_pid(), resource.RLIMIT_FSIZE, (50_000, 50_000))
        log_rows(logger, range(1000))
    assert len(warnings_of(caplog)) == 1
    whole_part(folder, "offline", [1000])
    upload(caplog.text)
    n_kept = len(server.runs[RUN_ID].history) - 1
    assert 0 < n_kept < 1000
    assert_has_rows(server, [*range(n_kept), 1000])


@pytest.mark.parametrize("fault", ["stalls", "refuses"])
def test_rows_that_the_server_missed_arrive_with_the_command(server, folder, fault, monkeypatch, caplog):
    whole_part(folder, "online", range(3))
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_FINISH_TIMEOUT", "2")
        with part(folder, "online") as logger:
            server.fault = fault
            log_rows(logger, range(3, 6))
    assert len(warnings_of(caplog)) == 1
    server.fault = None
    whole_part(folder, "offline", range(6, 9))
    upload(caplog.text)
    assert_has_rows(server, range(9))


@pytest.mark.slow
def test_a_watchdog_can_close_the_log_and_leave(server, folder):
    done = in_a_process(leave_from_a_watchdog, folder)
    assert (done.returncode, done.stderr) == (7, "")
    wait_until(lambda: has_ended(done.stdout.split()[0]))
    upload(done.stdout)
    run = server.runs[RUN_ID]
    assert_has_rows(server, range(max(300, len(run.history))))
    assert run.exit_code == 1


def test_an_interruption_marks_the_run_and_a_resumption_continues_it(server, folder, caplog):
    with pytest.raises(KeyboardInterrupt), part(folder, "online", range(3)):
        raise KeyboardInterrupt
    assert server.runs[RUN_ID].exit_code == 1
    with part(folder, "online", range(2, 5)) as logger:
        logger.log_summary({"accuracy": 0.5})
    assert_has_rows(server, [0, 1, 2, 2, 3, 4])
    assert (server.runs[RUN_ID].exit_code, server.runs[RUN_ID].summary["accuracy"]) == (0, 0.5)
    assert warnings_of(caplog) == []


@pytest.mark.slow
def test_a_failure_ends_the_program_although_the_server_stalls(server, folder):
    code = (
        "import sys, pathlib; from callbacks.wandb_logging import logger\n"
        "logger._ABORT_SECONDS, logger._FINISH_SECONDS = 1, 1e6\n"
        "with logger.StagedWandbLogger(logger.WandbSettings(), pathlib.Path.cwd(), 'a').connected('online'):\n"
        "    print(flush=True), input(), sys.exit(7)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=folder, text=True, **pipes) as program:
        program.stdout.readline()
        server.fault = "stalls"
        _, errors = program.communicate("\n", timeout=600)  # The service holds these pipes too, until it ends.
    assert (program.returncode, errors.count("W&B failed"), errors.count("Traceback")) == (7, 1, 0)
    assert len(parts.waiting_logs(folder)) == 1


def test_a_model_has_more_time_to_upload_than_the_end_of_the_run(server, folder, monkeypatch):
    monkeypatch.setattr("callbacks.wandb_logging.logger._FINISH_SECONDS", 0.5)
    (folder / "model").mkdir()
    (folder / "model" / "weights").write_bytes(weights := os.urandom(5_000_000))
    server.upload_seconds = 2
    with part(folder, "online") as logger:
        monkeypatch.setattr("callbacks.wandb_logging.logger._CALL_SECONDS", 0.5)
        logger.log_model_folder(folder / "model")
        assert (server.committed, server.artifact_files) == ([f"model-{RUN_ID}"], {"weights": weights})


@pytest.mark.parametrize("variable", ["offline", "disabled"])
def test_the_setting_overrides_the_variable_and_the_start_has_wandbs_own_time(server, folder, variable, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", variable)
    with part(folder, WandbSettings(mode="online").resolved_mode(), range(3)) as logger:
        assert logger.experiment.settings.init_timeout == wandb.Settings().init_timeout
    assert_has_rows(server, range(3))


def test_the_process_is_left_as_it_was_found(folder, monkeypatch):
    monkeypatch.setenv("WANDB_DEBUG", "true")
    before = dict(os.environ), sys.exit, sys.excepthook
    for _ in range(2):
        with part(folder, WandbSettings().resolved_mode(), range(3)) as logger:
            pid = service_pid()
            assert wandb.run is logger.experiment
        assert wandb.run is None
        assert (dict(os.environ), sys.exit, sys.excepthook) == before
        wait_until(partial(has_ended, pid))


@pytest.mark.parametrize("reinit", ["return_previous", "finish_previous"])  # The defaults of scripts and of notebooks.
def test_the_users_own_run_stays_theirs_and_stays_open(server, folder, reinit, caplog):
    theirs = WandbLogger(id="theirs", reinit=reinit)
    _ = theirs.experiment
    with part(folder, WandbSettings().resolved_mode()) as ours:
        quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
        options = {"accelerator": "cpu", "max_steps": 3, "log_every_n_steps": 1, "limit_val_batches": 0, **quiet}
        Trainer(logger=[ours, theirs], callbacks=LearningRateMonitor("step"), **options).fit(BoringModel())
    assert wandb.run is theirs.experiment
    assert not wandb.run.settings.silent
    wandb.log({"later": 1})
    wandb.finish()
    rates = [[row["lr-SGD"] for row in server.runs[name].history if "lr-SGD" in row] for name in (RUN_ID, "theirs")]
    assert rates == [[0.1] * 3] * 2
    assert ["later" in server.runs[name].summary for name in (RUN_ID, "theirs")] == [False, True]
    assert warnings_of(caplog) == []


def test_a_failed_start_goes_on_offline_beside_the_users_run(server, folder, caplog):
    with wandb.init(id="theirs") as theirs:
        server.refused.add("RunResumeStatus")
        whole_part(folder, "online", range(3))
        theirs.log({"later": 1})
    assert ["goes on offline" in each for each in warnings_of(caplog)] == [True]
    assert [row["row"] for row in wandb_history(folder)] == [0, 1, 2]
    assert server.runs["theirs"].summary["later"] == 1


def test_a_service_that_logs_the_key_is_not_used(folder, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_DEBUG", "true")
    wandb.setup()
    whole_part(folder, "online", range(3))
    assert ["goes on without it" in each for each in warnings_of(caplog)] == [True]
    assert list(folder.iterdir()) == []


def test_only_a_final_figure_is_hidden_from_the_charts(folder):
    with part(folder, "offline") as logger:
        logger.log_metrics({"lr-AdamW/pg1": 0.1}, 1)
        logger.log_metrics({"kmeans/accuracy": 0.5})
    defined = [record["metric"] for record in wandb_records(folder) if record["type"] == "metric"]
    hidden = {each["name"] for each in defined if each.get("options", {}).get("hidden")}
    assert hidden == {"trainer/global_step", "kmeans/accuracy"}


@pytest.mark.slow
def test_two_ranks_end_well_when_the_server_goes_away_for_good(server, folder, monkeypatch):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
    arguments = command("fit", *SMALL_DEMO, "--trainer.devices=2", "--trainer.max_epochs=1", "--run_dir", folder)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as program:
        wait_until((folder / "wandb" / "last-step.txt").exists)
        server.fault = "stalls"
        output, errors = program.communicate(timeout=600)
    assert (program.returncode, errors.count("W&B failed"), errors.count("Traceback")) == (0, 1, 0)
    assert output.count("To upload") == 1
    server.fault = None
    upload(output)
    (run,) = server.runs.values()
    assert {key: run.summary[key] for key in read_metrics(folder)} == pytest.approx(read_metrics(folder))


def test_metrics_are_the_same_when_wandb_cannot_write_at_all(folder, tmp_path, caplog):
    (folder / "wandb").touch()
    arguments = [*SMALL_DEMO, "--trainer.max_epochs=1"]
    assert fit(*arguments, "--run_dir", folder) == fit(*arguments, "--run_dir=calm", "--wandb.mode=disabled") == 0
    assert read_metrics(folder) == read_metrics(tmp_path / "calm")
    assert ["goes on without it" in each for each in warnings_of(caplog) if "W&B" in each] == [True]


def test_no_key_or_token_lands_in_the_run_folder(server, folder, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_DEBUG", "true")
    monkeypatch.setenv("WANDB_CORE_DEBUG", "true")
    whole_part(folder, "online", [0])
    server.fault = "refuses"
    whole_part(folder, "online", [1])
    server.fault = None
    whole_part(folder, "offline", [2])
    upload(caplog.text)
    assert_has_rows(server, range(3))
    with part(folder, "online") as logger:
        logger.log_rows("pictures", ["picture"], [[Image.new("RGB", (4, 4))]])
    assert len(server.committed) == 1
    assert server.keys == {KEY}
    for path in filter(Path.is_file, folder.rglob("*")):  # Through W&B's link to its debug log too, as zip would.
        assert not any(secret.encode() in path.read_bytes() for secret in (KEY, TOKEN)), path


@pytest.mark.parametrize("name", ["wandb", ".wandb"])
def test_a_settings_file_in_a_run_folder_is_refused(server, folder, name, monkeypatch):
    (folder / name).mkdir()
    (folder / name / "settings").write_text(f"[default]\nbase_url = {server.url}/elsewhere\n")
    with pytest.raises(InputError, match="another server"):
        whole_part(folder, "online")
    (folder / "state.json").touch()
    monkeypatch.chdir(folder)
    with pytest.raises(InputError, match="another server"):
        WandbSettings().resolved_mode()
    assert wandb.Settings().read_system_settings().all()["base_url"].endswith("/elsewhere")
    assert server.keys == set()


def test_links_and_rubbish_in_a_run_folder_do_no_harm(folder, tmp_path, caplog):
    (outside := tmp_path / "outside").write_bytes(b":W&B")
    (folder / "wandb" / "offline-run-1").mkdir(parents=True)
    for name in ("last-step.txt", "last-step.tmp", "offline-run-1/run-1.wandb"):
        (folder / "wandb" / name).symlink_to(outside)
    whole_part(folder, "offline", range(3))
    assert outside.read_bytes() == b":W&B"
    assert "offline-run-1" not in caplog.text
    assert warnings_of(caplog) == []
