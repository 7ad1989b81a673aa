"""`load` of a name on the Hub, against a stand-in on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_api

import conceptlight
from tests.support.helpers import CHECKOUT

MODEL = next((CHECKOUT / "tests/fixtures/format3").glob("*/model.json")).parent
PHOTO = CHECKOUT / "tests/fixtures/format1/images/0.png"
COMMIT = "1" * 40
REPOSITORIES = {
    "ada/birds": {each.name: each.read_bytes() for each in MODEL.iterdir() if each.is_file()} | {"evil.py": b"1 / 0"},
    "ada/other": {"weights.safetensors": b"large"},
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        name, verb, rest = re.match(r"(?:/api/models)?/(\w+/\w+)/?(\w*)/?([^?]*)", self.path).groups()
        files, headers = REPOSITORIES.get(name), {"X-Repo-Commit": COMMIT}
        if files is None:
            status, body, headers = 401, b"", {"X-Error-Code": "RepoNotFound"}
        elif verb == "resolve":
            body = files.get(rest.partition("/")[2])
            status, body = (404, b"") if body is None else (200, body)
            headers |= {"ETag": hashlib.sha1(body).hexdigest()} if body else {"X-Error-Code": "EntryNotFound"}
        else:
            tree = [
                {"type": "file", "path": k, "size": len(v), "oid": hashlib.sha1(v).hexdigest()}
                for k, v in files.items()
            ]
            about = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": each} for each in files]}
            status, body = 200, json.dumps(tree if verb == "tree" else about).encode()
        self.send_response(status)
        for key, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch, in_an_empty_folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, address = [], f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_name_gives_the_model_and_later_needs_no_network(hub, monkeypatch):
    expected = conceptlight.load(MODEL).predict(PHOTO)
    assert conceptlight.load("ada/birds").predict(PHOTO) == expected
    assert conceptlight.load("ada/birds@v1").class_names
    assert any("/v1/model.json" in each for each in hub.asked)
    assert not any("evil.py" in each for each in hub.asked)
    hub.asked.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert (conceptlight.load("ada/birds").predict(PHOTO), hub.asked) == (expected, [])


def test_another_kind_of_model_is_refused_before_its_weights_are_fetched(hub):
    for name, words in {"ada/other": "has no model.json", "ada/none": "no such model.*HF_TOKEN"}.items():
        with pytest.raises(conceptlight.InputError, match=words):
            conceptlight.load(name)
    assert not any("weights" in each for each in hub.asked)


def test_a_mistyped_folder_is_not_looked_for_there(hub):
    Path("ada").mkdir()
    for path in ("ada/birds", "runs/birds", "my_run/model", "a/b/c", "birds"):
        with pytest.raises(conceptlight.InputError, match="no finished model"):
            conceptlight.load(path)
    assert hub.asked == []
