"""The saved workspace, as wandb-workspaces sends it to a stand-in server on loopback."""

import json
import re

import pytest

from callbacks.wandb_logging import WandbSettings
from conceptlight_pipelines.dotcbm.workspace import WORKSPACE as DOTCBM
from conceptlight_pipelines.qpm.workspace import WORKSPACE as QPM
from conceptlight_pipelines.reporting.tracking import tracking
from conceptlight_pipelines.runs.run_folder import RunFolder, RunState
from tests.support.wandb_server import logged_in


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with logged_in(monkeypatch, tmp_path) as server:
        yield server


@pytest.fixture
def run(server, tmp_path_factory, caplog):
    """Makes a new run with one row, and gives the addresses of views and the warnings that were printed."""

    def run(workspace, mode="online", **settings):
        caplog.clear()
        caplog.set_level("INFO", "conceptlight")
        folder = RunFolder(tmp_path_factory.mktemp("run"), RunState({}))
        with tracking(WandbSettings(**settings), mode, folder, {}, workspace) as logger:
            logger.log_metrics({"row": 1}, 1)
        ours = [record for record in caplog.records if record.name == "conceptlight"]
        urls = [url for record in ours for url in re.findall(r"\S+\?nw=\w+", record.getMessage())]
        return urls, [record for record in ours if record.levelname == "WARNING"]

    return run


def shown_by(panel):
    config = panel["config"]
    if "panel2Config" in config:
        return re.findall(r'"val": "(\w+/\w+)"', json.dumps(config))
    return config.get("mediaKeys") or [f"{key} by {config['xAxis']}" for key in config["metrics"]]


@pytest.mark.parametrize(
    ("workspace", "curves", "pictures", "training"),
    [
        (
            QPM,
            ["monoqpm/concepts_per_feature by finetune/epoch", "monoqpm/aps_fuzziness by finetune/epoch"],
            ["monoqpm/cards", "monoqpm/features", "report/parts_figure", "report/set_sizes_figure"],
            "dense/train_loss by dense/epoch",
        ),
        (
            DOTCBM,
            ["dotcbm/class_row_agreement by concepts/epoch", "dotcbm/aps_fuzziness by head/epoch"],
            ["report/set_sizes_figure", "dotcbm/heatmaps"],
            "concepts/train_loss by concepts/epoch",
        ),
    ],
)
def test_the_verdict_and_the_table_come_first_then_the_curves_then_the_pictures(
    server, run, workspace, curves, pictures, training
):
    urls, warnings = run(workspace)
    (view,) = server.views.values()
    assert (urls, warnings) == ([f"{server.url}/team/conceptlight?nw={view['name'].split('-')[1]}"], [])
    assert (view["entityName"], view["type"]) == ("team", "project-view")
    spec = json.loads(view["spec"])["section"]
    sections = spec["panelBankConfig"]["sections"]
    shown = [key for section in sections for panel in section["panels"] for key in shown_by(panel)]
    assert shown[:2] == ["report/verdict", "report/comparison"]
    assert sorted(expected := [*curves, *pictures, training], key=shown.index) == expected
    assert all(section["isOpen"] for section in sections)
    assert spec["settings"]["shouldAutoGeneratePanels"] is False
    assert f'"value": "{workspace.method}"' in json.dumps(spec["runSets"][0]["filters"])


def test_each_method_has_one_view_in_each_project(server, run):
    first = run(QPM)
    assert run(QPM) == first
    assert len({*first[0], *run(DOTCBM)[0], *run(QPM, project="other")[0]}) == len(server.views) == 3


@pytest.mark.parametrize("change", [{}, {"version": 99}, {"section": "of a kind that the library cannot read"}])
def test_an_edited_view_is_left_alone(server, run, change):
    first = run(QPM)
    (view,) = server.views.values()
    view["spec"] = edited = json.dumps(json.loads(view["spec"].replace("Figures", "Mine")) | change)
    assert run(QPM) == first
    assert [each["spec"] for each in server.views.values()] == [edited]


@pytest.mark.parametrize("operation", ["View", "UpsertView2"])
def test_a_refusal_costs_one_warning(server, run, operation):
    server.refused.add(operation)
    urls, warnings = run(QPM)
    assert (urls, len(warnings), server.views) == ([], 1, {})
    assert [(len(each.history), each.exit_code) for each in server.runs.values()] == [(1, 0)]


def test_offline_the_server_hears_nothing(server, run):
    assert run(QPM, "offline") == ([], [])
    assert server.keys == set()
