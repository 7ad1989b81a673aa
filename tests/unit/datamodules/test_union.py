import numpy as np
import pytest

from conceptlight import InputError
from datamodules import CUBDataModule, GeneratedDataModule, ImageFolderDataModule, UnionDataModule
from tests.support.helpers import write_class_folders, write_cub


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
