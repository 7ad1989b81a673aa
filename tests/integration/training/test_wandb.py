"""W&B's real client against a stand-in server on loopback, with faults that really happen."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import wandb
from PIL import Image

from callbacks import wandb_parts
from callbacks.wandb_logging import WandbSettings
from conceptlight import InputError
from conceptlight_pipelines.launch.console import console
from conceptlight_pipelines.reporting.tracking import tracking
from conceptlight_pipelines.runs.run_folder import RunFolder, RunState
from tests.support.helpers import CHECKOUT, SMALL_DEMO, command, fit, read_metrics, run_program, wandb_history
from tests.support.wandb_server import WandbServer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds and limits processes as Linux does")

KEY, TOKEN, RUN_ID = "0123456789abcdef" * 2 + "deadbeef", "hf_madeUpForThisTest", "abcd1234"


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "conceptlight")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WANDB_MODE")
    wandb.teardown()
    with WandbServer() as server:
        for name, value in {
            "HOME": tmp_path / "home",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": CHECKOUT,
            "HF_TOKEN": TOKEN,
            "WANDB_API_KEY": KEY,
            "WANDB_BASE_URL": server.url,
            "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": server.url,  # By default, a cloud's metadata address.
            "WANDB_ERROR_REPORTING": "false",
        }.items():
            monkeypatch.setenv(name, str(value))
        yield server
        wandb.teardown()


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
    children = [pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()]
    (pid,) = [pid for pid in children if Path(f"/proc/{pid}/comm").read_text().strip() == "wandb-core"]
    return int(pid)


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
    (run,) = server.runs.values()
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
        before = set(wandb_parts.waiting_logs(folder))
        whole_part(folder, "offline", rows)
        (log,) = set(wandb_parts.waiting_logs(folder)) - before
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
def test_a_fault_in_mid_run_costs_one_warning(folder, mode, fault, caplog, capfd):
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
        logger.close(0, 2)
    wait_until(lambda: has_ended(pid))
    assert len(warnings_of(caplog)) == 1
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
def test_rows_that_the_server_missed_arrive_with_the_command(server, folder, fault, caplog):
    whole_part(folder, "online", range(3))
    with part(folder, "online") as logger:
        server.fault = fault
        log_rows(logger, range(3, 6))
        logger.close(0, 4)
    assert len(warnings_of(caplog)) == 1
    server.fault = None
    whole_part(folder, "offline", range(6, 9))
    upload(caplog.text)
    assert_has_rows(server, range(9))


def test_a_watchdog_can_close_the_log_and_leave(server, folder):
    done = in_a_process(leave_from_a_watchdog, folder)
    assert (done.returncode, done.stderr) == (7, "")
    assert has_ended(done.stdout.split()[0])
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
    with part(folder, "offline") as logger:  # The stand-in server takes no tables.
        logger.log_rows("pictures", ["picture"], [[Image.new("RGB", (4, 4))]])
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
