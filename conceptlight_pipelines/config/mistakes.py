"""Mistakes in a config, told in a line with the full key and a remedy.

The parser's own complaints run to many lines, and name no file. So once it has refused the settings, they are held
against the signatures of the classes that they are for, to find the key at fault.
"""

import inspect
import sys
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from itertools import pairwise
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from jsonargparse import ArgumentError, ArgumentParser, Namespace

from conceptlight.errors import InputError, did_you_mean
from conceptlight_pipelines.config.plugins import names_a_class
from conceptlight_pipelines.config.sources import Source, from_options

_LONGEST_COMPLAINT = 600
_PACKAGES = {  # Where the parser finds the classes that a key may name without their module.
    "data": "datamodules",
    "split.others": "splitters",
    "splitter": "splitters",
    "trainer.callbacks": "lightning.pytorch.callbacks",
    "trainer.logger": "lightning.pytorch.loggers",
}


class _Named(NamedTuple):
    """A class that the settings name under the key `group`, with the arguments that they give it."""

    origin: str
    group: str
    kind: type
    given: set[str]


def keys_of(kind: Any, prefix: str = "") -> dict[str, Any]:
    """The type of each key that a class's arguments give, with those of its nested groups."""
    keys: dict[str, Any] = {}
    for name, each in inspect.signature(kind).parameters.items():
        keys[prefix + name] = each.annotation
        if is_dataclass(each.annotation):
            keys |= keys_of(each.annotation, f"{prefix}{name}.")
    return keys


def retold(
    error: Exception,
    sources: Sequence[Source],
    options: Sequence[str],
    keys: Mapping[str, Any],
    remedies: Mapping[str, str],
    command: str = "fit",
) -> InputError:
    """`keys` has the type of each key that the parser knows. `remedies` answers those that people may well expect."""
    for before, option in pairwise(["", *options]):
        if not option.startswith("-") and (not before.startswith("-") or "=" in before):
            return InputError(
                f"{option!r} follows no option. Settings are given as --KEY VALUE, as in --data.root DIR."
            )
    keys, classes, named = dict(keys), dict[str, type](), list[_Named]()
    for source in [*sources, *from_options(options)]:
        for key, value in _entries(source.values, "", keys):
            for each in named:
                if classes[each.group] is each.kind and key.startswith(f"{each.group}."):
                    each.given.add(key.removeprefix(f"{each.group}.").partition(".")[0])
            if remedy := remedies.get(key) or remedies.get(key.partition(".")[0]):
                return InputError(f"{source.origin}{key} is not a setting here. {remedy}")
            group, mistake = key.removesuffix(".class_path"), None
            if not names_a_class(key) or group == "backbone":
                mistake = _of_the_value(key, value, keys) if key in keys else _unknown(key, keys, classes, command)
            elif kind := _class_named(str(value)):
                named = [each for each in named if each.group != group or not group.startswith("data")]
                named.append(_Named(source.origin, group, kind, set()))
                classes[group] = kind
                keys = {k: v for k, v in keys.items() if not k.startswith(f"{group}.")} | keys_of(kind, f"{group}.")
            elif (
                group in _PACKAGES
                and isinstance(value, str)
                and value.isidentifier()
                and value.lower() not in ("true", "false", "null")
            ):
                hint = did_you_mean(value, vars(sys.modules[_PACKAGES[group]])) or " For yours, write my_file.Mine."
                mistake = f"{group}: {_PACKAGES[group]} has no class {value}.{hint}"
            if mistake:
                return InputError(source.origin + mistake)
    for origin, group, kind, given in named:
        parameters = inspect.signature(kind).parameters
        for name, one in parameters.items():
            if one.default is one.empty and one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL) and name not in given:
                return InputError(f"{origin}{kind.__name__} needs {group}.{name}. Its keys: {', '.join(parameters)}.")
    if any(each.partition("=")[0] == "--split.others" for each in options):
        return InputError("split.others is a list. Add a splitter to it with --split.others+=NAME.")
    return InputError(in_one_line(error))


def in_one_line(error: Exception) -> str:
    return textwrap.shorten(str(error), _LONGEST_COMPLAINT)


def refuse_what_slips_through(
    values: Namespace, defaults: Namespace, types: Mapping[str, Any], prefix: str = ""
) -> None:
    """The parser accepts null for any type, and a single value for a whole group."""
    for name, value in vars(values).items():
        key, default = prefix + name, defaults.get(name)
        if isinstance(value, Namespace) and "class_path" in value and key != "backbone":  # Its class is optional.
            parameters = inspect.signature(resolve_name(value.class_path)).parameters
            own_defaults = Namespace({each.name: each.default for each in parameters.values()})
            refuse_what_slips_through(value.get("init_args", Namespace()), own_defaults, types, f"{key}.")
        elif isinstance(value, Namespace) and is_dataclass(default):
            refuse_what_slips_through(value, Namespace(vars(default)), types, f"{key}.")
        elif isinstance(value, Namespace):
            # With no defaults to go by, as in a dataset's nested group, every key needs a value.
            own_defaults = default if isinstance(default, Namespace) else Namespace(dict.fromkeys(vars(value), True))
            refuse_what_slips_through(value, own_defaults, types, f"{key}.")
        elif value is None and default is not None and NoneType not in get_args(types.get(key)):
            raise InputError(f"{key} has no value. Give it one, or leave the key out for its default.")
        elif isinstance(default, Namespace):
            raise InputError(f"{key} is a group of settings and cannot be {value!r}. `fit --help` lists its keys.")


def _entries(value: Any, key: str, keys: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each setting under the key of its option. A class comes before its arguments."""
    if isinstance(value, Mapping) and not _is_open(keys.get(key)):
        for name, each in sorted(value.items(), key=lambda item: item[0] != "class_path"):
            inner = f"{key}.{name}".removeprefix(".").removesuffix("+")
            yield from _entries(each, inner if inner.startswith("backbone") else inner.replace(".init_args", ""), keys)
    elif isinstance(value, list) and names_a_class(key):
        for each in value:
            yield from _entries(each, key, keys)
    else:
        yield key, value


def _is_open(annotation: Any) -> bool:
    """Whether it takes a mapping with keys of the user's choice."""
    return any(get_origin(each) is dict for each in (annotation, *get_args(annotation)))


def _class_named(name: str) -> type | None:
    """Among what is imported already, since the name may come from a file that is not trusted."""
    module, _, name = name.rpartition(".")
    packages = [*_PACKAGES.values(), *(f"lightning.pytorch.{each}" for each in ("plugins", "profilers", "strategies"))]
    found = (getattr(sys.modules.get(each), name, None) for each in ([module] if module else packages))
    return next(filter(inspect.isclass, found), None)


def _of_the_value(key: str, value: Any, keys: Mapping[str, Any]) -> str | None:
    annotation = keys[key]
    if is_dataclass(annotation):
        is_a_file = str(value).endswith((".yaml", ".yml", ".json"))
        return None if is_a_file else f"{key} is a group of settings and cannot be {value!r}."
    with suppress(ValueError):  # A type that only a whole parser can take.
        (parser := ArgumentParser(exit_on_error=False)).add_argument("--value", type=annotation)
        try:
            parser.parse_object({"value": value})
        except ArgumentError:
            return f"{key} cannot be {value!r:.200}. It takes: {', '.join(dict.fromkeys(_choices(annotation)))}."
    return None


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) in (Union, UnionType):
        return [choice for each in get_args(annotation) for choice in _choices(each)]
    if get_origin(annotation) is Literal:
        return [str(each).lower() if isinstance(each, bool) else str(each) for each in get_args(annotation)]
    return ["null" if annotation is NoneType else inspect.formatannotation(annotation)]


def _unknown(key: str, keys: Mapping[str, Any], classes: Mapping[str, type], command: str) -> str | None:
    groups = [key[:end] for end, letter in enumerate(key) if letter == "."]
    if ".dict_kwargs" in key or any(_is_open(keys.get(group)) or f"{group}.kwargs" in keys for group in groups):
        return None
    if key == "data.root" and "data.first" in keys:
        return "data.root is not a setting of a union. Pass --data.first.root and --data.second.root."
    if group := next(filter(classes.__contains__, reversed(groups)), None):
        name = classes[group].__name__
        listing = f" `fit --data.help {name}` lists them." if key.startswith("data.") else ""
        return f"{key} is not among the settings of {name}.{_hint(key, keys)}{listing}"
    return f"{key} is not a setting.{_hint(key, keys)} `{command} --help` lists them all."


def _hint(key: str, known_keys: Collection[str]) -> str:
    """Within the same group only the last part is compared, or the shared prefix would make anything look close."""
    group, _, name = key.rpartition(".")
    siblings = [known.rpartition(".")[2] for known in known_keys if known.rpartition(".")[0] == group]
    return did_you_mean(name, siblings) if siblings else did_you_mean(key, known_keys)
