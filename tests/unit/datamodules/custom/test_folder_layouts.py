"""Folders as people have them are read right, or stop with the cause."""

import shutil

import pytest

from conceptlight import InputError
from conceptlight.io import limits
from datamodules import ImageFolderDataModule
from tests.support.datasets import ITEMS, in_two, of, put, put_with_masks, read, touch, unsplit
from tests.support.helpers import write_image


def renamed(pattern, **names):
    return lambda item: pattern.format(split=names.get(item.split, item.split), label=item.label) + f"/{item.file}"


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        (renamed("{split}/{label}", train="trainval", val="trainval"), in_two()),
        (renamed("{split}/{label}", train="Train_Val", val="Train_Val", test="holdout"), in_two()),
        (renamed("{split}/{label}", val="dev"), ITEMS),
        (renamed("{split}/{label}", train="TrainingSet", val="eval", test="test2017"), ITEMS),
        (renamed("{split}/{split}/{label}"), ITEMS),
        (renamed("seg_{split}/seg_{split}/{label}"), ITEMS),
        (renamed("archive/trees/{split}_images/{label}"), ITEMS),
        (renamed("{split}/images/{label}"), ITEMS),
        (renamed("{label}/{split}"), ITEMS),
        (renamed("{label}/{label}_{split}"), ITEMS),
        (renamed("{split}/{label}", train="train_and_val", val="train_and_val", test="tst"), in_two()),
        (renamed("trees/{label}/{split}", val="valid"), ITEMS),
        (renamed("trees/trees/{label}"), unsplit()),
        (renamed("{label}/{split}", train="batch1", val="batch2", test="batch3"), unsplit()),
        (renamed("{label}/{label}_{split}", train="a", val="b", test="c"), unsplit()),
    ],
)
def test_a_layout_is_read(tmp_path, place, expected):
    put(tmp_path, place)
    touch(tmp_path / "about/readme.txt")
    assert read(tmp_path)[0] == expected


@pytest.mark.parametrize("folder", ["test", "test/test", "test/unknown", "test_images/images", "to_predict"])
def test_unlabelled_images_beside_the_splits_are_left_out_and_counted(tmp_path, folder):
    put(tmp_path, "train/{label}/{name}.png")
    put(tmp_path, folder + "/new_{name}.png", of("test"))
    items, catalog = read(tmp_path)
    assert (items, len(catalog.unlabelled)) == (unsplit(), 6)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{label}/images/{name}.png", "{label}/masks/{name}.png"),
        ("{label}/Bilder/{name}.jpg", "{label}/Umrisse/{name}.png"),
        ("{label}/{name}.png", "{label}/{name}_mask_1.png"),
        ("{label}/{name}.png", "{label}/roi-{name}.png"),
        ("{label}/{name}.png", "{label}/{name}m.png"),
        ("{label}/{name}.png", "{label}/{name}_leaf_outline.png"),
        ("Bilder/{label}/{name}.png", "Masken/{label}/{name}.png"),
        ("{label}/{name}.jpg", "{label}/{name}.png"),
        ("{label}/{name}.jpg", "{label}/ground_truth/{name}.jpg"),
        ("{label}/{name}.png", "{label}/masks/of{name}.png"),
        ("images/{label}/{name}.png", "masks/{label}/{name}.png"),
        ("{label}/{name}.png", "segmentations/{name}.png"),
    ],
)
def test_masks_are_left_out(tmp_path, photo, mask):
    put_with_masks(tmp_path, photo, mask, ITEMS[:9])
    items, catalog = read(tmp_path)
    assert (items, "9 masks" in catalog.reading) == (unsplit(ITEMS[:9]), True)


def test_photos_are_no_masks_whatever_they_are_called(tmp_path):
    for n, name in enumerate(["mask/1.png", "mask/1_mask.png", "no_mask/1.png", "no_mask/masks/1.png"]):
        write_image(tmp_path / name, 0, n)
    assert sorted(item.label for item in read(tmp_path)[0]) == ["mask", "mask", "no_mask", "no_mask"]


def test_folders_with_the_same_subfolders_show_both_readings(tmp_path):
    put(tmp_path, renamed("{split}/{label}", train="lernen", val="lernen", test="prüfen"))
    with pytest.raises(InputError, match=r"(?s)are lernen, prüfen.*trust_classes.*are ash, fir, yew.*data\.splits"):
        read(tmp_path)
    assert read(tmp_path, splits={"lernen": "train", "prüfen": "test"})[0] == in_two()
    assert read(tmp_path, splits={"lernen": "train", "prüfen": "train"})[0] == unsplit()
    assert read(tmp_path, trust_classes=True)[1].class_names == ["lernen", "prüfen"]
    data = ImageFolderDataModule(root=tmp_path)
    data.known_classes = ["lernen", "prüfen", "others"]
    assert data.listing.catalog.class_names == ["lernen", "prüfen"]
    (tmp_path / "lernen").rename(tmp_path / "train")
    with pytest.raises(InputError, match="two ways"):
        read(tmp_path)
    assert read(tmp_path, splits={"prüfen": "test"})[0] == in_two()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *[(name, "like splits") for name in ("test", "Validation", "test_images", "images", "New folder", "prueba")],
        *[(name, "no label") for name in ("no_label", "Unlabeled", "NA", "unsorted", "to sort", "pred")],
        *[(name, "no label") for name in ("ohne_label", "thumbnails")],
        *[(name, "several labels.*not supported") for name in ("ash|elm", "ash, fir", "ash+fir", "fir yew")],
        *[(name, "different classes") for name in ("ash.", "\uff41sh", "fir_")],
    ],
)
def test_what_is_probably_no_class_stops_unless_it_is_meant_or_left_out(tmp_path, name, words):
    put(tmp_path, "{label}/{name}.png", ITEMS[:3])
    touch(tmp_path / name / "1.png")
    with pytest.raises(InputError, match=f"{words}.*trust_classes") as error:
        read(tmp_path)
    assert repr(name) in str(error.value)
    assert name in read(tmp_path, trust_classes=True)[1].class_names
    assert read(tmp_path, classes=["ash", "fir", "yew"])[0] == ITEMS[:3]


@pytest.mark.parametrize(
    "names",
    [
        ["bus", "train", "test tube", "bullet_train"],
        ["valid", "invalid"],
        ["A+", "A-", "A", "other", "no tumour", "photo"],
        ["-1", "1"],
        ["ski", "mask", "ski mask", *(f"class {n}" for n in range(60))],
        ["1.5", "15", "0"],
        ["orange", "orange juice", "black, white"],
        ["apple", "apple scab", "apple rust", "pear", "pear scab", "pear rust"],
        ["tr", "te", "en", "trash", "rejected"],
    ],
)
def test_other_names_are_classes(tmp_path, names):
    for name in names:
        touch(tmp_path / name / "1.png")
    assert read(tmp_path)[1].class_names == sorted(names)


@pytest.mark.parametrize(
    ("place", "words"),
    [
        (renamed("{label}_{split}"), "like splits.*'ash_test'"),
        (lambda i: f"{i.label}/{'test/' * (i.split == 'test')}{i.file}", "ash.test would be learnt as part of .*'ash'"),
        (lambda i: f"{'more/' * (i.split == 'test')}{i.label}/{i.file}", "would be learnt as part of .*'more'"),
        (lambda i: f"a/{i.label}/{i.file}" if i.number % 2 else f"b/{i.label.title()}/{i.file}", "two ways"),
    ],
)
def test_splits_that_would_be_learnt_stop_unless_they_are_meant(tmp_path, place, words):
    put(tmp_path, place)
    with pytest.raises(InputError, match=f"(?s){words}.*trust_classes"):
        read(tmp_path)
    assert len(read(tmp_path, trust_classes=True)[0]) == len(ITEMS)


def test_the_limits_of_folders(tmp_path, monkeypatch):
    put(tmp_path, "{label}/{name}.png", ITEMS[:3])
    touch(tmp_path.joinpath("ash", *"d" * (limits.MOST_NESTING + 1), "1.png"))
    with pytest.raises(InputError, match="50 levels"):
        read(tmp_path)
    with pytest.raises(InputError, match="50 levels"):
        read(tmp_path / "ash/d/..", classes=["d"])
    shutil.rmtree(tmp_path / "ash/d")
    monkeypatch.setattr(limits, "MOST_CLASSES", 2)
    with pytest.raises(InputError, match="more than 2 classes"):
        read(tmp_path)
