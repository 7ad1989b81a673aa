"""Where settings come from: config files, mappings and options. Each is read once, into plain data."""

import json
import math
import re
from abc import ABC
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from importlib.resources import files
from itertools import pairwise
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import get_loader

from conceptlight.errors import InputError, did_you_mean
from conceptlight.runs.retired import without_retired
from conceptlight.runs.run_files import CORRECTIONS

_MOST_CHARACTERS = 1_000_000
_MOST_VALUES = 50_000
_CHARACTERS_IN_A_VALUE = _MOST_CHARACTERS // _MOST_VALUES  # A longer one counts as several.
_DEEPEST = 30
_BESIDE_A_RUNS_CONFIG = ("state.json", "metrics.json", "model", "checkpoints")


@dataclass(frozen=True)
class Source:
    """Some settings, nested or under dotted keys. A run's config may be a stranger's, so its code needs trust."""

    values: dict[str, Any]
    file: Path | None = None
    is_from_a_run: bool = field(default=False, kw_only=True)

    @property
    def origin(self) -> str:
        """How a message about one of its keys begins."""
        return f"{self.file}: " if self.file else ""


def from_file(name: str | PathLike[str], within: Sequence[Path] = ()) -> list[Source]:
    """A path, or the name of a shipped config. The files that its key `config` includes come first."""
    path = _find(fspath(name))
    if path.resolve() in within:
        raise InputError(f"{within[-1].name} includes itself through the key `config`. Remove that key.")
    values = _load(path)
    is_in_a_run = path.name == "config.yaml" and any((path.parent / each).exists() for each in _BESIDE_A_RUNS_CONFIG)
    if is_in_a_run or values.get("versions") is not None:
        if is_in_a_run and (path.parent / "state.json").exists():
            values["run_dir"] = str(path.parent)  # The folder may have been copied or moved.
            if values.get("corrections"):
                values["corrections"] = str(path.parent.absolute() / CORRECTIONS)
        values.pop("config", None)
        return [Source(without_retired(values), path, is_from_a_run=True)]
    included = [each for _, each in leaves(values.pop("config", None)) if each is not None]
    beside = [path.parent / str(each) if (path.parent / str(each)).is_file() else str(each) for each in included]
    return [*(source for each in beside for source in from_file(each, [*within, path.resolve()])), Source(values, path)]


def from_python(values: Mapping[str, Any]) -> list[Source]:
    """A source for each key, so that a later key wins over an earlier one, as options do."""
    sources: list[Source] = []
    for key, value in values.items():
        try:
            text = json.dumps(value, default=_plain)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(
                f"{key} cannot be stored in the run's config.yaml: {error}. Give plain values, or a class in "
                "place of its instance. Callbacks and loggers go to fit as callbacks= and logger=."
            ) from error
        refuse_excess(text, str(key))
        if key == "config":
            sources[:0] = [source for _, name in leaves(json.loads(text)) for source in from_file(str(name))]
        else:
            sources.append(Source({str(key): json.loads(text)}))
    return sources


def from_options(options: Sequence[str]) -> list[Source]:
    """What `--key value` options say, to look at. The parser reads the options themselves."""
    sources = []
    for option, following in pairwise([*options, "--"]):
        if option.startswith("--"):
            key, has_value, text = option.removeprefix("--").partition("=")
            value = text = text if has_value or following.startswith("--") else following
            refuse_excess(text, "A value on the command line")
            if text.startswith(("{", "[")) or "class_path:" in text:
                with suppress(yaml.YAMLError, ValueError):
                    value = get_loader("yaml")(text)
            sources.append(Source({key.removesuffix("+"): value}))
    return sources


class _ConfigDumper(yaml.SafeDumper):
    """It quotes a name such as 1e3, which is text to PyYAML and a number to the parser of configs."""


_ConfigDumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d._]+[eE][-+]?\d+$"), None)
_ConfigDumper.add_multi_representer(Enum, lambda dumper, member: dumper.represent_data(member.value))


def as_yaml(values: Any) -> str:
    return yaml.dump(values, Dumper=_ConfigDumper, sort_keys=False, allow_unicode=True)


def shipped_configs() -> dict[str, Path]:
    checkout = Path(__file__).parents[2] / "configs"
    # `configs/` becomes `conceptlight_pipelines.configs` on installation; `python train.py` must also work without one.
    in_checkout = (checkout.parent / "train.py").is_file() and (checkout / "demo_qpm.yaml").is_file()
    folder = checkout if in_checkout else Path(str(files("conceptlight_pipelines.configs")))
    return {path.name: path for path in sorted(folder.glob("*.yaml"))}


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
        return path
    shipped = shipped_configs()
    if name in shipped:
        return shipped[name]
    hint = did_you_mean(name, shipped) or f" Give a path, or one of: {', '.join(shipped)}."
    raise InputError(f"There is no config file {name!r}, here or among the shipped configs.{hint}")


def _load(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8") as file:
            refuse_excess(text := file.read(_MOST_CHARACTERS + 1), str(path))
        values = get_loader("yaml")(text)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot read it as UTF-8 text ({error}). Save it as UTF-8.") from error
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).replace('"<unicode string>",', "").split())
        raise InputError(f"{path}: This is not valid YAML: {reason}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold settings as `key: value` lines. Start from the output of --print_config.")
    return {str(key): value for key, value in values.items()}


def _plain(value: Any) -> Any:
    """For the objects that Python callers give in place of what a file would say."""
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if is_dataclass(value):
        arguments = {each.name: getattr(value, each.name) for each in fields(value) if each.init}
        is_named = isinstance(value, ABC)  # A dataset or a splitter, of which there are many kinds.
        return {"class_path": type(value), "init_args": arguments} if is_named else arguments
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def refuse_excess(text: str, source: str) -> None:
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
