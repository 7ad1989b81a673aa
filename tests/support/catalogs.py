"""Small datamodules and label tables, and ways to say what a catalog holds."""

from openpyxl import Workbook

from datamodules import GeneratedDataModule, ImageFolderDataModule

SPLITS = ("train", "validation", "calibration", "test")


ROWS = [
    (f"{split}/{label}/{split}{number}.png", label, split)
    for split in ("train", "val", "test")
    for label in ("a, b", "café", "z")
    for number in range(3)
]


def sizes(data):
    return [len(data.catalog.of(split)) for split in SPLITS]


def pictures(data, *splits):
    return {sample.picture for split in splits for sample in data.catalog.of(split)}


def generated(**settings):
    return GeneratedDataModule(
        **{"n_classes": 4, "train_per_class": 6, "held_out_per_class": 6, "image_size": 16} | settings
    )


def contents(root, **settings):
    catalog = ImageFolderDataModule(root=root, **settings).catalog
    samples = [(split, label, picture.open().tobytes()) for picture, label, split, *_ in catalog.samples]
    return catalog.class_names, samples


def table(rows=ROWS, header="path,label,split", delimiter=",", end="\n"):
    return end.join([header.replace(",", delimiter), *(delimiter.join(f'"{cell}"' for cell in row) for row in rows)])


def write_workbook(path, **sheets):
    book = Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path
