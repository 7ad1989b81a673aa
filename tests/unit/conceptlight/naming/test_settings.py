"""Words as people type them, through the parser of configs."""

from pathlib import Path

import pytest

from conceptlight import InputError
from tests.support.helpers import config_of

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def naming(*options, file="object: bird"):
    Path("words.yaml").write_text("naming:\n  " + file.replace("\n", "\n  "), "utf-8")
    settings = config_of("--config=folder_named_qpm.yaml", "--config=words.yaml", *options).settings.naming
    settings.require_words()
    return settings


@pytest.mark.parametrize(
    "typed",
    [
        "head,tail fin,2",
        " head ;  tail\tfin,, HEAD, 2, ",
        "the head, a tail fin, and 2.",
        "head\N{FULLWIDTH COMMA}tail fin\N{IDEOGRAPHIC COMMA}2",
        "[head, tail fin, 2]",
        "[head, , tail fin, 2]",
        '["head, tail fin", 2, ""]',
    ],
)
def test_an_option_gives_the_clean_list(typed):
    assert naming(f"--naming.parts={typed}").part_words == ["head", "tail fin", "2"]


@pytest.mark.parametrize(
    "typed", ["head, tail fin, 2", "\n- head\n-\n- tail fin\n- 2\n- Head", "|\n head\n tail fin\n 2"]
)
def test_a_file_gives_the_clean_list(typed):
    settings = naming(file=f"object: 737\nparts: {typed}")
    assert (settings.object_word, settings.part_words) == ("737", ["head", "tail fin", "2"])


def test_only_whole_articles_go():
    settings = naming(
        "--naming.object=An antelope", "--naming.parts=antler, thigh", "--naming.looks=black and white, tan"
    )
    assert (settings.object_word, settings.part_words) == ("antelope", ["antler", "thigh"])
    assert settings.look_words == ["black and white", "tan"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("parts= , ", "takes naming.parts"),
        ("object= ", "takes naming.object"),
        ("parts=head wing tail", "Put a comma after each"),
        ("looks=[on, off]", "naming.looks: one of its words was read as True"),
        ("looks=red, Red", "two words or more"),
        ("parts=" + "x" * 81, "at most 80"),
        ("parts=" + ",".join(map(str, range(65))), "has 65 words"),
        ("model=null", "naming.model is not set"),
    ],
)
def test_a_mistake_is_named(option, message):
    with pytest.raises(InputError, match=message):
        naming("--naming.parts=head, wing", f"--naming.{option}")
