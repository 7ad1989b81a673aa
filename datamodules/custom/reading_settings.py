"""What settles how a user's folder is read, where its contents do not."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from conceptlight.io.text import tidy_name
from datamodules.custom.words import foreign_split, is_storage, says_no_label, split_named, without_split


@dataclass(frozen=True)
class Columns:
    """Which columns of a label table to read. By default, their cells and headings decide.

    Args:
        path: The column that names the image files.
        label: The column of the classes, or a list of one-hot columns.
        split: The column of the splits. False to ignore the table's splits.
    """

    path: str | None = None
    label: str | list[str] | None = None
    split: Literal[False] | str | None = None


@dataclass(frozen=True)
class Hints:
    """
    Attributes:
        key: Where the dataset's settings stand in the config.
        splits: The split of folders or of a column's values, where their names do not tell.
        trusts_classes: The folders are classes, whatever else they may look like.
        known_classes: Those of the model that the images are for, if there is one.
        group: A column that the tables may have, or None to look for one.
    """

    key: str = "data"
    columns: Columns = field(default_factory=Columns)
    splits: Mapping[str, str] = field(default_factory=dict)
    trusts_classes: bool = False
    known_classes: Collection[str] = ()
    group: str | bool | None = None

    @property
    def if_no_splits(self) -> str:
        return f"If these are no splits, pass --{self.key}.columns.split false."

    def splits_option(self, splits: Mapping[str, str]) -> str:
        return f"--{self.key}.splits '{{{', '.join(f'{name}: {split}' for name, split in splits.items())}}}'"

    def knows(self, names: Iterable[str]) -> bool:
        return all(tidy_name(name) in self.known_classes for name in names)

    def names_no_class(self, name: str, *, loosely: bool = False) -> bool:
        return is_storage(name) or says_no_label(name) or bool(self.split_of(name, loosely=loosely))

    def split_of(self, name: str, *, loosely: bool = False) -> str | None:
        return (self.splits and self.splits.get(tidy_name(name))) or split_named(name, loosely=loosely)

    def splits_of(self, names: Iterable[str]) -> dict[str, str | None]:
        """Of siblings. Together, seg_train and seg_test tell what neither does alone."""
        loose = {name: self.split_of(name, loosely=True) for name in names}
        trained = {without_split(name) for name, split in loose.items() if split == "train"}
        paired = trained & {without_split(name) for name, split in loose.items() if split in ("val", "test")}
        return {name: split if without_split(name) in paired else self.split_of(name) for name, split in loose.items()}

    def foreign_splits(self, names: Iterable[str]) -> dict[str, str]:
        """The likely split of each name that has one, if there are several and some are in another language."""
        likely = {name: split for name in sorted(names) if (split := self.split_of(name) or foreign_split(name))}
        return likely if len(set(likely.values())) > 1 and not all(map(self.split_of, likely)) else {}
