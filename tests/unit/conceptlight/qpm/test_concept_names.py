import numpy as np
import pytest

from conceptlight import InputError
from conceptlight.naming.born import BornNames
from conceptlight.qpm.concept_names import named_concepts
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.serving import name_tables
from conceptlight.serving.name_tables import CLASSES, Names
from conceptlight.serving.wording import sentence

SPLIT = ConceptSplit(np.eye(5, dtype=bool), np.array([0, 1, 1, 2, 3]), np.zeros(4))
PARTS = [2, 0, 2, 1]
BORN = BornNames(["wing", None, "legs"], ["black", "red", None, "striped"], [0.8, 0.7, 0.1, 0.6], "siglip")


def names(users=None, parts=None, born=None):
    return [each.name for each in named_concepts(SPLIT, users or Names(), parts, born)]


def test_a_concept_is_named_by_what_is_known_of_it():
    assert names() == ["concept 0", "concept 1a", "concept 1b", "concept 2", "concept 3"]
    assert names(Names(parts={"2": "tail fin"}), PARTS) == [
        *("tail fin, look 1", "part 0, look 1a", "part 0, look 1b", "tail fin, look 2", "part 1, look 1")
    ]
    assert names(None, PARTS, BORN) == [
        "black legs",
        "red wing (1a)",
        "red wing (1b)",
        "legs, look 2",
        "striped part 1",
    ]


def test_the_users_names_win_and_only_a_models_words_are_marked():
    concepts = named_concepts(SPLIT, Names(concepts={"1b": "scarlet"}, parts={"2": "feet"}), PARTS, BORN)
    assert [(each.name, each.wording.model_labelled_by, each.wording.correlation) for each in concepts] == [
        ("black feet", "siglip", 0.8),
        ("red wing", "siglip", 0.7),
        ("scarlet", None, None),
        ("feet, look 2", None, None),
        ("striped part 1", "siglip", 0.6),
    ]
    assert named_concepts(SPLIT, Names(), PARTS, BORN)[3].wording.model_labelled_by == "siglip"


def test_the_sentence_claims_only_what_it_is_given():
    legs, wing, other_wing, unnamed, _ = ([each] for each in named_concepts(SPLIT, Names(), PARTS, BORN))

    def said(shown, missing, unshared=(), is_out=True):
        text = sentence("Crow", shown, "Dove", missing, unshared, is_out)
        assert text.endswith(" (Model-labelled names.)")
        return text.removesuffix(" (Model-labelled names.)")

    assert said([legs], [wing]) == "Crow: black legs. Not Dove, whose wing is red."
    assert said([wing], [other_wing, legs]) == "Crow: red wing. Not Dove, whose legs are black."
    assert said([wing], [other_wing]) == "Crow: red wing. Not Dove, which has another kind of red wing."
    assert said([legs, wing], [], [legs]).endswith(
        "wing. Not Dove, which does not count black legs among its concepts."
    )
    assert (
        said([wing, unnamed], [], is_out=False) == "Crow: red wing; legs, look 2. Less likely Dove, which scores lower."
    )
    assert said([], [unnamed]).endswith("none of its concepts clearly. Not Dove: the image lacks its legs, look 2.")
    assert "odel" not in sentence("Crow", [named_concepts(SPLIT, Names(), PARTS)[:1]], "Dove", [], [], True)


def test_parts_are_named_in_their_table(tmp_path):
    name_tables.PARTS.write(tmp_path, keys := "012", {})
    file = tmp_path / "part_names.csv"
    assert file.read_text().split() == ["part,name", "0,", "1,", "2,"]
    assert name_tables.PARTS.read(tmp_path, set(keys)) == {}
    file.write_text("Part;Name\r\nPart 2; tail  fin\r\n0;\r\n", encoding="utf-16", newline="")
    assert name_tables.PARTS.read(tmp_path, set(keys)) == {"2": "tail fin"}
    for rows, words in {"7,tail": "line 2.*no part '7'", "1,a\n1,b": "line 3.*twice"}.items():
        file.write_text(f"part,name\n{rows}\n")
        with pytest.raises(InputError, match=words):
            name_tables.PARTS.read(tmp_path, set(keys))


def test_a_class_is_found_as_a_spreadsheet_saves_it_unless_that_is_ambiguous(tmp_path):
    classes, file = ["007", "=1+1", "a, b", "Crow", "crow", "Dove"], tmp_path / "class_names.csv"
    CLASSES.write(tmp_path, classes, {})
    assert CLASSES.shown(tmp_path, classes) == classes
    assert "\n=" not in file.read_text()
    file.write_text('class,name\n7,Bond\n\'=1+1,Two\n"a, b",Two\ncrow,Dove\n')
    assert CLASSES.shown(tmp_path, classes) == ["Bond", "Two (=1+1)", "Two (a, b)", "Crow", "Dove (crow)", "Dove"]
    file.write_text("class,name\nCROW,x\n")
    with pytest.raises(InputError, match=r"line 2.*'CROW'"):
        CLASSES.shown(tmp_path, classes)
