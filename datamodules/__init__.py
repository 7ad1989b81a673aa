"""The datasets, one file each over one base. A config names one as `data.class_path`."""

from datamodules.base import ImageDataModule
from datamodules.custom.folder import ImageFolderDataModule
from datamodules.custom.listed import ListedDataModule
from datamodules.custom.reading_settings import Columns
from datamodules.loaders.augmentation import Augmentation
from datamodules.published.aircraft import AircraftDataModule
from datamodules.published.awa2 import AwA2DataModule
from datamodules.published.cars import CarsDataModule
from datamodules.published.cifar100 import CIFAR100DataModule
from datamodules.published.cub import CUBDataModule
from datamodules.published.imagenet import ImageNetDataModule
from datamodules.published.part_imagenet import PartImageNetDataModule
from datamodules.published.pascal_part import PascalPartDataModule
from datamodules.published.places365 import Places365DataModule
from datamodules.published.rival10 import RIVAL10DataModule
from datamodules.synthetic.generated import GeneratedDataModule
from datamodules.union import UnionDataModule

__all__ = [
    "AircraftDataModule",
    "Augmentation",
    "AwA2DataModule",
    "CIFAR100DataModule",
    "CUBDataModule",
    "CarsDataModule",
    "Columns",
    "GeneratedDataModule",
    "ImageDataModule",
    "ImageFolderDataModule",
    "ImageNetDataModule",
    "ListedDataModule",
    "PartImageNetDataModule",
    "PascalPartDataModule",
    "Places365DataModule",
    "RIVAL10DataModule",
    "UnionDataModule",
]
