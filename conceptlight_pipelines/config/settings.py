"""The typed settings of a run. Each field is a key or a group of keys in the config, and each method adds its own."""

from dataclasses import MISSING, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from callbacks.conformal import ConformalSettings
from callbacks.wandb_logging import WandbSettings
from conceptlight.conformal.nonconformity import HIERARCHICAL, NO_HIERARCHY
from conceptlight.errors import InputError
from conceptlight.settings import harmless
from conceptlight_pipelines.launch.batching import ScalingSettings
from conceptlight_pipelines.launch.trainers import TrainerSettings
from conceptlight_pipelines.refit.images import CorrectedImages
from conceptlight_pipelines.refit.plan import Plan
from datamodules import ImageDataModule


class Groups:
    """Marks a dataclass whose fields may be groups of settings themselves."""


@dataclass(frozen=True)
class ReportSettings:
    """The figures and report.html.

    Args:
        draw: False leaves them out, also in W&B. The command `report` draws them later.
    """

    draw: bool = True


@dataclass(frozen=True, kw_only=True)
class Settings(Groups):
    """What all methods share.

    Args:
        method: Chooses the stages and their keys. With --help, it lists that method's keys.
        seed_everything: Decides splits, weights, batches and solver.
        run_dir: By default runs/<config name>-<hash of settings and data>, and for a refit <run>-refit<number>.
        corrections: A file of names, bans, and corrected images. If it names a run, that one is refitted.
        refit: A run whose split, parts, concepts and corrections are kept, as when images have been added.
    """

    method: str = "qpm"
    seed_everything: int = 0
    run_dir: Path | None = harmless(None)
    corrections: Path | None = harmless(None)
    refit: Path | None = harmless(None)
    data: ImageDataModule
    conformal: ConformalSettings
    scaling: ScalingSettings
    report: ReportSettings = harmless(MISSING)
    wandb: WandbSettings = harmless(MISSING)
    trainer: TrainerSettings = harmless(MISSING, but=TrainerSettings.that_matter)

    def __post_init__(self) -> None:
        if not 0 <= self.seed_everything < 2**32:
            raise InputError(f"seed_everything must be from 0 to {2**32 - 1}, not {self.seed_everything}.")
        if self.conformal.score == HIERARCHICAL and not self.has_hierarchy:
            raise InputError(f"conformal.score: {NO_HIERARCHY}")
        self.data.wanted_alpha = self.conformal.alpha

    @cached_property
    def corrected(self) -> CorrectedImages:
        """A config that names a class of the user's has been trusted, so its earlier run may name that too."""
        trusts_code = getattr(self.network, "class_path", None) is not None
        return CorrectedImages(Plan.of(self.corrections, self.refit, self.run_dir, trusts_code), self.data)

    @property
    def network(self) -> Any:
        """The settings of the network that the model builds on, with its `name` and whether it is `pretrained`."""
        return None

    @property
    def has_hierarchy(self) -> bool:
        return False

    @property
    def cache_folder(self) -> Path | None:
        """Where the run keeps a frozen encoder's tokens, if it does."""
        return None
