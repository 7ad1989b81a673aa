"""The classes of their own that users name in configs and options."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from conceptlight.errors import InputError
from conceptlight.io.plugins import CLASS_PATH, import_class, source_digest
from conceptlight.models.backbone import TIMMS_KEYS, BackboneSettings
from conceptlight_pipelines.config.sources import Source, leaves, shipped_configs

# The parser also takes a class's path alone, in place of `{class_path: ...}`.
_TAKES_A_CLASS = re.compile(
    r"(.*\.)?class_path|data|data\.(.*\.)?(first|second)|.*\.help|splitters?|split\.others"
    r"|trainer\.(callbacks|logger|plugins|strategy|accelerator|profiler)"
)
_PLAIN_DATA = re.compile(r".*\.options\..*|backbone\.init_args\..*")
_DECIDES_THE_RESULT = re.compile(r"(backbone|split\.others)\.class_path")


def names_a_class(key: str) -> bool:
    return bool(_TAKES_A_CLASS.fullmatch(key.removesuffix("+"))) and not _PLAIN_DATA.fullmatch(key)


def class_paths(source: Source) -> Iterator[tuple[str, str]]:
    """With their keys. A name with no dot is left to the parser, which finds it among the subclasses that it knows."""
    folder = source.file.parent if source.file else Path()
    for key, value in leaves(source.values):
        if isinstance(value, str) and names_a_class(key):
            is_a_groups_file = value.endswith((".yaml", ".yml", ".json")) and (folder / value).is_file()
            if not is_a_groups_file and ("." in value if key.endswith("class_path") else CLASS_PATH.fullmatch(value)):
                yield key, value


def import_named_classes(trusted: Sequence[Source]) -> None:
    """Before the parser, which looks on Python's path alone. A folder joins that path only if it has a named file."""
    folders = [each.file.parent for each in trusted if each.file and each.file not in shipped_configs().values()]
    for source in trusted:
        own = [source.file.parent] if source.file and source.file.parent in folders else []
        for key, path in class_paths(source):
            import_class(path, source.origin + key, [*own, *folders])


def set_timms_keys_aside(values: Namespace, overrides: Sequence[Source]) -> None:
    """A backbone of one's own is laid over a config for timm's, which the run must not claim to have used."""
    if not (class_path := values.get("backbone.class_path")):
        return
    for key in (key for source in overrides for key in source.values):
        if re.fullmatch(rf"backbone\.({'|'.join(TIMMS_KEYS)})(\..*)?", key):
            raise InputError(f"{key} has no effect beside backbone.class_path. Use backbone.init_args.")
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
