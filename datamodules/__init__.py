"""The datasets, one file each over one base. A config names one as `data.class_path`."""

from datamodules.aircraft import AircraftDataModule
from datamodules.augmentation import Augmentation
from datamodules.awa2 import AwA2DataModule
from datamodules.base import ImageDataModule
from datamodules.cars import CarsDataModule
from datamodules.cifar100 import CIFAR100DataModule
from datamodules.cub import CUBDataModule
from datamodules.folder import ImageFolderDataModule
from datamodules.generated import GeneratedDataModule
from datamodules.imagenet import ImageNetDataModule
from datamodules.listed import ListedDataModule
from datamodules.part_imagenet import PartImageNetDataModule
from datamodules.pascal_part import PascalPartDataModule
from datamodules.places365 import Places365DataModule
from datamodules.rival10 import RIVAL10DataModule
from datamodules.union import UnionDataModule

__all__ = [
    "AircraftDataModule",
    "Augmentation",
    "AwA2DataModule",
    "CIFAR100DataModule",
    "CUBDataModule",
    "CarsDataModule",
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
