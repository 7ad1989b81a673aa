"""A dataset's host on loopback."""

import hashlib
import io
import tarfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from datamodules.published import cub
from tests.support.helpers import write_cub


@pytest.fixture(name="server")
def cub_server(tmp_path, monkeypatch):
    """Stands in for CUB's host on loopback, with an empty working folder to download to."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.downloads += "Method" not in self.headers  # torchvision first asks whether the address redirects.
            server.is_awake.wait()
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(server.body)))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(server.body[: server.cut])

    def serve(archive):
        server.body = archive
        monkeypatch.setattr(cub, "_MD5", hashlib.md5(archive).hexdigest())

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.downloads, server.status, server.cut, server.serve = 0, 200, None, serve
    server.is_awake = threading.Event()
    server.is_awake.set()
    serve(archive_of(lambda tar: tar.add(write_cub(tmp_path / "source"), arcname=".")))
    monkeypatch.setattr(cub, "_URL", f"http://127.0.0.1:{server.server_port}/cub.tgz")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.is_awake.set()
    server.shutdown()
    server.server_close()


def archive_of(fill):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        fill(tar)
    return buffer.getvalue()
