"""The readers of the papers' datasets, against torchvision's where it has one."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from timm.data import ImageNetInfo
from torchvision import datasets

from conceptlight import InputError
from conceptlight.dotcbm.concept_set import ConceptSetSettings
from conceptlight.dotcbm.table_files import loosely
from conceptlight_pipelines.dotcbm.concept_inputs import class_table
from datamodules import (
    AircraftDataModule,
    AwA2DataModule,
    CarsDataModule,
    CIFAR100DataModule,
    CUBDataModule,
    ImageNetDataModule,
    Places365DataModule,
)
from datamodules.published.imagenet import imagenet_classes
from tests.support.helpers import check_readable, write_class_folders, write_cub, write_image
from tests.support.paper_data import (
    ANIMALS,
    BANNER,
    CARS,
    IMAGENET_NAMES,
    SCENES,
    SYNSETS,
    labelled_files,
    mixed_labels,
    write_aircraft,
    write_awa2,
    write_car_list,
    write_cars,
    write_cifar100,
    write_imagenet,
    write_lines,
    write_places365,
)

WRITERS = {
    AircraftDataModule: write_aircraft,
    AwA2DataModule: write_awa2,
    CarsDataModule: write_cars,
    CIFAR100DataModule: write_cifar100,
    ImageNetDataModule: write_imagenet,
    Places365DataModule: write_places365,
}


def contents(catalog):
    """What a model would learn from, whatever the names and the order of the files."""
    return sorted((s.label, s.split == "train", s.picture.open().tobytes()) for s in catalog.samples)


def refused(reader, root, message, **options):
    with pytest.raises(InputError, match=message):
        reader(root=root, **options).setup()


@pytest.mark.parametrize("reader", WRITERS)
class TestEveryReader:
    def test_a_wrong_root_is_named_with_its_key(self, reader, tmp_path):
        refused(reader, tmp_path / "nowhere", r"no folder .*nowhere\. Point --data\.root")
        refused(reader, tmp_path, rf"in {tmp_path}\..*--data\.root")

    def test_the_root_is_only_read_and_may_move_and_gather_litter(self, reader, tmp_path, caplog):
        root = WRITERS[reader](tmp_path / "a")
        before = sorted(root.rglob("*"))
        (data := reader(root=root)).prepare_data()
        check_readable(data.catalog)
        assert sorted(root.rglob("*")) == before
        fingerprint = data.catalog.fingerprint()
        for path in before:
            path.with_name(f"._{path.name}").touch()
            path.with_name("Thumbs.db").touch()
        shutil.copytree(root, root / "__MACOSX")
        assert reader(root=root.rename(tmp_path / "b [1]")).catalog.fingerprint() == fingerprint
        assert "WARNING" not in caplog.text

    def test_it_has_attributes_or_asks_for_a_concept_table(self, reader, tmp_path):
        catalog = reader(root=WRITERS[reader](tmp_path)).catalog
        if catalog.attributes is None:
            with pytest.raises(InputError, match=rf"there is no {tmp_path}/concepts\.csv"):
                class_table(None, catalog, ConceptSetSettings())


class TestCars:
    def test_the_devkit_reads_as_in_torchvision(self, tmp_path):
        write_cars(tmp_path / "stanford_cars")
        train, test = (datasets.StanfordCars(tmp_path, split) for split in ("train", "test"))
        data = CarsDataModule(root=tmp_path)
        assert data.catalog.class_names == train.classes == CARS
        assert labelled_files(data.catalog) == train._samples + test._samples
        assert (len(data.catalog.of("train")), data.preprocessing.box_crops) == (len(train), False)

    @pytest.mark.parametrize("layout", ["doubled", "car_ims", "folders", "sorted_halves"])
    def test_every_mirror_gives_the_same_data(self, tmp_path, layout):
        official, mirror = (CarsDataModule(root=write_cars(tmp_path / name, name)) for name in ("devkit", layout))
        assert contents(mirror.catalog) == contents(official.catalog)
        assert [name.replace("C-V", "C/V") for name in mirror.catalog.class_names] == CARS

    def test_class_folders_with_no_split_are_split_with_a_warning(self, tmp_path, caplog):
        catalog = CarsDataModule(root=write_class_folders(tmp_path, "ab", 10)).catalog
        assert catalog.counts("train").tolist() == [7, 7]
        assert "not the official one" in caplog.text

    @pytest.mark.parametrize("layout", ["devkit", "car_ims"])
    def test_boxes_count_from_one_and_include_their_last_pixel(self, tmp_path, layout):
        data = CarsDataModule(root=write_cars(tmp_path, layout), crop_to_box=True)
        picture = data.catalog.samples[0].picture
        assert np.array_equal(picture.open(), np.asarray(Image.open(picture.path))[3:15, 2:18])
        assert data.preprocessing.box_crops

    @pytest.mark.parametrize("layout", ["folders", "sorted_halves"])
    def test_class_folders_have_no_boxes(self, tmp_path, layout):
        refused(CarsDataModule, write_cars(tmp_path, layout), "no boxes. Set data.crop_to_box", crop_to_box=True)

    @pytest.mark.parametrize(
        ("layout", "lost", "message"),
        [
            ("devkit", "cars_test_annos_withlabels.mat", r"cars_test_annos\.mat has no labels.*withlabels"),
            ("devkit", "cars_train/00002.jpg", r"12 images.* 11\. Missing: 00002\.jpg"),
            ("devkit", "cars_test", "There is no cars_test/"),
            ("doubled", "car_devkit", r"cars_annos\.mat does not fit.*devkit"),
            ("car_ims", "cars_annos.mat", r"car_ims .*no labels.*cars_annos\.mat"),
        ],
    )
    def test_what_a_mirror_lacks_is_named(self, tmp_path, layout, lost, message):
        (write_cars(tmp_path / "cars", layout) / lost).rename(tmp_path / "lost")
        refused(CarsDataModule, tmp_path / "cars", message)

    def test_test_labels_may_have_the_name_of_the_file_without(self, tmp_path):
        expected = contents(CarsDataModule(root=write_cars(tmp_path)).catalog)
        (tmp_path / "cars_test_annos_withlabels.mat").replace(tmp_path / "devkit/cars_test_annos.mat")
        assert contents(CarsDataModule(root=tmp_path).catalog) == expected

    def test_the_list_of_the_other_half_does_not_fit(self, tmp_path):
        shutil.copy(write_cars(tmp_path) / "cars_test_annos_withlabels.mat", tmp_path / "devkit/cars_train_annos.mat")
        refused(CarsDataModule, tmp_path, r"9 images.* 12.*Not listed: 00010\.jpg")

    def test_boxes_outside_their_images_are_named(self, tmp_path, caplog):
        for path in write_cars(tmp_path).glob("cars_test/*"):
            write_image(path, size=(12, 10))
        refused(CarsDataModule, tmp_path, "withlabels.mat .* 9 of 9 boxes", crop_to_box=True)
        CarsDataModule(root=tmp_path).setup()
        assert "9 of 9 boxes" in caplog.text

    def test_a_rare_box_over_the_edge_is_cut_and_a_damaged_image_left_to_the_check(self, tmp_path):
        write_image(write_cars(tmp_path, n_train=34) / "cars_train/00001.jpg", size=(12, 10))
        (tmp_path / "cars_train/00002.jpg").write_text("no image")
        catalog = CarsDataModule(root=tmp_path, crop_to_box=True).catalog
        assert catalog.samples[0].picture.open().size == (10, 7)
        with pytest.raises(InputError, match=r"00002\.jpg"):
            check_readable(catalog)

    def test_damaged_annotations_are_named(self, tmp_path):
        path = write_cars(tmp_path) / "devkit/cars_train_annos.mat"
        write_car_list(path, [(0, "00001.jpg")])
        refused(CarsDataModule, tmp_path, r"00001\.jpg .*1 to 3")
        path.write_text("<html>Not found</html>")
        refused(CarsDataModule, tmp_path, r"Cannot read .*cars_train_annos\.mat")

    def test_of_two_copies_neither_is_guessed(self, tmp_path):
        write_cars(tmp_path / "a"), write_cars(tmp_path / "b")
        refused(CarsDataModule, tmp_path, "holds cars_train twice")


class TestAircraft:
    @pytest.mark.parametrize("inner", ["", "fgvc-aircraft-2013b", "fgvc-aircraft-2013b/data"])
    def test_it_reads_as_in_torchvision_but_for_the_banner(self, tmp_path, inner):
        data = AircraftDataModule(root=write_aircraft(tmp_path) / inner)
        train, test = (datasets.FGVCAircraft(tmp_path, split) for split in ("trainval", "test"))
        assert (data.catalog.class_names, len(data.catalog.of("train"))) == (train.classes, len(train))
        for sample, (image, label) in zip(data.catalog.samples, train + test, strict=True):
            assert sample.label == label
            assert np.array_equal(sample.picture.open(), np.asarray(image)[:-20])
            assert np.allclose(np.asarray(image)[-20], BANNER, atol=30)
        assert not data.preprocessing.box_crops

    def test_a_damaged_list_and_a_missing_or_low_image_are_named(self, tmp_path):
        folder = write_aircraft(tmp_path) / "fgvc-aircraft-2013b/data"
        catalog = AircraftDataModule(root=tmp_path).catalog
        write_image(folder / "images/0000000.jpg")
        with pytest.raises(InputError, match="no higher than its banner"):
            catalog.samples[0].picture.open()
        (folder / "images/0000001.jpg").unlink()
        with pytest.raises(InputError, match=r"0000001\.jpg"):
            check_readable(catalog)
        write_lines(folder / "images_variant_test.txt", ["0001000 707-320", "0001001 Zeppelin"])
        refused(AircraftDataModule, tmp_path, r"images_variant_test\.txt, line 2")


class TestImageNet:
    def test_the_classes_are_timms_under_names_that_differ(self):
        classes, info = imagenet_classes(), ImageNetInfo()
        assert list(classes) == [info.index_to_label_name(index) for index in range(1000)]
        assert len(set(map(loosely, classes.values()))) == 1000

    def test_class_folders_read_as_in_torchvision_with_cmyk_and_a_png_named_jpeg(self, tmp_path):
        catalog = ImageNetDataModule(root=write_imagenet(tmp_path)).catalog
        train, val = (datasets.ImageFolder(tmp_path / split) for split in ("train", "val"))
        assert catalog.class_names == IMAGENET_NAMES
        assert contents(catalog) == sorted((y, part is train, x.tobytes()) for part in (train, val) for x, y in part)

    @pytest.mark.parametrize(
        ("labels", "inner"),
        [
            *[(labels, "") for labels in ("devkit", "packed_devkit", "boxes", "csv", "xml")],
            *[(labels, inner) for labels in ("csv", "xml") for inner in ("ILSVRC", "ILSVRC/Data/CLS-LOC")],
        ],
    )
    def test_a_flat_val_gives_the_same_splits(self, tmp_path, labels, inner, caplog):
        flat = ImageNetDataModule(root=write_imagenet(tmp_path / "flat", labels) / inner)
        in_folders = ImageNetDataModule(root=write_imagenet(tmp_path / "sorted"))
        assert flat.catalog.fingerprint() == in_folders.catalog.fingerprint()
        assert "WARNING" not in caplog.text

    def test_the_devkit_reads_as_in_torchvision(self, tmp_path, monkeypatch):
        catalog = ImageNetDataModule(root=write_imagenet(tmp_path, "packed_devkit")).catalog
        monkeypatch.setattr(datasets.imagenet, "_verify_archive", lambda *arguments: None)
        datasets.imagenet.parse_devkit_archive(tmp_path)
        assert [SYNSETS[s.label] for s in catalog.samples[12:]] == datasets.imagenet.load_meta_file(tmp_path)[1]

    def test_a_lost_or_moved_image_shifts_no_label(self, tmp_path, caplog):
        first, second, *_ = sorted(write_imagenet(tmp_path, "devkit").glob("val/*"))
        first.unlink()
        (folder := tmp_path / "val" / SYNSETS[mixed_labels(3)[1]]).mkdir()
        second.rename(folder / second.name)
        assert [s.label for s in ImageNetDataModule(root=tmp_path).catalog.samples[12:]] == mixed_labels(3)[1:]
        assert f"val: {first.stem}." in caplog.text

    @pytest.mark.parametrize(
        ("extra", "message"),
        [
            ("val/other.JPEG", r"no class.*other\.JPEG"),
            ("val/7/a.JPEG", "not named after a synset.*val/7"),
            ("train/tench/a.JPEG", "not named after a synset.*train/tench"),
            ("train/n01443537.tar", r"holds archives: n01443537\.tar"),
            ("ILSVRC2012_devkit_t12/data/meta.mat", r"Cannot read data/meta\.mat"),
        ],
    )
    def test_what_has_no_label_is_named(self, tmp_path, extra, message):
        write_lines(write_imagenet(tmp_path, "devkit") / extra, [])
        refused(ImageNetDataModule, tmp_path, message)

    def test_a_flat_val_needs_labels(self, tmp_path):
        shutil.rmtree(write_imagenet(tmp_path, "devkit") / "ILSVRC2012_devkit_t12")
        refused(ImageNetDataModule, tmp_path, r"have no labels\. Put .*devkit.*LOC_val_solution")

    def test_other_files_are_named_and_a_loop_is_refused(self, tmp_path, caplog):
        (write_imagenet(tmp_path) / "train" / SYNSETS[0] / "notes.txt").touch()
        ImageNetDataModule(root=tmp_path).setup()
        assert "notes.txt" in caplog.text
        (tmp_path / "train" / SYNSETS[0] / "loop").symlink_to(tmp_path / "train")
        refused(ImageNetDataModule, tmp_path, "too deep")

    def test_listing_asks_nothing_of_an_image(self, tmp_path, monkeypatch):
        data, asked, stat = ImageNetDataModule(root=write_imagenet(tmp_path, "csv")), [], os.stat
        monkeypatch.setattr(os, "stat", lambda path, **options: asked.append(str(path)) or stat(path, **options))
        data._read(seed=0)
        assert asked
        assert not [path for path in asked if path.endswith(".JPEG")]


class TestCIFAR100:
    @pytest.mark.parametrize(("inner", "order"), [("", "C"), ("cifar-100-python", "F")])
    def test_it_reads_as_in_torchvision(self, tmp_path, monkeypatch, inner, order):
        catalog = CIFAR100DataModule(root=write_cifar100(tmp_path, order=order) / inner).catalog
        monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *arguments: True)
        train, test = (datasets.CIFAR100(tmp_path, train) for train in (True, False))
        assert catalog.class_names == train.classes
        assert contents(catalog) == sorted((y, part is train, x.tobytes()) for part in (train, test) for x, y in part)

    def test_a_pickle_cannot_run_code(self, tmp_path):
        class Touches:
            def __reduce__(self):
                return Path.touch, (tmp_path / "touched",)

        (write_cifar100(tmp_path) / "cifar-100-python/test").write_bytes(pickle.dumps({"data": Touches()}))
        refused(CIFAR100DataModule, tmp_path, "cifar-100-python/test .*only plain data")
        assert not (tmp_path / "touched").exists()

    def test_a_truncated_file_is_named(self, tmp_path):
        os.truncate(write_cifar100(tmp_path) / "cifar-100-python/train", 5000)
        refused(CIFAR100DataModule, tmp_path, "Cannot read .*cifar-100-python/train")


class TestAwA2:
    @pytest.mark.parametrize("inner", ["", "Animals_with_Attributes2"])
    def test_attributes_follow_the_list_of_classes_and_not_the_folders(self, tmp_path, inner):
        catalog = AwA2DataModule(root=write_awa2(tmp_path) / inner, held_out_share=0.2).catalog
        assert catalog.class_names == ["zebra", "grizzly bear", "killer whale"]
        assert catalog.attribute_names == ["black", "tough skin", "flippers", "furry"]
        assert all(catalog.attributes[y].tolist() == ANIMALS[Path(x).parent.name] for x, y in labelled_files(catalog))
        assert catalog.counts("train").tolist() == [8] * 3

    @pytest.mark.parametrize(
        ("path", "lines", "message"),
        [
            ("predicate-matrix-binary.txt", ["1 0 0 1"] * 2, "3 rows of 4"),
            ("predicate-matrix-binary.txt", ["-1.00 12.34 0 1"] * 3, "3 rows of 4"),
            ("classes.txt", ["zebra"], r"classes\.txt, line 1"),
            ("JPEGImages/yeti/1.jpg", [], "not named after a class.*yeti"),
        ],
    )
    def test_files_that_do_not_fit_are_named(self, tmp_path, path, lines, message):
        write_lines(write_awa2(tmp_path) / "Animals_with_Attributes2" / path, lines)
        refused(AwA2DataModule, tmp_path, message)


class TestPlaces365:
    @pytest.mark.parametrize("size", ["256", "large"])
    def test_it_reads_as_in_torchvision(self, tmp_path, monkeypatch, size):
        catalog = Places365DataModule(root=write_places365(tmp_path, f"data_{size}_standard", f"val_{size}")).catalog
        monkeypatch.setattr(datasets.places365, "check_integrity", lambda *arguments, md5: True)
        train, val = (datasets.Places365(tmp_path, split, size == "256") for split in ("train-standard", "val"))
        assert (labelled_files(catalog), len(catalog.of("train"))) == (train.imgs + val.imgs, len(train))
        assert catalog.class_names == [SCENES[name] for name in train.classes]

    @pytest.mark.parametrize(
        "layout",
        [("data_large", "val_large", "meta"), ("places365_standard/train", "places365_standard/val", None)],
    )
    def test_other_layouts_give_the_same_data(self, tmp_path, layout):
        official = Places365DataModule(root=write_places365(tmp_path / "a")).catalog
        other = Places365DataModule(root=write_places365(tmp_path / "b", *layout)).catalog
        assert (other.class_names, contents(other)) == (official.class_names, contents(official))

    def test_a_damaged_or_missing_list_is_named(self, tmp_path):
        write_lines(path := write_places365(tmp_path) / "places365_val.txt", ["a.jpg 0", "b.jpg 3"])
        refused(Places365DataModule, tmp_path, r"places365_val\.txt, line 2")
        path.unlink()
        refused(Places365DataModule, tmp_path, r"There is no places365_val\.txt")


class TestCUBsAttributes:
    @pytest.mark.parametrize("place", ["..", ".", "attributes"])
    def test_their_names_are_found_from_within_the_folder(self, tmp_path, monkeypatch, place):
        monkeypatch.chdir(write_cub(tmp_path) / "CUB_200_2011")
        (tmp_path / "attributes.txt").rename(f"{place}/attributes.txt")
        assert len(CUBDataModule(root=Path()).catalog.attribute_names) == 2

    def test_the_training_images_stand_in_for_the_class_table(self, tmp_path):
        folder = write_cub(tmp_path, class_ids=(1, 3)) / "CUB_200_2011/attributes"
        (folder / "class_attribute_labels_continuous.txt").unlink()
        rows = [
            *["100 1 1 4 2.5", "101 1 0 3 0  1.509", "102 1 0 1 0.0", "103 1 1 2 0  7.1", "100 2 0 4 1.0"],
            *["300 1 0 4 1.0", "300 2 1 4 1.0"],
            *["104 2 1 4 1.0", "999 1 1 4 1.0"],  # A held-out image, and one that images.txt lacks.
        ]
        write_lines(folder / "image_attribute_labels.txt", rows)
        assert CUBDataModule(root=tmp_path).catalog.attributes.tolist() == [[2 / 3, 0], [0, 1]]
        write_lines(folder / "image_attribute_labels.txt", [*rows, "301 2"])
        refused(CUBDataModule, tmp_path, r"image_attribute_labels\.txt is not a table")
