"""The settings of `fit`: their parser, and the resolved config that a run stores."""

import platform
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import SUPPRESS, ArgumentError, ArgumentParser, Namespace, set_parsing_settings
from lightning import Trainer, seed_everything
from lightning.pytorch.cli import LightningArgumentParser

from callbacks.conformal import ConformalSettings
from callbacks.wandb_logging import WandbSettings
from conceptlight import __version__
from conceptlight.encoders.choice import names_an_encoder
from conceptlight.errors import InputError
from conceptlight.models.backbone import BackboneSettings
from conceptlight_pipelines.config.mistakes import refuse_what_slips_through, retell
from conceptlight_pipelines.config.plugins import import_named_classes, set_timms_keys_aside, source_digests
from conceptlight_pipelines.config.safety import (
    importing_only_our_classes,
    is_from_a_run,
    naming_foreign_files,
    refuse_unsafe_options,
)
from conceptlight_pipelines.config.sources import Utf8Parser, peek, shipped_configs, take_configs
from conceptlight_pipelines.dotcbm.stages import DOTCBMPipeline
from conceptlight_pipelines.launch.trainers import Trainers
from conceptlight_pipelines.pipeline import Pipeline
from conceptlight_pipelines.qpm.stages import QPMPipeline
from conceptlight_pipelines.reporting.publishing import ReportSettings
from datamodules import ImageDataModule

_METHODS: dict[str, type[Pipeline]] = {"qpm": QPMPipeline, "dotcbm": DOTCBMPipeline}
_PACKAGES = "torch torchvision lightning timm transformers open_clip_torch numpy scipy scikit-learn pillow wandb"

_DECIDED_ELSEWHERE = {
    "ckpt_path": "A run continues from its folder: repeat the command, or pass --run_dir RUN.",
    "trainer.default_root_dir": "Use --run_dir.",
    "trainer.logger": "Logging goes to W&B. To turn it off, pass --wandb.mode disabled.",
    "trainer.use_distributed_sampler": "The datamodule deals images to the devices itself, without padding.",
    "trainer.overfit_batches": "Use --trainer.limit_train_batches or --data.classes.",
    "trainer.val_check_interval": "Use --conformal.every_n_epochs and --split.every_n_epochs.",
    "trainer.check_val_every_n_epoch": "Use --conformal.every_n_epochs and --split.every_n_epochs.",
    "trainer.barebones": "Pass --wandb.mode disabled and --trainer.enable_progress_bar false.",
}


class Config:
    """Parsed settings. Every other part of `fit` gets typed objects from `build`."""

    def __init__(
        self,
        args: Sequence[str],
        command: str = "fit",
        description: str = "",
        add_options: Callable[[ArgumentParser], None] | None = None,
    ) -> None:
        files, overrides = take_configs([arg for arg in args if arg != "--trust_config"])
        method = str(peek("method", files, overrides) or "qpm")
        if method not in _METHODS:
            raise InputError(f"method cannot be {method!r}. It takes: {', '.join(_METHODS)}.")
        self.name = files[-1].stem if files else method
        self.pipeline = _METHODS[method]
        self._method = method
        self._parser = _make_parser(method, command, description)
        if add_options:
            add_options(self._parser)
        self.trusts_code = "--trust_config" in args
        untrusted = [] if self.trusts_code else list(filter(is_from_a_run, files))
        for file in untrusted:
            self._refuse_foreign_code(file)
        import_named_classes([file for file in files if file not in untrusted], overrides)
        try:
            self._values = self._parse(files, overrides)
        except ArgumentError as error:
            raise InputError(self._file_at_fault(files, error) + self._retold(error)) from error
        refuse_unsafe_options(self._values.as_dict())
        refuse_what_slips_through(self._values, self._parser.get_defaults())
        set_timms_keys_aside(self._values, overrides)
        if not 0 <= self._values.seed_everything < 2**32:
            raise InputError(f"seed_everything must be from 0 to {2**32 - 1}, not {self._values.seed_everything}.")

    def build(self) -> Namespace:
        """New objects for every group. `trainer` stays a namespace of arguments, which each stage takes afresh."""
        try:
            return self._parser.instantiate(self._values)
        except (ValueError, TypeError) as error:
            raise InputError(str(error)) from error

    def data_and_device(self) -> tuple[ImageDataModule, torch.device]:
        """For the commands that read a run's images and train nothing."""
        settings = self.build()
        seed_everything(settings.seed_everything, verbose=False)
        return settings.data, Trainers(lambda: dict(vars(self.build().trainer))).device

    def resolved(self) -> dict[str, Any]:
        """As plain data that `--config` reads back from any working folder."""
        absolute = self._values.clone()
        for key, value in self._values.items():
            if isinstance(value, Path) and key != "run_dir":
                absolute[key] = value.expanduser().absolute()
        if (name := absolute.get("backbone.name")) and Path(name).is_dir() and names_an_encoder(name):
            absolute["backbone.name"] = str(Path(name).absolute())
        values = yaml.safe_load(self._parser.dump(absolute, skip_unset=False))
        values.pop("code", None)
        if digests := source_digests(values):
            values["code"] = digests
        versions = {"conceptlight": __version__, "python": platform.python_version()}
        values["versions"] = versions | {package: version(package) for package in _PACKAGES.split()}
        return values

    def _parse(self, files: Sequence[Path], overrides: Sequence[str] = ()) -> Namespace:
        args = []
        for file in files:
            args.append(f"--config={file}")
            if file.name == "config.yaml" and (file.parent / "state.json").exists():
                args.append(f"--run_dir={file.parent}")  # The folder may have been copied or moved.
        return self._parser.parse_args([*args, *overrides])

    def _refuse_foreign_code(self, file: Path) -> None:
        try:
            with importing_only_our_classes():
                values = self._parse([file])
        except (ArgumentError, ImportError) as error:
            if named := re.search(r"Importing '([^']+)' is not allowed", str(error)):
                raise _not_ours(file, named[1]) from error
            raise InputError(f"{file}: {self._retold(error)}") from error
        if (own_backbone := values.get("backbone.class_path")) is not None:
            raise _not_ours(file, own_backbone)
        if key := naming_foreign_files(values.as_dict()):
            raise InputError(
                f"{file} is a run's config, and its {key} could make another library open a file that runs code. "
                "If you trust it, pass --trust_config."
            )

    def _retold(self, error: Exception) -> str:
        known_keys = list(self._parser.get_defaults().keys())
        return retell(str(error), known_keys, _DECIDED_ELSEWHERE | _groups_of_other_methods(self._method))

    def _file_at_fault(self, files: Sequence[Path], error: ArgumentError) -> str:
        """The parser does not say which file it complains of, so they are added one by one until it does again."""
        for count, file in enumerate(files, start=1):
            try:
                self._parse(files[:count])
            except ArgumentError as again:
                if str(again) == str(error):
                    return f"{file}: "
        return ""


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under the key by which the command line sets it."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            # The arguments of a user's backbone keep their prefix: they may be named like the group's own keys.
            is_implied = key == "init_args" and prefix != "backbone."
            yield from flatten(value, prefix if is_implied else f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _not_ours(file: Path, class_path: str) -> InputError:
    return InputError(
        f"{file} is a run's config and names {class_path}, which is not one of conceptlight's classes. "
        "Loading it runs its code. If you trust the file, pass --trust_config."
    )


def _groups_of_other_methods(method: str) -> dict[str, str]:
    def groups(name: str) -> set[str]:
        _METHODS[name].add_arguments(parser := ArgumentParser())
        return set(vars(parser.get_defaults()))

    return {
        group: f"It belongs to method {other}, and this config's method is {method}. Start from folder_{other}.yaml."
        for other in _METHODS.keys() - {method}
        for group in groups(other) - groups(method)
    }


def _make_parser(method: str, command: str, description: str) -> LightningArgumentParser:
    set_parsing_settings(instantiate_subclass_spec_in_any=False)  # Or a class_path within `options` would be imported.
    set_parsing_settings(subclasses_enabled=[BackboneSettings])  # Its class_path is a plain key, which names a network.
    parser = Utf8Parser(
        prog=f"conceptlight {command}",
        usage="%(prog)s --config CONFIG [--data.root DIR] [--run_dir RUN] [--KEY VALUE ...]",
        description=f"{description} These are the settings of method {method}.",
        epilog="For a dataset's options: conceptlight fit --data.help ImageFolderDataModule. A run's own config.yaml "
        "may name only conceptlight's classes, unless you pass --trust_config.",
        exit_on_error=False,
        allow_abbrev=False,
    )
    shipped = ", ".join(shipped_configs())
    parser.add_argument("-c", "--config", action="config", help=f"A YAML file, or one of {shipped}. Later ones win.")
    parser.add_argument(
        "--method", choices=list(_METHODS), default="qpm", help="With --help, it lists that one's keys."
    )
    parser.add_argument("--seed_everything", type=int, default=0, help="Decides splits, weights, batches and solver.")
    parser.add_argument(
        "--run_dir", type=Path | None, help="By default runs/<config name>-<hash of settings and data>."
    )
    parser.add_argument("--versions", type=dict[str, str] | None, help=SUPPRESS)  # A run's config.yaml records them.
    parser.add_argument("--code", type=dict[str, str] | None, help=SUPPRESS)  # And digests of the user's classes.
    parser.add_subclass_arguments(ImageDataModule, "data", default={"class_path": "datamodules.ImageFolderDataModule"})
    _METHODS[method].add_arguments(parser)
    parser.add_class_arguments(ConformalSettings, "conformal")
    parser.add_class_arguments(ReportSettings, "report")
    parser.add_class_arguments(WandbSettings, "wandb")
    ours = {key.removeprefix("trainer.") for key in _DECIDED_ELSEWHERE}
    parser.add_class_arguments(Trainer, "trainer", skip=ours, instantiate=False)
    parser.set_defaults({"trainer.sync_batchnorm": True, "trainer.enable_model_summary": False})
    return parser
