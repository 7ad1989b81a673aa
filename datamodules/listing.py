"""A dataset as its reader lists it, together with what its files hold."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from conceptlight.arrays import Array
from conceptlight.errors import InputError
from datamodules.catalog import Catalog, Sample
from datamodules.checks.problems import none_is_readable
from datamodules.checks.scan import Scan


@dataclass(frozen=True, eq=False)
class Listing:
    catalog: Catalog

    @classmethod
    def of(cls, catalog: Catalog) -> Self:
        samples = [sample._replace(row=row) for row, sample in enumerate(catalog.samples)]
        return cls(replace(catalog, samples=samples))

    @cached_property
    def scan(self) -> Scan:
        return Scan.of(sample.picture for sample in self.catalog.samples)

    @cached_property
    def keys(self) -> Array:
        """int64 [N]: a digest of each image's name, contents, class, group and given split, but not of its folder."""
        catalog, keys = self.catalog, bytearray()
        for sample, content in zip(catalog.samples, self.scan.contents, strict=True):
            facts = sample.picture.identity(), catalog.class_names[sample.label], catalog.given_split(sample)
            keys += hashlib.sha256(
                ascii((*facts, sample.group or sample.subject)).encode() + content.tobytes()
            ).digest()[:8]
        return np.frombuffer(keys, "<i8")

    @cached_property
    def subjects_repeat(self) -> bool:
        subjects = [sample.subject for sample in self.catalog.samples if sample.subject]
        return len(set(subjects)) < len(subjects)

    def group_of(self, sample: Sample) -> str | None:
        """In a new split."""
        return sample.group or (sample.subject if self.subjects_repeat else None)

    def digest_of(self, samples: Iterable[Sample]) -> str:
        """Of their contents alone."""
        return hashlib.sha256(self.scan.contents[[sample.row for sample in samples]].tobytes()).hexdigest()


def digests_of(texts: Iterable[str]) -> Array:
    """int64 [N]"""
    return np.frombuffer(b"".join(hashlib.sha256(ascii(text).encode()).digest()[:8] for text in texts), "<i8")


def without_unreadable(catalog: Catalog) -> Catalog:
    unreadable = Scan.of(sample.picture for sample in catalog.samples).unreadable
    if unreadable and len(unreadable) == len(catalog.samples):
        raise InputError(none_is_readable(list(unreadable.values())).message())
    kept = [sample for row, sample in enumerate(catalog.samples) if row not in unreadable]
    return replace(catalog, samples=kept, unreadable=[unreadable[row] for row in sorted(unreadable)])
