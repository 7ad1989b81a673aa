import itertools

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor

from conceptlight import InputError, distributed
from datamodules import Augmentation, CUBDataModule, GeneratedDataModule, ImageFolderDataModule, UnionDataModule
from datamodules.loaders import loading
from datamodules.synthetic.creatures import OUTLINES
from tests.support.helpers import check_readable, write_class_folders, write_cub, write_image

SPLITS = ("train", "validation", "calibration", "test")


def sizes(data):
    return [len(data.catalog.of(split)) for split in SPLITS]


def pictures(data, *splits):
    return {sample.picture for split in splits for sample in data.catalog.of(split)}


def generated(**settings):
    return GeneratedDataModule(
        **{"n_classes": 4, "train_per_class": 6, "held_out_per_class": 6, "image_size": 16} | settings
    )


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
            (["seg_train/a/1.png", "seg_test/a/1.png"], "look like splits"),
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


class TestCUB:
    @pytest.mark.parametrize("inner", ["", "CUB_200_2011"])
    def test_the_official_layout(self, tmp_path, inner):
        data = CUBDataModule(root=write_cub(tmp_path) / inner, calibration_per_class=2)
        assert data.catalog.class_names == ["001.Bird_1", "003.Bird_3", "004.Bird_4"]
        assert [data.catalog.counts(split).tolist() for split in SPLITS] == [[4] * 3, [0] * 3, [2] * 3, [1] * 3]
        assert data.catalog.attributes.tolist() == [[0.1, 0.5], [0.3, 0.5], [0.4, 0.5]]
        assert data.catalog.attribute_names == ["bill shape: all-purpose", "wing color: dark blue"]
        assert data.catalog.class_similarity()[0, 1] == pytest.approx(0.28 / (0.26 * 0.34) ** 0.5)

    def test_box_crops_are_made_and_recorded(self, tmp_path):
        cropped, whole = (
            CUBDataModule(root=write_cub(tmp_path / str(crop)), crop_to_box=crop) for crop in (True, False)
        )
        pixels = [np.asarray(data.catalog.samples[0].picture.open()) for data in (cropped, whole)]
        assert np.array_equal(pixels[0], pixels[1][3:13, 2:17])
        assert (cropped.preprocessing.box_crops, whole.preprocessing.box_crops) == (True, False)

    def test_a_step_counts_only_the_classes_that_have_images(self, tmp_path):
        catalog = CUBDataModule(root=write_cub(tmp_path), class_step=2).catalog
        assert catalog.class_names == ["001.Bird_1", "004.Bird_4"]
        assert catalog.attributes[:, 0].tolist() == [0.1, 0.4]

    @pytest.mark.parametrize(
        ("text", "message"), [("100 1\n101 x\n", r"split\.txt, line 2"), ("100 1\n", "no line for image 101")]
    )
    def test_a_damaged_list_is_named(self, tmp_path, text, message):
        (write_cub(tmp_path) / "CUB_200_2011" / "train_test_split.txt").write_text(text)
        with pytest.raises(InputError, match=message):
            CUBDataModule(root=tmp_path).setup()


class TestUnion:
    def test_classes_keep_their_images_and_remember_their_origin(self, tmp_path):
        birds = CUBDataModule(root=write_cub(tmp_path / "birds"), classes=2)
        cars = ImageFolderDataModule(root=write_class_folders(tmp_path / "cars", ["van", "cab"], 4))
        catalog = UnionDataModule(first=birds, second=cars, names=("birds", "cars")).catalog
        assert catalog.class_names == ["001.Bird_1", "003.Bird_3", "cab", "van"]
        assert catalog.origins.tolist() == ["birds", "birds", "cars", "cars"]
        assert (catalog.class_similarity() == np.kron(np.eye(2), np.ones((2, 2)))).all()
        assert all(catalog.class_names[label] == picture.path.parent.name for picture, label, *_ in catalog.samples)

    def test_a_name_in_both_parts_stays_two_classes(self):
        names = UnionDataModule(
            first=GeneratedDataModule(classes=1), second=GeneratedDataModule(classes=2)
        ).catalog.class_names
        assert [name.partition(": ")[0] for name in names[:2]] == ["first", "second"]
        assert len(set(names)) == 3

    def test_a_setting_that_a_part_would_lose_is_refused(self):
        with pytest.raises(InputError, match=r"data\.second\.batch_size has no effect.*Set data\.batch_size"):
            UnionDataModule(first=GeneratedDataModule(), second=GeneratedDataModule(batch_size=4)).setup()


class TestGenerated:
    @pytest.mark.parametrize("n_classes", [2, 24, 101])
    def test_classes_differ_in_two_parts_and_families_share_no_concept(self, n_classes):
        catalog = generated(n_classes=n_classes).catalog
        shared = catalog.attributes @ catalog.attributes.T
        assert (np.diag(shared) == 4).all()
        assert np.triu(shared, 1).max() <= 2
        assert not shared[catalog.class_similarity() == 0].any()

    def test_each_parts_box_holds_its_colour(self):
        catalog = generated().catalog
        for picture, label, _, annotation, *_ in catalog.samples[::5]:
            colours = dict(zip(OUTLINES[catalog.origins[label]], picture.colours, strict=True))
            assert {part.name for part in annotation.parts()} == colours.keys() < catalog.parts.keys()
            for part, box, _ in annotation.parts():
                colour = colours[part]
                assert catalog.attributes[label, catalog.attribute_names.index(f"{colour} {part}")] == 1
                pixels = np.asarray(picture.open().crop([96 * share for share in box]), float)
                assert (np.abs(pixels - 0.9 * np.array(ImageColor.getrgb(colour))).max(axis=2) < 40).mean() > 0.1

    def test_drawings_follow_from_the_seed_and_none_repeats(self):
        first, again, other = (
            [s.picture.open().tobytes() for s in generated(seed=seed).catalog.samples] for seed in (0, 0, 1)
        )
        assert first == again
        assert len({*first, *other}) == 2 * len(first)


class TestBase:
    def test_a_validation_share_comes_out_of_the_training_images_alone(self):
        plain, data = generated(), generated(validation_share=0.34)
        assert sizes(data) == [16, 8, 8, 16]
        assert pictures(data, "train", "validation") == pictures(plain, "train")
        assert pictures(data, "test") == pictures(plain, "test")

    @pytest.mark.parametrize(("size", "shape"), [(24, (24, 24)), ((16, 40), (16, 40))])
    def test_image_size(self, size, shape):
        augmentation = Augmentation(color_jitter=0.1, trivial_augment=True)
        data = generated(image_size=size, batch_size=5, augmentation=augmentation)
        for loader in (data.train_dataloader(), data.evaluation_loader("test")):
            images, _ = next(iter(loader))
            assert (images.shape, images.dtype) == ((5, 3, *shape), torch.uint8)

    def test_the_ranks_together_see_the_batches_that_one_process_sees(self, monkeypatch):
        data = generated(batch_size=7)

        def on_rank(rank, world_size):
            monkeypatch.setattr(distributed, "rank", lambda: rank)
            monkeypatch.setattr(distributed, "world_size", lambda: world_size)
            return [
                [images for images, _ in loader] for loader in (data.train_dataloader(), data.evaluation_loader("test"))
            ]

        train, test = on_rank(0, 1)
        train_parts, test_parts = zip(*(on_rank(rank, 3) for rank in range(3)), strict=True)
        for batch, *parts in zip(train, *train_parts, strict=True):
            assert torch.equal(batch, torch.cat(parts))
        assert torch.equal(torch.cat(test), torch.cat(list(itertools.chain(*test_parts))))

    def test_batches_change_with_the_epoch_but_not_with_the_workers(self):
        def first_batch(epoch, workers):
            loader = generated(num_workers=workers).train_dataloader()
            loader.batch_sampler.sampler.set_epoch(epoch)
            return next(iter(loader))[0]

        assert torch.equal(first_batch(1, 0), first_batch(1, 1))
        assert not torch.equal(first_batch(1, 0), first_batch(2, 0))

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"classes": 9}, "from 1 to 4"),
            ({"classes": ["bird-limegreen"]}, "Did you mean"),
            ({"calibration_per_class": 6}, "leaves no test image"),
            ({"calibration_per_class": 0}, "no images to calibrate on"),
            ({"calibration_share": 0.0}, "data.calibration_share must be above 0"),
        ],
    )
    def test_bad_settings(self, settings, message):
        with pytest.raises(InputError, match=message):
            generated(**settings).setup()


def test_kept_images_give_the_same_batches_and_stay_within_their_budget(monkeypatch):
    data = GeneratedDataModule(n_classes=2, train_per_class=4, held_out_per_class=4, image_size=16, seed=0)
    draws, found = [(index, seed) for seed in range(3) for index in range(8)], {}
    for n_kept in (0, 3, 8):
        monkeypatch.setattr(loading, "_BYTES_KEPT", n_kept * 3 * 16 * 16)
        images = data.train_dataloader().dataset
        found[n_kept] = torch.stack([images[draw][0] for draw in draws])
        assert len(images._kept) == n_kept
    assert torch.equal(found[0], found[3])
    assert torch.equal(found[0], found[8])
