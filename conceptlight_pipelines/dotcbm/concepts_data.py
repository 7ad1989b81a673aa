"""What the `concepts` command takes from a dataset: its classes and its training images, split as `fit` splits them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lightning import seed_everything

from conceptlight.dotcbm.table_files import unnumbered
from conceptlight.errors import InputError, did_you_mean
from conceptlight_pipelines.config.settings import Settings
from datamodules.catalog import Picture, file_of


@dataclass(frozen=True)
class TrainingData:
    """Of the chosen classes.

    Attributes:
        pictures: For each class, its training images.
        held_out: The files of every other split.
        split_seed: The seed, if it decided which images are for training.
    """

    classes: list[str]
    pictures: list[list[Picture]]
    held_out: list[Path]
    split_seed: int | None

    @classmethod
    def read(cls, settings: Settings, classes: list[str] | None) -> Self:
        seed_everything(settings.seed_everything, verbose=False)
        data = settings.data
        data.prepare_data()
        catalog, found = data.survey(data.new_split())
        pictures: dict[str, list[Picture]] = {name: [] for name in catalog.class_names}
        for sample in catalog.of("train"):
            pictures[catalog.class_names[sample.label]].append(sample.picture)
        for problem in found:
            if problem.fatal:
                raise InputError(problem.message())
        classes = classes or catalog.class_names
        listed = [*catalog.samples, *(each.sample for each in catalog.copies)]
        held_out = [file.path for sample in listed if sample.split != "train" and (file := file_of(sample))]
        seed = settings.seed_everything if data.seed is None else data.seed
        is_seeded = not catalog.has_own_splits or data.validation_share
        own = [pictures[_in_data(name, catalog.class_names)] for name in classes]
        return cls(classes, own, held_out, seed if is_seeded else None)


def _in_data(name: str, known: Sequence[str]) -> str:
    matches = [name] if name in known else [each for each in known if unnumbered(each) == unnumbered(name)]
    if len(matches) != 1:
        hint = did_you_mean(name, known) or " Leave --classes out to use the data's classes."
        raise InputError(f"--classes lists {name!r}, which is not one of the data's classes.{hint}")
    return matches[0]
