"""The settings of `method: qpm`."""

from dataclasses import dataclass
from pathlib import Path

from conceptlight.errors import require_at_least
from conceptlight.models.adapter import AdapterSettings
from conceptlight.models.backbone import BackboneSettings
from conceptlight.naming.settings import NamingSettings
from conceptlight.parts.settings import PartsSettings
from conceptlight.qpm.assigning import AssignSettings
from conceptlight.qpm.feature_views import ViewSettings
from conceptlight.settings import harmless
from conceptlight_pipelines.config.settings import Groups, Settings
from conceptlight_pipelines.encoding import EncodeSettings
from lightning_modules.settings import DenseSettings, FinetuneSettings, ProbeSettings
from splitters import MonoQPMSplitter, Splitter


@dataclass(frozen=True, kw_only=True)
class SplitSettings(Groups):
    """Splitting the QPM's features into concepts.

    Args:
        every_n_epochs: Epochs between two splits during fine-tuning; 0 for none. The final model is always split.
        others: Further splitters, by class_path. Each is tried on the final QPM, and reported under its name.
    """

    every_n_epochs: int = harmless(4)
    others: list[Splitter] | None = None
    monoqpm: MonoQPMSplitter
    similarity: ViewSettings

    def __post_init__(self) -> None:
        require_at_least(0, {"split.every_n_epochs": self.every_n_epochs})


@dataclass(frozen=True, kw_only=True)
class QPMSettings(Settings):
    backbone: BackboneSettings
    parts: PartsSettings
    naming: NamingSettings
    adapter: AdapterSettings
    encode: EncodeSettings
    probe: ProbeSettings
    dense: DenseSettings
    assign: AssignSettings
    finetune: FinetuneSettings
    split: SplitSettings

    @property
    def network(self) -> BackboneSettings:
        return self.backbone

    @property
    def has_hierarchy(self) -> bool:
        return self.finetune.relu

    @property
    def cache_folder(self) -> Path | None:
        return self.encode.folder() if self.backbone.is_frozen and self.encode.cache else None
