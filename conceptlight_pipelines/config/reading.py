"""From a run's sources of settings to its `Config`."""

import platform
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, chdir
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace

from conceptlight import __version__
from conceptlight.encoders.choice import names_an_encoder
from conceptlight.errors import InputError
from conceptlight.runs.retired import without_idle
from conceptlight.settings import flatten, that_matter
from conceptlight_pipelines.config import safety
from conceptlight_pipelines.config.mistakes import in_one_line, refuse_what_slips_through, retold
from conceptlight_pipelines.config.parser import DEFAULT_DATA, build, parser_for, remedies_for, types_of_keys
from conceptlight_pipelines.config.plugins import import_named_classes, set_timms_keys_aside, source_digests
from conceptlight_pipelines.config.settings import Settings
from conceptlight_pipelines.config.sources import Source, from_file, from_options
from conceptlight_pipelines.methods import PIPELINES
from conceptlight_pipelines.refit.plan import Plan

_OF_A_REFIT = ("corrections", "refit")
_PACKAGES = "torch torchvision lightning timm transformers open_clip_torch numpy scipy scikit-learn pillow wandb"


@dataclass(frozen=True)
class Config:
    """A run's settings, read and built once.

    Attributes:
        name: That of its last file, which names the run folder.
        stored: The settings as plain data, which `config.yaml` holds and any working folder reads back.
        overridden: The keys that were given beside the files.
    """

    name: str
    settings: Settings
    stored: dict[str, Any]
    overridden: frozenset[str]
    trusts_code: bool

    def identity(self, fingerprints: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The flat settings that decide the result, with the inputs' fingerprints. `stored` may be another run's."""
        values = {key: value for key, value in (self.stored if stored is None else stored).items() if key != "versions"}
        return that_matter(without_idle(dict(flatten(values))), self.settings) | dict(fingerprints)

    def on_devices(self, count: int) -> "Config":
        """With their number in place of a `scaling.factor` of "devices", since it decides the result."""
        if self.settings.scaling.factor != "devices":
            return self
        settings = replace(self.settings, scaling=replace(self.settings.scaling, factor=count))
        stored = self.stored | {"scaling": self.stored["scaling"] | {"factor": count}}
        return replace(self, settings=settings, stored=stored)


def read_config(
    configs: Sequence[Source],
    overrides: Sequence[Source] = (),
    options: Sequence[str] = (),
    *,
    trusts_code: bool = False,
    describe: Callable[[ArgumentParser], None] = lambda parser: None,
) -> Config:
    """Later sources win, and the command line's `options` win over all. `describe` fits --help to a command."""
    given = [*overrides, *from_options(options)]
    configs = configs or _of_the_refitted_run(given)
    sources = [*configs, *overrides]
    method = str([Settings.method, *filter(None, (each.values.get("method") for each in [*configs, *given]))][-1])
    if method not in PIPELINES:
        raise InputError(f"method cannot be {method!r}. It takes: {', '.join(PIPELINES)}.")
    describe(parser := parser_for(method))
    import_named_classes([each for each in [*configs, *given] if trusts_code or not each.is_from_a_run])
    try:
        values = defaults = parser.get_defaults()
        for source in sources:
            values = _laid_over(values, source, parser, is_trusted=trusts_code or not source.is_from_a_run)
        values = parser.parse_args(options, values)
    except (ArgumentError, ImportError) as error:
        first = Source({"data": DEFAULT_DATA})
        raise retold(error, [first, *sources], options, types_of_keys(method), remedies_for(method)) from error
    safety.refuse_unsafe_options(values.as_dict())
    refuse_what_slips_through(values, defaults, types_of_keys(method))
    set_timms_keys_aside(values, given)
    try:
        settings = build(parser, values)
    except (ValueError, TypeError, ImportError) as error:
        raise InputError(str(error) if isinstance(error, InputError) else in_one_line(error)) from error
    name = [method, *(each.file.stem for each in configs if each.file)][-1]
    overridden = frozenset(key for each in given for key in each.values)
    return Config(name, settings, _stored(parser, values), overridden, trusts_code)


def _of_the_refitted_run(given: Sequence[Source]) -> list[Source]:
    """A refit with no config has that of its run."""
    named = {
        key: Path(str(value)) for each in given for key, value in each.values.items() if key in _OF_A_REFIT and value
    }
    if not (earlier := Plan.of(named.get("corrections"), named.get("refit"), None, trusts_code=False).earlier):
        return []
    (own,) = from_file(earlier.path / "config.yaml")
    dense = {"dense": own.values["dense"] | {"from_run": None}} if "dense" in own.values else {}
    return [replace(own, values=own.values | dense | dict.fromkeys(("run_dir", *_OF_A_REFIT)))]


def _laid_over(values: Namespace, source: Source, parser: ArgumentParser, is_trusted: bool) -> Namespace:
    """The result is not validated, because a later source may complete it."""
    with ExitStack() as stack:
        if source.file:
            stack.enter_context(chdir(source.file.parent))  # A group may name a file of its own, beside this one.
        if not is_trusted:
            stack.enter_context(safety.distrusting(source))
            safety.refuse_foreign_files(source, parser.parse_object(deepcopy(source.values)).as_dict())
        return parser.parse_object(deepcopy(source.values), values, defaults=False, _skip_validation=True)


def _stored(parser: ArgumentParser, values: Namespace) -> dict[str, Any]:
    absolute = values.clone()
    for key, value in values.items():
        if isinstance(value, Path) and key != "run_dir":
            absolute[key] = value.expanduser().absolute()
    if (name := absolute.get("backbone.name")) and Path(name).is_dir() and names_an_encoder(name):
        absolute["backbone.name"] = str(Path(name).absolute())
    stored = yaml.safe_load(parser.dump(absolute, skip_unset=False, skip_validation=True))
    stored.pop("code", None)
    if digests := source_digests(stored):
        stored["code"] = digests
    versions = {"conceptlight": __version__, "python": platform.python_version()}
    return stored | {"versions": versions | {package: version(package) for package in _PACKAGES.split()}}
