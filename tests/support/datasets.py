"""Small datasets in the layouts that people have. Most of their images are empty files, since only a list is made."""

import csv
import json
from typing import NamedTuple

import numpy as np
from PIL import Image

from conceptlight import InputError
from datamodules import ImageFolderDataModule
from tests.support.catalogs import write_workbook
from tests.support.helpers import write_image


class Item(NamedTuple):
    name: str
    label: str
    split: str

    @property
    def file(self):
        return f"{self.name}.png"

    @property
    def number(self):
        return int(self.name.lstrip("img_"))


ITEMS = [
    Item(f"img_{n:03}", ("ash", "fir", "yew")[n % 3], ("train", "train", "val", "test")[n // 6]) for n in range(24)
]


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def put(root, place, items=ITEMS):
    """`place` is a pattern such as "{split}/{label}/{name}.png", or a function of the item."""
    for item in items:
        touch(root / (place(item) if callable(place) else place.format(**item._asdict())))


def put_with_masks(root, photo, mask, items=ITEMS):
    for n, item in enumerate(items):
        write_image(root / photo.format(**item._asdict()), 0, n)
        (path := root / mask.format(**item._asdict())).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255) * (np.arange(480).reshape(20, 24) > 7 * n)).save(path)


def write(path, header, row, items=ITEMS, **options):
    """In the format of its extension. `header` is separated by commas, and may be None."""
    path.parent.mkdir(parents=True, exist_ok=True)
    header, rows = header and header.split(","), [list(row(item)) for item in items]
    if path.suffix == ".xlsx":
        write_workbook(path, sheet=[header, *rows])
    elif path.suffix in (".json", ".jsonl"):
        records = [dict(zip(header, row, strict=True)) for row in rows]
        path.write_text(json.dumps(records) if path.suffix == ".json" else "\n".join(map(json.dumps, records)))
    else:
        with path.open("w", newline="", encoding=options.pop("encoding", "utf-8")) as file:
            csv.writer(file, **options).writerows([header, *rows] if header else rows)


def of(split, items=ITEMS):
    return [item for item in items if item.split == split]


def read(root, **settings):
    """The items as they were read, and the catalog. With no splits of its own, all are of "train"."""
    catalog = ImageFolderDataModule(root=root, **settings).listing.catalog
    if catalog.doubts:
        raise InputError(catalog.doubts[0])
    splits = {"undealt": "train", "train": "train", "validation": "val", "held_out": "test"}
    items = [
        Item(each.picture.path.stem, catalog.class_names[each.label], splits[catalog.given_split(each)])
        for each in catalog.samples
    ]
    assert all(each.picture.path.exists() for each in catalog.samples)
    return sorted(items), catalog


def unsplit(items=ITEMS):
    return sorted(item._replace(split="train") for item in items)


def in_two(items=ITEMS):
    return sorted(item._replace(split="test" if item.split == "test" else "train") for item in items)
