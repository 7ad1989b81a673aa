"""Finding the columns of a label table that say whom or what an image shows, such as a patient."""

import re
from collections import defaultdict
from itertools import pairwise

from scipy.cluster.hierarchy import DisjointSet

from conceptlight.io.tables import Table
from conceptlight.io.text import tidy_name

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


def find_subjects(table: Table) -> tuple[list[str], dict[int, str]]:
    """The headings of such columns, and the subject of each line that has one.

    Lines that share a value in any of the columns have one subject, so a patient's lesions stay together.
    """
    columns = {place: words for place, heading in enumerate(table.header) if _names_one(words := _words(heading))}
    values = {place: own for place, words in columns.items() if (own := _if_it_groups(table, place, words))}
    names = defaultdict[int, list[tuple[int, str]]](list)
    for place, own in values.items():
        for line, value in own.items():
            names[line].append((place, value))
    linked = DisjointSet(name for own in names.values() for name in own)
    for shared in names.values():
        for one, other in pairwise(shared):
            linked.merge(one, other)
    called: dict[tuple[int, str], str] = {}
    for subset in linked.subsets():
        place, value = min(subset)
        called |= dict.fromkeys(subset, value if place == min(values) else f"{table.header[place]} {value}")
    return [table.header[place] for place in values], {line: called[own[0]] for line, own in names.items()}


def _words(heading: str) -> str:
    """
    >>> _words("AnonPatientID"), _words("Patient #")
    ('anon patient id', 'patient no')
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", tidy_name(heading)).replace("#", " no ")
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def _names_one(words: str) -> bool:
    return words == "group" or bool(_HEADING.fullmatch(words))


def _if_it_groups(table: Table, place: int, words: str) -> dict[int, str]:
    """The column's values by line, or nothing if they only name the classes or kinds of them."""
    values, of_class = {}, defaultdict(set)
    for line, cells in table.rows():
        if (value := " ".join(tidy_name(cells[place]).casefold().split())) not in _UNKNOWN:
            values[line] = value
            of_class[cells[table.columns[1]]].add(value)
    distinct = set(values.values())
    are_numbered = len(distinct) > 2 and all(re.search(r"\d", each) for each in distinct)
    are_kinds = distinct <= {"yes", "no", "true", "false", "0", "1"}
    are_kinds |= words in _ALSO_OF_KINDS and len(distinct) < _MOST_KINDS and not are_numbered
    return values if any(len(own) > 1 for own in of_class.values()) and not are_kinds else {}
