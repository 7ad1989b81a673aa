"""Keeping a run folder safe to share: its config runs no one's code, and holds no one's secrets."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from jsonargparse import _common, set_parsing_settings

import datamodules
import splitters
from conceptlight.errors import InputError
from conceptlight_pipelines.config.plugins import class_paths
from conceptlight_pipelines.config.sources import Source, leaves

TRUST = "If you trust the file, pass --trust_config, or in Python trust_config=True."

_SECRET = re.compile(r".*\.((use_auth_|auth_|hf_|access_|api_|bot_)?token|api_key|password|(\w+_)?secret)")
_RUNS_CODE = re.compile(r".*\.options\.(.*\.)?(weights_only|trust_remote_code)")
_OUR_CLASSES = [
    f"{module}.{name}"
    for package in (datamodules, splitters)
    for name in package.__all__
    if isinstance(each := getattr(package, name), type)
    for module in (package.__name__, each.__module__)
]


@contextmanager
def distrusting(source: Source) -> Iterator[None]:
    """For parsing a run's config. The parser's lists of what it may import are global, and only grow in public."""
    for key, path in class_paths(source):
        if path not in _OUR_CLASSES or key == "backbone.class_path":
            raise InputError(
                f"{source.file} is a run's config and names {path}, which is not one of conceptlight's classes. "
                f"Loading it runs its code. {TRUST}"
            )
    before = dict(_common.parsing_settings)
    set_parsing_settings(import_path_denylist=["*"], import_path_allowlist=_OUR_CLASSES)
    try:
        yield
    finally:
        _common.parsing_settings.update(before)


def refuse_foreign_files(source: Source, parsed: Mapping[str, Any]) -> None:
    """`parsed` is what the parser made of a run's config alone. open_clip, for one, unpickles some files."""
    for key, value in leaves(parsed):
        is_open = key == "backbone.class_path" or ".options." in key
        if isinstance(value, str) and (is_open or value.startswith(("hf-hub:", "local-dir:"))):
            raise InputError(
                f"{source.file} is a run's config, and its {key} could open a file that runs code. {TRUST}"
            )


def refuse_unsafe_options(settings: Mapping[str, Any]) -> None:
    """Settings go to other libraries as they are, and are stored in the run folder, the model and W&B."""
    for key, value in leaves(settings):
        if _SECRET.fullmatch(key) and isinstance(value, str) and not key.startswith("concept_set.parts."):
            raise InputError(f"{key} would be stored with the run. Remove it, and use a variable such as HF_TOKEN.")
        if _RUNS_CODE.fullmatch(key):
            raise InputError(f"{key} could let a file of weights run code. Remove it, and use weights in safetensors.")
