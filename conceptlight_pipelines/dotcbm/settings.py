"""The settings of `method: dotcbm`."""

from dataclasses import dataclass
from pathlib import Path

from conceptlight.dotcbm.concept_set import ConceptSetSettings
from conceptlight.dotcbm.grounded import GroundingSettings
from conceptlight.dotcbm.keypoints import KeypointSettings
from conceptlight.dotcbm.localization import LocalizationSettings
from conceptlight.dotcbm.model import BottleneckSettings
from conceptlight.encoders.choice import ImageEncoderSettings, TextEncoderSettings
from conceptlight_pipelines.config.settings import Settings
from conceptlight_pipelines.encoding import EncodeSettings
from lightning_modules.settings import ConceptsSettings, HeadSettings, ProbeSettings


@dataclass(frozen=True, kw_only=True)
class DOTCBMSettings(Settings):
    image_encoder: ImageEncoderSettings
    text_encoder: TextEncoderSettings
    encode: EncodeSettings
    probe: ProbeSettings
    concept_set: ConceptSetSettings
    grounding: GroundingSettings
    bottleneck: BottleneckSettings
    concepts: ConceptsSettings
    keypoints: KeypointSettings
    localization: LocalizationSettings
    head: HeadSettings

    @property
    def network(self) -> ImageEncoderSettings:
        return self.image_encoder

    @property
    def cache_folder(self) -> Path | None:
        return self.encode.folder() if self.encode.cache else None
