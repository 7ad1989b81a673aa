"""Images of more than 8 bits a channel are scaled by the range that the training images use, everywhere."""

import json
import sys

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image

from conceptlight import InputError, load
from conceptlight.io.images import open_image
from conceptlight.io.pixel_ranges import WHOLE_RANGES, PixelRanges
from conceptlight_cli import main
from datamodules import ImageFolderDataModule, ListedDataModule
from tests.support.helpers import TINY, fit, run_program
from tests.support.photos import photo, save


def grey(label, number):
    """The later images are darker, so that scaling each by itself would differ."""
    pixels = np.asarray(photo(label, number, side=24).convert("L")) // (1 + number % 6)
    pixels[:2, :2], pixels[-2:, -2:] = 255 // (1 + number % 6), 0
    return pixels


def colour(label, number):
    return np.dstack([grey(label, number), grey(label, number + 6), grey(label, number + 12)])


def write(values, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if values.ndim == 2:
        return save(Image.fromarray(values), path)
    options = {"photometric": "rgb"} if path.suffix == ".tif" else {}
    imagecodecs.imwrite(path, values, **options)
    return path


def scaled(white, dtype=np.uint16, black=0):
    def scale(pixels):
        values = black + pixels / 255 * (white - black)
        return (values if dtype == np.float32 else np.rint(values)).astype(dtype)

    return scale


def write_dataset(root, pixels, scale, suffix, numbers=range(12)):
    for label, name in enumerate("ab"):
        for number in numbers:
            write(scale(pixels(label, number)), root / name / f"{number}{suffix}")
    return root


def served(root, **options):
    data = ImageFolderDataModule(root=root, image_size=24, seed=0, **options)
    return torch.stack([image for image, _ in data.resized(data.catalog.samples)])


@pytest.mark.parametrize(
    ("pixels", "scale", "suffix"),
    [
        *[(grey, scaled(white), ".png") for white in (255, 1023, 4095, 16383, 65535)],
        (grey, scaled(4095), ".tif"),
        (grey, scaled(1, np.float32), ".tif"),
        (grey, scaled(255, np.float32), ".tif"),
        (grey, scaled(31000, black=29000), ".png"),
        (grey, scaled(3000, np.int32, black=-1024), ".tif"),
        (colour, scaled(1023), ".png"),
        (colour, scaled(4095), ".tif"),
        (colour, scaled(65535), ".png"),
        (colour, scaled(255, np.float32), ".tif"),
    ],
)
def test_a_deep_twin_gives_the_pixels_of_the_8_bit_dataset(tmp_path, pixels, scale, suffix):
    plain = write_dataset(tmp_path / "plain", pixels, lambda each: each, ".png")
    assert torch.equal(served(write_dataset(tmp_path / "deep", pixels, scale, suffix)), served(plain))


def test_deep_images_in_memory_share_one_scale_too():
    class Arrays(ListedDataModule):
        def list_images(self):
            return [(Image.fromarray(scaled(4095)(grey(label, n))), "ab"[label]) for label in (0, 1) for n in range(12)]

    shown = {np.asarray(sample.picture.open())[:, :, 0].tobytes() for sample in Arrays().catalog.samples}
    assert shown == {grey(label, number).tobytes() for label in (0, 1) for number in range(12)}


def test_neither_a_hot_pixel_nor_a_test_image_decides_the_range(tmp_path):
    write_dataset(tmp_path / "train", grey, scaled(1023), ".png")
    write_dataset(tmp_path / "test", grey, scaled(1500), ".png", range(12, 18))
    (hot := scaled(1023)(grey(0, 30)))[7, 7] = 65535
    write(hot, tmp_path / "train/a/hot.png")
    assert ImageFolderDataModule(root=tmp_path).preprocessing.pixel_ranges == PixelRanges((0, 1023), None, 1024)


def test_two_depths_in_one_dataset_stop_unless_the_range_is_given(tmp_path):
    write_dataset(tmp_path, grey, scaled(1023), ".png")
    write_dataset(tmp_path, grey, scaled(65535), ".png", range(12, 16))
    with pytest.raises(InputError, match=r"bit depths.*1\d\.png.*data.pixel_range"):
        served(tmp_path)
    assert served(tmp_path, pixel_range=(0, 65535)).max() == 255
    with pytest.raises(InputError, match=r"scale: .*12.png .*0 to 65535"):
        served(tmp_path, pixel_range=(0, 1023))


def test_dark_and_bright_images_of_one_camera_are_on_one_scale(tmp_path):
    for label, white in enumerate([240, 3500]):
        for number in range(0, 72, 6):
            write(scaled(white, black=100)(grey(label, number)), tmp_path / "ab"[label] / f"{number}.png")
    assert ImageFolderDataModule(root=tmp_path).preprocessing.pixel_ranges.integers == (0, 4095)


def test_format_1_keeps_its_pixels(tmp_path):
    values = scaled(4095)(colour(0, 0))
    assert np.array_equal(open_image(write(values, tmp_path / "colour.png"), ranges=WHOLE_RANGES), values >> 8)
    shown = open_image(write(values[:, :, 0], tmp_path / "grey.png"), ranges=WHOLE_RANGES)
    assert np.array_equal(np.asarray(shown)[:, :, 0], np.rint(values[:, :, 0] / 257))


def test_pixels_that_are_not_numbers_are_named(tmp_path):
    with pytest.raises(InputError, match=r"nan.tif .*NaN"):
        open_image(write(np.full((4, 4), np.nan, np.float32), tmp_path / "nan.tif"))


def test_the_model_carries_its_range_to_every_command(tmp_path, capsys):
    root, run = write_dataset(tmp_path / "images", grey, scaled(4095), ".png"), tmp_path / "run"
    assert (
        fit("--config=folder_resnet_qpm.yaml", *TINY, "--wandb.mode=disabled", "--data.root", root, "--run_dir", run)
        == 0
    )
    model, dark = load(run / "model"), grey(0, 35)
    file, (expected,) = write(deep := scaled(4095)(dark), tmp_path / "dark.png"), model.predict(dark)
    assert model.predict([file, deep, Image.open(file)], batch_size=1) == [expected] * 3
    assert model.explain(file).probabilities == expected.probabilities
    capsys.readouterr()
    assert main(["predict", f"--run_dir={run}", str(file), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["probabilities"] == expected.probabilities
    assert main(["export", f"--run_dir={run}"]) == 0
    exported = json.loads(run_program([sys.executable, run / "export/predict.py", file]).stdout)
    assert exported["probabilities"] == pytest.approx(expected.probabilities, abs=1e-4)
    with pytest.raises(InputError, match=r"0 to 65535.*0 to 4095"):
        model.predict(write(scaled(65535)(grey(0, 0)), tmp_path / "wide.png"))

    calibrations = []
    for name, scale in {"plain": lambda each: each, "deep": scaled(4095)}.items():
        new = write_dataset(tmp_path / name, grey, scale, ".png", range(41, 100, 6))
        assert main(["calibrate", f"--run_dir={run}", f"--data.root={new}"]) == 0
        calibrations.append(load(run).predict(dark))
    assert calibrations[0] == calibrations[1] != [expected]
