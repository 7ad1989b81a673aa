"""The classes of their own that users name in configs and options."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace

from conceptlight.errors import InputError
from conceptlight.io.plugins import CLASS_PATH, import_class, source_digest
from conceptlight.models.backbone import TIMMS_KEYS, BackboneSettings
from conceptlight_pipelines.config.sources import leaves, shipped_configs

# The parser also takes a class's path alone, in place of `{class_path: ...}`.
_TAKES_A_CLASS = re.compile(
    r"(.*\.)?class_path|data|data\.(.*\.)?(first|second)|.*\.help|splitters?|split\.others"
    r"|trainer\.(callbacks|plugins|strategy|accelerator|profiler)"
)
_PLAIN_DATA = re.compile(r".*\.options\..*|backbone\.init_args\..*")
_DECIDES_THE_RESULT = re.compile(r"(backbone|split\.others)\.class_path")


def import_named_classes(trusted: Sequence[Path], overrides: Sequence[str]) -> None:
    """Before the parser, which looks on Python's path alone. A folder joins that path only if it has a named file."""
    folders = [file.parent for file in trusted if file not in shipped_configs().values()]
    for file in trusted:
        for key, path in _class_paths(file.read_text(encoding="utf-8")):
            import_class(path, f"{file}: {key}", [file.parent, *folders] if file.parent in folders else folders)
    for option, value in _options(overrides):
        for key, path in _class_paths(value, option):
            import_class(path, key, folders)


def set_timms_keys_aside(values: Namespace, overrides: Sequence[str]) -> None:
    """A backbone of one's own is laid over a config for timm's, which the run must not claim to have used."""
    if not (class_path := values.get("backbone.class_path")):
        return
    for option, _ in _options(overrides):
        if re.fullmatch(rf"backbone\.({'|'.join(TIMMS_KEYS)})(\..*)?", option):
            raise InputError(f"{option} has no effect beside backbone.class_path. Use backbone.init_args.")
    plain = BackboneSettings(class_path=class_path)
    for key in TIMMS_KEYS:
        values.backbone[key] = getattr(plain, key)


def source_digests(settings: Mapping[str, Any]) -> dict[str, str]:
    """So that an edited backbone or splitter starts a new run, and is not answered with the old one's results."""
    return {
        path: source_digest(import_class(path, key))
        for key, path in leaves(settings)
        if path and _DECIDES_THE_RESULT.fullmatch(key) and not path.startswith("splitters.")
    }


def _options(overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
    for arg, following in pairwise([*overrides, ""]):
        if arg.startswith("--"):
            option, has_value, value = arg.partition("=")
            yield option.removeprefix("--").removesuffix("+"), value if has_value else following


def _class_paths(text: str, prefix: str = "") -> list[tuple[str, str]]:
    """A name with no dot is left to the parser, which finds it among the subclasses that it knows."""
    with suppress(yaml.YAMLError, ValueError):  # The parser reports it.
        return [
            (key, value)
            for key, value in leaves(yaml.safe_load(text), prefix)
            if isinstance(value, str) and _TAKES_A_CLASS.fullmatch(key) and not _PLAIN_DATA.fullmatch(key)
            if ("." in value if key.endswith("class_path") else CLASS_PATH.fullmatch(value))
            if not (value.endswith((".yaml", ".yml", ".json")) and Path(value).is_file())  # A group's own file.
        ]
    return []
