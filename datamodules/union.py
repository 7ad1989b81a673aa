"""Two datasets as one, such as CUBCars."""

import logging
from dataclasses import dataclass, fields, replace

import numpy as np

from conceptlight.errors import InputError
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog

log = logging.getLogger("conceptlight")

_SETTINGS_OF_A_PART = ("classes", "class_step")


@dataclass(kw_only=True, eq=False)
class UnionDataModule(ImageDataModule):
    """The classes of two datasets side by side. Each class remembers its origin, as ground truth for concepts.

    A part says where its images are and which classes to take. Size, batches and splits are set on the union.

    Args:
        first: The dataset whose classes come first.
        second: The other one.
        names: What to call the two. A class name that both use gets its origin as a prefix.
    """

    first: ImageDataModule
    second: ImageDataModule
    names: tuple[str, str] = ("first", "second")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._has_official_splits = self.first._has_official_splits and self.second._has_official_splits
        self._may_hold_copies = self.first._may_hold_copies or self.second._may_hold_copies
        if self.names[0] == self.names[1]:
            raise InputError(f"data.names must be two different names, not {self.names[0]!r} twice.")

    def _check_root(self) -> None:
        for name, part in (("first", self.first), ("second", self.second)):
            part._key = f"{self._key}.{name}"
            for field in fields(ImageDataModule):
                default = field.default_factory() if callable(field.default_factory) else field.default
                if field.name not in _SETTINGS_OF_A_PART and getattr(part, field.name) != default:
                    raise InputError(f"{part._key}.{field.name} has no effect in a union. Set data.{field.name}.")
            part._check_root()

    def _chosen_classes(self, catalog: Catalog) -> Catalog:
        chosen = super()._chosen_classes(catalog)
        if chosen.mixed_origins() is None:
            log.warning(
                "All chosen classes are of one part. For some of each, set data.first.classes and data.second.classes."
            )
        return chosen

    def download(self) -> None:
        self._check_root()  # So that a mistake in one part is told before the other is fetched.
        self.first.download()
        self.second.download()

    def _read(self, seed: int) -> Catalog:
        self.first._is_of_format_1 = self.second._is_of_format_1 = self._is_of_format_1
        first, second = (part._chosen_classes(part._read(seed)) for part in (self.first, self.second))
        origins = np.repeat(self.names, [len(first.class_names), len(second.class_names)])
        shared = set(first.class_names) & set(second.class_names)
        names = [
            f"{origin}: {name}" if name in shared else name
            for origin, name in zip(origins, first.class_names + second.class_names, strict=True)
        ]

        def own(group: str | None) -> str | None:
            return group and f"{self.names[1]}: {group}"  # Both may number their patients from 1.

        shifted = [
            each._replace(label=each.label + len(first.class_names), group=own(each.group), subject=own(each.subject))
            for each in second.samples
        ]
        parts, left_out = {**first.parts, **second.parts}, [*first.left_out, *second.left_out]
        skipped = [*first.skipped, *second.skipped]
        whole = Catalog(names, first.samples + shifted, origins, parts=parts, left_out=left_out, skipped=skipped)
        shares = [np.zeros(len(p.class_names)) if p.drawn_shares is None else p.drawn_shares for p in (first, second)]
        groups = [  # Beside a part with groups, each class of one without is a group of its own.
            f"{name}: {group}"
            for name, part in zip(self.names, (first, second), strict=True)
            for group in (part.class_names if part.class_groups is None else part.class_groups)
        ]
        return replace(
            whole,
            class_groups=None if first.class_groups is None and second.class_groups is None else np.array(groups),
            has_own_splits=first.has_own_splits and second.has_own_splits,
            drawn_shares=np.concatenate(shares),
            unlabelled=[*first.unlabelled, *second.unlabelled],
            reading=f"{first.reading}\n{second.reading}".strip(),
            unused_tables=[*first.unused_tables, *second.unused_tables],
            notes=[*first.notes, *second.notes],
            doubts=[*first.doubts, *second.doubts],
        )
