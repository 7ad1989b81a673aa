"""The datasets, one file each over one base. A config names one as `data.class_path`."""

from datamodules.augmentation import Augmentation
from datamodules.base import ImageDataModule
from datamodules.cub import CUBDataModule
from datamodules.folder import ImageFolderDataModule
from datamodules.generated import GeneratedDataModule
from datamodules.part_imagenet import PartImageNetDataModule
from datamodules.pascal_part import PascalPartDataModule
from datamodules.rival10 import RIVAL10DataModule
from datamodules.union import UnionDataModule

__all__ = [
    "Augmentation",
    "CUBDataModule",
    "GeneratedDataModule",
    "ImageDataModule",
    "ImageFolderDataModule",
    "PartImageNetDataModule",
    "PascalPartDataModule",
    "RIVAL10DataModule",
    "UnionDataModule",
]
