"""Finding and reading the files that `--config` names."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, suppress
from importlib.resources import files
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from conceptlight.errors import InputError, did_you_mean

_MOST_CHARACTERS = 1_000_000
_MOST_VALUES = 50_000
_CHARACTERS_IN_A_VALUE = _MOST_CHARACTERS // _MOST_VALUES  # A longer one counts as several.
_DEEPEST = 30


class Utf8Parser(LightningArgumentParser):
    """jsonargparse reads files in the locale's encoding, which on Windows garbles class names and paths."""

    _being_read: tuple[Path, ...] = ()

    def parse_path(self, path: str | PathLike[str], *args: Any, **kwargs: Any) -> Namespace:
        file, outer = Path(path).absolute(), self._being_read
        if file.resolve() in outer:
            raise InputError(f"{path} includes itself through the key `config`. Remove that key.")
        self._being_read = (*outer, file.resolve())
        try:
            with chdir(file.parent):  # As jsonargparse does, for the files that this one names.
                return self.parse_string(file.read_text(encoding="utf-8"), file.name, *args, **kwargs)
        finally:
            self._being_read = outer


def shipped_configs() -> dict[str, Path]:
    checkout = Path(__file__).parents[2] / "configs"
    # `configs/` becomes `conceptlight_pipelines.configs` on installation; `python train.py` must also work without one.
    in_checkout = (checkout.parent / "train.py").is_file() and (checkout / "demo_qpm.yaml").is_file()
    folder = checkout if in_checkout else Path(str(files("conceptlight_pipelines.configs")))
    return {path.name: path for path in sorted(folder.glob("*.yaml"))}


def take_configs(args: Sequence[str]) -> tuple[list[Path], list[str]]:
    """The config files and the other arguments, apart, so that an override wins wherever it was typed."""
    configs, others = [], []
    remaining = iter(args)
    for arg in remaining:
        option, has_value, value = arg.partition("=")
        if option in ("--config", "-c"):
            configs.append(_find(value if has_value else next(remaining, "")))
        elif arg.startswith("-c"):
            configs.append(_find(arg.removeprefix("-c")))
        else:
            _refuse_excess(value if arg.startswith("--") else arg, "A value on the command line")
            others.append(arg)
    return configs, others


def peek(key: str, configs: Sequence[Path], overrides: Sequence[str]) -> object:
    """A top-level value that decides which parser reads the rest. That parser reports whatever is malformed."""
    value = None
    for config in configs:
        with suppress(yaml.YAMLError, AttributeError):
            value = yaml.safe_load(config.read_text(encoding="utf-8")).get(key, value)
    for arg, following in pairwise([*overrides, None]):
        option, has_value, given = str(arg).partition("=")
        if option == f"--{key}":
            value = given if has_value else following
    return value


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value with its dotted key. The items of a list share the list's."""
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from leaves(each, f"{key}.{name}".removeprefix("."))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from leaves(each, key)
    else:
        yield key, value


def _find(name: str) -> Path:
    if (path := Path(name).expanduser()).is_file():
        try:
            with path.open(encoding="utf-8") as file:
                _refuse_excess(file.read(_MOST_CHARACTERS + 1), str(path))
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"{path}: cannot read it as UTF-8 text ({error}). Save it as UTF-8.") from error
        return path
    shipped = shipped_configs()
    if name in shipped:
        return shipped[name]
    hint = did_you_mean(name, shipped) or f" Give a path, or one of: {', '.join(shipped)}."
    raise InputError(f"--config: there is no file {name!r}, here or among the shipped configs.{hint}")


def _refuse_excess(text: str, source: str) -> None:
    """Counted on YAML's events, before anything is built: a few aliases can stand for billions of values."""
    if len(text) > _MOST_CHARACTERS:
        raise InputError(
            f"{source} is longer than {_MOST_CHARACTERS:,} characters, so it is no config. Check the name."
        )
    size, opened, sizes = 0.0, list[tuple[str | None, float]](), dict[str | None, float]()
    with suppress(yaml.YAMLError):  # The parser reports it.
        for event in yaml.parse(text, Loader=yaml.SafeLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, size))
                sizes[event.anchor] = math.inf  # An alias within it would never end.
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = size - before
            elif isinstance(event, yaml.ScalarEvent):
                sizes[event.anchor] = max(len(event.value) / _CHARACTERS_IN_A_VALUE, 1)
            size += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent | yaml.ScalarEvent) else 1
            if len(opened) > _DEEPEST:
                raise InputError(f"{source} is nested more than {_DEEPEST} levels deep. Flatten it.")
            if size > _MOST_VALUES:
                raise InputError(f"{source} stands for more than {_MOST_VALUES:,} values. Shorten it, or its aliases.")
