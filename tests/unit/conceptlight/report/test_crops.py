import numpy as np
import pytest
from PIL import Image, ImageOps

from conceptlight.report import crops, style
from conceptlight.report.sheet import Sheet
from conceptlight.report.typical import Typical, presence_of, typical_values


def wide_image():
    """Blue, with a red patch in the cell at row 1 and column 9 of 6 x 12."""
    image, heatmap = Image.new("RGB", (240, 120), (0, 0, 200)), np.zeros((6, 12), np.float32)
    image.paste((200, 0, 0), (180, 20, 200, 40))
    heatmap[1, 9] = 1
    return image, heatmap


def test_a_crop_enlarges_the_maps_place_in_its_own_colours():
    image, heatmap = wide_image()
    heatmap[4, 2] = 0.6  # A lesser place does not pull the window away.
    pixels = np.asarray(crops.crop(image, 50 * heatmap - 3, 100))
    rows, columns = np.nonzero((np.abs(pixels - np.array([200, 0, 0])) < 8).all(axis=2))
    assert (rows.mean(), columns.mean()) == pytest.approx((50, 50), abs=5)
    assert np.ptp(rows) == pytest.approx(np.ptp(columns), abs=5)
    assert np.ptp(rows) > 40


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (500, 3), (33, 31)])
@pytest.mark.parametrize("grid", [(1, 1), (2, 5), (16, 16)])
def test_any_image_and_map_give_a_window_inside(size, grid):
    image = Image.new("RGB", size, "teal")
    for heatmap in (np.zeros(grid), np.random.default_rng(0).normal(size=grid)):
        left, top, right, bottom = crops.window(heatmap, size)
        assert (0 <= left < right <= size[0], 0 <= top < bottom <= size[1]) == (True, True)
        assert crops.crop(image, heatmap, 16).size == (16, 16)
        assert crops.framed(crops.heated(image, heatmap, 1), heatmap).size == size


def test_a_glow_follows_the_presence_and_not_the_maps_peak_and_leaves_the_rest_alone():
    image, heatmap = wide_image()

    def change(scale, presence):
        return np.abs(np.asarray(crops.heated(image, scale * heatmap, presence), int) - np.asarray(image))

    assert change(1000, 0).max() == 0
    assert change(1000, 0.2).sum() < change(0.001, 1).sum() / 4
    assert change(1, 1)[:, :120].max() == 0
    red, green, blue = crops.heated(image, heatmap, 1).getpixel((190, 30))
    assert red > 1.5 * green > blue


def test_examples_are_typical_and_those_that_lack_a_concept_are_of_similar_classes():
    assignment = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 0], [0, 1, 1, 0, 0], [0, 0, 0, 1, 1]], bool)
    labels = np.random.default_rng(0).permutation(np.arange(80) % 4)
    features = (4 * assignment[labels] - 1 + np.random.default_rng(1).normal(0, 0.3, (80, 5))).astype(np.float32)
    features[outlier := np.flatnonzero(labels == 0)[0]] = 30
    levels = typical_values(features, labels, assignment)
    assert levels == pytest.approx(np.repeat([[-1], [3]], 5, axis=1), abs=0.2)
    assert presence_of(np.array([-5, -1, 1, 3, 9]), levels) == pytest.approx([0, 0, 0.5, 1, 1], abs=0.06)

    typical = Typical(features, labels, levels, assignment)
    having = typical.having(0, [0, 1], 6)
    assert (len(set(having)), outlier in having, np.bincount(labels[having]).tolist()) == (6, False, [3, 3])
    assert np.abs(features[having, 0] - 3).max() < 0.3
    assert labels[typical.lacking(0, [0, 1], 3)].tolist() == [2, 3, 2]
    # Class 2 hides the feature's part, so its images come last.
    hiding = Typical(features, labels, levels, assignment, lambda rows: np.tile(labels[rows, None] != 2, 5) * 1.0)
    assert labels[hiding.lacking(0, [0, 1], 3)].tolist() == [3, 3, 3]
    assert typical.having(0, [2], 3) == []  # None of its images has the feature, so none is said to.


@pytest.mark.parametrize("side", ["left", "center", "right"])
def test_a_sheets_pasted_text_lies_where_matplotlib_draws_it(side):
    with style.styled(["sans-serif"]):
        (sheet := Sheet(330, 55)).text(165, 30, "$Ägy_$ Чайка", 11, weight="bold", ha=side)
        pictures = sheet.picture(), style.rendered(sheet.as_figure())
    ours, theirs = (ImageOps.invert(each).getbbox() for each in pictures)
    assert ours == pytest.approx(theirs, abs=2)
