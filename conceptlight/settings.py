"""Declaring on a setting's field whether it makes two runs differ. Every setting does, unless its field says not."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import field, fields, is_dataclass
from typing import Any


def harmless(default: Any, *, but: Collection[str] = ()) -> Any:
    """A field that leaves a run's result as it is, so a run may go on under another value. A path is one such, if
    what it holds is recognised by a fingerprint. For a group of settings, `but` names the keys that do matter.
    """
    return field(default=default, metadata={"harmless_but": but})


def neutral(default: Any) -> Any:
    """A field that does nothing at this default, so a run from before it was added is the same run."""
    return field(default=default, metadata={"neutral": default})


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
