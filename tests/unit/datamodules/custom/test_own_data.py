"""Folders and label tables as people have them, each against its clean twin."""

import os
import pickle
import unicodedata
from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms, ImageOps, features

from conceptlight import InputError
from conceptlight.io.images import MAX_PIXELS, frame_of, glance_at, open_image
from datamodules import ImageFolderDataModule
from tests.support.helpers import png_header, write_class_folders, write_image

SPLITS = ("train", "validation", "calibration", "test")


def contents(root, **settings):
    catalog = ImageFolderDataModule(root=root, **settings).catalog
    samples = [(split, label, picture.open().tobytes()) for picture, label, split, *_ in catalog.samples]
    return catalog.class_names, samples


def listed(root):
    """Before copies are left out."""
    catalog = ImageFolderDataModule(root=root).listing.catalog
    return catalog.class_names, [(each.split, each.label, each.picture.open().tobytes()) for each in catalog.samples]


def picture(seed, channels=3):
    return np.random.default_rng(seed).integers(256, size=(6, 10, channels), dtype=np.uint8)


def odd_images():
    """Each as its file's name, the image to save, how to save it, and the pixels that a viewer shows."""
    for tag in range(2, 9):
        exif, stored = Image.Exif(), Image.fromarray(picture(tag))
        exif[0x0112] = tag
        stored.info["exif"] = exif.tobytes()
        shown = np.asarray(ImageOps.exif_transpose(stored))
        yield ["turned.png", "turned.tiff", "turned.webp"][tag % 3], stored, {"exif": exif, "lossless": True}, shown
    grey, rgb, rgba = picture(10, 1), picture(11), picture(12, 4)
    yield "grey.PNG", Image.fromarray(grey[:, :, 0]), {}, grey.repeat(3, axis=2)
    yield "deep.png", Image.fromarray(257 * grey[:, :, 0].astype(np.uint16)), {}, grey.repeat(3, axis=2)
    yield "deep.tif", Image.fromarray((257 * grey[:, :, 0].astype(np.uint16)).astype(">u2")), {}, grey.repeat(3, axis=2)
    inverted = Image.fromarray(257 * (255 - grey[:, :, 0].astype(np.uint16)))
    yield "film.tif", inverted, {"tiffinfo": {262: 0}}, grey.repeat(3, axis=2)
    yield "bits.pbm", Image.fromarray(grey[:, :, 0] > 127), {}, np.uint8(255) * (grey > 127).repeat(3, axis=2)
    palette = Image.fromarray(rgb).quantize(16)
    colours = np.array(palette.getpalette(), np.uint8).reshape(-1, 3)[np.asarray(palette)]
    yield "palette.gif", palette, {}, colours
    yield "clear.png", palette, {"transparency": 3}, np.where(np.asarray(palette)[:, :, None] == 3, 255, colours)
    yield "alpha.png", Image.fromarray(rgba), {}, np.rint(255 - rgba[:, :, 3:] / 255 * (255 - rgba[:, :, :3]))
    yield "ink.tif", Image.frombytes("CMYK", (10, 6), np.dstack([255 - rgb, 0 * grey]).tobytes()), {}, rgb
    yield "bad-exif.png", Image.fromarray(rgb), {"exif": b"Exif\0\0MM\0*\xff\xff"}, rgb
    yield "bad-profile.png", Image.fromarray(rgb), {"icc_profile": b"nonsense"}, rgb
    for name in ("wrong.JPEG", "no-extension", "download.dat"):
        yield name, Image.fromarray(rgb), {"format": "PNG"}, rgb
    for name in ("plain.bmp", "plain.tga", "plain.ppm", "画像 é.png"):
        yield name, Image.fromarray(rgb), {}, rgb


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


def test_a_colour_profile_is_applied(tmp_path):
    """sRGB with its red and blue primaries swapped shows the channels swapped."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    Image.fromarray(picture(0)).save(tmp_path / "wide.png", icc_profile=profile)
    np.testing.assert_allclose(np.asarray(open_image(tmp_path / "wide.png"), int), picture(0)[:, :, ::-1], atol=1)


def test_a_cmyk_jpeg_from_a_camera_held_upright(tmp_path):
    exif, image = Image.Exif(), Image.new("RGB", (32, 16), "red")
    exif[0x0112] = 6
    image.paste("blue", (16, 0, 32, 16))
    image.convert("CMYK").save(tmp_path / "photo.JPG", exif=exif, quality=100)
    shown = np.asarray(open_image(tmp_path / "photo.JPG"), int)
    np.testing.assert_allclose(shown[[0, -1], 0], [[255, 0, 0], [0, 0, 255]], atol=3)
    assert shown.shape == (32, 16, 3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "AVIF"])
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_is_read_or_named_and_never_a_traceback(tmp_path, kind):
    if kind == "AVIF" and "avif" not in features.get_supported_modules():
        pytest.skip("This Pillow has no AVIF.")
    rng, n_named = np.random.default_rng(0), 0
    Image.fromarray(picture(0)).save(path := tmp_path / "image.jpg", kind)
    whole = path.read_bytes()
    for place in rng.integers(len(whole), size=60):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 : -1 if place % 4 else place])
        try:
            open_image(path)
        except InputError:
            n_named += 1
    assert n_named


def glance(path):
    return glance_at(path, None, 8)


def test_a_jpeg_that_was_copied_half_way_is_truncated_but_a_padded_one_is_not(tmp_path):
    write_image(path := tmp_path / "image.jpg", size=(200, 200))
    whole = path.read_bytes()
    path.write_bytes(whole + bytes(500))
    glance(path)
    path.write_bytes(whole[: len(whole) // 2] + bytes(10 * len(whole)))
    with pytest.raises(InputError, match="filled with zeros"):
        glance(path)


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_by_the_header_but_not_a_real_cameras(tmp_path, side):
    (tmp_path / "bomb.png").write_bytes(png_header(side, side))
    for read in (open_image, glance):
        with pytest.raises(InputError, match=f"bomb.png .*limit of {MAX_PIXELS:,} pixels"):
            read(tmp_path / "bomb.png")
    (tmp_path / "phone.png").write_bytes(png_header(16_320, 12_240))
    assert frame_of(tmp_path / "phone.png") == (0, 0, 16_320, 12_240)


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


ROWS = [
    (f"{split}/{label}/{split}{number}.png", label, split)
    for split in ("train", "val", "test")
    for label in ("a, b", "café", "z")
    for number in range(3)
]


def table(rows=ROWS, header="path,label,split", delimiter=",", end="\n"):
    return end.join([header.replace(",", delimiter), *(delimiter.join(f'"{cell}"' for cell in row) for row in rows)])


@pytest.fixture
def images(tmp_path):
    for split in ("train", "val", "test"):
        write_class_folders(tmp_path / split, ["a, b", "café", "z"], 3)
    return tmp_path


class TestLabelTable:
    @pytest.mark.parametrize(
        "content",
        [
            table().encode(),
            table(delimiter=";", end="\r\n").encode("utf-8-sig"),
            table(delimiter="\t").encode("utf-16"),
            ("sep=;\nMy images, 2026;;\n;;\n" + table(delimiter=";", end="\n;;\n\n")).encode(),
            table([(*row, "Base") for row in ROWS], "path,label,partition,set").encode(),
            table().replace("/", "\\").encode(),
            unicodedata.normalize("NFD", table()).encode(),
            table(
                [(f" {s.upper()} ", "", f"./{p}", f"{c} ") for p, c, s in ROWS[::-1]], "Split,,File_Name,Class"
            ).encode(),
            (table(ROWS[:9]) + "\n" + table(ROWS[9:])).encode(),
        ],
    )
    def test_it_reads_like_the_folders(self, images, content):
        names, expected = contents(images)
        (images / "labels.csv").write_bytes(content)
        assert contents(images)[0] == names
        assert contents(images) == contents(images / "labels.csv") == contents(None, labels=images / "labels.csv")
        as_held_out = {"calibration": "test"}
        found, expected = (
            sorted((as_held_out.get(s, s), *rest) for s, *rest in each) for each in (contents(images)[1], expected)
        )
        assert found == expected

    def test_paths_in_split_folders_need_a_split_column(self, images):
        (images / "labels.csv").write_text(table([row[:2] for row in ROWS], "path,label"))
        with pytest.raises(InputError, match="no split column, but its paths lie in folders named like splits"):
            contents(images)

    def test_the_order_of_the_rows_does_not_change_the_random_splits(self, images):
        results = []
        for rows in (ROWS, ROWS[::-1]):
            (images / "mine.csv").write_text(table([(*row[:2], "train") for row in rows]))
            results.append(contents(images, labels=images / "mine.csv"))
        assert results[0] == results[1]
        assert [sum(sample[0] == split for sample in results[0][1]) for split in SPLITS] == [18, 0, 3, 6]

    @pytest.mark.parametrize(
        ("content", "message"),
        [
            (table(header="picture,kind,split"), "needs a header with the columns path, label"),
            (table([*ROWS, ("x.png", "", "train")]), "line 29: label is empty"),
            (table([*ROWS, ("x.png", "z", "later")]), "line 29: the split must be train, val or test, not 'later'"),
            (table([*ROWS, ROWS[0]]), "lines 2 and 29: .* stands twice"),
            (table() + "\nx.png,a, b,train", "line 29 has more cells than the header"),
            (table(header="path,label,label"), "two columns named 'label'"),
            ('path,label,notes\n1.png,a,"blurry\n2.png,a,\n3.png,b,', "a quote is opened"),
            (table([]), "lists no image"),
            (table(ROWS[18:]), "no training image"),
        ],
    )
    def test_a_mistake_is_named(self, images, content, message):
        (images / "labels.csv").write_text(content)
        with pytest.raises(InputError, match=message):
            contents(images)


class TestGroups:
    @staticmethod
    def splits_of_patients(catalog):
        splits = defaultdict(set)
        for sample in catalog.samples:
            splits[sample.picture.path.name.split("_")[0]].add(sample.split)
        return splits

    @pytest.mark.parametrize("seed", range(12))
    def test_a_group_stays_in_one_split_and_the_shares_hold(self, tmp_path, seed):
        rng, rows = np.random.default_rng(seed), []
        for patient in range(90):
            for number in range(rng.integers(1, 7)):
                label = "abc"[(patient + (seed % 2 and rng.random() < 0.3)) % 3]  # Some patients have two labels.
                rows.append((f"{label}/p{patient}_{number}.png", label, patient))
                (tmp_path / label).mkdir(exist_ok=True)
                (tmp_path / rows[-1][0]).touch()
        (tmp_path / "table.csv").write_text(table(rows, "path,label,Patient ID"))
        settings = {"root": tmp_path, "seed": seed, "validation_share": 0.2}
        by_pattern = ImageFolderDataModule(group=r"p(\d+)_", **settings).catalog
        by_column = ImageFolderDataModule(group="patient_id", labels=tmp_path / "table.csv", **settings).catalog
        assert by_pattern.samples == by_column.samples
        assert {len(splits) for splits in self.splits_of_patients(by_pattern).values()} == {1}
        assert max(map(len, self.splits_of_patients(ImageFolderDataModule(**settings).catalog).values())) > 1
        shares = [len(by_pattern.of(split)) / len(rows) for split in SPLITS]
        assert shares == pytest.approx([0.56, 0.14, 0.1, 0.2], abs=0.06)
        assert by_pattern.counts("train").all()

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"group": r"\d"}, r"two splits: 0 \(test and train and validation\), 1 "),
            ({"group": "patient"}, "finds nothing in train/a, b/train0.png"),
            ({"group": "("}, "not a regular expression"),
            ({"group": "png"}, "every image in the one group 'png'"),
            ({"group": r"\w+\d", "calibration_per_class": 1}, "would cut through the groups"),
            ({"group": r"^\w+"}, "need one group each"),
        ],
    )
    def test_what_cannot_be_kept_apart_is_refused(self, images, settings, message):
        with pytest.raises(InputError, match=message):
            contents(images, **settings)
