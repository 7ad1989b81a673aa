"""What a dataset holds, before any image is decoded."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self, get_args

import numpy as np
from PIL import Image

from conceptlight.arrays import Array, row_cosines
from conceptlight.io.images import Box, FilePath, open_image, upright_rgb, upright_size
from conceptlight.io.pixel_ranges import NO_RANGES, WHOLE_RANGES, PixelRanges
from conceptlight.io.text import tidy_name
from conceptlight.parts.marks import Part

Split = Literal["train", "validation", "held_out", "calibration", "test", "shifted", "undealt", "left_out"]
"""A reader marks images "held_out"; the base deals those to "calibration" and "test". See `shortcut` for "shifted",
and `dealing` for the last two."""


class Picture(Protocol):
    def open(self) -> Image.Image:
        """The RGB image."""

    def identity(self) -> str:
        """A cheap stand-in for the pixels, such as a name and a size, that stays when the dataset is moved."""


@dataclass(frozen=True, slots=True)
class ImageFile:
    """`location` is kept as a string, which takes a quarter of the memory of a `Path`."""

    location: FilePath
    box: Box | None = None
    ranges: PixelRanges = NO_RANGES

    def __post_init__(self) -> None:
        object.__setattr__(self, "location", os.fspath(self.location))

    @property
    def path(self) -> Path:
        return Path(self.location)

    def open(self) -> Image.Image:
        return open_image(self.location, self.box, self.ranges)

    def identity(self) -> str:
        try:
            size = os.path.getsize(self.location)  # noqa: PTH202
        except (OSError, ValueError):
            size = None  # The check of the files names it.
        return f"{tidy_name(os.path.basename(self.location))} {size} {self.box}"  # noqa: PTH119


@dataclass(frozen=True, slots=True)
class InMemory:
    """A grey image of more than 8 bits is kept so, until its range is known."""

    image: Image.Image
    digest: str
    ranges: PixelRanges = NO_RANGES

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        is_deep = image.mode[0] in "IF"
        try:
            shown = upright_rgb(image, WHOLE_RANGES)
        except ValueError:
            shown = image
        digest = hashlib.sha256(repr(shown.size).encode() + shown.tobytes()).hexdigest()
        return cls(image.copy() if is_deep else shown, digest)

    def open(self) -> Image.Image:
        return self.image if self.image.mode == "RGB" else upright_rgb(self.image, self.ranges)

    def identity(self) -> str:
        return self.digest


class Annotation(Protocol):
    """Where things are in one picture. Files are read when asked for, and a bad one raises `InputError`."""

    def parts(self) -> list[Part]:
        """The visible parts, under the names in `Catalog.parts`."""

    def mask(self) -> Image.Image:
        """In mode "L", white on the object. It shows what the picture does, at any size."""


class Sample(NamedTuple):
    picture: Picture
    label: int
    split: Split
    annotation: Annotation | None = None
    group: str | None = None
    """Such as a patient. The images of a group stay in one split."""
    subject: str | None = None
    """A group that the reader found by itself. It becomes `group` in a new split, and a stored one may divide it."""
    row: int = -1
    """Its place in the dataset's listing, and in the `Scan` of that."""


class Copy(NamedTuple):
    """`sample` shows the same photo as `original`, which stands for it. `given` are their splits in the listing."""

    sample: Sample
    original: Sample
    given: tuple[Split, Split]


def file_of(sample: Sample) -> ImageFile | None:
    """The file behind a picture, also behind one that is made from a `source`."""
    return picture if isinstance(picture := source_of(sample.picture), ImageFile) else None


def source_of(picture: Picture) -> Picture:
    return source_of(picture.source) if hasattr(picture, "source") else picture


def size_of(sample: Sample) -> tuple[int, int]:
    """The width and the height that a viewer shows. A large JPEG opens smaller than that."""
    if isinstance(picture := sample.picture, ImageFile) and picture.box is None:
        return upright_size(picture.location)
    return picture.open().size


def groups_of(samples: Sequence[Sample]) -> set[str]:
    return {group for sample in samples if (group := sample.group or sample.subject)}


def name_of(sample: Sample) -> str:
    """For messages."""
    return str(file.location) if (file := file_of(sample)) else f"image {sample.row + 1}"


def on_scale(picture: Any, ranges: PixelRanges) -> Picture:
    """The picture, to be opened with these ranges."""
    if hasattr(picture, "source"):
        return replace(picture, source=on_scale(picture.source, ranges))
    return replace(picture, ranges=ranges) if hasattr(picture, "ranges") else picture


@dataclass(frozen=True, eq=False)
class Catalog:
    """Classes, samples, and whatever ground truth the dataset has about its classes.

    Attributes:
        origins: [C], the dataset or family that each class comes from.
        attributes: [C, A], from 0 to 1: how far each class has each of `attribute_names`.
        class_groups: [C], the coarse group of each class, from a table of the user's.
        parts: The names of the parts that the annotations give, each with other words that a concept may use for it.
        left_out: The dataset's other classes, which a table of classes may well list.
        concept_table: Where a dataset with no attributes expects the user's table of them.
        listed_names: After `select`, all the classes in the dataset's own order, which a pretrained classifier follows.
        skipped: Files among the images that are none.
        unreadable: The images that `data.skip_unreadable` left out, each with the reason.
        has_own_splits: False if a seed decided which images are held out.
        drawn_shares: [C], the share of each class that the seed held out, or 0 where the data has its own split.
        unlabelled: The images that are left out because nothing gives their class.
        reading: Where the labels and the splits were taken from, in a sentence or two.
        unused_tables: For each table that may hold the labels and was not used, a line that says why.
        notes: More on how the data was read, in lines that are shown when a new split is made.
        doubts: Why no new split may be made of it. A run that has one still opens.
        copies: The images that repeat another, also those that are left out of `samples` for it.
        excluded: The images that corrections took out of `samples`.
    """

    class_names: list[str]
    samples: list[Sample]
    origins: Array | None = None
    attributes: Array | None = None
    attribute_names: Sequence[str] = ()
    parts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    left_out: Sequence[str] = ()
    concept_table: Path | None = None
    listed_names: Sequence[str] = ()
    skipped: Sequence[str] = ()
    unreadable: Sequence[str] = ()
    has_own_splits: bool = True
    drawn_shares: Array | None = None
    unlabelled: Sequence[str] = ()
    reading: str = ""
    unused_tables: Sequence[str] = ()
    notes: Sequence[str] = ()
    doubts: Sequence[str] = ()
    copies: Sequence[Copy] = ()
    class_groups: Array | None = None
    excluded: Sequence[Sample] = ()

    def select(self, labels: Sequence[int]) -> Self:
        """Only these classes, numbered in this order."""
        if list(labels) == list(range(len(self.class_names))):
            return replace(self, listed_names=self.listed_names or self.class_names)
        renumbered = {old: new for new, old in enumerate(labels)}
        return replace(
            self,
            class_names=[self.class_names[label] for label in labels],
            samples=[
                sample._replace(label=renumbered[sample.label]) for sample in self.samples if sample.label in renumbered
            ],
            origins=None if self.origins is None else self.origins[list(labels)],
            attributes=None if self.attributes is None else self.attributes[list(labels)],
            class_groups=None if self.class_groups is None else self.class_groups[list(labels)],
            drawn_shares=None if self.drawn_shares is None else self.drawn_shares[list(labels)],
            left_out=[*self.left_out, *(name for old, name in enumerate(self.class_names) if old not in renumbered)],
            listed_names=self.listed_names or self.class_names,
        )

    def of(self, split: Split) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == split]

    def learnt(self) -> list[Sample]:
        """The images that a model trains on or chooses its epoch by."""
        return self.of("train") + self.of("validation")

    def labels(self, split: Split) -> list[int]:
        return [sample.label for sample in self.of(split)]

    def counts(self, split: Split) -> Array:
        """[C], the images of each class in a split."""
        return np.bincount(np.array(self.labels(split), int), minlength=len(self.class_names))

    def files(self) -> list[ImageFile]:
        return list(filter(None, map(file_of, self.samples)))

    def given_split(self, sample: Sample) -> Split:
        """In a listing: the split that the data itself gives it, or "undealt" if that is left to the seed."""
        return "undealt" if self.drawn_shares is not None and self.drawn_shares[sample.label] else sample.split

    def has_groups(self) -> bool:
        return any(sample.group is not None for sample in self.samples)

    def mixed_origins(self) -> Array | None:
        """`origins`, if there is more than one."""
        return self.origins if self.origins is not None and len(set(self.origins)) > 1 else None

    def class_similarity(self) -> Array | None:
        """[C, C] ground truth (MonoQPM, section 6.2): 1 for the same origin, or else the cosine of the attributes."""
        if (origins := self.mixed_origins()) is not None:
            return (origins[:, None] == origins).astype(float)
        return None if self.attributes is None else row_cosines(self.attributes)

    def set_similarity(self) -> Array | None:
        """[C, C] for the coherence of sets: 1 within a group of classes, or else the cosine of the attributes."""
        if self.class_groups is not None:
            return (self.class_groups[:, None] == self.class_groups).astype(float)
        return None if self.attributes is None else row_cosines(self.attributes)

    def fingerprint(self, splits: Collection[Split] = get_args(Split)) -> str:
        """A digest of the name, size, class and split of every image in `splits`."""
        digest = hashlib.sha256()
        for picture, label, split, *_ in self.samples:
            if split in splits:
                digest.update(ascii((picture.identity(), self.class_names[label], split)).encode())
        return digest.hexdigest()

    def fingerprint_across_seeds(self) -> str:
        """Of a listing: a digest of the name, size and class of every image, without what a seed decides.

        That is the split, and all of a picture that is drawn from a `seed`.
        """
        digest = hashlib.sha256()
        for sample in self.samples:
            identity = None if hasattr(picture := source_of(sample.picture), "seed") else picture.identity()
            digest.update(ascii((identity, self.class_names[sample.label])).encode())
        return digest.hexdigest()
