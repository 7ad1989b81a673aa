"""The answers so far, in a file that grows by a line as each one arrives."""

import json
import logging
from dataclasses import asdict
from pathlib import Path

from conceptlight.concept_sets.messages import Reply
from conceptlight.errors import InputError

log = logging.getLogger("conceptlight")

FORMAT_VERSION = 1
_FORMAT = "conceptlight answers"


class AnswerCache:
    """JSON Lines: a header with the version, then an answer a line. Without a path it lives in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._replies: dict[str, Reply] = {}
        self._lead = json.dumps({"format": _FORMAT, "format_version": FORMAT_VERSION}) + "\n"
        if path is not None and path.exists():
            self._read(path)

    def get(self, key: str) -> Reply | None:
        return self._replies.get(key)

    def add(self, key: str, about: str, reply: Reply) -> None:
        """Once this returns, the answer outlives the process. `about` is for people who read the file."""
        self._replies[key] = reply
        if self._path is None:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="ascii") as file:
                file.write(self._lead + json.dumps({"about": about, "reply": asdict(reply), "key": key}) + "\n")
        except OSError as error:
            raise InputError(
                f"Cannot write {self._path} ({error.strerror}). The earlier answers are kept: "
                "free some space or mend the permissions, and repeat the command."
            ) from error
        self._lead = ""

    def _read(self, path: Path) -> None:
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path} ({error.strerror}). Mend its permissions.") from error
        if not data:
            return
        header, *lines = data.splitlines()
        try:
            content = json.loads(header)
            version = content["format_version"] if content["format"] == _FORMAT else None
        except (ValueError, KeyError, TypeError):
            version = None
        if version != FORMAT_VERSION:
            found = "is no cache of answers" if version is None else f"has format {version}, from a later conceptlight"
            raise InputError(f"{path} {found}. Move it away to ask everything again.")
        self._lead = "" if data.endswith(b"\n") else "\n"  # A kill may have cut the last line short.
        damaged = 0
        for line in filter(None, lines):
            try:
                entry = json.loads(line)
                self._replies[entry["key"]] = Reply(**entry["reply"])
            except (ValueError, KeyError, TypeError):
                damaged += 1
        if damaged:
            log.warning("%s has %d damaged lines. An answer that was lost with one is asked for again.", path, damaged)
