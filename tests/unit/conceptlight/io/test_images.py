"""Files as cameras, scanners and broken copies leave them."""

import numpy as np
import pytest
from PIL import Image, ImageCms, features

from conceptlight import InputError
from conceptlight.io.images import MAX_PIXELS, frame_of, glance_at, open_image, upright_size
from conceptlight.io.pixel_ranges import WHOLE_RANGES, PixelRanges
from tests.support.helpers import CHECKOUT, png_header, write_image
from tests.support.odd_images import picture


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


def test_a_phones_heic_is_read_upright():
    """The file stores 64 x 32 pixels, red on the left and blue on the right, to be turned a quarter clockwise."""
    shown = np.asarray(open_image(CHECKOUT / "tests/fixtures/phone.heic"), int)
    assert shown.shape == (64, 32, 3)
    np.testing.assert_allclose(shown[[0, -1], 0], [[255, 0, 0], [0, 0, 255]], atol=8)


@pytest.mark.parametrize("name", ["stack.tif", "film.gif", "film.png", "film.webp"])
def test_several_pages_are_not_one_image_except_in_format_1(tmp_path, name):
    first, *others = (Image.fromarray(picture(seed)) for seed in range(3))
    first.save(tmp_path / name, save_all=True, append_images=others)
    for read in (open_image, glance):
        with pytest.raises(InputError, match="several pages"):
            read(tmp_path / name)
    assert open_image(tmp_path / name, ranges=WHOLE_RANGES).size == first.size


def test_a_thumbnail_or_a_cameras_second_picture_is_no_page(tmp_path):
    photo = Image.fromarray(picture(0))
    photo.save(tmp_path / "scan.tif", save_all=True, append_images=[photo.reduce(2), photo.reduce(4)])
    photo.save(tmp_path / "stereo.jpg", "MPO", save_all=True, append_images=[photo])
    assert np.array_equal(open_image(tmp_path / "scan.tif"), photo)
    assert open_image(tmp_path / "stereo.jpg").size == photo.size


def test_only_a_jpeg_of_twice_the_least_side_is_decoded_smaller(tmp_path):
    exif, photo = Image.Exif(), Image.fromarray(picture(0)).resize((400, 256), Image.Resampling.BICUBIC)
    exif[0x0112] = 6
    photo.save(path := tmp_path / "photo.jpg", exif=exif, quality=95, subsampling=0)
    whole = open_image(path)
    for ranges in (WHOLE_RANGES, PixelRanges(least_side=129)):
        assert np.array_equal(open_image(path, ranges=ranges), whole)
    smaller = open_image(path, ranges=PixelRanges(least_side=64))
    np.testing.assert_allclose(np.asarray(smaller, int), np.asarray(whole.reduce(4), int), atol=6)
    assert upright_size(path) == whole.size == (256, 400)
