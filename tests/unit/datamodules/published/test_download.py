import contextlib
import hashlib
import socket
import tarfile

import pytest
from torchvision.datasets import Places365

from conceptlight import InputError
from datamodules import (
    AircraftDataModule,
    CIFAR100DataModule,
    CUBDataModule,
    ImageFolderDataModule,
    Places365DataModule,
    UnionDataModule,
)
from datamodules.published import aircraft, cifar100, cub, download, places365
from tests.support.download_server import archive_of, cub_server  # noqa: F401
from tests.support.paper_data import write_aircraft, write_cifar100, write_places365


def leftovers(tmp_path):
    return [path.name for path in (tmp_path / "work").glob("data/*") if path.suffix != ".lock"]


def test_with_no_root_it_downloads_once(server, tmp_path):
    for _ in range(2):
        data = CUBDataModule()
        data.prepare_data()
        assert len(data.catalog.samples) == 21
    assert (server.downloads, leftovers(tmp_path)) == (1, ["cub"])


@pytest.mark.parametrize(("fault", "value", "message"), [("cut", 500, "checksum"), ("status", 404, "404")])
def test_a_failed_download_leaves_nothing_and_can_be_repeated(server, tmp_path, fault, value, message):
    setattr(server, fault, value)
    with pytest.raises(InputError, match=rf"{message}.*--data\.root"):
        CUBDataModule().prepare_data()
    assert leftovers(tmp_path) == []
    server.cut, server.status = None, 200
    CUBDataModule().prepare_data()
    assert leftovers(tmp_path) == ["cub"]


def test_a_host_that_falls_silent_is_given_up(server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "_TIMEOUT_SECONDS", 0.05)
    server.is_awake.clear()
    with pytest.raises(InputError, match=r"timed out.*--data\.root"):
        CUBDataModule().prepare_data()
    assert (leftovers(tmp_path), socket.getdefaulttimeout()) == ([], None)


@pytest.mark.parametrize(
    ("name", "kind", "target"),
    [
        ("../../escaped", tarfile.REGTYPE, ""),
        ("inside/../../escaped", tarfile.DIRTYPE, ""),
        ("..\\escaped", tarfile.REGTYPE, ""),
        ("{outside}/escaped", tarfile.REGTYPE, ""),
        ("link", tarfile.SYMTYPE, "../.."),
        ("link", tarfile.SYMTYPE, "{outside}"),
        ("link", tarfile.LNKTYPE, "{outside}/kept"),
        ("link", tarfile.LNKTYPE, "../archive"),
        ("pipe", tarfile.FIFOTYPE, ""),
    ],
)
def test_an_archive_cannot_reach_outside_its_folder(server, tmp_path, name, kind, target):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("mine")
    member = tarfile.TarInfo(name.format(outside=outside))
    member.type, member.linkname = kind, target.format(outside=outside)
    server.serve(archive_of(lambda tar: [tar.addfile(m) for m in (member, tarfile.TarInfo("link/escaped"))]))
    with pytest.raises(InputError, match=r"Refused to unpack.*--data\.root"):
        CUBDataModule().prepare_data()
    assert (leftovers(tmp_path), list(tmp_path.rglob("*escaped"))) == ([], [])
    assert (outside / "kept").read_text() == "mine"


@pytest.mark.parametrize(
    ("module", "reader", "write"),
    [(aircraft, AircraftDataModule, write_aircraft), (cifar100, CIFAR100DataModule, write_cifar100)],
)
def test_other_datasets_download_once_too(server, tmp_path, monkeypatch, module, reader, write):
    server.serve(archive_of(lambda tar: tar.add(write(tmp_path / "other"), arcname=".")))
    monkeypatch.setattr(module, "_URL", cub._URL)
    monkeypatch.setattr(module, "_MD5", cub._MD5)
    for _ in range(2):
        (data := reader()).prepare_data()
    assert data.catalog.fingerprint() == reader(root=tmp_path / "other").catalog.fingerprint()
    assert server.downloads == 1


def test_places365_keeps_the_archives_that_it_has_when_the_next_one_fails(server, tmp_path, monkeypatch):
    source = write_places365(tmp_path / "other")
    published = [
        Places365._DEVKIT_META["standard"],
        *(Places365._IMAGES_META[s, True] for s in ("val", "train-standard")),
    ]
    assert [(f"{name}.tar", md5) for name, md5 in places365._ARCHIVES.items()] == published
    archives = [
        archive_of(lambda tar, pattern=pattern: [tar.add(path, path.name) for path in source.glob(pattern)])
        for pattern in ("*.txt", "val_256", "data_256")
    ]
    checksums = {name: hashlib.md5(a).hexdigest() for name, a in zip(places365._ARCHIVES, archives, strict=True)}
    monkeypatch.setattr(places365, "_ARCHIVES", checksums)
    monkeypatch.setattr(places365, "_URL", f"{cub._URL}/")
    for archive in archives:  # The server has one body, so each try gets one archive further.
        server.serve(archive)
        with contextlib.suppress(InputError):
            Places365DataModule().prepare_data()
    assert Places365DataModule().catalog.fingerprint() == Places365DataModule(root=source).catalog.fingerprint()
    assert server.downloads == 5


def test_a_named_root_is_never_downloaded_to(server, tmp_path):
    (root := tmp_path / "mine").mkdir()
    with pytest.raises(InputError, match=r"not in .*mine"):
        CUBDataModule(root=root).prepare_data()
    assert (server.downloads, list(root.iterdir())) == (0, [])


def test_a_union_names_its_missing_part_before_downloading_the_other(server):
    with pytest.raises(InputError, match=r"--data\.second\.root"):
        UnionDataModule(first=CUBDataModule(), second=ImageFolderDataModule()).prepare_data()
    assert server.downloads == 0
