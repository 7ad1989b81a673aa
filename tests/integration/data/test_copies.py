"""Copies of a photo never lie on two sides of a split, and a held-out photo counts once."""

import csv
import json
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from conceptlight.copies import prints
from conceptlight.copies.search import Originals
from conceptlight_cli import main
from datamodules import CUBDataModule, ImageFolderDataModule, ListedDataModule, UnionDataModule
from datamodules.checks.scan import Scan
from tests.support.helpers import TINY, fit, read_metrics, write_cub
from tests.support.photos import CHANGES, cropped, photo, save, write_photos


def thumbnails(images):
    return np.stack([prints.thumbnail(each) for each in images])


def places(catalog):
    """For each photo, the split of each of its files that is in use."""
    found = defaultdict(list)
    for sample, file in zip(catalog.samples, catalog.files(), strict=True):
        found[file.path.parent.name, file.path.name.split("-")[0]].append(sample.split)
    return found


def check_data(capsys, root):
    main(["check-data", "--config=folder_resnet_qpm.yaml", *TINY, f"--data.root={root}", "--json"])
    return {each["kind"]: each for each in json.loads(capsys.readouterr().out)["problems"]}


@pytest.fixture(scope="module")
def sketches():
    return prints.sketches(thumbnails(photo(number % 3, number) for number in range(300)))


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_finds_its_original_and_another_photo_finds_none(sketches, change, is_stored):
    originals = Originals(sketches["print"], None if is_stored else sketches["outline"])
    numbers = [*range(0, 300, 25), *range(300, 306)]
    found = originals.of(thumbnails(CHANGES[change](photo(number % 3, number)) for number in numbers))
    assert [[copy.original for copy in each] for each in found] == [[n] * (n < 300) for n in numbers]


def test_the_bits_of_a_print_never_change():
    """Stored models hold them. The pattern is whole numbers, so that no library's resizing is in it."""
    y, x = np.indices((prints.SIDE, prints.SIDE))
    pattern = np.stack([(7 * x * x + 13 * x * y + 29 * y) % 251, (x * y) % 199, 4 * x], axis=2).astype(np.uint8)
    (found,) = prints.sketches(pattern[None])["print"]
    stored = bytes.fromhex("039200000b078f8f2e516f0083d31104dc8d471042836ed076220a6b6c292e195994cf73636559c10b06")
    differing = np.unpackbits(np.frombuffer(found.tobytes(), np.uint8) ^ np.frombuffer(stored, np.uint8))
    assert differing.sum() <= 2  # A value next to zero may round either way.


def test_one_shape_in_two_colours_is_two_images():
    def disc(colour):
        ImageDraw.Draw(image := Image.new("RGB", (64, 64), "white")).ellipse((12, 15, 44, 50), fill=colour)
        return image

    sketches = prints.sketches(thumbnails([disc("red")]))
    found = Originals(sketches["print"], sketches["outline"]).of(thumbnails([disc("blue"), disc("red")]))
    assert [len(each) for each in found] == [0, 1]


def frame_of_a_fixed_camera(rng):
    frame = photo(0, 0).rotate(rng.normal(0, 0.5), Image.Resampling.BILINEAR, translate=tuple(rng.normal(0, 1, 2)))
    x, y = rng.integers(20, 76, 2)
    ImageDraw.Draw(frame).line((x, y, x + 8, y + rng.integers(-8, 8)), fill="black", width=2)
    return frame


def drawn_shape(rng):
    (x, y), size = rng.integers(8, 40, 2), rng.integers(24, 48)
    ImageDraw.Draw(image := Image.new("RGB", (96, 96), "white")).ellipse((x, y, x + size, y + size), fill="black")
    return image


@pytest.mark.parametrize("draw", [frame_of_a_fixed_camera, drawn_shape])
@pytest.mark.parametrize("n_images", [20, 80])
def test_images_that_only_look_alike_are_not_one_photo(tmp_path, draw, n_images):
    rng = np.random.default_rng(0)
    for number in range(n_images):
        save(draw(rng), tmp_path / "ab"[number % 2] / f"{number}.png")
    (tmp_path / "a/again.png").write_bytes((tmp_path / "a/0.png").read_bytes())
    data = ImageFolderDataModule(root=tmp_path)
    assert [{each.picture.path.stem for each in pair[:2]} for pair in data.catalog.copies] == [{"0", "again"}]
    fresh = Originals(data.prints(data.catalog.samples)).of(thumbnails(draw(rng) for _ in range(20)))
    assert sum(map(bool, fresh)) <= 1


def test_a_photo_that_was_augmented_fifty_times_is_one_photo(tmp_path):
    rng = np.random.default_rng(0)
    for number, copy in np.ndindex(6, 50):
        image = cropped(photo(number % 2, number), *rng.uniform(0, 0.06, 4))
        save(
            CHANGES[["same", "mirrored", "brighter"][copy % 3]](image),
            tmp_path / "ab"[number % 2] / f"{number}-{copy}.png",
        )
    found = places(ImageFolderDataModule(root=tmp_path).catalog)
    assert sorted(map(len, found.values())) == [1, 1, 50, 50, 50, 50]
    n_distinct = len({file.read_bytes() for file in tmp_path.glob("*/*.png")})
    assert len(ImageFolderDataModule(root=tmp_path, copies="exact").catalog.copies) == 300 - n_distinct


def test_a_rare_class_that_is_mostly_one_photo_is_no_fixed_camera(tmp_path):
    write_photos(tmp_path, range(3), "a"), write_photos(tmp_path, range(10, 30), "xyz")
    for change in CHANGES:
        write_photos(tmp_path, [0], "a", change)
    assert len(ImageFolderDataModule(root=tmp_path).catalog.copies) == len(CHANGES) - 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("validation_share", [0, 0.2])
def test_in_our_split_a_photo_trains_with_all_its_copies_or_is_held_out_once(tmp_path, seed, validation_share):
    for change in ("same", "smaller", "everything"):
        write_photos(tmp_path, range(10), change=change)
    data = ImageFolderDataModule(root=tmp_path, seed=seed, validation_share=validation_share)
    found = places(data.catalog)
    assert len(found) == 30
    assert all(splits == ["train"] * 3 or (len(splits) == 1 and splits != ["train"]) for splits in found.values())
    assert (data.catalog.counts("calibration") + data.catalog.counts("test")).tolist() == [3, 3, 3]
    assert all("same" in sample.picture.path.name for sample in data.catalog.samples if sample.split != "train")


def test_the_users_own_split_loses_its_held_out_copies_and_nothing_else(tmp_path, capsys):
    write_photos(tmp_path / "train", range(8)), write_photos(tmp_path / "train", [0], change="smaller")
    write_photos(tmp_path / "val", [1], change="brighter"), write_photos(tmp_path / "val", [20, 21])
    write_photos(tmp_path / "test", range(10, 16)), write_photos(tmp_path / "test", [2, 10, 20], change="cropped")
    write_photos(tmp_path / "test", [3])
    catalog = ImageFolderDataModule(root=tmp_path).catalog
    left_out = Counter(each.sample.picture.path.name for each in catalog.copies if each.sample.split == "left_out")
    names = ["1-brighter", "2-cropped", "3-same", "10-cropped", "20-cropped"]
    assert left_out == {f"{name}.png": 3 for name in names}
    assert [len(catalog.of(split)) for split in ("train", "validation", "calibration", "test")] == [27, 6, 6, 12]
    problems = check_data(capsys, tmp_path)
    assert [len(problems[kind]["items"]) for kind in ("image_in_two_splits", "copies")] == [12, 3]


def test_a_test_split_of_nothing_but_copies_stops_with_that_cause(tmp_path, capsys):
    write_photos(tmp_path / "train", range(5)), write_photos(tmp_path / "test", range(5), change="smaller")
    assert "15 images are copies" in check_data(capsys, tmp_path)["too_few_to_calibrate"]["message"]


def test_a_copy_does_not_bring_a_held_out_patient_into_training(tmp_path):
    write_photos(tmp_path, range(12), "ab"), write_photos(tmp_path, range(12), "ab", "smaller")
    rows = [
        f"{name}/{number}-{change}.png,{name},{name}{(number + shift) % 12 // 2}"
        for name in "ab"
        for number in range(12)
        for shift, change in ((0, "same"), (5, "smaller"))
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,patient_id", *rows]))
    for seed in range(5):
        catalog, of_patient = ImageFolderDataModule(root=tmp_path, seed=seed).catalog, defaultdict(set)
        for sample in catalog.samples:
            of_patient[sample.group].add(sample.split)
        assert {len(splits) for splits in of_patient.values()} == {1}
        assert {len(set(splits)) for splits in places(catalog).values()} == {1}


def test_copies_across_the_parts_of_a_union_and_in_memory(tmp_path):
    class InMemory(ListedDataModule):
        def list_images(self):
            return [(CHANGES["smaller"](photo(label, n)), "xy"[label]) for label in range(2) for n in range(5, 15)]

    first = ImageFolderDataModule(root=write_photos(tmp_path, range(10), "ab"), held_out_share=0.5)
    catalog = UnionDataModule(first=first, second=InMemory()).catalog
    assert len(catalog.copies) == 10
    assert all(
        each.sample.split == ("train" if each.original.split == "train" else "left_out") for each in catalog.copies
    )
    assert (catalog.counts("calibration") + catalog.counts("test")).tolist() == [5, 5, 2, 2]


def test_a_published_dataset_keeps_its_split_and_reports_its_copies(tmp_path, caplog):
    folder = write_cub(tmp_path) / "CUB_200_2011/images/001.Bird_1"
    save(photo(0, 0), folder / "0.jpg"), save(CHANGES["smaller"](photo(0, 0)), folder / "6.jpg")
    catalog = CUBDataModule(root=tmp_path, crop_to_box=False).catalog
    assert (len(catalog.of("train")), len(catalog.samples)) == (12, 21)
    assert re.search("1 image .*copy.*kept", caplog.text)
    assert "6.jpg" in caplog.text


def test_a_run_counts_and_lists_what_it_left_out(tmp_path, capsys):
    root, run = write_photos(tmp_path / "images", range(10)), tmp_path / "run"
    write_photos(root, range(10), change="smaller")
    arguments = ["--config=folder_resnet_qpm.yaml", *TINY, "--wandb.mode=disabled", "--report.draw=true"]
    assert fit(*arguments, "--data.root", root, "--run_dir", run) == 0
    assert read_metrics(run)["data/left_out_copies"] == 9
    assert "Copies left out: 9" in capsys.readouterr().out
    assert "9 copied images" in (run / "report.html").read_text()
    rows = list(csv.DictReader((run / "copies.csv").open()))
    assert Counter(row["split"] for row in rows) == {"train": 21, "left_out": 9}
    assert all(Path(row["path"].replace("smaller", "same")) == Path(row["copy_of"]) for row in rows)


class TestTheCacheOfScans:
    @pytest.fixture
    def reads(self, monkeypatch):
        from datamodules.checks import scan, scan_cache

        monkeypatch.setattr(scan_cache, "_COARSEST_CLOCK_NS", 0)
        paths, glance_at = [], scan.glance_at
        monkeypatch.setattr(scan, "glance_at", lambda path, *args: paths.append(path) or glance_at(path, *args))
        return paths

    def test_a_second_listing_opens_no_file_and_gives_the_same(self, tmp_path, reads):
        write_photos(tmp_path, range(6)), write_photos(tmp_path, range(2), change="mirrored")
        first = ImageFolderDataModule(root=tmp_path).catalog
        reads.clear()
        second = ImageFolderDataModule(root=tmp_path).catalog
        assert (reads, second.samples, len(second.copies)) == ([], first.samples, 6)

    def test_only_a_changed_file_is_read_again(self, tmp_path, reads):
        pictures = ImageFolderDataModule(root=write_photos(tmp_path, range(4), suffix=".bmp")).catalog.files()
        before = Scan.of(pictures).contents
        reads.clear()
        save(photo(9, 9), pictures[5].path)
        assert np.flatnonzero((Scan.of(pictures).contents != before).any(axis=1)).tolist() == [5]
        assert reads == [pictures[5].location]

    def test_a_cache_that_is_damaged_or_cannot_be_made_changes_nothing(self, tmp_path, monkeypatch, reads):
        root = write_photos(write_photos(tmp_path / "images", range(6)), [0], change="smaller")
        monkeypatch.setenv("CONCEPTLIGHT_CACHE", str(tmp_path / "cache"))
        expected = ImageFolderDataModule(root=root).catalog.samples
        (file,) = tmp_path.glob("cache/images/*.sqlite")
        file.write_bytes(b"damaged" * 999)
        assert ImageFolderDataModule(root=root).catalog.samples == expected
        monkeypatch.setenv("CONCEPTLIGHT_CACHE", str(file))
        assert ImageFolderDataModule(root=root).catalog.samples == expected


def test_with_many_images_a_wrong_setting_is_told_before_any_is_read(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("conceptlight_pipelines.fitting._QUICKLY_READ_IMAGES", 10)
    monkeypatch.setattr(Scan, "of", None)
    arguments = ["--config=folder_resnet_qpm.yaml", *TINY, "--data.root", write_photos(tmp_path / "images", range(9))]
    assert fit(*arguments, "--assign.n_features=999", "--run_dir", tmp_path / "run") == 2
    assert "assign.n_features" in capsys.readouterr().err
