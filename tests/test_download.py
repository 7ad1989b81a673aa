import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from conceptlight import InputError
from datamodules import CUBDataModule, ImageFolderDataModule, UnionDataModule, cub
from tests.helpers import write_cub


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for CUB's host on loopback, with an empty working folder to download to."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(server.body)))
            self.end_headers()
            self.wfile.write(server.body[: server.cut])

    def serve(archive):
        server.body = archive
        monkeypatch.setattr(cub, "_MD5", hashlib.md5(archive).hexdigest())

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.status, server.cut, server.serve = 0, 200, None, serve
    serve(archive_of(lambda tar: tar.add(write_cub(tmp_path / "source"), arcname=".")))
    monkeypatch.setattr(cub, "_URL", f"http://127.0.0.1:{server.server_port}/cub.tgz")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def archive_of(fill):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        fill(tar)
    return buffer.getvalue()


def leftovers(tmp_path):
    return [path.name for path in (tmp_path / "work").glob("data/*") if path.suffix != ".lock"]


def test_with_no_root_it_downloads_once(server, tmp_path):
    for _ in range(2):
        data = CUBDataModule()
        data.prepare_data()
        assert len(data.catalog.samples) == 21
    assert (server.requests, leftovers(tmp_path)) == (1, ["cub"])


@pytest.mark.parametrize(("fault", "value", "message"), [("cut", 500, "checksum"), ("status", 404, "404")])
def test_a_failed_download_leaves_nothing_and_can_be_repeated(server, tmp_path, fault, value, message):
    setattr(server, fault, value)
    with pytest.raises(InputError, match=rf"{message}.*--data\.root"):
        CUBDataModule().prepare_data()
    assert leftovers(tmp_path) == []
    server.cut, server.status = None, 200
    CUBDataModule().prepare_data()
    assert leftovers(tmp_path) == ["cub"]


@pytest.mark.parametrize("as_link", [False, True])
def test_an_archive_cannot_reach_outside_its_folder(server, tmp_path, as_link):
    member = tarfile.TarInfo("link" if as_link else "../../escaped")
    if as_link:
        member.type, member.linkname = tarfile.SYMTYPE, "../.."
    server.serve(archive_of(lambda tar: tar.addfile(member)))
    with pytest.raises(InputError, match="Refused to unpack"):
        CUBDataModule().prepare_data()
    assert leftovers(tmp_path) == []


def test_a_named_root_is_never_downloaded_to(server, tmp_path):
    (root := tmp_path / "mine").mkdir()
    with pytest.raises(InputError, match=r"not in .*mine"):
        CUBDataModule(root=root).prepare_data()
    assert (server.requests, list(root.iterdir())) == (0, [])


def test_a_union_names_its_missing_part_before_downloading_the_other(server):
    with pytest.raises(InputError, match=r"--data\.second\.root"):
        UnionDataModule(first=CUBDataModule(), second=ImageFolderDataModule()).prepare_data()
    assert server.requests == 0
