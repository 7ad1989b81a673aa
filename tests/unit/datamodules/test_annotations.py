"""Parts and masks of CUB and of users' folders, and the shortcut test that is made from masks."""

import numpy as np
import pytest
from PIL import Image

from conceptlight import InputError
from datamodules import CUBDataModule, GeneratedDataModule, ImageFolderDataModule
from tests.support.helpers import check_readable, write_class_folders, write_cub


def write_mask(path, box, value=255):
    path.parent.mkdir(parents=True, exist_ok=True)
    mask = Image.new("L", (24, 20))
    mask.paste(value, box)
    mask.save(path)


@pytest.mark.parametrize(
    ("crop", "expected"),
    [
        (True, [("beak", (0.05, 0.35, 0.35, 0.65), (0.2, 0.5)), ("wing", (11.75 / 15, 0, 1, 0.25), (14 / 15, 0.1))]),
        (False, [("beak", (2.75 / 24, 0.325, 7.25 / 24, 0.475), (5 / 24, 0.4))]),
    ],
)
def test_cubs_keypoints_follow_the_crop_and_become_boxes(tmp_path, crop, expected):
    catalog = CUBDataModule(root=write_cub(tmp_path), crop_to_box=crop).catalog
    assert catalog.parts == {"beak": ["bill"], "wing": ()}
    parts = catalog.samples[0].annotation.parts()
    assert len(parts) == 2
    assert parts[: len(expected)] == [(name, pytest.approx(box), pytest.approx(point)) for name, box, point in expected]


def test_cubs_masks_are_cropped_with_their_images_and_asked_for_if_absent(tmp_path):
    catalog = CUBDataModule(root=write_cub(tmp_path), shortcut=True).catalog
    with pytest.raises(InputError, match=r"unpack segmentations\.tgz"):
        check_readable(catalog)
    for file in catalog.files():
        write_mask(tmp_path / "segmentations" / file.path.parent.name / f"{file.path.stem}.png", (2, 3, 10, 20))
    check_readable(catalog)
    picture = catalog.samples[0].picture
    pixels = np.asarray(picture.open())
    assert (pixels[:, :8] == np.asarray(picture.source.open())[:, :8]).all()
    assert (pixels[:, 8:] == picture.colour).all()


def test_the_shortcut_holds_in_training_and_misleads_in_the_shifted_split():
    sizes = {"n_classes": 9, "train_per_class": 200, "held_out_per_class": 300, "seed": 0}
    catalog, plain = GeneratedDataModule(shortcut=True, **sizes).catalog, GeneratedDataModule(**sizes).catalog
    colours = {
        split: np.array([s.picture.colour for s in catalog.of(split)]) @ [65536, 256, 1]
        for split in ("train", "calibration", "test", "shifted")
    }
    own = np.array([np.bincount(colours["train"][np.equal(catalog.labels("train"), k)]).argmax() for k in range(9)])
    assert len(set(own)) == 9
    shares = [np.mean(each == own[catalog.labels(split)]) for split, each in colours.items()]
    assert shares == pytest.approx([0.8, 0.8, 0.8, 0.3], abs=0.04)
    assert [s.picture.source for s in catalog.of("shifted")] == [s.picture for s in plain.of("test")]

    picture = catalog.samples[0].picture
    pixels, drawn, is_object = (
        np.asarray(each) for each in (picture.open(), picture.source.open(), picture.source.mask())
    )
    assert (pixels[is_object == 0] == picture.colour).all()
    assert (pixels[is_object > 0] == drawn[is_object > 0]).all()
    assert drawn[is_object == 0].max() < 105 < np.median(drawn[is_object > 0].max(axis=1))  # grey around, colour within


class TestFolder:
    @pytest.fixture
    def root(self, tmp_path):
        return write_class_folders(tmp_path / "images", ["a", "b"], 4)

    def test_masks_of_zeros_and_ones(self, root, tmp_path):
        for image in root.glob("*/*.png"):
            write_mask(tmp_path / "masks" / image.relative_to(root), (0, 0, 12, 20), value=1)
        picture = ImageFolderDataModule(root=root, masks=tmp_path / "masks", shortcut=True).catalog.samples[0].picture
        assert (np.asarray(picture.open())[:, :12] == np.asarray(picture.source.open())[:, :12]).all()
        assert (np.asarray(picture.open())[:, 12:] == picture.colour).all()

    def test_the_shortcut_needs_masks(self, root):
        with pytest.raises(InputError, match=r"data\.masks"):
            ImageFolderDataModule(root=root, shortcut=True).setup()

    @pytest.mark.parametrize(
        "text",
        [
            "image,part,x,y\na/images1.png,beak,6,15.5\n",
            "\ufeffOur birds, 2024\r\nPart;Image;Y;X;note\r\n\r\nBeak ;.\\a\\images1.png;15,5;6;checked\r\n",
        ],
    )
    def test_keypoints(self, root, caplog, text):
        (root / "keypoints.csv").write_bytes(text.encode())
        catalog = ImageFolderDataModule(root=root, keypoints=root / "keypoints.csv").catalog
        parts = [sample.annotation.parts() for sample in catalog.samples]
        assert parts == [[], [("beak", pytest.approx((0.1, 0.625, 0.4, 0.925)), (0.25, 0.775))], *[[]] * 6]
        assert (catalog.parts, "Skipped" in caplog.text) == ({"beak": ()}, False)

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("a/images1.png,beak,6,15\n", "needs a header"),
            ("image,part,x,y\na/images1.png,beak,6\n", "line 2: give an image"),
            ("image,part,x,y\nimages1.png,beak,6,1\n", "line 2.*'images1.png'. Did you mean"),
            ("image,part,x,y\na/images1.png,beak,60,1\n", "outside"),
        ],
    )
    def test_bad_keypoints(self, root, text, message):
        (root / "keypoints.csv").write_text(text)
        data = ImageFolderDataModule(root=root, keypoints=root / "keypoints.csv")
        with pytest.raises(InputError, match=message):
            data.catalog.samples[1].annotation.parts()
