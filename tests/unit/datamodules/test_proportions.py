"""`image_size: auto` follows the images' usual proportions."""

import pytest

from datamodules import ImageFolderDataModule
from tests.support.helpers import write_image


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(30, 30), (31, 29), (90, 20)], (168, 168)),
        ([(40, 30), (42, 30), (30, 40)], (140, 196)),
        ([(18, 32)], (224, 126)),
        ([(900, 10)], (84, 350)),
    ],
)
def test_the_size_has_the_median_proportions_within_limits(sizes, expected, tmp_path):
    for label in range(2):
        for number, size in enumerate(sizes * (12 // len(sizes))):
            write_image(tmp_path / str(label) / f"{number}.png", label, number, size)
    assert ImageFolderDataModule(root=tmp_path, image_size="auto").height_and_width == expected
