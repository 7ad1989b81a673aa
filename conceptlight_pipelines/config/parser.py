"""The parser that checks plain values against a method's settings, and builds the typed objects from them."""

from dataclasses import fields, is_dataclass
from typing import Any

from jsonargparse import SUPPRESS, ArgumentParser, Namespace, set_dumper, set_parsing_settings
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from conceptlight.models.backbone import BackboneSettings
from conceptlight.runs.retired import RETIRED
from conceptlight_pipelines.config.mistakes import keys_of
from conceptlight_pipelines.config.settings import Groups, Settings
from conceptlight_pipelines.config.sources import as_yaml, shipped_configs
from conceptlight_pipelines.launch.trainers import TrainerSettings
from conceptlight_pipelines.methods import PIPELINES
from datamodules import ImageDataModule

DEFAULT_DATA = {"class_path": "datamodules.ImageFolderDataModule"}
RECORDS = ("versions", "code")
"""What a run's config.yaml holds beside its settings: the packages' versions, and digests of the user's classes."""

_LAST = ("conformal", "report", "wandb", "scaling", "trainer")


def parser_for(method: str) -> ArgumentParser:
    set_parsing_settings(instantiate_subclass_spec_in_any=False)  # Or a class_path within `options` would be imported.
    set_parsing_settings(subclasses_enabled=[BackboneSettings])  # Its class_path is a plain key, which names a network.
    set_dumper("yaml", as_yaml)
    parser = LightningArgumentParser(exit_on_error=False, allow_abbrev=False)
    shipped = ", ".join(shipped_configs())
    parser.add_argument("-c", "--config", action="config", help=f"A YAML file, or one of {shipped}. Later ones win.")
    _add_groups(parser, PIPELINES[method].settings_class, None)
    for key in RECORDS:
        parser.add_argument(f"--{key}", type=dict[str, str] | None, help=SUPPRESS)
    return parser


def types_of_keys(method: str) -> dict[str, Any]:
    ours = {
        key: each for key, each in keys_of(PIPELINES[method].settings_class).items() if not key.startswith("trainer.")
    }
    return ours | keys_of(Trainer, "trainer.") | dict.fromkeys(RECORDS, dict[str, str]) | {"print_config": str}


def remedies_for(method: str) -> dict[str, str]:
    """For the keys that are no settings of this method, and that people may well expect."""
    own = {each.name for each in fields(PIPELINES[method].settings_class)}
    return {
        "ckpt_path": "A run continues from its folder: repeat the command, or pass --run_dir RUN.",
        **{key: each.remedy for key, each in RETIRED.items()},
        **{f"trainer.{key}": remedy for key, remedy in TrainerSettings.decided_elsewhere.items()},
        **{
            each.name: f"It belongs to method {other}, and this config's is {method}. Start from folder_{other}.yaml."
            for other in PIPELINES
            for each in fields(PIPELINES[other].settings_class)
            if each.name not in own
        },
    }


def build(parser: ArgumentParser, values: Namespace) -> Settings:
    built, for_trainers = parser.instantiate(values), ArgumentParser(exit_on_error=False)
    _add_trainer(for_trainers)
    (without_loggers := Namespace(trainer=values.trainer.clone())).trainer.logger = None
    built.trainer = TrainerSettings(
        lambda: dict(vars(for_trainers.instantiate(without_loggers).trainer)), built.trainer.logger
    )
    return _typed(PIPELINES[values.method].settings_class, built)


def _add_groups(parser: ArgumentParser, kind: Any, key: str | None) -> None:
    groups: dict[str, Any] = {each.name: each.type for each in fields(kind) if is_dataclass(each.type)}
    parser.add_class_arguments(kind if key else Settings, key, skip={*groups}, instantiate=False)
    for name in sorted(groups, key=_LAST.__contains__):
        group, inner = groups[name], f"{key}.{name}" if key else name
        if group is ImageDataModule:
            parser.add_subclass_arguments(group, inner, default=DEFAULT_DATA)
        elif group is TrainerSettings:
            _add_trainer(parser)
        elif issubclass(group, Groups):
            _add_groups(parser, group, inner)
        else:
            parser.add_class_arguments(group, inner)


def _add_trainer(parser: ArgumentParser) -> None:
    parser.add_class_arguments(Trainer, "trainer", skip={*TrainerSettings.decided_elsewhere}, instantiate=False)
    parser.set_defaults({"trainer.sync_batchnorm": True, "trainer.enable_model_summary": False})


def _typed(kind: Any, built: Any) -> Any:
    if not isinstance(built, Namespace):
        return built
    return kind(**{each.name: _typed(each.type, built[each.name]) for each in fields(kind)})
