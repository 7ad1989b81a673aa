"""The list of classes, and how a class is called in a prompt."""

import logging
import re
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path

from conceptlight.concept_sets.replies import one_line
from conceptlight.errors import InputError, some_of
from conceptlight.io.limits import MOST_CLASSES, require_few_classes
from conceptlight.io.table_rows import read_rows, unquoted

log = logging.getLogger("conceptlight")

_HEADINGS = ("class", "classes", "class name", "class_name", "label", "labels")
_LAYOUT = "It needs one class name on each line."


def spoken(name: str, kind: str | None = None) -> str:
    """Without a folder's numbering and underscores.

    >>> list(map(spoken, ["001.Black_footed_Albatross", "n02085620-Chihuahua", "killer+whale", "3.5 inch disk"]))
    ['Black footed Albatross', 'Chihuahua', 'killer whale', '3.5 inch disk']
    >>> spoken("017.Cardinal", "bird")
    'Cardinal (bird)'
    """
    bare = re.sub(r"^(?:\d+\.|0\d+[_ -]|n\d{8}[_ -])\s*(?=[^\W\d])", "", name.strip())
    words = one_line(re.sub(r"_|(?<=[^\W\d])\+(?=[^\W\d])", " ", bare)) or name
    return f"{words} ({kind})" if kind else words


def read_classes(path: Path) -> list[str]:
    """One name a line, as typed or as a spreadsheet saves one column."""
    rows = read_rows(path, "--classes", lambda first: (len(first),), separators="\t", prose=True)
    texts = ("\t".join(cells).strip(",;\t ") for _, cells in islice(rows, MOST_CLASSES + 2))
    lines = [unicodedata.normalize("NFC", text) for text in texts if text]
    if lines and lines[0].casefold() in _HEADINGS:
        log.info("%s: the first line, %r, is taken for a heading.", path, lines.pop(0))
    names = [unquoted(line).strip() for line in _without_line_numbers(lines, path)]
    require_few_classes(len(names), path)
    if wide := [name for name in names if "\t" in name]:
        raise InputError(f"{path} has several columns, as in {wide[0][:60]!r}. {_LAYOUT}")
    if odd := [name for name in names if one_line(name) != " ".join(name.split())]:
        raise InputError(f"{path} has a control character in {odd[0][:60]!r}. Save it as UTF-8 text. {_LAYOUT}")
    if len(names) < 2:
        raise InputError(f"{path} lists fewer than two classes. {_LAYOUT}")
    if twice := [repr(name) for name, count in Counter(" ".join(name.split()) for name in names).items() if count > 1]:
        raise InputError(f"{path} lists a class more than once: {some_of(twice)}. Keep one line for each.")
    return names


def _without_line_numbers(lines: list[str], path: Path) -> list[str]:
    """CUB's and AwA's own classes.txt count their lines. "1 star" and "2 star" are names all the same."""
    cells = [re.fullmatch(r"(\d{1,6})[\s,;]+(\S+)", line) for line in lines]
    numbered = {cell[2]: int(cell[1]) for cell in cells if cell}
    is_counted = list(numbered.values()) == sorted(set(numbered.values()))
    if len(numbered) < max(len(lines), 2) or not is_counted:
        return lines
    log.info("%s: the number before each name is taken for an index, and left out.", path)
    return list(numbered)
