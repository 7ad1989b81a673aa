"""Stanford Cars (Krause et al., 2013). Its official download is gone, so this reads the layouts of its mirrors."""

import logging
from dataclasses import dataclass
from pathlib import Path

from conceptlight.errors import InputError
from conceptlight.io.walking import entries
from conceptlight.settings import harmless
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, ImageFile, Sample
from datamodules.custom.folder import ImageFolderDataModule
from datamodules.published.cars_annotations import Car, check_fit, read_cars, read_class_names
from datamodules.published.layouts import (
    CONCEPT_TABLE,
    EXTENSIONS,
    find,
    given_root,
    images_by_folder,
    not_found,
    read_class_folders,
)

log = logging.getLogger("conceptlight")

_LAYOUTS = (
    "Stanford Cars as devkit/ with cars_train/ and cars_test/, as cars_annos.mat with car_ims/, "
    "or as train/<class>/ and test/<class>/"
)
_TEST_LABELS = "cars_test_annos_withlabels.mat"


@dataclass(kw_only=True, eq=False)
class CarsDataModule(ImageDataModule):
    """196 models of cars.

    Args:
        root: The folder of a mirror, which is only ever read.
        crop_to_box: Crop each image to its car's bounding box. The papers do not.
    """

    _has_official_splits = True

    root: Path | None = harmless(None)
    crop_to_box: bool = False

    def _check_root(self) -> None:
        given_root(self.root, self._key, _LAYOUTS)

    def _read(self, seed: int) -> Catalog:
        root = given_root(self.root, self._key, _LAYOUTS)
        if (images := _image_folder(root, "car_ims")) and (annotations := find(root, "cars_annos.mat")):
            names = read_class_names(annotations)
            samples = self._samples(images, annotations, read_cars(annotations, len(names)))
        elif train := _image_folder(root, "cars_train"):
            names, samples = self._from_halves(root, train)
        elif images:
            raise InputError(f"{images} has no labels. Put cars_annos.mat beside it: the devkit names other files.")
        else:
            return self._from_class_folders(root, seed)
        return Catalog(names, samples, concept_table=root / CONCEPT_TABLE)

    def _from_halves(self, root: Path, train: Path) -> tuple[list[str], list[Sample]]:
        if not (test := _image_folder(root, "cars_test")):
            raise not_found("cars_test/", root, self._key, _LAYOUTS)
        if _has_class_folders(train):
            self._refuse_boxes(train)
            return read_class_folders({"train": train, "held_out": test})
        meta, train_list = find(root, "cars_meta.mat"), find(root, "cars_train_annos.mat")
        if not (meta and train_list):
            other = find(root, "cars_annos.mat")
            misfit = f" {other} does not fit these images: it labels car_ims/, which numbers them otherwise."
            raise InputError(
                f"{train} has no labels.{misfit if other else ''} Put the devkit (cars_meta.mat and "
                f"cars_train_annos.mat) and {_TEST_LABELS} in {root}."
            )
        if not (test_list := find(root, _TEST_LABELS) or find(root, "cars_test_annos.mat")):
            raise InputError(f"{test} has no labels. Put {_TEST_LABELS} in {root}.")
        names = read_class_names(meta)
        training, held_out = read_cars(train_list, len(names), "train"), read_cars(test_list, len(names), "held_out")
        return names, self._samples(train, train_list, training) + self._samples(test, test_list, held_out)

    def _samples(self, folder: Path, source: Path, cars: list[Car]) -> list[Sample]:
        check_fit(cars, source, folder, images_by_folder(folder).get("", []), self.crop_to_box)
        return [
            Sample(ImageFile(folder / car.file, car.box if self.crop_to_box else None), car.label, car.split)
            for car in cars
        ]

    def _from_class_folders(self, root: Path, seed: int) -> Catalog:
        train = find(root, "[Tt]rain")
        if not train and not _has_class_folders(root):
            raise not_found("cars_train/, car_ims/ or class folder", root, self._key, _LAYOUTS)
        folders = ImageFolderDataModule(root=train.parent if train else root)
        folders._key = self._key
        self._refuse_boxes(root)
        if not train or not any(entry.name.lower().startswith(("test", "val")) for entry in entries(train.parent)):
            log.warning("%s has no train/ and test/, so a random share is held out and not the official one.", root)
        return folders._read(seed)

    def _refuse_boxes(self, folder: Path) -> None:
        if self.crop_to_box:
            raise InputError(f"The class folders of {folder} come with no boxes. Set {self._key}.crop_to_box to false.")


def _image_folder(root: Path, name: str) -> Path | None:
    """Kaggle unpacks each archive into a folder of its own name."""
    folder = find(root, name)
    return folder / name if folder and (folder / name).is_dir() else folder


def _has_class_folders(folder: Path) -> bool:
    return any(path.suffix.lower() in EXTENSIONS for path in folder.glob("[!._]*/[!.]*"))
