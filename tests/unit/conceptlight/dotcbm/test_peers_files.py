"""The concept files of LaBo and Label-free CBM: JSON with their spellings of the classes, and plain lists."""

import json

import numpy as np
import pytest

from conceptlight import InputError
from conceptlight.dotcbm.class_rows import rows_of
from conceptlight.dotcbm.concept_lists import read_list, table_from_scores
from conceptlight.dotcbm.table_files import read_table
from datamodules.published.imagenet import imagenet_classes, other_names

CLASSES = ["crow", "sea gull"]
LISTED = ["black wings", "a long, thin bill", "Webbed feet"]


def test_blank_concepts_are_left_out(tmp_path):
    (path := tmp_path / "labo.json").write_text(json.dumps({"crow": ["", "black", " "], "sea gull": ["white"]}))
    table = read_table(path, CLASSES)
    assert (table.concepts, table.values.tolist()) == (["black", "white"], [[1, 0], [0, 1]])


def test_punctuation_may_differ_where_it_leaves_no_choice():
    classes = ["001.Black_footed_Albatross", "009.Brewer_Blackbird", "Chuck_will_Widow", "killer+whale", "A+", "A-"]
    listed = ["Black-footed albatross", "Brewer's Blackbird", "Chuck-will's-widow", "killer whale", "a+", "a-"]
    assert rows_of(classes, listed[::-1], [], {}, "file") == [5, 4, 3, 2, 1, 0]
    for classes, listed in [(["A+", "B"], ["A-", "B"]), (["a.b", "a-b"], ["a/b", "ab"])]:
        with pytest.raises(InputError, match="do not match"):
            rows_of(classes, listed, [], {}, "file")


@pytest.mark.parametrize("classes", [[*imagenet_classes()], [*imagenet_classes().values()]], ids=["synsets", "names"])
def test_imagenets_classes_are_found_under_their_other_names(classes):
    from open_clip import IMAGENET_CLASSNAMES
    from timm.data import ImageNetInfo

    others, words = other_names(classes), [*map(ImageNetInfo().index_to_description, range(1000))]
    for names in (IMAGENET_CLASSNAMES, words, [*imagenet_classes()]):
        listed = sorted(set(names))  # A JSON object has each key once.
        assert [listed[row] for row in rows_of(classes, listed, [], others, "file")] == list(names)
    assert other_names(["crane (bird)", "my own"]) == {}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.txt", "\n".join(LISTED)),
        ("list.txt", "\ufeff" + "\r\n\r\n".join([*LISTED, "black  wings", "webbed feet"])),
        ("list.csv", 'Concept\nblack wings\n"a long, thin bill"\nWebbed feet\n'),
        ("list.json", json.dumps([*LISTED, ""])),
    ],
)
def test_a_plain_list(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert read_list(tmp_path / name, CLASSES) == LISTED


@pytest.mark.parametrize(
    "content",
    [
        "class,big\ncrow,1\nsea gull,0",
        "class;big\nCrow;yes\nsea_gull;no",
        "x\tbig\nowl\t1",
        "class,big\nowl,yes",
        "crow\nsea gull",
        "",
    ],
)
def test_a_table_is_no_list_even_if_it_is_wrong(tmp_path, content):
    (tmp_path / "concepts.csv").write_text(content)
    assert read_list(tmp_path / "concepts.csv", CLASSES) is None


def test_scores_become_the_table_whatever_each_text_and_image_adds():
    random = np.random.default_rng(0)
    truth, labels = np.arange(12)[:, None] % 4 == np.arange(20) % 4, np.arange(96) % 12
    scores = truth[labels] + 0.2 * random.normal(size=(96, 20)) + 5 * random.normal(size=20) + labels[:, None]
    assert (table_from_scores(scores, labels, 12) == truth).all()
