"""The `prepare` command: download what a config needs, for a `fit` on nodes with no network."""

import logging
from collections.abc import Sequence

from conceptlight_cli.options.config import parse_config
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.methods import pipeline_of

log = logging.getLogger("conceptlight")

_ANY_SIZE = 224  # A multiple of the usual patch sizes.


def run(args: Sequence[str], signals: Signals) -> None:
    """No Trainer is made, so a config for eight GPUs can be prepared on a login node with none."""
    config, _ = parse_config(args, "prepare", "Download the data and the weights that fit needs with the same options.")
    pipeline = pipeline_of(config.settings)
    pipeline.data.download()
    if getattr(pipeline.data, "root", True):  # The weights do not depend on a folder that is named only later.
        pipeline.data.prepare_data()
    elif pipeline.data.image_size == "auto":  # Nor on the size, which only its images could tell.
        pipeline.data.image_size = _ANY_SIZE
    pipeline.fetch_weights()
    log.info("Everything is here. Where there is no network, run fit from this folder with HF_HUB_OFFLINE=1.")
