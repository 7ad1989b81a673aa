import json
import re

import numpy as np
import pytest

from conceptlight import InputError
from conceptlight.dotcbm.concept_set import ConceptSetSettings, concept_set, of_the_classes, parts_of
from conceptlight.dotcbm.table_files import read_table
from conceptlight.parts.marks import part_named_in

CLASSES = ["Blue_Jay", "crow", "sea gull"]
CONCEPTS = ["blue wing", "long tail", "hooked bill"]
VALUES = [[1, 0.75, 0], [0, 1, 0], [0, 0, 1]]
CLEAN = "class,blue wing,long tail,hooked bill\nBlue_Jay,1,0.75,0\ncrow,0,1,0\nsea gull,0,0,1\n"
PARTS = {"wing": (), "tail": (), "beak": ("bill",)}


@pytest.fixture
def read(tmp_path):
    def read(content, classes=CLASSES, left_out=(), name="concepts.csv", **settings):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        table = of_the_classes(read_table(path, [*classes, *left_out]), str(path), classes, left_out)
        return concept_set(table, str(path), ConceptSetSettings(**settings), PARTS)

    return read


SPREADSHEET_HABITS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace("0.75", "0,75"),
    "a BOM": lambda text: "\ufeff" + text,
    "yes and no": lambda text: text.replace("crow,0,1,0", "crow,no,Yes,NO").replace("crow;0;1;0", "crow;no;Yes;NO"),
    "TRUE and FALSE": lambda text: text.replace("0,0,1", "FALSE,FALSE,TRUE").replace("0;0;1", "FALSE;FALSE;TRUE"),
    "a title": lambda text: text.replace("class", "Birds, 2024\nmade by us; version 1,,\nclass"),
    "empty rows": lambda text: text.replace("\n", "\n\n \n"),
    "other spellings": lambda text: text.replace("Blue_Jay", "blue jay ").replace("sea gull", "Sea_Gull"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_spreadsheet_habits_gives_the_clean_result(read, caplog, seed):
    text, rng = CLEAN, np.random.default_rng(seed)
    for habit in SPREADSHEET_HABITS.values():
        text = habit(text) if seed == 0 or rng.random() < 0.5 else text
    concepts = read(text)
    assert (concepts.names, concepts.values.tolist(), concepts.parts) == (CONCEPTS, VALUES, ["wing", "tail", "beak"])
    assert concepts.fingerprint() == read(CLEAN).fingerprint()
    assert not caplog.text


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("0.75", '"0,75"'),
        CLEAN.replace("0.75", "75%"),
        CLEAN.replace("class", ""),
        CLEAN.replace("\n", ",,\n") + ",,,,,\n",
        "".join(f",{line}\n" for line in ["Title", *CLEAN.splitlines()]),
        "".join("{2},{0}\n".format(*line.partition(",")) for line in CLEAN.splitlines()),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "".join(f"{CLEAN.splitlines()[i]}\r" for i in (0, 3, 1, 2)),
    ],
)
def test_other_ways_to_save_the_same_table(read, content):
    concepts = read(content)
    assert (concepts.names, concepts.values.tolist()) == (CONCEPTS, VALUES)


def test_one_concept_with_decimal_commas(read):
    assert read("class;big\nBlue_Jay;0,1\ncrow;0,6\nsea gull;1,0\n").values.tolist() == [[0.1], [0.6], [1]]


def test_classes_may_be_numbers_or_differ_only_in_case(read):
    assert read("digit,round\n1,0\n0,1\n", ["0", "1"]).values.tolist() == [[1], [0]]
    assert read("letter,tall\na,0\nA,1\n", ["A", "a"]).values.tolist() == [[1], [0]]
    assert read("bird,tall\nblue jay,0\ncrow,1\n", ["001.Blue_Jay", "002.Crow"]).values.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("crow", "raven"), r"Missing.*: 'crow'\.\nExtra.*: 'raven'\."),
        (
            CLEAN.replace("Blue_Jay", "owl"),
            r"Missing.*: 'Blue_Jay'\.\nExtra.*: 'owl'\.",
        ),
        (CLEAN + "owl,1,1,1\n", r"^.*\nExtra.*: 'owl'"),
        ("class,big\nx,1\ny,0\n", r"(?s)Missing.*'sea gull'.*Extra.*'x', 'y'"),
        (CLEAN + "Crow,1,1,1\n", "lists the class 'crow' twice"),
        (CLEAN.replace("long tail", "Blue_wing"), "'blue wing', 'Blue_wing'"),
        (CLEAN.replace("0.75", "75"), "line 2, 'long tail': '75'"),
        (CLEAN.replace("0.75", "-0.1"), "line 2, 'long tail': '-0.1'"),
        (CLEAN.replace("0.75", "nan"), "line 2, 'long tail': 'nan'"),
        (CLEAN.replace("1,0.75,0", "maybe,often,rarely"), "line 2, 'blue wing': 'maybe'"),
        (CLEAN.replace("0,0,1", "0,0"), "line 4, 'hooked bill'.*empty"),
        (CLEAN.replace("0.75", "0,75"), "column 5.*comma.*'0'.*line 2"),
        ("class,big,note\nBlue_Jay,1,\ncrow,0,checked\nsea gull,1,\n", "'note' .*'checked'"),
        (CLEAN.replace("0.75", '"1,355"'), "line 2, 'long tail': '1,355'"),
        (CLEAN + ",1,1,1\n", "line 5.*no class"),
        (CLEAN.partition("\n")[2], "no header"),
        ("", "no header"),
        ("concept,Blue_Jay,crow,sea gull\nbig,0,1,1\n", "Transpose"),
        (CLEAN.replace("tail", "хвост").encode("cp1251"), "not text in UTF-8"),
    ],
)
def test_a_bad_table_is_named_with_its_fault(read, content, message):
    with pytest.raises(InputError, match=message) as error:
        read(content)
    assert "concepts.csv" in str(error.value)


def test_classes_that_the_run_leaves_out_are_not_extra(read):
    assert read(CLEAN, ["sea gull", "crow"], left_out=["Blue_Jay", "owl"]).values.tolist() == [VALUES[2], VALUES[1]]


def test_an_unused_concept_and_identical_classes_are_warnings(read, caplog):
    assert read(CLEAN.replace("0,0,1", "0,1,0")).names == CONCEPTS
    assert "no class has 'hooked bill'" in caplog.text
    assert re.search("identical.*'crow' = 'sea gull'", caplog.text)


def test_threshold_and_least_number_of_classes(read):
    assert read(CLEAN, threshold=0.8).values[0].tolist() == [1, 0, 0]
    concepts = read(CLEAN, min_classes=2)
    assert (concepts.names, concepts.values.tolist(), concepts.parts) == (["long tail"], [[0.75], [1], [0]], ["tail"])
    with pytest.raises(InputError, match=r"Lower concept_set\.min_classes"):
        read(CLEAN, min_classes=3)


def test_lists_of_concepts_for_each_class(read):
    lists = {"crow": ["long tail"], "blue jay": ["Long tail", "blue wing"], "sea gull": ["hooked bill"]}
    concepts = read(json.dumps(lists), name="labo.json")
    assert concepts.names == ["long tail", "blue wing", "hooked bill"]
    assert concepts.values.tolist() == [[1, 1, 0], [1, 0, 0], [0, 0, 1]]
    for content in ("[]", '{"crow": "black"}', '{"crow": [1]}'):
        with pytest.raises(InputError, match="must map"):
            read(content, name="labo.json")


def test_a_map_overrules_the_names(read):
    assert read(CLEAN, parts={"Blue wing": "tail", "long tail": None}).parts == ["tail", None, "beak"]
    with pytest.raises(InputError, match=r"'blue wings'.*'blue wing'"):
        read(CLEAN, parts={"blue wings": "tail"})
    with pytest.raises(InputError, match=r"'fin'.*wing, tail, beak"):
        read(CLEAN, parts={"blue wing": "fin"})


def test_with_words_a_part_need_not_be_marked():
    concepts = ["hooked beak", "nucleus_shape: round", "lobed leaves", "size: small", "rote Kehle", "blue wing"]
    given = {"rote Kehle": "throat pouch", "blue wing": None}
    assert parts_of(concepts, {"bill": ()}, given, True) == ["bill", "nucleus", "leaf", None, "throat pouch", None]


@pytest.mark.parametrize(
    ("concept", "part"),
    [
        ("under tail color: grey", "tail"),
        ("head pattern: eyebrow", None),
        ("webbed feet", "foot"),
        ("two side-mirrors", "side mirror"),
        ("WING_shape", "wing"),
        ("tail longer than wings", "tail"),
        ("detailed", None),
    ],
)
def test_a_concept_belongs_to_the_part_that_it_names_first(concept, part):
    assert part_named_in(concept, dict.fromkeys(["wing", "tail", "eye", "foot", "side", "side mirror"], ())) == part
