"""The typed settings of a run. Each field is a key or a group of keys in the config, and each method adds its own."""

from dataclasses import MISSING, dataclass
from pathlib import Path

from callbacks.conformal import ConformalSettings
from callbacks.wandb_logging import WandbSettings
from conceptlight.conformal.nonconformity import HIERARCHICAL, NO_HIERARCHY
from conceptlight.errors import InputError
from conceptlight.settings import harmless
from conceptlight_pipelines.launch.batching import ScalingSettings
from conceptlight_pipelines.launch.trainers import TrainerSettings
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
        run_dir: By default runs/<config name>-<hash of settings and data>.
    """

    method: str = "qpm"
    seed_everything: int = 0
    run_dir: Path | None = harmless(None)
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

    @property
    def has_hierarchy(self) -> bool:
        return False

    @property
    def cache_folder(self) -> Path | None:
        """Where the run keeps a frozen encoder's tokens, if it does."""
        return None
