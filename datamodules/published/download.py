"""Fetching and unpacking a dataset's archive."""

import hashlib
import logging
import tarfile
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path, PureWindowsPath

from filelock import FileLock

from conceptlight import __version__
from conceptlight.errors import InputError
from conceptlight.progress import progress_bar

log = logging.getLogger("conceptlight")

_CHUNK_BYTES = 1 << 20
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
                if (found := _download(url, archive)) != md5:
                    raise InputError(f"The download of {url} is damaged: its checksum is {found}, not {md5}. {remedy}")
                _unpack(archive, contents)
                contents.rename(folder)
    except tarfile.TarError as error:
        raise InputError(f"Refused to unpack {url}: {error}. {remedy}") from error
    except (OSError, HTTPException) as error:
        raise InputError(f"Cannot download {url} to {folder} ({error}). {remedy}") from error


def _download(url: str, path: Path) -> str:
    """Returns the MD5 digest, which is the checksum that datasets publish."""
    digest = hashlib.md5(usedforsecurity=False)
    request = urllib.request.Request(url, headers={"User-Agent": f"conceptlight/{__version__}"})
    with (
        urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response,
        path.open("wb") as file,
        progress_bar("download", total=response.length, unit="B", unit_scale=True) as bar,
    ):
        while chunk := response.read(_CHUNK_BYTES):
            file.write(chunk)
            digest.update(chunk)
            bar.update(len(chunk))
    return digest.hexdigest()


def _unpack(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as tar:
        tar.extractall(folder, members=progress_bar("unpacking", tar, unit="file"), filter=_staying_inside)


def _staying_inside(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    """Python's "data" filter alone moves an absolute path into the folder, and older ones miss chains of links."""
    for path in (member.name, member.linkname):
        either_slash = PureWindowsPath(path)
        if either_slash.anchor or ".." in either_slash.parts:
            raise tarfile.FilterError(f"{member.name[:80]!r} leads outside its folder")
    return tarfile.data_filter(member, folder)
