from pathlib import Path

import numpy as np
import pytest

from conceptlight.corrections.lineage import Ancestor, Generation, Lineage, successors
from conceptlight.corrections.rounds import Round
from conceptlight.corrections.standing import Ban, by_numbers
from conceptlight.errors import InputError
from conceptlight.serving.wording import Concept, Part, Wording

VALUES = np.random.default_rng(0).normal(size=(200, 4))


def generation(names, columns, **concepts):
    """Each concept, as `t3b=(part, classes)`."""
    listed = [
        Concept(tag, int(tag[1]), [names.index(each) for each in classes], Wording(tag=tag[1:], part=Part(part)))
        for tag, (part, classes) in concepts.items()
    ]
    return Generation(listed, list(names), VALUES[:, columns])


def test_a_concept_lives_on_under_another_number_only_if_it_is_the_same():
    old = generation("abcd", [0, 1, 2], t0a=(0, "ab"), t0b=(0, "c"), t1=(1, "cd"), t2=(2, "ad"))
    new = generation("edcba", [2, 3, 0], t0=(1, "ad"), t1=(1, "cd"), t2=(0, "abce"))
    assert successors(old, new, keeps_parts=True) == {"0a": ["2"], "0b": [], "1": [], "2": []}
    assert successors(old, new, keeps_parts=False)["2"] == ["0"]


def test_the_corrections_of_an_older_run_follow_its_concepts():
    first = {
        "0a": Ancestor(0, 1, ["x"], ["0a"]),
        "0b": Ancestor(0, 1, ["y"], ["0b"]),
        "1": Ancestor(1, 2, ["z"], ["1"]),
    }
    lineage = Lineage({"first": first}).then({"0a": ["4"], "0b": [], "1": ["0"]}, keeps_parts=True)
    lineage = lineage.then({"4": ["2a", "2b"], "0": ["1"]}, keeps_parts=True)
    names = {"Concept 0A": "red", "0": "wing"}
    found = by_numbers([Round(Path("run"), "first", concept_names=names, banned_concepts=["1"])], lineage, "file")
    assert (found.names.concepts, found.gone) == ({"2a": "red", "2b": "red"}, [])
    assert (found.banned_concepts, found.bans) == ({"1"}, [Ban(2, ["z"], 1, Path("run"))])
    assert by_numbers([Round(Path("run"), "first", concept_names={"0b": "blue"})], lineage, "file").gone == ["blue"]
    for wrong, words in [
        (Round(Path("other"), "other", banned_concepts=["1"]), "other, which is not a run that led"),
        (Round(banned_parts=["1"]), "which run"),
        (Round(Path("run"), "first", banned_concepts=["7"]), "no concept '7'"),
        (Round(Path("run"), "first", part_names={"0": "tail"}), "no part '0'"),
    ]:
        with pytest.raises(InputError, match=words):
            by_numbers([wrong], lineage, "file")
