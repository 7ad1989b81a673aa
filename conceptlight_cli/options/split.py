"""The options of the `split` command, and the splitters that they stand for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self, get_args

import yaml
from jsonargparse import ArgumentError, ArgumentParser

import splitters
from conceptlight.errors import InputError
from conceptlight.io.plugins import import_class, source_digest
from conceptlight.qpm.feature_views import View, ViewSettings
from conceptlight_pipelines.config.mistakes import keys_of, retold
from conceptlight_pipelines.config.plugins import import_named_classes
from conceptlight_pipelines.config.sources import from_options
from conceptlight_pipelines.qpm.trying import checked_name
from conceptlight_pipelines.runs.opened_run import OpenedRun
from splitters import MonoQPMSplitter, Splitter

Preset = Literal["table5", "figure11", "figure12"]

_TRUST = "--trust_config"
_OF_FIT = ("--data.", "--trainer.", _TRUST)


@dataclass(frozen=True)
class SplitOptions:
    """Parsed. Each of `splitters` comes with its `class_path` and `init_args`."""

    run: OpenedRun
    splitters: list[tuple[Splitter, dict[str, Any]]]
    name: str | None
    similarity: ViewSettings

    @classmethod
    def parse(cls, args: Sequence[str]) -> Self:
        own, of_fit = _apart(args)
        import_named_classes(from_options(own))
        parser = _make_parser()
        try:
            path = parser.parse_args(own).run_dir
            if path is None:
                raise InputError("Name a finished QPM run: conceptlight split --run_dir RUN.")
            run = OpenedRun(path.expanduser(), [each for each in of_fit if each != _TRUST], _TRUST in of_fit)
            if run.state.settings.get("method") != "qpm":
                raise InputError(f"{path} is a DOT-CBM, which has no features to split. Name a QPM's run.")
            parser.set_defaults({k: v for k, v in run.state.settings.items() if k.startswith("split.monoqpm.")})
            values = parser.parse_args(own)
            built = parser.instantiate(values)
        except ArgumentError as error:
            keys = dict.fromkeys(parser.get_defaults().keys(), Any) | keys_of(MonoQPMSplitter, "split.monoqpm.")
            raise retold(error, [], own, keys | {"preset": Preset}, {}, "split") from error
        except (ValueError, TypeError) as error:
            raise InputError(str(error)) from error
        _refuse_unused(own, values.preset, bool(built.splitter))
        specs = yaml.safe_load(parser.dump(values, skip_unset=False))["splitter"]
        chosen = list(zip(built.splitter, map(_with_digest, specs), strict=True))
        chosen += map(_described, _preset(values.preset, built.split.monoqpm, built.dino) if values.preset else [])
        chosen = chosen or [_described(built.split.monoqpm)]
        if values.name is not None and len(chosen) > 1:
            raise InputError(f"--name is for one splitter, and there are {len(chosen)}. Leave it out.")
        for splitter, _ in chosen:
            key = f"The name of {type(splitter).__name__}" if values.name is None else "--name"
            checked_name(splitter.name if values.name is None else values.name, key)
        return cls(run, chosen, values.name, built.split.similarity)


def _refuse_unused(args: Sequence[str], preset: Preset | None, has_splitters: bool) -> None:
    unused = ("--dino.",) * (preset != "table5") + ("--split.monoqpm.",) * (has_splitters and preset is None)
    for arg in args:
        if arg.startswith(unused):
            key = arg.partition("=")[0]
            raise InputError(
                f"{key} has no effect on the splitters that were chosen. "
                f"After a --splitter, write --splitter.{key.rpartition('.')[2]}."
            )


def _preset(name: Preset, base: MonoQPMSplitter, dino: ViewSettings) -> Iterator[MonoQPMSplitter]:
    shared = asdict(base)
    if name == "table5":
        yield from (kind(**shared) for kind in (splitters.KMeansSplitter, splitters.GMMSplitter))
        yield splitters.ActivationSplitter(**shared)
        encoder = {key: value for key, value in asdict(dino).items() if value is not None}
        yield from (splitters.DinoSplitter(**shared, **encoder, view=view) for view in get_args(View))
    elif name == "figure11":
        yield from (splitters.FixedDepthSplitter(**shared, depth=each) for each in (0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1))
        yield from (splitters.FixedVarianceSplitter(**shared, variance=each) for each in (0.5, 0.7, 0.8, 0.9, 0.99))
    else:
        yield from (splitters.LDASplitter(**shared, components=count) for count in (1, 2, 3, 5, 8))


def _described(splitter: MonoQPMSplitter) -> tuple[Splitter, dict[str, Any]]:
    return splitter, {"class_path": f"splitters.{type(splitter).__name__}", "init_args": asdict(splitter)}


def _with_digest(spec: dict[str, Any]) -> dict[str, Any]:
    """So that an edited splitter does not take the place of what it gave before."""
    path = spec["class_path"]
    return spec if path.startswith("splitters.") else spec | {"code": source_digest(import_class(path, "--splitter"))}


def _apart(args: Sequence[str]) -> tuple[list[str], list[str]]:
    """This command's arguments and `fit`'s. Each --splitter adds one, which the parser spells with a plus."""
    own, overrides, is_of_fit = [], [], False
    for arg in args:
        is_of_fit = arg.startswith(_OF_FIT) if arg.startswith("-") else is_of_fit
        if is_of_fit:
            overrides.append(arg)
        else:
            own.append(re.sub(r"^--splitter(?==|$)", "--splitter+", arg))
    return own, overrides


def _make_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="conceptlight split",
        usage="%(prog)s --run_dir RUN [--splitter CLASS [--splitter.KEY VALUE ...] ...] [--preset NAME]",
        description="Try splitters on a finished QPM run. Each writes RUN/splits/<name>.json, and nothing else "
        "changes. With none named, it runs MonoQPM with the run's settings and any --split.monoqpm.KEY.",
        epilog="The DINO and activation inputs read the images. If those have moved, pass --data.root. If the run's "
        "config names classes of your own, pass --trust_config.",
        exit_on_error=False,
        allow_abbrev=False,
    )
    ours = ", ".join(name for name in splitters.__all__ if name.endswith("Splitter") and name != "Splitter")
    parser.add_argument("--run_dir", type=Path | None, help="A QPM's folder that fit has finished.")
    parser.add_argument("--splitter", type=list[Splitter], default=[], help=f"my_file.MySplitter, or one of {ours}.")
    parser.add_argument("--preset", type=Preset | None, help="The rows of that table or figure of the MonoQPM paper.")
    parser.add_argument("--name", type=str | None, help="For the result, in place of the splitter's own.")
    parser.add_class_arguments(MonoQPMSplitter, "split.monoqpm")
    parser.add_class_arguments(ViewSettings, "split.similarity")
    parser.add_class_arguments(ViewSettings, "dino", help="What the DINO rows of table5 encode with")
    return parser
