"""Folders of images as people have them."""

import os
import pickle
import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image

from conceptlight import InputError
from datamodules import ImageFolderDataModule
from tests.support.catalogs import SPLITS, contents, pictures, sizes
from tests.support.helpers import check_readable, write_class_folders, write_image
from tests.support.odd_images import odd_images


class TestImageFolder:
    def test_class_folders_alone_are_split_by_seed_within_each_class(self, tmp_path):
        write_class_folders(tmp_path, "abc", 10)
        data = ImageFolderDataModule(root=tmp_path)
        assert sizes(data) == [21, 0, 3, 6]
        assert data.catalog.counts("train").tolist() == [7, 7, 7]
        assert len(pictures(data, *SPLITS)) == 30
        assert pictures(data, "test") == pictures(ImageFolderDataModule(root=tmp_path), "test")
        assert pictures(data, "train") != pictures(ImageFolderDataModule(root=tmp_path, seed=1), "train")
        assert pictures(data, "train") > pictures(ImageFolderDataModule(root=tmp_path, classes=["c", "b"]), "train")

    @pytest.mark.parametrize(
        ("folders", "expected"),
        [(["test"], [8, 0, 4, 8]), (["Val"], [8, 0, 4, 8]), (["val", "test"], [8, 12, 4, 8]), ([], [6, 0, 1, 1])],
    )
    def test_split_folders(self, tmp_path, folders, expected):
        write_class_folders(tmp_path / "train", "ab", 4)
        for folder in folders:
            write_class_folders(tmp_path / folder, "ab", 6)
        data = ImageFolderDataModule(root=tmp_path)
        assert sizes(data) == expected
        held_out_in = {picture.path.parent.parent.name for picture in pictures(data, "calibration", "test")}
        assert held_out_in == {["train", *folders][-1]}

    def test_labels_follow_names_when_a_split_lacks_a_class(self, tmp_path, caplog):
        write_class_folders(tmp_path / "train", "abc", 2)
        write_class_folders(tmp_path / "test", "bc", 2)
        catalog = ImageFolderDataModule(root=tmp_path).catalog
        assert all(catalog.class_names[label] == picture.path.parent.name for picture, label, *_ in catalog.samples)
        assert "say nothing of them: a" in caplog.text

    def test_train_may_be_a_class(self, tmp_path):
        write_class_folders(tmp_path, ["bus", "train"], 4)
        assert ImageFolderDataModule(root=tmp_path).catalog.class_names == ["bus", "train"]

    def test_what_is_skipped_is_named_but_litter_is_not(self, tmp_path, caplog):
        write_class_folders(tmp_path, "ab", 4)
        write_image(tmp_path / "a" / "nested" / "x.JPG")
        write_image(tmp_path / ".ipynb_checkpoints" / "x.png")
        (tmp_path / "a" / "notes.txt").touch()
        (tmp_path / "a" / "._x.png").touch()
        (tmp_path / "empty").mkdir()
        caplog.set_level("INFO")
        data = ImageFolderDataModule(root=tmp_path)
        assert (data.catalog.class_names, sum(sizes(data))) == (["a", "b"], 9)
        assert "notes.txt" in caplog.text
        assert "no image: empty" in caplog.text
        assert "x.png" not in caplog.text

    def test_every_damaged_image_is_named(self, tmp_path):
        write_class_folders(tmp_path, "ab", 3)
        (tmp_path / "a" / "text.png").write_text("no picture")
        write_image(cut := tmp_path / "b" / "cut.jpg", size=(200, 200))
        cut.write_bytes(cut.read_bytes()[:2000])
        Image.new("F", (2, 2), float("nan")).save(tmp_path / "b" / "scan.tif")
        with pytest.raises(InputError, match=r"text\.png .*cut\.jpg .*scan\.tif"):
            check_readable(ImageFolderDataModule(root=tmp_path).catalog)

    @pytest.mark.parametrize(
        ("files", "message"),
        [
            (["Training/a/1.png", "Training/b/1.png", "Testing/c/1.png"], "no training image: c"),
            (["1.png"], "no images in class folders"),
            (["test/a/1.png", "test/b/1.png"], "but no train/"),
            (["train/a/1.png", "train/b/1.png", "test/c/1.png"], "no training image: c"),
            (["train/a/1.png", "train/b/1.png", "test/1.png"], "no images to calibrate on"),
            (["a/1.png", "b/1.png"], "no images to calibrate on"),
            (["a/1.png", "a/2.png"], "only one class"),
        ],
    )
    def test_unusable_folders(self, tmp_path, files, message):
        for name in files:
            write_image(tmp_path / name)
        with pytest.raises(InputError, match=message):
            ImageFolderDataModule(root=tmp_path).setup()

    def test_a_link_loop_is_refused(self, tmp_path):
        write_class_folders(tmp_path, "ab", 3)
        (tmp_path / "a" / "again").symlink_to(tmp_path / "a")
        with pytest.raises(InputError, match="again is a link"):
            ImageFolderDataModule(root=tmp_path).setup()

    def test_the_fingerprint_follows_the_images_and_not_their_place(self, tmp_path):
        before = ImageFolderDataModule(root=write_class_folders(tmp_path / "here", "ab", 4)).catalog.fingerprint()
        moved = (tmp_path / "here").rename(tmp_path / "there")
        assert ImageFolderDataModule(root=moved).catalog.fingerprint() == before
        (moved / "a" / "here0.png").rename(moved / "b" / "here9.png")
        assert ImageFolderDataModule(root=moved).catalog.fingerprint() != before


def listed(root):
    """Before copies are left out."""
    catalog = ImageFolderDataModule(root=root).listing.catalog
    return catalog.class_names, [(each.split, each.label, each.picture.open().tobytes()) for each in catalog.samples]


def test_a_folder_with_every_oddity_is_its_clean_twin(tmp_path, caplog):
    clean, odd = tmp_path / "clean", tmp_path / "odd"
    for split, odd_split, form in (("train", "Train", "NFD"), ("test", "VALID", "NFC")):
        for name in ("café", "Zebra", "鳥", "cafz"):
            (clean / split / name).mkdir(parents=True)
            folder = odd / odd_split / unicodedata.normalize(form, name)
            (folder / "deep/er").mkdir(parents=True)
            for number, (file, image, options, shown) in enumerate(odd_images()):
                Image.fromarray(shown.astype(np.uint8)).save(clean / split / name / f"{number:02}.png")
                image.save(folder / ("deep/er" if number > 9 else "") / f"{number:02}{file}", **options)
    for linked in ("Train/Zebra", "VALID/鳥/deep", "VALID/鳥/00turned.webp"):
        (odd / linked).symlink_to((odd / linked).rename(tmp_path / linked.replace("/", "-")))
    for folder in (odd, odd / "Train", odd / "Train/Zebra"):
        for litter in ("._00.png", "__MACOSX/a/1.png", ".ipynb_checkpoints/1.png", "@eaDir/1.png"):
            write_image(folder / litter)
        for litter in (".DS_Store", "Thumbs.db", "Desktop.ini", "Icon\r"):
            (folder / litter).write_text("litter")
    assert listed(odd) == listed(clean)
    assert len(listed(odd)[1]) == 8 * len(list(odd_images()))
    assert caplog.text == ""


@pytest.mark.parametrize("target", [".", "..", "link", "deep"])
def test_links_that_go_round_or_twice_are_refused(tmp_path, target):
    write_class_folders(tmp_path, "ab", 3)
    write_image(tmp_path / "a/deep/1.png")
    (tmp_path / "a/link").symlink_to(target)
    with pytest.raises(InputError, match="a/link is a link"):
        contents(tmp_path)


def test_a_pipe_is_not_opened_nor_a_raw_files_thumbnail_used(tmp_path, caplog):
    write_class_folders(tmp_path, "ab", 9)
    Image.new("RGB", (4, 4)).save(tmp_path / "a/shot.NEF", "TIFF")
    os.mkfifo(tmp_path / "a/pipe.png")
    assert len(contents(tmp_path)[1]) == 18
    assert "pipe.png" in caplog.text


def test_a_loader_holds_the_list_in_tensors_and_serves_the_same_images(tmp_path):
    data = ImageFolderDataModule(root=write_class_folders(tmp_path, ["é", "b"], 9))
    images = data.resized(samples := data.catalog.of("train"))
    for (pixels, label), sample in zip((images[i] for i in range(len(images))), samples, strict=True):
        assert torch.equal(pixels, data.preprocessing(sample.picture.open()))
        assert label == sample.label
    assert b"ImageFile" not in pickle.dumps(images)
