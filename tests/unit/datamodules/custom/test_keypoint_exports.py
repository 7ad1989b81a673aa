"""Each tool's export of the same marks gives what our own table gives. The images are 24 x 20."""

import json

import pytest

from conceptlight import InputError
from datamodules import ImageFolderDataModule
from tests.support.helpers import write_image


def coco(file="b/2.png", size=(24, 20), flag=2):
    scale = size[0] / 24
    return {
        "images": [
            {"id": 7, "file_name": file, "width": size[0], "height": size[1]},
            {"id": 8, "file_name": "gone.png"},
        ],
        "categories": [{"id": 1, "name": "bird", "keypoints": ["Beak", "left_wing", "right_wing", "tail"]}],
        "annotations": [
            {
                "image_id": 7,
                "category_id": 1,
                "keypoints": [6 * scale, 5 * scale, flag, 12 * scale, 15 * scale, flag, 3, 3, flag - 1, 0, 0, 0],
            },
            {"image_id": 8, "category_id": 1, "bbox": [0, 0, 1, 1]},
        ],
    }


POINTS = [{"x": 25, "y": 25, "keypointlabels": ["Beak"]}, {"x": 50, "y": 75, "keypointlabels": ["Wing"]}]
RESULT = [{"type": "keypointlabels", "original_width": 24, "value": each} for each in POINTS]
WRONG = [{"type": "keypointlabels", "value": {"x": 1, "y": 1, "keypointlabels": ["Tail"]}}]
CVAT = """<?xml version="1.0" encoding="utf-8"?><annotations><version>1.1</version>
<image id="0" name="b/2.png" width="24" height="20"><points label="beak" occluded="0" points="6.00,5.00"/>
<skeleton label="bird"><points label="wing" outside="0" occluded="0" points="12.00,15.00"/>
<points label="tail" outside="1" occluded="0" points="1.00,1.00"/></skeleton></image></annotations>"""
EXPORTS = {
    "own.csv": "image,part,x,y\nb/2.png,beak,6,5\nb/2.png,wing,12,15\nb/2.png,tail,,\n",
    "coco.json": coco(),
    "coco-of-a-larger-copy.json": coco("2.png", (240, 200)),
    "coco-with-ones.json": coco("C:\\photos\\b\\2.png", flag=1),
    "cvat.xml": CVAT,
    "label-studio.json": [
        {
            "data": {"img": "/data/upload/3/0a1b2c3d-2.png"},
            "annotations": [{"result": WRONG}, {"result": RESULT}, {"result": WRONG, "was_cancelled": True}],
            "predictions": [{"result": WRONG}],
        },
        {"data": {"img": "/data/upload/3/0a1b2c3d-0.png"}, "annotations": []},
    ],
    "label-studio-min.json": [{"image": "/data/local-files/?d=birds/b/2.png", "id": 1, "kp-1": POINTS}],
}


@pytest.fixture
def read(tmp_path):
    for number, name in enumerate(["a/0", "a/1", "b/2", "b/3", "a/same", "b/same"]):
        write_image(tmp_path / f"images/{name}.png", number)

    def read(name, content):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        catalog = ImageFolderDataModule(root=tmp_path / "images", keypoints=tmp_path / name).listing.catalog
        return [
            (each.picture.path.name, part.name, part.point)
            for each in catalog.samples
            for part in each.annotation.parts()
        ]

    return read


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_gives_the_same_parts(read, name):
    assert read(name, EXPORTS[name]) == [("2.png", "beak", (0.25, 0.25)), ("2.png", "wing", (0.5, 0.75))]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("coco.json", coco("b/9.png"), "'b/9.png', which is not among the images"),
        ("coco.json", coco("same.png"), "same.png may be"),
        ("coco.json", coco(size=(20, 24)), "20 x 24, but it has 24 x 20"),
        ("coco.json", coco() | {"categories": []}, "not a whole export"),
        ("coco.json", coco() | {"annotations": []}, "no visible keypoint"),
        ("cvat.xml", CVAT[:-20], "not a whole export"),
        ("own.csv", "image,part,x,y\nb/2.png,beak,,\n", "lists no keypoint"),
    ],
)
def test_a_bad_export_is_named_with_its_fault(read, name, content, message):
    with pytest.raises(InputError, match=message) as error:
        read(name, content)
    assert name in str(error.value)
