import numpy as np
import pytest

from conceptlight import InputError
from datamodules import CUBDataModule
from tests.support.catalogs import SPLITS
from tests.support.helpers import write_cub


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
