import json
import pickle
import re
import shutil
from collections import Counter, defaultdict

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy import ndimage
from scipy.io import loadmat, savemat

from conceptlight import InputError
from conceptlight.parts.marks import part_named_in
from datamodules import PartImageNetDataModule, PascalPartDataModule, RIVAL10DataModule
from datamodules.published.part_labels import parts_as_attributes
from tests.support.helpers import check_readable, write_image
from tests.support.part_data import (
    ANIMAL,
    BACK_LEG,
    FRONT_LEG,
    HEAD,
    PASCAL_PIECES,
    SIZE,
    TAIL,
    TORSO,
    encoded_mask,
    mask_of,
    part_imagenet_boxes,
    write_part_imagenet,
    write_pascal_annotation,
    write_pascal_part,
    write_rival10,
)

WRITERS = {
    PascalPartDataModule: write_pascal_part,
    PartImageNetDataModule: write_part_imagenet,
    RIVAL10DataModule: write_rival10,
}


@pytest.fixture(autouse=True)
def _log_everything(caplog):
    caplog.set_level("INFO")


def first_of(catalog, name):
    return next(sample for sample in catalog.samples if catalog.class_names[sample.label] == name)


def pixel_boxes(sample):
    """The parts in the pixels of the file, in a fixed order."""
    (width, height), (left, top, *_) = sample.picture.open().size, sample.picture.box or (0, 0)
    return sorted(
        (name, tuple(np.rint(np.multiply(box, [width, height] * 2) + [left, top] * 2).astype(int).tolist()))
        for name, box, _ in sample.annotation.parts()
    )


def held_out(catalog):
    return (catalog.counts("calibration") + catalog.counts("test")).tolist()


def edit_json(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("reader", WRITERS)
class TestEveryReader:
    def test_the_official_split_is_kept_and_the_root_is_only_read(self, tmp_path, reader):
        WRITERS[reader](tmp_path)
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
        data = reader(root=tmp_path, image_size=16, batch_size=4)
        check_readable(data.catalog)
        assert (data.catalog.counts("train").tolist(), held_out(data.catalog)) == ([8] * 3, [6] * 3)
        assert data.catalog.attributes.shape == (3, len(data.catalog.attribute_names))
        assert next(iter(data.train_dataloader()))[0].shape == (4, 3, 16, 16)
        # Loader processes that are not forked get the samples by pickle.
        for sample in pickle.loads(pickle.dumps(data.catalog.samples)):
            assert set() < {part.name for part in sample.annotation.parts()} <= data.catalog.parts.keys()
        assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    def test_the_shortcut_colours_the_background_alone(self, tmp_path, reader):
        catalog = reader(root=WRITERS[reader](tmp_path), shortcut=True).catalog
        check_readable(catalog)
        assert len(catalog.of("shifted")) == len(catalog.of("test")) > 0
        for picture, *_ in catalog.samples[::7]:
            left, top, *_ = picture.source.box or (0, 0)
            on_torso, in_a_corner = (25 - left, 20 - top), (-1, 0)
            assert picture.open().getpixel(on_torso) == picture.source.open().getpixel(on_torso)
            assert picture.open().getpixel(in_a_corner) == picture.colour

    @pytest.mark.parametrize(
        ("root", "message"), [(None, "Pass --data.root"), ("absent", "no folder .*absent"), ("", "Point --data.root")]
    )
    def test_a_wrong_root_is_refused_before_anything_is_read(self, tmp_path, reader, root, message):
        with pytest.raises(InputError, match=message):
            reader(root=None if root is None else tmp_path / root).prepare_data()


def test_an_attribute_names_its_part_whatever_the_class_is_called():
    parts = {"head": [], "tail": [], "foot": []}
    attributes, names = parts_as_attributes({"red-tail hawk": ["head", "foot"], "European head louse": ["tail"]})
    assert attributes.tolist() == [[1, 1, 0], [0, 0, 1]]
    assert [part_named_in(name, parts) for name in names] == ["head", "foot", "tail"]
    assert names[2] == "tail of a European head louse"


class TestPascalPart:
    def test_parts_are_merged_as_in_the_table(self, tmp_path):
        catalog = PascalPartDataModule(root=write_pascal_part(tmp_path)).catalog
        assert catalog.class_names == ["bird", "cow", "dog"]
        shared = [("head", HEAD), ("eye", (6, 10, 9, 12)), ("torso", TORSO), ("tail", TAIL)]
        ears = [("ear", (4, 6, 7, 9)), ("ear", (12, 6, 16, 9))]
        expected = {
            "bird": [("beak", (4, 14, 8, 16)), ("wing", (20, 14, 30, 20)), ("leg", FRONT_LEG), ("leg", BACK_LEG)],
            "cow": [*ears, ("leg", (16, 28, 21, 38)), ("leg", BACK_LEG)],
            "dog": [*ears, ("muzzle", (4, 13, 10, 18)), ("leg", FRONT_LEG), ("foot", (32, 35, 36, 38))],
        }
        for name, parts in expected.items():
            sample = first_of(catalog, name)
            assert sample.picture.box == ANIMAL
            assert pixel_boxes(sample) == sorted(shared + parts)
            assert np.array_equal(sample.annotation.mask(), 255 * mask_of(*PASCAL_PIECES[name].values())[6:38, 4:44])

    def test_attributes_and_synonyms(self, tmp_path):
        catalog = PascalPartDataModule(root=write_pascal_part(tmp_path)).catalog
        of_cows = [name for name, has in zip(catalog.attribute_names, catalog.attributes[1], strict=True) if has]
        assert of_cows == [f"{p} of a cow" for p in ("eye", "muzzle", "ear", "head", "neck", "torso", "leg", "tail")]
        assert [part_named_in(text, catalog.parts) for text in ("red bill", "white paws")] == ["beak", "foot"]

    def test_what_is_left_out_is_counted_in_one_line(self, tmp_path, caplog):
        annotations = write_pascal_part(tmp_path) / "Annotations_Part"
        (annotations / "2008_000005.mat").rename(annotations / "2011_000001.mat")
        PascalPartDataModule(root=tmp_path).setup()
        [line] = [message for message in caplog.messages if message.startswith("Left out")]
        for count in ("1 images in neither", "3 objects of other", "3 animals with no part", "28 labels of other"):
            assert count in line
        assert "no file in Annotations_Part: 2008_000005" in caplog.text

    def test_without_lists_the_animals_of_an_image_stay_together(self, tmp_path):
        write_pascal_part(tmp_path, voc="", lists=False)
        for path in (tmp_path / "Annotations_Part").glob("2008_002*"):
            write_pascal_annotation(path, [("dog", PASCAL_PIECES["dog"]), ("sheep", {"head": HEAD})])

        def sides(**settings):
            catalog, by_image = PascalPartDataModule(root=tmp_path, **settings).catalog, defaultdict(set)
            for sample in catalog.samples:
                by_image[sample.picture.path].add(sample.split == "train")
            assert catalog.counts("train").tolist() == [10] * 4
            return by_image

        assert {len(side) for side in sides().values()} == {1}
        assert sides() == sides(seed=0) != sides(seed=1)

    @pytest.mark.parametrize(
        "damage",
        [
            lambda path: path.write_bytes(b""),
            lambda path: path.write_text("no matrix " * 30),
            lambda path: path.write_bytes(path.read_bytes()[:-40]),
            lambda path: path.write_bytes(path.read_bytes()[:150] + bytes(500)),
            lambda path: savemat(path, {"other": 1}),
            lambda path: savemat(path, {"anno": 1}),
        ],
    )
    def test_a_damaged_annotation_is_named(self, tmp_path, damage):
        damage(write_pascal_part(tmp_path, n_train=1, n_held_out=1) / "Annotations_Part" / "2008_001000.mat")
        with pytest.raises(InputError, match=r"2008_001000\.mat.*Restore"):
            PascalPartDataModule(root=tmp_path).setup()

    @pytest.mark.parametrize(
        ("name", "damage", "message"),
        [
            ("JPEGImages", shutil.rmtree, "no JPEGImages"),
            ("JPEGImages/2008_000000.jpg", lambda path: path.unlink(), r"2008_000000\.jpg"),
            ("JPEGImages/2008_000000.jpg", write_image, "not of the size"),
            ("ImageSets/Main/val.txt", lambda path: path.unlink(), r"Cannot read .*val\.txt"),
            ("ImageSets/Main/val.txt", lambda path: path.write_text("2008_000000"), "shares images"),
        ],
    )
    def test_a_damaged_voc_folder(self, tmp_path, name, damage, message):
        damage(write_pascal_part(tmp_path, voc="", n_train=1, n_held_out=1) / name)
        with pytest.raises(InputError, match=message):
            PascalPartDataModule(root=tmp_path).setup()

    def test_original_files(self, real_files):
        root = real_files / "data/formats/pascal_part"
        catalog = PascalPartDataModule(root=root).catalog
        check_readable(catalog)
        assert Counter(catalog.class_names[s.label] for s in catalog.samples) == {"bird": 4, "cat": 3, "dog": 3}
        dog = next(sample for sample in catalog.samples if sample.picture.path.stem == "2008_005643")
        names = Counter(part.name for part in dog.annotation.parts())
        assert names == Counter(head=1, ear=2, eye=2, muzzle=1, torso=1, neck=1, leg=4, foot=2, tail=1)
        entry = loadmat(root / "Annotations_Part/2008_005643.mat", simplify_cells=True)["anno"]["objects"]
        assert np.array_equal(dog.annotation.mask(), 255 * entry["mask"][ndimage.find_objects(entry["mask"])[0]])
        [(rows, columns)] = ndimage.find_objects(entry["parts"][0]["mask"])
        assert ("head", (columns.start, rows.start, columns.stop, rows.stop)) in pixel_boxes(dog)


class TestPartImageNet:
    @pytest.mark.parametrize("layout", ["seg", "ood"])
    def test_classes_parts_and_masks(self, tmp_path, layout, caplog):
        catalog = PartImageNetDataModule(root=write_part_imagenet(tmp_path, layout)).catalog
        check_readable(catalog)
        assert catalog.class_names == ["hammerhead", "bald eagle", "golden retriever"]
        assert (catalog.origins.tolist(), catalog.left_out) == (["Fish", "Bird", "Quadruped"], ["thunder snake"])
        assert "16 images of other groups" in caplog.text
        for name, group in zip(catalog.class_names, catalog.origins, strict=True):
            sample, boxes = first_of(catalog, name), part_imagenet_boxes(group)
            assert pixel_boxes(sample) == sorted((part.lower(), box) for part, box in boxes)
            mask, inside = np.asarray(sample.annotation.mask()) == 255, mask_of(*(box for _, box in boxes)) == 1
            assert mask[inside].all()
            assert not mask[~ndimage.binary_dilation(inside, np.ones((3, 3)))].any()
        assert catalog.attribute_names[2] == "fin of a hammerhead"
        assert all(part_named_in(name, catalog.parts) == name.split()[0] for name in catalog.attribute_names)
        assert catalog.attributes.sum(axis=1).tolist() == [4, 5, 4]

    def test_seg_keeps_its_splits_and_ood_is_split_within_classes(self, tmp_path):
        write_part_imagenet(tmp_path / "seg"), write_part_imagenet(tmp_path / "ood", "ood")
        seg = PartImageNetDataModule(root=tmp_path / "seg" / "PartImageNet").catalog
        assert {sample.picture.path.parent.name for sample in seg.of("validation")} == {"val"}
        ood = PartImageNetDataModule(root=tmp_path / "ood", held_out_share=0.25).catalog
        assert (ood.counts("train").tolist(), held_out(ood)) == ([12] * 3, [4] * 3)

    def test_flaws_of_the_published_lists(self, tmp_path, caplog):
        def add_flaws(coco):
            head, body, fin, *_ = coco["annotations"]
            head["segmentation"] += [[0, 0, 1, 1], [20, 2, 24, 2, 24, 4]]
            body["segmentation"], fin["category_id"] = [[1, 1, 2, 2]], 2
            coco["annotations"] = [entry for entry in coco["annotations"] if entry["image_id"] != 1]

        edit_json(write_part_imagenet(tmp_path) / "PartImageNet/annotations/train/train.json", add_flaws)
        catalog = PartImageNetDataModule(root=tmp_path).catalog
        assert re.search(" 1 part.*polygon, 1 images.*labels", caplog.text)
        assert (catalog.origins[0], catalog.counts("train")[0]) == ("Fish", 7)
        expected = [("fin", BACK_LEG), ("foot", FRONT_LEG), ("head", (4, 2, 24, 18)), ("tail", TAIL)]
        assert pixel_boxes(catalog.samples[0]) == expected

    def test_outlines_turn_with_the_picture(self, tmp_path):
        sample = PartImageNetDataModule(root=write_part_imagenet(tmp_path)).catalog.samples[0]
        stored, exif = Image.fromarray(255 * mask_of(HEAD)), Image.Exif()
        # The last is a file stored on its side, whose outlines were drawn on the upright picture.
        for image, orientation in [*((stored, n) for n in range(1, 9)), (stored.rotate(90, expand=True), 6)]:
            exif[ExifTags.Base.Orientation] = orientation
            image.save(sample.picture.path, exif=exif, quality=100)
            head = sample.picture.open().convert("L").point(lambda value: value > 127)
            assert ("head", head.getbbox()) in pixel_boxes(sample)
            assert np.asarray(sample.annotation.mask())[np.asarray(head) > 0].all()

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda coco: coco.pop("annotations"), r"val\.json.*'annotations'"),
            (lambda coco: coco["annotations"][0].update(image_id=999), r"val\.json.*999"),
            (lambda coco: coco["annotations"][0].update(segmentation={"counts": "a"}), "not a list of polygons"),
            (lambda coco: coco["images"][0].update(width=0), "has no size"),
            (lambda coco: coco["images"][0].update(file_name="shark_1.JPEG"), "'shark'.*ImageNet"),
        ],
    )
    def test_a_wrong_list_is_named(self, tmp_path, change, message):
        edit_json(write_part_imagenet(tmp_path, "ood", 1, 1, 1) / "partimagenet/val.json", change)
        with pytest.raises(InputError, match=message):
            PartImageNetDataModule(root=tmp_path).setup()

    @pytest.mark.parametrize(
        ("name", "damage"),
        [("val.json", lambda path: path.write_text("{")), ("test.json", lambda p: p.unlink()), ("val", shutil.rmtree)],
    )
    def test_a_damaged_folder(self, tmp_path, name, damage):
        damage(write_part_imagenet(tmp_path, "ood", 1, 1, 1) / "partimagenet" / name)
        with pytest.raises(InputError, match=f"partimagenet.{name} .*Restore"):
            PartImageNetDataModule(root=tmp_path).setup()


class _TouchesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


class TestRIVAL10:
    STEM = "n03100240_n03100240_0"

    @pytest.fixture
    def images(self, tmp_path):
        return write_rival10(tmp_path, n_train=4, n_held_out=2) / "RIVAL10/train/ordinary"

    def test_attributes_come_from_the_training_images_alone(self, tmp_path, images):
        catalog = RIVAL10DataModule(root=tmp_path / "RIVAL10").catalog
        assert catalog.class_names == ["car", "dog", "bird"]
        of_dogs = {name: x for name, x in zip(catalog.attribute_names, catalog.attributes[1], strict=True) if x}
        assert of_dogs == {"floppy ears": 1, "ears": 1, "hairy": 1, "wet": 0.25}
        parts = [part_named_in(name, catalog.parts) for name in catalog.attribute_names]
        assert parts[:11] == ["snout", "wing", "wheel", "text", "horn", "ear", "ear", "eye", "tail", "mane", "beak"]
        assert parts[11:] == [None] * 7

    def test_each_region_of_a_mask_is_a_part(self, tmp_path, images):
        catalog = RIVAL10DataModule(root=tmp_path).catalog
        car = first_of(catalog, "car")
        assert pixel_boxes(car) == [("wheel", FRONT_LEG), ("wheel", BACK_LEG)]
        assert pixel_boxes(first_of(catalog, "dog")) == [("ear", HEAD)]
        assert np.array_equal(car.annotation.mask(), 255 * mask_of(ANIMAL))
        twice_the_size = encoded_mask([2 * x for x in TAIL], size=[2 * x for x in SIZE])
        masks = {"ears": encoded_mask(HEAD, (30, 1, 31, 2)), "floppy-ears": twice_the_size, "text": encoded_mask()}
        (images / f"{self.STEM}_attr_dict.pkl").write_bytes(pickle.dumps(masks))
        assert pixel_boxes(car) == [("ear", HEAD), ("ear", TAIL)]

    def test_missing_masks(self, tmp_path, images, caplog):
        (images / f"{self.STEM}_attr_dict.pkl").unlink()
        (images / "notes.txt").touch()
        car = first_of(RIVAL10DataModule(root=tmp_path).catalog, "car")
        assert car.annotation.parts() == []
        assert f"no parts: {car.picture.path}" in caplog.text
        assert "notes.txt" in caplog.text
        assert (np.asarray(car.annotation.mask()) == 255 * mask_of(ANIMAL)).mean() > 0.99
        (images.parent / "entire_object_masks" / f"{self.STEM}.JPEG").unlink()
        with pytest.raises(InputError, match=r"no mask .*entire_object_masks"):
            car.annotation.mask()
        assert RIVAL10DataModule(root=tmp_path, shortcut=True).catalog.counts("train").tolist() == [3, 4, 4]
        assert "1 images with no mask" in caplog.text

    def test_no_file_can_run_code(self, tmp_path, images):
        car, payload = first_of(RIVAL10DataModule(root=tmp_path).catalog, "car"), _TouchesAFile(tmp_path / "ran")
        (images / f"{self.STEM}_attr_dict.pkl").write_bytes(pickle.dumps({"wheels": payload}))
        with pytest.raises(InputError, match=r"attr_dict\.pkl.*only plain data"):
            car.annotation.parts()
        np.save(images / f"{self.STEM}_attr_labels.npy", np.array([payload]))
        with pytest.raises(InputError, match=r"attr_labels\.npy"):
            RIVAL10DataModule(root=tmp_path).setup()
        assert not payload.path.exists()

    @pytest.mark.parametrize("content", [b"", b"no pickle", *map(pickle.dumps, [3, {"wheels": "AAAA"}, {"wheels": 3}])])
    def test_damaged_masks_are_named(self, tmp_path, images, content):
        (images / f"{self.STEM}_attr_dict.pkl").write_bytes(content)
        with pytest.raises(InputError, match=rf"{self.STEM}_attr_dict\.pkl.*Restore"):
            first_of(RIVAL10DataModule(root=tmp_path).catalog, "car").annotation.parts()

    @pytest.mark.parametrize(
        ("name", "damage", "message"),
        [
            (f"train/ordinary/{STEM}_attr_labels.npy", lambda path: path.write_bytes(b""), "Cannot read"),
            (f"train/ordinary/{STEM}_attr_labels.npy", lambda path: np.save(path, np.ones((2, 5))), "18 zeros"),
            ("train/ordinary/n01440764_1.JPEG", write_image, "no synset of RIVAL10"),
            ("test", shutil.rmtree, r"no \.JPEG images in .*test"),
            ("meta", shutil.rmtree, r"label_mappings\.json"),
            ("meta/label_mappings.json", lambda path: path.write_text("[]"), "does not map"),
        ],
    )
    def test_a_damaged_folder(self, tmp_path, images, name, damage, message):
        damage(tmp_path / "RIVAL10" / name)
        with pytest.raises(InputError, match=message):
            RIVAL10DataModule(root=tmp_path).setup()

    def test_the_original_class_lists(self, real_files, tmp_path, images):
        for path in (real_files / "data/formats/rival10").glob("*.json"):
            shutil.copyfile(path, tmp_path / "RIVAL10/meta" / path.name)
        catalog = RIVAL10DataModule(root=tmp_path).catalog
        assert catalog.class_names == ["car", "dog", "bird"]
        assert catalog.left_out == ["truck", "plane", "ship", "cat", "equine", "deer", "frog"]
