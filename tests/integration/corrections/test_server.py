"""The server of `inspect`, as a program or a stranger's page would meet it."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import httpx2
import pytest

import conceptlight
from conceptlight.corrections.rounds import read_rounds
from conceptlight_cli import main
from tests.support.correcting import TOKEN, contents_of, fitted, in_split, serving, write_creatures
from tests.support.helpers import png_header


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    return fitted("parts", write_creatures(folder / "images"), folder / "run")


@pytest.fixture(scope="module")
def served(run):
    with serving("--run_dir", run) as (address, session):
        yield address, session


@pytest.fixture
def client(served, monkeypatch):
    address, session = served
    monkeypatch.setattr(session.refits, "get_ready", lambda: None)  # Its imports would slow the other tests.
    with httpx2.Client(
        base_url=address, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=60
    ) as own:
        yield own
    session.file.path.unlink(missing_ok=True)


def edit(client, key, item, value, **more):
    model = client.get("/api/state").json()["model"]
    return client.post("/api/edits", json={"model": model, "key": key, "item": item, "value": value} | more)


def test_only_its_own_page_with_the_token_is_answered(client):
    assert client.get("/").status_code == 200
    for headers, status in [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer secrex"}, 401),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        for method, path in (("GET", "/"), ("GET", "/api/state"), ("POST", "/api/refit")):
            assert client.request(method, path, headers=headers).status_code == status


def test_only_the_runs_own_images_are_served_and_none_that_calibrates(client, run):
    def status(name):
        return client.get("/pictures/image", params={"name": name, "view": "small"}).status_code

    assert {*map(status, in_split(run, "train"))} == {200}
    others = [*in_split(run, "calibration"), "concepts.csv", "../run/config.yaml", str(run / "examples/0.jpg")]
    assert {*map(status, others)} == {400}
    assert not client.get("/api/state").json()["test_images_seen"]
    assert (status(in_split(run, "test")[0]), client.get("/api/state").json()["test_images_seen"]) == (200, True)


def test_the_endpoint_answers_as_predict_does(client, run):
    photo = run.parent / "images" / in_split(run, "train")[5]
    predictor, sent = conceptlight.load(run), {"content": photo.read_bytes(), "params": {"alpha": 0.3, "score": "aps"}}
    assert client.post("/api/predict", **sent).json() == asdict(predictor.predict(photo, 0.3, score="aps")[0])
    expected = json.loads(json.dumps(predictor.explain(photo, 0.3, score="aps").to_dict()))
    assert client.post("/api/explain", **sent).json() == expected


@pytest.mark.parametrize(
    ("sent", "status", "words"),
    [
        ({"content": b"no image"}, 400, "not an image"),
        ({"content": png_header(9000, 9000)}, 400, "too large"),
        ({"content": bytes(32_000_001)}, 413, "too large"),
        ({"content": (bytes(10**6) for _ in range(33))}, 413, "too large"),
        ({"files": {"file": b"x"}}, 400, "--data-binary"),
        ({"content": b"", "params": {"alpha": "x"}}, 400, "alpha"),
    ],
    ids=range(6),
)
def test_a_bad_upload_gets_a_short_message(client, sent, status, words):
    answer = client.post("/api/predict", **sent)
    assert (answer.status_code, words in answer.json()["error"], len(answer.text) < 150) == (status, True, True)


def test_edits_from_many_tabs_and_from_an_editor_are_all_kept(client, served, run):
    file, names, untouched = served[1].file.path, in_split(run, "train")[:12], contents_of(run)
    file.write_text("run: run\nclass_names:  # mine\nbanned_parts: [0]\n")
    with ThreadPoolExecutor(6) as pool:
        assert {each.status_code for each in pool.map(lambda name: edit(client, "exclude", name, True), names)} == {204}
    (saved,) = read_rounds(file)
    assert (set(saved.exclude), saved.banned_parts, "# mine" in file.read_text()) == (set(names), ["0"], True)
    assert contents_of(run) == untouched


def test_a_refit_from_elsewhere_keeps_its_corrections_on_the_page_and_can_be_undone(run, tmp_path):
    first = shutil.copytree(run, tmp_path / "run")
    (tmp_path / "run.corrections.yaml").write_text("run: run\npart_names: {1: wing}\n")
    (tmp_path / "typed.yaml").write_text("run: run\nbanned_parts: [0]\n")
    assert main(["fit", f"--corrections={tmp_path / 'typed.yaml'}"]) == 0
    with serving("--run_dir", f"{first}-refit1") as (_, session):
        state = session.state()
        assert {each["key"]: each["is_applied"] for each in state["entries"]} == {
            "part_names": False,
            "banned_parts": True,
        }
        session.edit(state["model"], "part_names", "2", "tail")
        session.undo(state["model"])
        state = session.state()
        assert ([each["name"] for each in state["runs"]], state["names"]["parts"]) == (
            ["run"],
            {"1": "wing", "2": "tail"},
        )
        session.edit(state["model"], "banned_parts", "0", False)
        assert session.state()["banned"]["parts"] == []


def test_a_bad_edit_changes_nothing(client, served, run):
    training = in_split(run, "train")[0]
    for key, item, value, more in [
        ("exclude", in_split(run, "calibration")[0], True, {}),
        ("exclude", in_split(run, "test")[0], True, {}),
        ("relabel", training, "dodo", {}),
        ("keypoints", training, {"wing": [49, 0]}, {}),
        ("keypoints", training, [1], {}),
        ("banned_concepts", "99", True, {}),
        ("banned_parts", "0", True, {"model": "other"}),
        ("part_names", "0", "x" * 201, {}),
        ("run", "0", "/", {}),
    ]:
        assert edit(client, key, item, value, **more).status_code == 400
    assert not served[1].file.path.exists()


def test_the_command_refuses_what_cannot_work(run, tmp_path, capsys, served):
    (foreign := tmp_path / "c.yaml").write_text(f"run: {shutil.copytree(run, tmp_path / 'copy')}\n")
    for options, words in [
        ([], "--run_dir"),
        ([f"--run_dir={run}", f"--port={served[0].rpartition(':')[2]}"], "--port"),
        ([f"--run_dir={run}", f"--corrections={run}/mine.yaml"], "lies in a run's folder"),
        ([f"--run_dir={run}", f"--corrections={foreign}"], "did not lead to"),
    ]:
        assert (main(["inspect", *options]), words in capsys.readouterr().err) == (2, True)


@pytest.mark.slow
def test_a_refit_that_fails_or_is_killed_leaves_the_old_model_and_the_edits(run, tmp_path):
    def ended():
        while (state := client.get("/api/state").json())["refit"]["state"] == "running":
            time.sleep(0.05)
        return state

    with serving("--run_dir", shutil.copytree(run, tmp_path / "run")) as (address, session):
        client = httpx2.Client(base_url=address, params={"token": TOKEN}, trust_env=False, timeout=60)
        first, parts = ended()["model"], [*session.shown().model.part_keys().values()]
        for part in parts:
            edit(client, "banned_parts", part, True)
        client.post("/api/refit")
        state = ended()
        assert (state["refit"]["state"], state["model"], len(state["entries"])) == ("failed", first, len(parts))
        assert "Lift a ban" in state["refit"]["notes"][-1]

        for part in parts[1:]:
            edit(client, "banned_parts", part, None)
        client.post("/api/refit")
        assert client.post("/api/refit").status_code == 400
        while session.refits.progress.stage < 2:
            time.sleep(0.01)
        session.refits._started[-1].kill()
        state = ended()
        assert (state["refit"]["state"], state["model"], state["waiting"]) == ("failed", first, 1)

        client.post("/api/refit")
        state = ended()
        assert (state["refit"]["state"], state["runs"][-1]["name"], state["waiting"]) == ("done", "run-refit1", 0)
        assert edit(client, "part_names", parts[1], "from a stale tab", model=first).status_code == 204
        assert ended()["titles"]["parts"][parts[1]] == "from a stale tab"
    assert Path(tmp_path, "run-refit1/metrics.json").exists()
