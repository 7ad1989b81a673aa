"""Mistakes in a config, told in a line with the full key and a remedy.

The parser's own complaints run to many lines, and name no file. So once it has refused the settings, they are held
against the signatures of the classes that they are for, to find the key at fault.
"""

import inspect
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from itertools import pairwise
from pkgutil import resolve_name
from typing import Any, get_args, get_origin

from jsonargparse import ArgumentError, ArgumentParser, Namespace

from conceptlight.errors import InputError, did_you_mean
from conceptlight_pipelines.config.plugins import names_a_class
from conceptlight_pipelines.config.sources import Source, from_options

_PACKAGES_OF_CLASSES = (
    *("datamodules", "splitters"),
    *(f"lightning.pytorch.{name}" for name in ("callbacks", "loggers", "plugins", "profilers", "strategies")),
)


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
    keys, classes, given = dict(keys), dict[str, type](), set[str]()
    for source in [*sources, *from_options(options)]:
        for key, value in _entries(source.values, "", keys):
            given.add(key)
            if remedy := remedies.get(key) or remedies.get(key.partition(".")[0]):
                return InputError(f"{source.origin}{key} is not a setting here. {remedy}")
            if names_a_class(key) and key != "backbone.class_path":
                if kind := _class_named(str(value)):
                    classes[group := key.removesuffix(".class_path")] = kind
                    keys = {k: v for k, v in keys.items() if not k.startswith(f"{group}.")} | keys_of(kind, f"{group}.")
                    given = {each for each in given if not each.startswith(f"{group}.")}
            elif mistake := _of_the_value(key, value, keys) if key in keys else _unknown(key, keys, classes, command):
                return InputError(source.origin + mistake)
    for group, kind in classes.items():
        parameters = inspect.signature(kind).parameters
        for name, each in parameters.items():
            is_given = any(f"{key}.".startswith(f"{group}.{name}.") for key in given)
            if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL) and not is_given:
                return InputError(f"{kind.__name__} needs {group}.{name}. Its keys are: {', '.join(parameters)}.")
    return InputError(" ".join(line.strip() for line in str(error).splitlines()[:7]))


def refuse_what_slips_through(values: Namespace, defaults: Namespace, prefix: str = "") -> None:
    """The parser accepts null for any type, and a single value for a whole group."""
    for name, value in vars(values).items():
        key, default = prefix + name, defaults.get(name)
        if isinstance(value, Namespace) and "class_path" in value and key != "backbone":  # Its class is optional.
            parameters = inspect.signature(resolve_name(value.class_path)).parameters
            own_defaults = Namespace({each.name: each.default for each in parameters.values()})
            refuse_what_slips_through(value.get("init_args", Namespace()), own_defaults, f"{key}.")
        elif isinstance(value, Namespace):
            # With no defaults to go by, as in a dataset's nested group, every key needs a value.
            own_defaults = default if isinstance(default, Namespace) else Namespace(dict.fromkeys(vars(value), True))
            refuse_what_slips_through(value, own_defaults, f"{key}.")
        elif value is None and default is not None:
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
    found = (getattr(sys.modules.get(each), name, None) for each in ([module] if module else _PACKAGES_OF_CLASSES))
    return next(filter(inspect.isclass, found), None)


def _of_the_value(key: str, value: Any, keys: Mapping[str, Any]) -> str | None:
    annotation = keys[key]
    if is_dataclass(annotation):
        is_a_file = str(value).endswith((".yaml", ".yml", ".json"))
        return None if is_a_file else f"{key} is a group of settings and cannot be {value!r}."
    with suppress(ValueError):  # A type that only a whole parser can take.
        (parser := ArgumentParser(exit_on_error=False)).add_argument("--value", type=annotation)
        # The option `--name 7` may well be text.
        for reading in (value, str(value)) if isinstance(value, int | float) else [value]:
            with suppress(ArgumentError):
                parser.parse_object({"value": reading})
                return None
        takes = inspect.formatannotation(annotation).replace("None", "null").replace("Literal", "")
        return f"{key} cannot be {value!r:.200}. It takes: {takes}."
    return None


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
