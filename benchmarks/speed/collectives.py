"""Collectives and waits for the host in one training step of each shipped recipe, on 1, 2, 4 and 8 pretend GPUs.

They are counts, and the same on any machine. Each recipe's own stages build the modules, from a few small generated
images. Networks that train have their real size, and a frozen encoder, which is no part of DDP, is a tiny one.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from benchmarks.speed.measuring import Row
from conceptlight_pipelines import training
from conceptlight_pipelines.config.sources import shipped_configs
from conceptlight_pipelines.fitting import Fit
from conceptlight_pipelines.launch import console
from conceptlight_pipelines.launch.batching import Batching
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.runner import Context
from tests.support.helpers import config_of
from tests.support.pretend_gpu import pretend
from tests.support.pretend_gpu.traffic import traffic_of_a_step
from tests.support.tiny_encoders import write_siglip

_RANKS = (1, 2, 4, 8)
_OVERLAYS = ("dinov2_base.yaml", "many_gpus.yaml")
_OF_THE_DATASET = ("data", "concept_set", "localization")
_SMALL = {
    "data": {
        "class_path": "datamodules.GeneratedDataModule",
        "init_args": {
            **{"n_classes": 8, "train_per_class": 4, "held_out_per_class": 4, "image_size": 32, "num_workers": 0},
            **{"calibration_per_class": None, "calibration_share": 0.5},
        },
    },
    "encode": {"cache_dir": "cache"},
    "conformal": {"fitted": False, "alpha": 0.3},
    "report": {"draw": False},
    "wandb": {"mode": "disabled"},
    "trainer": {"accelerator": "cuda", "devices": 1, "precision": "32-true", "enable_progress_bar": False},
}
_TINY_ENCODER = {"name": "vit_tiny_patch16_224", "pretrained": False, "options": {"patch_size": 8, "depth": 2}}


class _AllCountedError(Exception):
    pass


def rows() -> Iterator[Row]:
    recipes = [[name] for name in shipped_configs() if name not in _OVERLAYS] + [["cub_qpm.yaml", "many_gpus.yaml"]]
    alike: dict[str, list[list[str]]] = {}
    for recipe in recipes:
        alike.setdefault(_all_but_the_dataset(recipe), []).append(recipe)
    for group in alike.values():
        names = ", ".join(" + ".join(f"`{Path(name).stem}`" for name in recipe) for recipe in group)
        default = Batching.of(config_of(*_options(group[0])).settings).most_gpus(1)
        taken = "all GPUs" if default == sys.maxsize else f"up to {default} GPUs"
        with TemporaryDirectory() as folder, chdir(folder), console.silently():  # The stand-ins draw warnings.
            stages = _counts_of(group[0])
        yield Row(
            f"Collectives / waits for the host in a step of {names}, which takes {taken} by default",
            f"{', '.join(map(str, _RANKS))} ranks",
            "; ".join(f"{stage}: {counts}" for stage, counts in stages.items()) or "It takes no gradient step",
        )


def _options(recipe: Sequence[str]) -> list[str]:
    return [f"--config={name}" for name in recipe]


def _all_but_the_dataset(recipe: Sequence[str]) -> str:
    """Recipes that agree in this take the same steps."""
    stored = config_of(*_options(recipe)).stored
    own = {key: group for key, group in stored.items() if key not in _OF_THE_DATASET}
    own["backbone"] = own.get("backbone", {}) | {"pixel_mean": None, "pixel_std": None}
    return json.dumps([own, stored["data"]["init_args"]["batch_size"]])


def _stand_ins(settings: Any) -> dict[str, Any]:
    """For the weights that would have to be downloaded."""
    if settings.method == "dotcbm":
        return {"image_encoder": _TINY_ENCODER, "text_encoder": {"name": "words"}, "grounding": {"model": None}}
    stand_ins: dict[str, Any] = {
        "backbone": _TINY_ENCODER if settings.backbone.is_frozen else {"pretrained": False},
        "dense": {"epochs": 1},
        "assign": {"restarts": 1, "bias": False},
    }
    if settings.naming.model:
        stand_ins["naming"] = {
            "model": write_siglip(Path("siglip").absolute()),
            "object": "bird",
            "parts": "head, wing",
        }
    return stand_ins


def _counts_of(recipe: Sequence[str]) -> dict[str, str]:
    """Under the name of each stage that trains."""
    settings: Any = config_of(*_options(recipe)).settings
    small: dict[str, Any] = _SMALL | _stand_ins(settings)
    small["data"] = small["data"] | {"init_args": small["data"]["init_args"] | {"batch_size": settings.data.batch_size}}
    Path("small.yaml").write_text(json.dumps(small))
    arguments, counts, train = _options([*recipe, "small.yaml"]), dict[str, str](), training.train

    def count_and_train(context: Context, module: Any, data: Any, *rest: Any) -> Any:
        if context.stage != "dense" or settings.dense.epochs:
            steps = [traffic_of_a_step(gpu, module, data, arguments, n_ranks) for n_ranks in _RANKS]
            counts[context.stage] = ", ".join(f"{each.collectives.total()} / {each.waits.total()}" for each in steps)
        if context.stage in ("finetune", "head"):
            raise _AllCountedError
        return train(context, module, data, *rest)

    counting = patch.object(training, "train", count_and_train)
    with pretend("cuda", max(_RANKS)) as gpu, counting, suppress(_AllCountedError):
        Fit(config_of(*arguments, "--trainer.max_steps=1"), Signals()).run()
    return counts
