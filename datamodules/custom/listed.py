"""The base for a dataset of the user's own, which only has to list its images."""

import logging
import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from PIL import Image

from conceptlight.errors import InputError, require_share
from conceptlight.io.images import FilePath
from conceptlight.io.plugins import told
from conceptlight.io.text import tidy_name
from datamodules import splits
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, ImageFile, InMemory, Sample

log = logging.getLogger("conceptlight")

Row = tuple[FilePath | Image.Image, str] | tuple[FilePath | Image.Image, str, str | None]


@dataclass(kw_only=True, eq=False)
class ListedDataModule(ImageDataModule):
    """Subclass it and write `list_images`. The fields of a subclass that is a dataclass become `data.*` keys.

    Args:
        held_out_share: With no test or val split, the share of each class that is kept for calibration and testing.
    """

    # A subclass's paths may move, since the images that they lead to are recognised by their contents.
    harmless_endings: ClassVar = ("root", "labels", "keypoints", "masks")

    held_out_share: float = 0.3

    @abstractmethod
    def list_images(self) -> Iterable[Row]:
        """(image, class name) or (image, class name, split), in any order.

        An image is a path or a PIL image. A split is "train", which is the default, "val" or "test".
        """

    def _read(self, seed: int) -> Catalog:
        require_share({f"{self._key}.held_out_share": self.held_out_share})
        try:
            rows = [self._checked(row) for row in self.list_images()]
        except OSError as error:
            raise InputError(f"{self._lister} fails with {told(error)}. Check the {self._key}.* settings.") from error
        if not rows:
            raise InputError(f"{self._lister} gives no image. Check it, and the {self._key}.* settings.")
        files = Counter(picture.location for picture, _, _ in rows if isinstance(picture, ImageFile))
        if twice := next((file for file, count in files.items() if count > 1), None):
            raise InputError(f"{self._lister} gives {twice} twice. List each image once.")
        # A folder's listing has no fixed order, and that must not change the splits.
        rows.sort(key=lambda row: (_place(row[0]), *row[1:]))
        names = sorted({name for _, name, _ in rows})
        labels, roles = {name: label for label, name in enumerate(names)}, splits.roles_of({row[2] for row in rows})
        catalog = self._readable(Catalog(names, [Sample(each, labels[name], roles[to]) for each, name, to in rows]))
        if catalog.of("held_out"):
            return catalog
        log.info("There is no test split, so %.0f%% of each class is held out, by seed.", 100 * self.held_out_share)
        return splits.hold_out(catalog, self.held_out_share, seed)

    @property
    def _lister(self) -> str:
        return f"{type(self).__name__}.list_images"

    def _checked(self, row: Any) -> tuple[ImageFile | InMemory, str, str]:
        if not isinstance(row, tuple | list) or len(row) not in (2, 3):
            raise InputError(f"{self._lister} must give (image, class name) or (image, class name, split): {row!r:.80}")
        image, name, split = (*row, None)[:3]
        if not isinstance(image, str | os.PathLike | Image.Image):
            raise InputError(f"{self._lister} gives a {type(image).__name__} as an image. Give a path or a PIL image.")
        if name is None or not str(name).strip():
            raise InputError(f"{self._lister} gives {image} no class name. Name its class, or leave it out.")
        if not (known := splits.SPLIT_NAMES.get("train" if split is None else str(split).lower())):
            raise InputError(f"{self._lister}: the split must be train, val or test, not {split!r:.40}.")
        picture = InMemory.of(image) if isinstance(image, Image.Image) else ImageFile(os.path.normpath(image))
        return picture, tidy_name(str(name)), known


def _place(picture: ImageFile | InMemory) -> str:
    return tidy_name(str(picture.location)) if isinstance(picture, ImageFile) else picture.identity()
