"""The stages of each method that a config's `method` can name. Each method has a folder of its own."""

from conceptlight_pipelines.config.settings import Settings
from conceptlight_pipelines.dotcbm.stages import DOTCBMPipeline
from conceptlight_pipelines.pipeline import Pipeline
from conceptlight_pipelines.qpm.stages import QPMPipeline

PIPELINES: dict[str, type[Pipeline]] = {"qpm": QPMPipeline, "dotcbm": DOTCBMPipeline}


def pipeline_of(settings: Settings) -> Pipeline:
    return PIPELINES[settings.method](settings)
