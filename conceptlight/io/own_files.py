"""Telling the files that a command wrote from the user's, by a record of their digests that lies beside them."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from typing import NamedTuple

from conceptlight.errors import InputError, some_of

log = logging.getLogger("conceptlight")

RECORD = ".conceptlight-files"
EARLIER = "earlier-files"

_guard: ContextVar["OwnFiles | None"] = ContextVar("guard", default=None)


class _Line(NamedTuple):
    """Of the record. Lines are only added, so that jobs need no lock, and a kill spoils at most one."""

    kind: str
    name: str
    sha256: str
    is_certain: bool


class OwnFiles:
    """The files of one kind of output in a folder. One is replaced or deleted only while it is as it was written.

    Args:
        kind: Such as "export". Files of another kind in the same folder count as the user's.
        patterns: Glob patterns from `folder`, for all that this kind may write.
        remedy: The end of a refusal, such as "or pass another --out".
    """

    def __init__(self, folder: Path, kind: str, patterns: Sequence[str], remedy: str) -> None:
        self.folder, self.kind, self.patterns, self.remedy = folder, kind, patterns, remedy
        self._lines = _read(folder)
        self._has_set_aside = False

    @property
    def has_record(self) -> bool:
        return any(line.kind == self.kind for line in self._lines)

    def present(self, patterns: Sequence[str] | None = None) -> list[Path]:
        chosen = self.patterns if patterns is None else patterns
        return sorted({path for pattern in chosen for path in self.folder.glob(pattern)})

    def covers(self, path: Path) -> bool:
        return path.is_relative_to(self.folder) and matches(path.relative_to(self.folder), self.patterns)

    def is_users(self, path: Path) -> bool:
        """Whether something would be lost with it."""
        return not is_vacant(path) and self._line_of(path) is None

    def refuse_to_lose(self, patterns: Sequence[str] | None = None) -> None:
        """To call before long work, with the patterns of what that will write. By default, all."""
        if theirs := [path for path in self.present(patterns) if self.is_users(path)]:
            raise self._refusal(theirs)

    def adopt(self, paths: Iterable[Path], *, is_certain: bool = False) -> None:
        """Take on files that were written with no record. One that may hold edits is set aside, and not replaced."""
        lines = [_Line(self.kind, self._name(each), digest, is_certain) for each in paths if (digest := sha256(each))]
        try:
            self._add(lines)
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.folder} ({error.strerror}). Mend its permissions, {self.remedy}."
            ) from error

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Within it, `files.replacing` records these files, and refuses to replace the user's."""
        token = _guard.set(self)
        try:
            yield
        finally:
            _guard.reset(token)

    def make_way(self, path: Path, new: Path) -> None:
        """Before `new` is renamed to `path`. The record then has both, so a kill at any moment leaves a known file."""
        digest = sha256(new)
        if not is_vacant(path) and sha256(path) != digest:
            if (line := self._line_of(path)) is None:
                raise self._refusal([path])
            if not line.is_certain:
                self._set_aside(path)
        self._add([_Line(self.kind, self._name(path), digest, is_certain=True)])

    def remove(self, path: Path) -> None:
        if (line := self._line_of(path)) and line.is_certain:
            path.unlink(missing_ok=True)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _line_of(self, path: Path) -> _Line | None:
        candidates = [_Line(self.kind, self._name(path), sha256(path), is_certain=True)]
        candidates.append(candidates[0]._replace(is_certain=False))
        if self._lines.isdisjoint(candidates):
            self._lines = _read(self.folder)  # Another job may have written the file since.
        return next((line for line in candidates if line in self._lines), None)

    def _add(self, lines: Sequence[_Line]) -> None:
        if new := [line for line in lines if line not in self._lines]:
            # The break comes first, in case the last line was cut short.
            text = "".join("\n" + json.dumps(line._asdict()) for line in new)
            with open(self.folder / RECORD, "ab", opener=_never_through_a_link) as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            self._lines.update(new)

    def _set_aside(self, path: Path) -> None:
        first = self.folder / EARLIER / self._name(path)
        names = (first.with_stem(f"{first.stem}-{number}") if number > 1 else first for number in count(1))
        first.parent.mkdir(parents=True, exist_ok=True)
        path.rename(next(name for name in names if not os.path.lexists(name)))
        if not self._has_set_aside:
            log.info("Files that may hold your edits, such as %s, move to %s", path.name, self.folder / EARLIER)
        self._has_set_aside = True

    def _refusal(self, paths: Sequence[Path]) -> InputError:
        verb, them = ("was", "it") if len(paths) == 1 else ("were", "them")
        return InputError(
            f"{some_of([*map(str, paths)], 3)} {verb} edited, or not written by this command, and would be lost. "
            f"Move or delete {them}, {self.remedy}."
        )


def guard_of(path: Path) -> OwnFiles | None:
    guard = _guard.get()
    return guard if guard and guard.covers(path) else None


def recorded_pictures(folder: Path) -> set[str]:
    """The names of the PNG files that any command wrote there, and that are still as it wrote them."""
    lines = [line for line in _read(folder) if line.is_certain and line.name.lower().endswith(".png")]
    return {line.name for line in lines if "/" not in line.name and sha256(folder / line.name) == line.sha256}


def matches(name: Path, patterns: Iterable[str]) -> bool:
    """
    >>> matches(Path("model/a.json"), ["model/*"]), matches(Path("model/mine/a.json"), ["model/*"])
    (True, False)
    """
    split = (pattern.split("/") for pattern in patterns)
    return any(len(parts) == len(name.parts) and all(map(fnmatchcase, name.parts, parts)) for parts in split)


def is_vacant(path: Path) -> bool:
    """Nothing is there, or an empty file such as `mktemp` makes."""
    return not os.path.lexists(path) or (path.is_file() and not path.stat().st_size)


def sha256(path: Path) -> str:
    """Empty for all but a file that can be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _read(folder: Path) -> set[_Line]:
    lines = set()
    with suppress(OSError):
        for text in (folder / RECORD).read_bytes().splitlines() if (folder / RECORD).is_file() else ():
            with suppress(ValueError, TypeError):
                if isinstance((line := _Line(**json.loads(text))).name, str) and line.sha256:
                    lines.add(line)
    return lines


def _never_through_a_link(path: str, flags: int) -> int:
    """The folder may be someone else's work."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o666)
