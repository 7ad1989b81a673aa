"""Mistakes in a config, told in a line or two with the full key and a remedy."""

import inspect
import re
import sys
from collections.abc import Collection, Mapping
from pkgutil import resolve_name

from jsonargparse import Namespace

from conceptlight.errors import InputError, did_you_mean

_UNKNOWN_KEY = re.compile(
    r"unrecognized arguments: --(?P<flag>[^\s=]+)"
    r"|Option '(?P<option>[^']+)' is not accepted"
    r"|Group '(?P<group>[^']+)' does not accept option '(?P<member>[^']+)'"
)


def retell(complaint: str, known_keys: Collection[str], remedies: Mapping[str, str]) -> str:
    """Shorten the parser's nested complaint. `remedies` answers keys and groups that people may well expect."""
    path = re.findall(r'Parser key "([^"]+)"', complaint)
    if match := _UNKNOWN_KEY.search(complaint):
        name = match["flag"] or match["option"] or f"{match['group']}.{match['member']}"
        key = ".".join([*path, name]).replace("init_args.", "")
        if remedy := remedies.get(key) or remedies.get(key.partition(".")[0]):
            return f"{key} is not a setting here. {remedy}"
        classes = re.findall(r"class_path '([^']+)'", complaint)
        # The complaint quotes the config, so nothing that it names is imported.
        module, _, class_name = (classes or [""])[-1].rpartition(".")
        if inspect.isclass(kind := getattr(sys.modules.get(module), class_name, None)):
            known_keys = [".".join([*path, argument]) for argument in inspect.signature(kind).parameters]
            if key == "data.root" and "data.first" in known_keys:
                return "data.root is not a setting of a union. Pass --data.first.root and --data.second.root."
            listing = f" `fit --data.help {classes[-1]}` lists them." if path[0] == "data" else ""
            return f"{key} is not among the settings of {classes[-1]}.{_hint(key, known_keys)}{listing}"
        return f"{key} is not a setting.{_hint(key, known_keys)} `fit --help` lists them all."
    if match := re.search(r"unrecognized arguments: (\S+)", complaint):
        return f"{match[1]!r} follows no option. Settings are given as --KEY VALUE, as in --data.root DIR."
    if complaint.startswith("Unexpected config"):
        return "The file must hold settings as `key: value` lines. Start from the output of --print_config."
    if complaint.startswith("Problems parsing config"):
        return "This is not valid YAML: " + " ".join(
            complaint.partition(": ")[2].replace('"<unicode string>",', "").split()
        )
    if path and (match := _wrong_type(complaint)):
        expected = (
            re.sub(r"<class '([^']+)'>", r"\1", match["type"]).replace("NoneType", "null").replace("typing.Literal", "")
        )
        return f"{'.'.join(path)} cannot be {match['value'][:200]!r}. It takes: {expected}."
    details = [line.strip() for line in complaint.splitlines() if line.strip() and "Parser key" not in line]
    return (f"{'.'.join(path)}: " if path else "") + " ".join(details[:6])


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


def _wrong_type(complaint: str) -> re.Match[str] | None:
    of_union = re.search(r"Subtypes: \[(?P<type>.*)\]\n(?s:.*)Given value: (?P<value>.*)", complaint)
    return of_union or re.search(r"Expected a (?P<type>.*)\. Got value: (?P<value>.*)", complaint)


def _hint(key: str, known_keys: Collection[str]) -> str:
    """Within the same group only the last part is compared, or the shared prefix would make anything look close."""
    group, _, name = key.rpartition(".")
    siblings = [known.rpartition(".")[2] for known in known_keys if known.rpartition(".")[0] == group]
    return did_you_mean(name, siblings) if siblings else did_you_mean(key, known_keys)
