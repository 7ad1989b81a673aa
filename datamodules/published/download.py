"""Fetching and unpacking a dataset's archive."""

import logging
import socket
import tarfile
import tempfile
from http.client import HTTPException
from pathlib import Path, PureWindowsPath

from filelock import FileLock
from torchvision.datasets.utils import calculate_md5, download_url

from conceptlight.errors import InputError
from conceptlight.progress import progress_bar

log = logging.getLogger("conceptlight")

_TIMEOUT_SECONDS = 30


def download_and_unpack(url: str, md5: str, folder: Path, key: str) -> None:
    """Make `folder` hold the contents of the tar archive at `url`. It appears whole or not at all.

    `key` is where the dataset's settings stand in the config, for messages.
    """
    if folder.exists():  # Before the lock, which a node with a read-only disk could not take.
        return
    remedy = f"You can also unpack the archive yourself and pass its folder as --{key}.root."
    if not hasattr(tarfile, "data_filter"):
        raise InputError(f"Python unpacks downloads safely only from 3.11.4 on. {remedy}")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if folder.exists():  # Another process was quicker.
                return
            log.info("Downloading %s to %s", url, folder)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as scratch:
                archive, contents = Path(scratch, "archive"), Path(scratch, "contents")
                _download(url, archive)
                if (found := calculate_md5(archive)) != md5:
                    raise InputError(f"The download of {url} is damaged: its checksum is {found}, not {md5}. {remedy}")
                _unpack(archive, contents)
                contents.rename(folder)
    except tarfile.TarError as error:
        raise InputError(f"Refused to unpack {url}: {error}. {remedy}") from error
    except (OSError, HTTPException, RecursionError) as error:  # The last stands for too many redirects.
        raise InputError(f"Cannot download {url} to {folder} ({error}). {remedy}") from error


def _download(url: str, path: Path) -> None:
    """torchvision sets no timeout, so a host that falls silent would keep the lock held for good."""
    usual = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)
    try:
        download_url(url, path.parent, path.name)
    finally:
        socket.setdefaulttimeout(usual)


def _unpack(archive: Path, folder: Path) -> None:
    """torchvision's `extract_archive` has no filter, and would write wherever the archive says."""
    with tarfile.open(archive) as tar:
        tar.extractall(folder, members=progress_bar("unpacking", tar, unit="file"), filter=_staying_inside)


def _staying_inside(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    """Python's "data" filter alone moves an absolute path into the folder, and older ones miss chains of links."""
    for path in (member.name, member.linkname):
        either_slash = PureWindowsPath(path)
        if either_slash.anchor or ".." in either_slash.parts:
            raise tarfile.FilterError(f"{member.name[:80]!r} leads outside its folder")
    return tarfile.data_filter(member, folder)
