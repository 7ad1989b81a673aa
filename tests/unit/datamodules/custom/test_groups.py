"""A patient's images stay in one split, by a column or by a pattern."""

from collections import defaultdict

import numpy as np
import pytest

from conceptlight import InputError
from datamodules import ImageFolderDataModule
from tests.support.catalogs import SPLITS, contents, table
from tests.support.helpers import write_class_folders


@pytest.fixture
def images(tmp_path):
    for split in ("train", "val", "test"):
        write_class_folders(tmp_path / split, ["a, b", "café", "z"], 3)
    return tmp_path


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
        ungrouped = ImageFolderDataModule(group=False, **settings).catalog
        assert max(map(len, self.splits_of_patients(ungrouped).values())) > 1
        shares = [len(by_pattern.of(split)) / len(rows) for split in SPLITS]
        assert shares == pytest.approx([0.56, 0.14, 0.1, 0.2], abs=0.06)
        assert by_pattern.counts("train").all()

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"group": r"\d"}, r"splits: 0 \(test.*train.*validation\), 1 "),
            ({"group": "patient"}, "finds nothing in train/a, b/train0.png"),
            ({"group": "("}, "not a regular expression"),
            ({"group": "png"}, "one group 'png'"),
            ({"group": r"\w+\d", "calibration_per_class": 1}, "would cut through the groups"),
            ({"group": r"^\w+"}, "need one group each"),
        ],
    )
    def test_what_cannot_be_kept_apart_is_refused(self, images, settings, message):
        with pytest.raises(InputError, match=message):
            contents(images, **settings)
