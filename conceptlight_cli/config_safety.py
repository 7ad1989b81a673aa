"""Keeping a run folder safe to share: its config runs no one's code, and holds no one's secrets."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jsonargparse import _common, set_parsing_settings

import datamodules
from conceptlight.errors import InputError
from conceptlight_cli.config_files import peek

_BESIDE_A_RUNS_CONFIG = ("state.json", "metrics.json", "model", "checkpoints")
_SECRET = re.compile(r".*\.(options|dict_kwargs)\.(.*\.)?((use_auth_|hf_|access_)?token|api_key|password|secret)")
_RUNS_CODE = re.compile(r".*\.options\.(.*\.)?(weights_only|trust_remote_code)")


def is_from_a_run(config: Path) -> bool:
    """In a run folder, or copied out of one."""
    in_place = config.name == "config.yaml" and any((config.parent / name).exists() for name in _BESIDE_A_RUNS_CONFIG)
    return in_place or peek("versions", [config], []) is not None


@contextmanager
def importing_only_our_classes() -> Iterator[None]:
    """The parser imports whatever a config names. Its lists are global, and it has no public way to shorten them."""
    classes = [getattr(datamodules, name) for name in datamodules.__all__]
    ours = [f"{module}.{each.__name__}" for each in classes for module in ("datamodules", each.__module__)]
    before = dict(_common.parsing_settings)
    set_parsing_settings(import_path_denylist=["*"], import_path_allowlist=ours)
    try:
        yield
    finally:
        _common.parsing_settings.update(before)


def refuse_unsafe_options(settings: Iterable[tuple[str, Any]]) -> None:
    """`options` go to other libraries as they are, and are stored in the run folder, the model and W&B."""
    for key, value in settings:
        if _SECRET.fullmatch(key) and isinstance(value, str):
            raise InputError(f"{key} would be stored with the run. Remove it, and set HF_TOKEN or log in to the hub.")
        if _RUNS_CODE.fullmatch(key):
            raise InputError(f"{key} could let a file of weights run code. Remove it, and use weights in safetensors.")
