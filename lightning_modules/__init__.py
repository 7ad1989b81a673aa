"""Thin LightningModules that train the library's models, under `fit`'s stages or under any Trainer."""

from conceptlight.dotcbm.model import BottleneckSettings
from conceptlight.encoders.choice import ImageEncoderSettings
from conceptlight.models.backbone import BackboneSettings
from conceptlight.qpm.assigning import AssignSettings
from lightning_modules.dense import DenseModule
from lightning_modules.dotcbm import DOTCBMModule
from lightning_modules.qpm import QPMModule
from lightning_modules.settings import ConceptsSettings, DenseSettings, FinetuneSettings

__all__ = [
    "AssignSettings",
    "BackboneSettings",
    "BottleneckSettings",
    "ConceptsSettings",
    "DOTCBMModule",
    "DenseModule",
    "DenseSettings",
    "FinetuneSettings",
    "ImageEncoderSettings",
    "QPMModule",
]
