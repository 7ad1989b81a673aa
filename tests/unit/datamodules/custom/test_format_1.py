"""A run of format 1 goes on with the images that release 0.1 listed, where a new run lists others."""

import pytest
from PIL import Image

from conceptlight.io.pixel_ranges import WHOLE_RANGES
from conceptlight.runs.run_state import RunState
from conceptlight_pipelines.runs.run_split import split_of
from datamodules import ImageFolderDataModule
from tests.support.datasets import ITEMS, write


def picture(path, pages=1):
    """Its size, which the fingerprint covers, depends on no encoder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shades = [Image.new("L", (8, 8), sum(path.name.encode()) % 256)] * pages
    shades[0].save(path, **{"save_all": True, "append_images": shades[1:]} if pages > 1 else {})


def in_folders(pattern):
    def lay_out(root):
        for item in ITEMS:
            picture(root / pattern.format(**item._asdict()).replace("val/", "dev/") / f"{item.name}.bmp")

    return lay_out


def with_an_unknown_split(root):
    in_folders("")(root)
    row = lambda i: [f"{i.name}.bmp", [0, "0.0", 1][i.number % 3], i.split.replace("val", "dev")]  # noqa: E731
    write(root / "labels.csv", "path,label,subset", row)


# Each fingerprint is the one that release 0.1 gave these files, with seed 0.
@pytest.mark.parametrize(
    ("lay_out", "fingerprint"),
    [
        (in_folders("{split}/{label}"), "1550898079eb61f00a6271923ec74118c9d6532076e84bac38ec241ce6fd1558"),
        (in_folders("{label}/{split}"), "50a206168c3d58560d698e4bc8644deafef20abc641bbde6f1ab5777f7db2c87"),
        (in_folders("{label}/{split}ish"), "50a206168c3d58560d698e4bc8644deafef20abc641bbde6f1ab5777f7db2c87"),
        (with_an_unknown_split, "e0b2879619144157ca4c8e4149f8b9a71b370c685cbcd5abc39d61b3fed3c444"),
    ],
)
def test_the_run_finds_its_split(tmp_path, lay_out, fingerprint):
    lay_out(root := tmp_path / "images")
    data = ImageFolderDataModule(root=root, seed=0)
    split = split_of(tmp_path, RunState({"images": fingerprint}, format_version=1), data)
    assert data.survey(split)[0].fingerprint() == fingerprint
    assert split_of(tmp_path, RunState({"images": "other"}, format_version=1), data) is None
    assert not data._is_of_format_1


def test_it_keeps_the_first_page_of_a_stack(tmp_path):
    in_folders("{label}")(tmp_path)
    picture(tmp_path / "ash/stack.tif", pages=2)
    data = ImageFolderDataModule(root=tmp_path)
    assert len(data.listing.scan.unreadable) == 1
    data.read_for(WHOLE_RANGES)
    assert data.listing.scan.unreadable == {}
    assert {each.picture.open().size for each in data.listing.catalog.samples} == {(8, 8)}
