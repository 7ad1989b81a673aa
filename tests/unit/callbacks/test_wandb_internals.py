"""What we use of W&B beyond its documented API, and the faults of W&B's that our own code makes up for.

If a test of a fault fails, W&B has mended it, and the code that the test names can go.
"""

import os
import sys
from pathlib import Path

import pytest
import wandb
import wandb_workspaces.workspaces as ws
from wandb.sdk.lib.wbauth import authenticate_session

from callbacks.wandb_logging import parts
from tests.support.helpers import run_program
from tests.support.wandb_server import KEY, logged_in


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with logged_in(monkeypatch, tmp_path) as server:
        yield server


def start(mode):
    settings = wandb.Settings(console="off", silent=True)
    return wandb.init(id="run", project="project", mode=mode, resume="allow", reinit="create_new", settings=settings)


def test_the_key_is_found_with_no_request_where_login_says_no(server, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert not wandb.login(prompt=False, verify=False)
    assert authenticate_session(host=server.url, source="test", prompt=False, update_session=False).api_key == KEY
    assert server.keys == set()


def test_the_session_names_its_service_and_lists_its_runs():
    assert "WANDB_SERVICE" not in os.environ
    session = wandb.setup()
    assert "WANDB_SERVICE" in os.environ
    with start("offline") as run:
        assert session.most_recent_active_run is run
        session.remove_active_run(run)
        assert session.most_recent_active_run is None


def test_the_id_of_a_failed_start_stays_in_use_until_the_service_is_told(server):
    server.refused.add("RunResumeStatus")
    with pytest.raises(wandb.errors.CommError):
        start("online")
    with pytest.raises(Exception, match="in use"):
        start("offline")
    wandb.setup().assert_service().inform_finish("run")
    start("offline").finish()


def test_a_view_is_saved_under_its_internal_name_and_a_missing_one_is_told_by_the_message(server):
    url = f"{server.url}/team/project?nw=abc"
    with pytest.raises(ValueError, match="not found in project"):
        ws.Workspace.from_url(url)
    view = ws.Workspace(entity="team", project="project", name="Mine")
    view._internal_name = "nw-abc-v"
    assert view.save().url == url
    assert ws.Workspace.from_url(url).name == "Mine"


def test_only_the_debug_log_tells_that_rows_were_refused(server):
    """The reason for the search in `logger._finish`."""
    with start("online") as run:
        server.fault = "refuses"
        run.log({"row": 0})
    assert server.runs["run"].history == []
    assert b"filestream: fatal error" in Path(run.settings.log_internal).read_bytes()


def test_sync_drops_the_parts_after_a_log_that_ends_in_mid_record(server):
    """The reason for `parts.mend`."""
    logs = []
    for rows in ([0, 123456], [1]):
        with start("offline") as run:
            for row in rows:
                run.log({"row": row})
        logs.append(Path(run.settings.sync_file))
    wandb.teardown()
    os.truncate(logs[0], logs[0].read_bytes().index(b"123456"))
    run_program([sys.executable, "-m", "wandb", "sync", *logs])
    assert [row["row"] for row in server.runs["run"].history] == [0]
    assert [parts.mend(log) for log in logs] == [True, False]
