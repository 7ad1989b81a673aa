"""A random dataset, written in each layout, gives back its images, labels and splits."""

import random
from xml.sax.saxutils import quoteattr

import pytest

from tests.support.datasets import Item, of, put, put_with_masks, read, unsplit, write

NAMES = ["ash", "Blue Jay", "chêne", "007", "3", "a, b", "grade 2", "x;", "'tis", "50%", "Größe", "o'clock", "A+"]
SPELLINGS = {"train": ["train", "Training"], "val": ["val", "valid", "dev"], "test": ["test", "Testing", "holdout"]}


def random_items(rng):
    classes, pattern = rng.sample(NAMES, rng.randint(2, 4)), rng.choice(["IMG_{:04}", "{}", "é {}", "{:x}a.rf.9"])
    pairs = [(label, split) for label in classes for split in SPELLINGS for _ in range(rng.randint(2, 3))]
    numbers = rng.sample(range(100, 9999), len(pairs))
    return [Item(pattern.format(n), *pair) for n, pair in zip(numbers, rng.sample(pairs, len(pairs)), strict=True)]


def save(rng, path, header, row, items):
    """In a random format."""
    suffix = rng.choice([".csv", ".csv", ".tsv", ".xlsx", ".json", ".jsonl"])
    options = {
        "delimiter": "\t" if suffix == ".tsv" else rng.choice(",;"),
        "lineterminator": rng.choice(["\n", "\r\n"]),
    }
    options["encoding"] = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    write(path.with_suffix(suffix), header, row, items, **options)


def folders(pattern):
    def lay_out(rng, root, items, spelt):
        put(root, lambda i: pattern.format(split=spelt[i.split], label=i.label) + f"/{i.file}", items)
        return items if "split" in pattern else unsplit(items)

    return lay_out


def with_masks(rng, root, items, spelt):
    mask = rng.choice(["masks/{name}.png", "images/{name}_seg.png"])
    put_with_masks(root, "{split}/{label}/images/{name}.png", "{split}/{label}/" + mask, items)
    return items


def one_table(rng, root, items, spelt):
    put(root, rng.choice(["", "images/", "a/b/"]) + "{name}.png", items)
    cell, order = rng.choice(["{}", "{}.png", "/srv/uploads/{}.png"]), rng.sample(range(3), 3)
    header = [rng.choice(each) for each in (["path", "id", "Bild"], ["label", "Art"], ["split", "set", "Teil"])]

    def row(item):
        return [[cell.format(item.name), item.label, spelt[item.split]][place] for place in order]

    save(rng, root / rng.choice(["labels", "survey"]), ",".join(header[place] for place in order), row, items)
    return items


def kaggle(rng, root, items, spelt):
    put(root, "train_images/{name}.png", items)
    put(root, "test_images/new{name}.png", items)
    save(rng, root / "train", "image_id,label", lambda i: [i.name, i.label], items)
    write(root / "sample_submission.csv", "image_id,label", lambda i: [f"new{i.name}", i.label], items)
    return unsplit(items)


def a_table_for_each_split(rng, root, items, spelt):
    put(root, "images/{name}.png", items)
    for split, name in spelt.items():
        save(rng, root / f"{name}_labels", "file,kind", lambda i: [i.file, i.label], of(split, items))
    return items


def hugging_face(rng, root, items, spelt):
    for split, name in spelt.items():
        put(root / "data" / name, "{name}.png", of(split, items))
        save(rng, root / "data" / name / "metadata", "file_name,label", lambda i: [i.file, i.label], of(split, items))
    return items


def roboflow(rng, root, items, spelt):
    items = [item._replace(label=item.label.replace(",", "")) for item in items]
    classes = sorted({item.label for item in items})
    for split, name in spelt.items():
        put(root / name, "{name}.png", own := of(split, items))
        header = ", ".join(["filename", *classes])
        write(root / name / "_classes.csv", header, lambda i: [i.file, *(f" {i.label == c:d}" for c in classes)], own)
    return items


def label_studio(rng, root, items, spelt):
    def row(item):
        return [rng.randint(1, 2), item.label, rng.random(), f"/data/upload/2/{rng.getrandbits(32):08x}-{item.file}"]

    put(root, "{name}.png", items)
    save(rng, root / "project-2-at-2026", "annotator,choice,lead_time,image", row, items)
    return unsplit(items)


def cvat(rng, root, items, spelt):
    put(root, lambda i: f"images/{spelt[i.split]}/{i.file}", items)
    images = (
        f'<image name="{i.file}" subset="{spelt[i.split]}"><tag label={quoteattr(i.label)}/></image>' for i in items
    )
    text = f'<?xml version="1.0" encoding="utf-8"?><annotations><meta/>{"".join(images)}</annotations>'
    (root / "annotations.xml").write_text(text, "utf-8")
    return items


PATTERNS = ["{label}", "{split}/{label}", "{split}/{split}/{label}", "{label}/{split}", "set/set/{split}/{label}"]
TABLES = [with_masks, one_table, kaggle, a_table_for_each_split, hugging_face, roboflow, label_studio, cvat]
LAYOUTS = {pattern: folders(pattern) for pattern in PATTERNS} | {each.__name__: each for each in TABLES}


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 40), marks=pytest.mark.slow)], ids=["few", "many"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_dataset_is_read_as_it_was_written(tmp_path, layout, seeds):
    for seed in seeds:
        rng, root = random.Random(f"{layout} {seed}"), tmp_path / str(seed)
        spelt = {split: rng.choice(names) for split, names in SPELLINGS.items()}
        written = LAYOUTS[layout](rng, root, random_items(rng), spelt)
        assert read(root)[0] == sorted(written), f"seed {seed}"
