"""Writing a run's `model/`, with what it must know of the images that it has seen, and its `examples/`."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptlight import distributed, inference
from conceptlight.arrays import Array
from conceptlight.copies.seen import Seen
from conceptlight.io.images import marks_of
from conceptlight.report.typical import ByRows
from conceptlight.runs.study import HeldOut
from conceptlight.serving.examples import write_examples
from conceptlight.serving.familiarity import TrainingDistance
from conceptlight.serving.model_folder import StoredModel, write_model
from conceptlight_pipelines.reviewing import Answers, rows_to_review
from conceptlight_pipelines.runner import Context
from datamodules import ImageDataModule
from datamodules.catalog import Split, groups_of
from datamodules.loaders.encoded import EncodedImages


def shared_fields(
    context: Context, model: nn.Module, data: ImageDataModule | EncodedImages, features: HeldOut
) -> dict[str, Any]:
    """Those of every `StoredModel`. The same pass over the images gives the run's review. Every rank calls this."""
    is_reviewed, reviewed = torch.zeros(len(data.catalog.learnt()), dtype=torch.bool), list[list[Tensor]]()
    is_reviewed[rows_to_review(_images(data))] = True

    def embeddings(split: Split) -> Iterator[tuple[Tensor, Tensor]]:
        return inference.embeddings(model, data.evaluation_loader(split, context.device), context.progress_title(split))

    def noted(split: Split, start: int) -> Iterator[tuple[Tensor, Tensor]]:
        rows = iter(distributed.share(len(data.catalog.of(split))))
        for found, labels in embeddings(split):
            own = start + torch.tensor([*islice(rows, len(labels))])
            reviewed.append([own[is_reviewed[own]], found[is_reviewed[own]]])
            yield found, labels

    distance = TrainingDistance.fitted(noted("train", 0), len(data.catalog.class_names))
    if data.catalog.of("validation"):
        deque(noted("validation", len(data.catalog.of("train"))), maxlen=0)
    rows, every = inference.joined(reviewed)
    distributed.on_first_rank(
        lambda: Answers.of(_images(data), every[rows.argsort()], features.test).write(context.run.path)
    )
    (distances,) = inference.joined([[distance(each)] for each, _ in embeddings("calibration")])
    return {
        "class_names": data.catalog.class_names,
        "preprocessing": _images(data).preprocessing,
        "calibration_features": features.calibration,
        "calibration_labels": features.calibration_labels,
        "distance": distance,
        "calibration_distances": distances,
        "tunings": distributed.on_first_rank(context.study.tunings),
    }


def store_model(
    context: Context,
    model: StoredModel,
    data: ImageDataModule | EncodedImages,
    features: Array,
    maps_of: Callable[[list[int]], Tensor],
    areas_of: ByRows | None = None,
) -> None:
    """With examples from the training images, whose `features` are [N, K]. `maps_of` takes some of their rows."""
    images, catalog = _images(data), data.catalog
    train, validation, calibration = (
        images.pixel_keys(split, context.device, context.trainers.shows_progress)
        for split in ("train", "validation", "calibration")
    )

    def write() -> None:
        if groups := groups_of(learnt := catalog.learnt()):
            context.study.write_groups(groups)
        samples, labels = catalog.of("train"), np.array(catalog.labels("train"))
        folder, stored = context.run.path / "examples", model.with_typical_values(features, labels)
        with inference.exactly(context.device):
            write_examples(folder, stored, features, labels, lambda row: samples[row].picture.open(), maps_of, areas_of)
        trained = Seen(marks_of(train + validation), images.prints(learnt))
        calibrated = Seen(marks_of(calibration), images.prints(catalog.of("calibration")))
        write_model(context.run.model, stored, trained, calibrated)

    distributed.on_first_rank(write)


def _images(data: ImageDataModule | EncodedImages) -> ImageDataModule:
    return data.images if isinstance(data, EncodedImages) else data
