"""What all groups of settings share. Each setting makes two runs differ, unless its field is declared not to."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import field, fields, is_dataclass, replace
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from conceptlight.errors import InputError, did_you_mean

T = TypeVar("T")


def harmless(default: Any, *, but: Collection[str] = ()) -> Any:
    """A field that leaves a run's result as it is, so a run may go on under another value. A path is one such, if
    what it holds is recognised by a fingerprint. For a group of settings, `but` names the keys that do matter.
    """
    return field(default=default, metadata={"harmless_but": but})


def neutral(default: Any) -> Any:
    """A field that does nothing at this default, so a run from before it was added is the same run."""
    return field(default=default, metadata={"neutral": default})


def settings_of(default: T, given: T | Mapping[str, Any] | None) -> T:
    """A mapping, as from a checkpoint, changes some of `default`. No parser has checked the choices in either."""
    kind: Any = type(default)
    if given is None or isinstance(given, Mapping):
        known = [each.name for each in fields(kind)]
        for key in set(given or {}) - set(known):
            raise InputError(f"{kind.__name__} has no setting {key!r}.{did_you_mean(key, known)}")
        given = replace(default, **(given or {}))  # type: ignore[type-var]
    if not isinstance(given, kind):
        raise InputError(f"These settings must be a {kind.__name__} or a mapping, not a {type(given).__name__}.")
    for name, hint in get_type_hints(kind).items():
        if get_origin(hint) is Literal and (value := getattr(given, name)) not in get_args(hint):
            raise InputError(f"{kind.__name__}.{name} must be one of {', '.join(get_args(hint))}, not {value!r}.")
    return given


def that_matter(values: Mapping[str, Any], settings: Any) -> dict[str, Any]:
    """Those of the flat `values` that decide the result, by the fields of the nested dataclass `settings`."""
    declared = dict(_declarations(settings, ""))

    def matters(key: str, value: Any) -> bool:
        groups = [key[:end] for end, letter in enumerate(f"{key}.") if letter == "."]
        for group in filter(declared.__contains__, groups):
            if "neutral" in declared[group]:
                return value != declared[group]["neutral"]
            return key[len(group) + 1 :].partition(".")[0] in declared[group]["harmless_but"]
        return True

    return {key: value for key, value in values.items() if matters(key, value)}


def neutral_values(settings: Any) -> dict[str, Any]:
    """What a key stands for that `that_matter` has left out at its default."""
    return {key: declared["neutral"] for key, declared in _declarations(settings, "") if "neutral" in declared}


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a config under the key by which the command line sets it.

    >>> dict(flatten({"data": {"init_args": {"root": "birds"}}, "dense": {"epochs": 3}}))
    {'data.root': 'birds', 'dense.epochs': 3}
    """
    for key, value in values.items():
        if isinstance(value, Mapping):
            # The arguments of a user's backbone keep their prefix: they may be named like the group's own keys.
            is_implied = key == "init_args" and prefix != "backbone."
            yield from flatten(value, prefix if is_implied else f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _declarations(group: Any, prefix: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """A base class for users' subclasses, whose fields declare nothing, may have `harmless_endings` of names."""
    if endings := getattr(group, "harmless_endings", ()):
        names = inspect.signature(type(group)).parameters
        yield from ((prefix + name, {"harmless_but": ()}) for name in names if name.endswith(endings))
    for each in fields(group):
        if each.metadata.keys() & {"neutral", "harmless_but"}:
            yield prefix + each.name, each.metadata
        elif is_dataclass(value := getattr(group, each.name, None)):
            yield from _declarations(value, f"{prefix}{each.name}.")
