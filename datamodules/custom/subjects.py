"""Finding the columns of a label table that say whom or what an image shows, such as a patient."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from scipy.cluster.hierarchy import DisjointSet

from conceptlight.io.tables import Table
from datamodules.custom.words import as_name, words_of

_PLAINLY = (
    "patient|patienten|paciente|paziente|subject|subj|participant|volunteer|donor|person|individual|lesion|specimen"
    "|proband|mrn|pid"
)
# Alone, these are as likely to head a kind of thing as one of them.
_WITH_A_NUMBER = (
    "pat|pt|case|study|exam|visit|accession|series|slide|wsi|biopsy|animal|mouse|plant|tree|identity|video|clip"
    "|sequence|session|group"
)
_NUMBER = "id|ids|no|nr|num|number|code|key|uid|uuid|instanceuid|identifier|index|idx|barcode"
_HEADING = re.compile(
    rf"(.* )?((({_PLAINLY}|{_WITH_A_NUMBER}) ?({_NUMBER}|instance uid))|({_PLAINLY}) ?name)"
    rf"|({_NUMBER}) ?(of |de |del )?({_PLAINLY}|{_WITH_A_NUMBER})|({_PLAINLY})s?"
)
_UNKNOWN = frozenset(["", "-", "?", "-1", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"])
# A few words under one of these are kinds, such as "nevus" and "melanoma", or "treated" and "control".
_ALSO_OF_KINDS = ("group", "lesion", "specimen")
_MOST_KINDS = 10


def find_subjects(
    table: Table, columns: Sequence[Sequence[str]], labels: Sequence[str], is_wanted: bool
) -> tuple[list[str], dict[int, str]]:
    """The headings of such columns, and the subject of each row that has one.

    Rows that share a value in any of the columns have one subject, so a patient's lesions stay together.
    """
    places = [place for place, heading in enumerate(table.header) if is_wanted and _names_one(_words(heading))]
    values = {at: own for at in places if (own := _if_it_groups(columns[at], labels, _words(table.header[at])))}
    names = defaultdict[int, list[tuple[int, str]]](list)
    for place, own in values.items():
        for row, value in own.items():
            names[row].append((place, value))
    linked = DisjointSet(name for own in names.values() for name in own)
    for shared in names.values():
        for one, other in pairwise(shared):
            linked.merge(one, other)
    called: dict[tuple[int, str], str] = {}
    for subset in linked.subsets():
        place, value = min(subset)
        called |= dict.fromkeys(subset, value if place == min(values) else f"{table.header[place]} {value}")
    return [table.header[place] for place in values], {row: called[own[0]] for row, own in names.items()}


def names_a_subject(heading: str) -> bool:
    """Beyond doubt: under "lesion" there may as well be kinds."""
    return _names_one(words := _words(heading)) and words not in _ALSO_OF_KINDS


def _words(heading: str) -> str:
    """
    >>> _words("Patient #")
    'patient no'
    """
    return words_of(heading.replace("#", " no "))


def _names_one(words: str) -> bool:
    return words == "group" or bool(_HEADING.fullmatch(words))


def _if_it_groups(cells: Sequence[str], labels: Sequence[str], words: str) -> dict[int, str]:
    """The column's values by row, or nothing if they only name the classes or kinds of them."""
    values, of_class = {}, defaultdict(set)
    for row, (cell, label) in enumerate(zip(cells, labels, strict=True)):
        if (value := as_name(cell).casefold()) not in _UNKNOWN:
            values[row] = value
            of_class[label].add(value)
    distinct = set(values.values())
    are_numbered = len(distinct) > 2 and all(re.search(r"\d", each) for each in distinct)
    are_kinds = distinct <= {"yes", "no", "true", "false", "0", "1"}
    are_kinds |= words in _ALSO_OF_KINDS and len(distinct) < _MOST_KINDS and not are_numbered
    return values if any(len(own) > 1 for own in of_class.values()) and not are_kinds else {}
