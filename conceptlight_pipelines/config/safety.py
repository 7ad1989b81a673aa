"""Keeping a run folder safe to share: its config runs no one's code, and holds no one's secrets."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jsonargparse import _common, set_parsing_settings

import datamodules
import splitters
from conceptlight.errors import InputError
from conceptlight_pipelines.config.sources import leaves, peek

_BESIDE_A_RUNS_CONFIG = ("state.json", "metrics.json", "model", "checkpoints")
_SECRET = re.compile(r".*\.((use_auth_|auth_|hf_|access_|api_|bot_)?token|api_key|password|(\w+_)?secret)")
_RUNS_CODE = re.compile(r".*\.options\.(.*\.)?(weights_only|trust_remote_code)")


def is_from_a_run(config: Path) -> bool:
    """In a run folder, or copied out of one."""
    in_place = config.name == "config.yaml" and any((config.parent / name).exists() for name in _BESIDE_A_RUNS_CONFIG)
    return in_place or peek("versions", [config], []) is not None


@contextmanager
def importing_only_our_classes() -> Iterator[None]:
    """The parser imports whatever a config names. Its lists are global, and it has no public way to shorten them."""
    ours = [
        f"{module}.{name}"
        for package in (datamodules, splitters)
        for name in package.__all__
        if isinstance(each := getattr(package, name), type)
        for module in (package.__name__, each.__module__)
    ]
    before = dict(_common.parsing_settings)
    set_parsing_settings(import_path_denylist=["*"], import_path_allowlist=ours)
    try:
        yield
    finally:
        _common.parsing_settings.update(before)


def naming_foreign_files(settings: Mapping[str, Any]) -> str | None:
    """A key by which another library could be made to open a file. open_clip, for one, unpickles some."""
    for key, value in leaves(settings):
        if isinstance(value, str) and (".options." in key or value.startswith(("hf-hub:", "local-dir:"))):
            return key
    return None


def refuse_unsafe_options(settings: Mapping[str, Any]) -> None:
    """Settings go to other libraries as they are, and are stored in the run folder, the model and W&B."""
    for key, value in leaves(settings):
        if _SECRET.fullmatch(key) and isinstance(value, str) and not key.startswith("concept_set.parts."):
            raise InputError(f"{key} would be stored with the run. Remove it, and use a variable such as HF_TOKEN.")
        if _RUNS_CODE.fullmatch(key):
            raise InputError(f"{key} could let a file of weights run code. Remove it, and use weights in safetensors.")
