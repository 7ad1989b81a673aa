"""The step that fits the prediction sets of every trained model, whatever its method."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from callbacks.conformal import ConformalSettings
from conceptlight import distributed, inference
from conceptlight.conformal.fitting import fit_tuning
from conceptlight.conformal.held_out import scores_of_model
from conceptlight.conformal.tuning import Tuning, Unseen
from conceptlight.methods import model_title
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.model import QPM
from conceptlight.qpm.sets import SplitFitter
from conceptlight.qpm.study import QPMStudy
from conceptlight.report.words import score_title
from conceptlight_pipelines.runner import Context
from datamodules import ImageDataModule
from datamodules.loaders.encoded import EncodedImages
from datamodules.loaders.features import FeatureTables
from lightning_modules.base import StageModule

log = logging.getLogger("conceptlight")

StageData: TypeAlias = ImageDataModule | EncodedImages | FeatureTables


def tune(
    context: Context,
    module: StageModule,
    data: StageData,
    settings: ConformalSettings,
    by_folds: Unseen | None = None,
    splits: Mapping[str, ConceptSplit] | None = None,
) -> dict[str, Tuning]:
    """The tunings of the trained model and of its splits, which the run's study keeps. Every rank calls this.

    Args:
        by_folds: Each training image's logits from a model that did not train on it, on the scale of this model's.
            Only rank 0 needs them. The validation images serve instead if they are more.
    """
    catalog, scores, unseen = data.catalog, scores_of_model(module.model), by_folds if settings.fitted else None
    n_by_folds = distributed.on_first_rank(lambda: len(unseen.labels) if unseen else 0)
    if settings.fitted and len(catalog.of("validation")) > n_by_folds:
        loader = data.evaluation_loader("validation", context.device)
        found = inference.predict(module.model, loader, context.progress_title("validation"))
        unseen = Unseen(found.logits, found.labels, found.features)

    def fit() -> dict[str, Tuning]:
        to_calibrate = catalog.counts("train") * len(catalog.of("calibration")) / len(catalog.of("train"))
        own = Tuning(settings.score).within(scores)
        own = fit_tuning(unseen, scores, own.score, to_calibrate) if unseen else own
        tunings = {module.name: replace(own, reach=0.0) if settings.fitted else own}
        if splits and isinstance(module.model, QPM):
            fitter = SplitFitter(tunings[module.name], unseen, to_calibrate, module.model.is_rectified)
            QPMStudy(context.study.folder).write_fitter(fitter)
            tunings |= {name: fitter(split) for name, split in splits.items()}
        for name, tuning in tunings.items():
            context.study.write_tuning(name, tuning)
        if settings.fitted:
            _say(tunings, "folds" if unseen is by_folds else "validation images")
        return tunings

    return distributed.on_first_rank(fit)


def _say(tunings: Mapping[str, Tuning], source: str) -> None:
    own, *_ = tunings.values()
    splits = ", ".join(f"{model_title(name)} {each.reach:.0%}" for name, each in [*tunings.items()][1:])
    if not own.n_images:
        unsplit = ", and concepts explain without changing them" * bool(splits)
        log.info("  the sets keep temperature 1%s. To fit them, set data.validation_share.", unsplit)
        return
    log.info(
        "  %s chose temperature %.2f for the %s sets", source, own.temperature_of(own.score), score_title(own.score)
    )
    if splits:
        log.info("  and how far each split reaches the logits: %s", splits)
