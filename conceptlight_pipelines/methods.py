"""The methods that a config's `method` can name. Each has a folder of its own, with its settings and its stages."""

from collections.abc import Callable
from typing import Any, NamedTuple

from conceptlight_pipelines.config.settings import Settings
from conceptlight_pipelines.dotcbm.settings import DOTCBMSettings
from conceptlight_pipelines.dotcbm.stages import DOTCBMPipeline
from conceptlight_pipelines.pipeline import Pipeline
from conceptlight_pipelines.qpm.settings import QPMSettings
from conceptlight_pipelines.qpm.stages import QPMPipeline


class Method(NamedTuple):
    settings: type[Settings]
    pipeline: Callable[[Any], Pipeline]


METHODS = {"qpm": Method(QPMSettings, QPMPipeline), "dotcbm": Method(DOTCBMSettings, DOTCBMPipeline)}


def pipeline_of(settings: Settings) -> Pipeline:
    return METHODS[settings.method].pipeline(settings)
