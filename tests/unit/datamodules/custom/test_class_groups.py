"""The table of coarse groups, and the share of images that calibrates."""

import logging

import pytest

from conceptlight import InputError
from datamodules import ImageFolderDataModule
from datamodules.splits import to_calibrate
from tests.support.helpers import write_class_folders

ALIKE = [[1, 0, 1], [0, 1, 0], [1, 0, 1]]


@pytest.fixture
def root(tmp_path):
    return write_class_folders(tmp_path / "images", ["007", "leek", "pear"], 8)


def similarity(root, **settings):
    return ImageFolderDataModule(root=root, seed=0, **settings).catalog.set_similarity()


def test_the_table_is_found_in_root_or_named_and_may_list_further_classes(root, tmp_path):
    assert similarity(root) is None
    (tmp_path / "own.csv").write_text("Groups\nGroup;Class\nFruit;7\nfruit;Pear\nveg;leek\nveg;kale\n")
    assert similarity(root, class_groups=tmp_path / "own.csv").tolist() == ALIKE
    (tmp_path / "own.csv").rename(root / "groups.csv")
    assert similarity(root).tolist() == ALIKE
    assert similarity(root, classes=["007", "pear"]).tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize(
    ("rows", "words"), [("007,a\nleek,b\npeer,a", "no group for pear.*'peer'"), ("leek,a\nleek,b", "line 3")]
)
def test_a_faulty_table_is_refused_if_it_was_named_and_else_told_of(root, rows, words, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("conceptlight"), "propagate", True)
    (root / "groups.csv").write_text(f"class,group\n{rows}\n")
    with pytest.raises(InputError, match=words):
        similarity(root, class_groups=root / "groups.csv")
    assert similarity(root) is None
    assert "coherence of sets is not measured" in caplog.text


def test_as_many_images_calibrate_as_the_alphas_and_the_unfamiliar_rate_need(root):
    for n_held_out in range(2, 400):
        count = to_calibrate(n_held_out, 10, alpha=0.1)
        assert n_held_out // 2 <= count <= 0.75 * n_held_out
        assert all(count >= need for need in (9, 19, 49, 99) if need <= 0.75 * n_held_out)
    assert [to_calibrate(50_000, *each) for each in ((10, 0.1), (10, 0.001), (1000, 0.1))] == [1000, 10_000, 20_000]
    catalog = ImageFolderDataModule(root=root, seed=0, held_out_share=0.5, calibration_share="auto").catalog
    assert (len(catalog.of("calibration")), len(catalog.of("test"))) == (9, 3)
