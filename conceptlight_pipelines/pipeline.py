"""What `fit` needs of a method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from callbacks.conformal import ConformalSettings
from callbacks.wandb_logging.workspace import Workspace
from conceptlight.report.analysis import Analysis
from conceptlight.runs.run_state import CONTENTS, DATASET
from conceptlight_pipelines.config.settings import ReportSettings, Settings
from conceptlight_pipelines.encoding import Encoding
from conceptlight_pipelines.runner import Stage
from conceptlight_pipelines.runs.run_folder import RunFolder
from datamodules import ImageDataModule


class Pipeline(ABC):
    """A method's stages."""

    stages: list[Stage]
    encoding: Encoding | None = None
    """If it builds on a frozen encoder."""
    settings_class: ClassVar[type[Settings]]
    workspace: Workspace

    def __init__(self, settings: Settings) -> None:
        self.data: ImageDataModule = settings.data
        self.plan = settings.corrected.plan
        self.conformal: ConformalSettings = settings.conformal
        self.report: ReportSettings = settings.report
        self.analysis = Analysis(self.conformal.alpha, self.conformal.randomized, settings.seed_everything)

    @abstractmethod
    def check(self) -> None:
        """Refuse settings that a later stage would fail on."""

    def fingerprints(self) -> dict[str, Any]:
        """Digests of the inputs that decide the result and are not settings."""
        catalog, listing = self.data.catalog, self.data.listing
        return {
            "images": catalog.fingerprint(),
            "training_images": catalog.fingerprint(("train", "validation")),
            DATASET: listing.catalog.fingerprint_across_seeds(),
            CONTENTS: listing.digest_of(listing.catalog.samples),
            "training_contents": listing.digest_of(catalog.learnt()),
            **({"corrections": self.plan.fingerprint} if self.plan.fingerprint else {}),
        }

    def check_new_run(self, settings: Mapping[str, Any]) -> None:
        """Get what only the first stage needs, for a run with these settings and fingerprints that has not begun."""
        self.fetch_weights()

    def check_disk(self, run: RunFolder, n_ranks: int) -> None:  # noqa: B027
        """Refuse a run folder with no room for what the remaining stages write."""

    @abstractmethod
    def fetch_weights(self) -> None:
        """Fill the hub's cache once, before several ranks ask for it. This does not read the data."""

    @abstractmethod
    def summary(self, metrics: Mapping[str, float]) -> str: ...
