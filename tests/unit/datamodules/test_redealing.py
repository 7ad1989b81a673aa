"""A folder changes, and is dealt again as an earlier run had it."""

import shutil
from collections import defaultdict

import numpy as np
import pytest

from datamodules import ImageFolderDataModule
from datamodules.redealing import redealt
from tests.support.helpers import write_class_folders, write_image


def dealt(root, earlier=None, **settings):
    data = ImageFolderDataModule(root=root, seed=0, copies="exact", validation_share=0.2, **settings)
    split = data.new_split()
    found = earlier and redealt(earlier, split, data.listing, data.copy_sets.sets)
    catalog = (split := found.split if found else split).applied_to(data.listing)
    return split, {data.path_of(each): each.split for each in catalog.samples}, found


@pytest.mark.parametrize("seed", range(4))
def test_every_image_stays_and_no_photo_or_patient_crosses(tmp_path, seed):
    rng, settings = np.random.default_rng(seed), {"group": r"p(\d+)_"} if seed % 2 else {}
    for number in range(60):
        write_image(tmp_path / "abc"[number % 3] / f"p{number // 2}_{number}.png", number % 3, number)
    split, before, _ = dealt(tmp_path, **settings)
    for step in range(3):
        gone, moved, edited, *copied = rng.permutation(sorted(before))[:6].tolist()
        (tmp_path / gone).unlink()
        (tmp_path / moved).rename(tmp_path / (renamed := f"a/{moved[2:-4]}m{step}.png"))
        write_image(tmp_path / edited, 7, 500 + step)
        for name in copied:
            shutil.copy(tmp_path / name, tmp_path / f"{name[:-4]}c{step}.png")
        for number in range(100 * step + 100, 100 * step + 112):
            write_image(tmp_path / "abd"[number % 3] / f"p{rng.integers(60)}_{number}.png", 3, number)
        split, after, _ = dealt(tmp_path, split, **settings)
        before[renamed] = before.pop(moved)
        assert {name: after.get(name) for name in before if name != gone} == {
            name: own for name, own in before.items() if name != gone
        }
        together = defaultdict(list)
        for name, own in after.items():
            together[(tmp_path / name).read_bytes()].append(own)
        assert all(len(own) == 1 or set(own) == {"train"} for own in together.values())
        patients = {(name[2:].partition("_")[0], own) for name, own in after.items()}
        assert not settings or len(patients) == len({patient for patient, _ in patients})
        before = after


def test_a_fresh_deal_would_have_moved_them_and_a_new_class_gets_its_shares(tmp_path):
    split, before, _ = dealt(write_class_folders(tmp_path, "abc", 20))
    for number in range(20):
        write_image(tmp_path / "d" / f"{number}.png", 3, number)
    write_image(tmp_path / "a" / "0.png", 0, 99)
    fresh, after = dealt(tmp_path)[1], dealt(tmp_path, split)[1]
    assert not before.items() <= fresh.items()
    assert before.items() <= after.items()
    assert sum(own in ("calibration", "test") for name, own in after.items() if name[0] == "d") == 6


def test_images_that_were_away_for_two_deals_return_to_their_splits(tmp_path):
    split, before, _ = dealt(root := write_class_folders(tmp_path / "images", "abc", 20))
    (root / "b").rename(tmp_path / "b")
    split = dealt(root, dealt(root, split)[0])[0]
    (tmp_path / "b").rename(root / "z")
    assert dealt(root, split)[1] == {name.replace("b/", "z/"): own for name, own in before.items()}


def test_a_copy_takes_the_place_of_its_deleted_original(tmp_path):
    for folder in ("train", "test"):
        write_class_folders(tmp_path / folder, "ab", 6)
    shutil.copy(tmp_path / "test/a/test0.png", tmp_path / "test/a/zz.png")
    split, before, _ = dealt(tmp_path)
    (tmp_path / "test/a/test0.png").unlink()
    (tmp_path / "train/b/train0.png").rename(tmp_path / "test/b/was.png")
    _, after, found = dealt(tmp_path, split)
    assert ("test/a/zz.png" in before, after["test/a/zz.png"]) == (False, before["test/a/test0.png"])
    assert [was for _, was in found.moved] == [before["train/b/train0.png"]]
