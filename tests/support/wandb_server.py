"""A stand-in for W&B's server on loopback, with the behaviour that W&B's client relies on."""

import base64
import gzip
import json
import re
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import wandb

KEY = "0123456789abcdef" * 2 + "deadbeef"
HISTORY, EVENTS, SUMMARY = "wandb-history.jsonl", "wandb-events.jsonl", "wandb-summary.json"
_ARTIFACT = {
    **dict.fromkeys(["description", "metadata", "historyStep", "commitHash", "updatedAt"]),
    **{"versionIndex": 0, "artifactType": {"name": "model"}, "ttlDurationSeconds": -2, "ttlIsInherited": False},
    **{"tags": [], "state": "COMMITTED", "size": 0, "digest": "", "fileCount": 0, "createdAt": ""},
}


@dataclass
class Run:
    """A streamed file maps line numbers to lines, so a chunk at an old offset overwrites what was there."""

    config: str = "{}"
    files: dict = field(default_factory=lambda: defaultdict(dict))
    overwritten: list = field(default_factory=list)
    exit_code: int | None = None

    def lines(self, name):
        return [line for _, line in sorted(self.files[name].items())]

    @property
    def history(self):
        return [json.loads(line) for line in self.lines(HISTORY)]

    @property
    def summary(self):
        return json.loads(self.lines(SUMMARY)[-1])

    def receive(self, body):
        for name, chunk in body.get("files", {}).items():
            for number, line in enumerate(chunk["content"], start=chunk["offset"]):
                old = self.files[name].get(number, line)
                if name == HISTORY and json.loads(old) != json.loads(line):
                    self.overwritten.append(old)
                self.files[name][number] = line
        self.exit_code = body.get("exitcode", self.exit_code)

    def resume_status(self):
        return {
            "historyLineCount": len(self.files[HISTORY]),
            "eventsLineCount": len(self.files[EVENTS]),
            "logLineCount": 0,
            "historyTail": json.dumps(self.lines(HISTORY)[-1:]),
            "eventsTail": json.dumps(self.lines(EVENTS)[-1:]),
            "summaryMetrics": (self.lines(SUMMARY) or ["{}"])[-1],
            "config": self.config,
            "wandbConfig": json.dumps(json.loads(self.config).get("_wandb", {}).get("value", {})),
        }


class WandbServer(ThreadingHTTPServer):
    """
    Attributes:
        fault: None, or it "refuses" the key, "drops" each connection, or "stalls" without an answer.
        refused: The names of GraphQL operations that it answers with an error.
        views: The saved workspaces, by project and name.
        artifact_files: What was uploaded for artifacts, by file name. Each upload takes `upload_seconds`.
        committed: The names of the artifacts that are complete.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = {}
        self.keys = set()
        self.fault = None
        self.refused = set()
        self.views = {}
        self.artifact_files = {}
        self.upload_seconds = 0
        self.committed = []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients are killed in mid-request."""

    def graphql(self, operation, variables):
        name = variables.get("name") or variables.get("id")
        project = {"id": "1", "name": variables.get("project"), "entity": {"id": "1", "name": "team"}}
        match operation:
            case "RunResumeStatus":
                bucket = {"id": name, "name": name, **self.runs[name].resume_status()} if name in self.runs else None
                return {"model": {**project, "bucket": bucket}}
            case "UpsertBucket":
                run = self.runs.setdefault(name, Run())
                run.config = variables.get("config") or run.config
                bucket = {"id": name, "name": name, "project": project, "historyLineCount": len(run.files[HISTORY])}
                return {"upsertBucket": {"bucket": bucket}}
            case "CreateRunFiles":
                files = [{"name": file, "uploadUrl": f"{self.url}/upload"} for file in variables["files"]]
                return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}
            case "View":
                view = self.views.get((variables["name"], variables["viewName"]))
                return {"project": {"allViews": {"edges": [{"node": view}] if view else []}}}
            case "UpsertView2":
                view = self.views[variables["projectName"], name] = {**variables, "id": name}
                return {"upsertView": {"view": view, "inserted": True}}
            case "ArtifactType":
                return {"project": None}
            case "CreateArtifact":
                artifact = {"id": variables["input"]["artifactCollectionName"], "state": "PENDING"}
                return {"createArtifact": {"artifact": artifact}}
            case "CreateArtifactManifest":
                file = {"id": "1", "uploadUrl": f"{self.url}/upload", "uploadHeaders": []}
                return {"createArtifactManifest": {"artifactManifest": {"id": "1", "file": file}}}
            case "CreateArtifactFiles":
                urls = [f"{self.url}/artifact/{file['name']}" for file in variables["input"]["artifactFiles"]]
                edges = [{"node": {"uploadUrl": url, "uploadHeaders": [], "artifact": {"id": "1"}}} for url in urls]
                return {"createArtifactFiles": {"files": {"edges": edges}}}
            case "CommitArtifact":
                self.committed.append(variables["artifactID"])
                return {"commitArtifact": {"artifact": {"id": variables["artifactID"], "digest": ""}}}
            case "ArtifactByID":
                return {"artifact": {**_ARTIFACT, "id": name, "artifactSequence": {"name": name, "project": None}}}
        return {"viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}", "teams": {"edges": []}}}


@contextmanager
def logged_in(monkeypatch, home):
    """A user whose only W&B server is the one that this gives."""
    monkeypatch.delenv("WANDB_MODE")
    wandb.teardown()
    with WandbServer() as server:
        for name, value in {
            "HOME": home,
            "WANDB_API_KEY": KEY,
            "WANDB_BASE_URL": server.url,
            "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": server.url,  # By default, a cloud's metadata address.
            "WANDB_ERROR_REPORTING": "false",
        }.items():
            monkeypatch.setenv(name, str(value))
        yield server
        wandb.teardown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (authorization := self.headers.get("Authorization", "")).startswith("Basic "):
            server.keys.add(base64.b64decode(authorization.split()[1]).decode().removeprefix("api:"))
        if server.fault == "stalls":
            server.closing.wait()
        elif server.fault == "refuses":
            self._answer({"errors": [{"message": "user is not logged in"}]}, 401)
        elif server.fault is None:
            body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
            if self.path == "/graphql":
                request = json.loads(body)
                if (operation := re.search(r"(?:query|mutation) (\w+)", request["query"])[1]) in server.refused:
                    return self._answer({"errors": [{"message": "permission denied"}]}, 403)
                return self._answer({"data": server.graphql(operation, request.get("variables") or {})})
            if self.path.startswith("/artifact/"):
                time.sleep(server.upload_seconds)
                server.artifact_files[self.path.removeprefix("/artifact/")] = body
            if self.path.endswith("/file_stream"):
                server.runs[self.path.split("/")[-2]].receive(json.loads(body))
            self._answer({})

    do_PUT = do_GET = do_POST

    def _answer(self, content, status=200):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
