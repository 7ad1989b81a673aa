"""Which row of a concept table belongs to which class, however the table spells the classes."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from conceptlight.dotcbm.table_files import loosely, unnumbered
from conceptlight.errors import InputError, some_of


def rows_of(
    class_names: Sequence[str],
    listed: Sequence[str],
    left_out: Sequence[str],
    other_names: Mapping[str, Sequence[str]],
    source: str,
) -> list[int]:
    """For each class, its place among the table's names. A row goes to the class that it names most exactly.

    Args:
        left_out: Classes that the table may list although they are not used.
        other_names: Of some classes, the likeliest first. Two classes may share a row under one of the first four.
    """
    classes = list(dict.fromkeys([*class_names, *left_out]))
    exact = [(spell, _by(spell, {name: [name] for name in classes})) for spell in (str, loosely, unnumbered)]
    rows, extra = dict[str, int](), list[int]()
    for row, name in enumerate(listed):
        matches = (meanings[spell(name)] for spell, meanings in exact)
        if (match := next((names[0] for names in matches if len(names) == 1), None)) is None:
            extra.append(row)
        elif rows.setdefault(match, row) != row:
            raise InputError(f"{source} lists the class {match!r} twice. Keep one row.")

    # A looser spelling counts only where it leaves no choice: one row, and one class that has none yet.
    for most in (0, 1, None):
        for spell in (_letters, _without_possessives):
            waiting = {name: [name, *other_names.get(name, ())[:most]] for name in classes if name not in rows}
            meanings, claims = _by(spell, waiting), defaultdict(list)
            for row in extra:
                if len(names := meanings[spell(listed[row])]) == 1:
                    claims[names[0]].append(row)
            rows |= {name: own[0] for name, own in claims.items() if len(own) == 1}
            extra = sorted(set(extra) - set(rows.values()))
    # CLIP calls two of ImageNet's classes "missile", and WordNet two "crane". A JSON file has one entry for both.
    for name in (name for name in classes if name not in rows):
        if shared := next((other for other in other_names.get(name, ())[:4] if other in listed), None):
            rows[name] = listed.index(shared)
    extra = sorted(set(extra) - set(rows.values()))

    missing = [repr(name) for name in class_names if name not in rows]
    if missing or extra:
        lines = [f"The classes of {source} do not match the data's."]
        lines += [f"Missing from the table: {some_of(missing, 10)}."] * bool(missing)
        lines += [f"Extra, and not in the data: {some_of([repr(listed[row]) for row in extra], 10)}."] * bool(extra)
        raise InputError("\n".join([*lines, "Give each class of the data one row, under its name."]))
    return [rows[name] for name in class_names]


def _by(spell: Callable[[str], str], names: Mapping[str, Sequence[str]]) -> defaultdict[str, list[str]]:
    meanings = defaultdict[str, list[str]](list)
    for name, own in names.items():
        for spelling in filter(None, set(map(spell, own))):
            meanings[spelling].append(name)
    return meanings


def _letters(name: str) -> str:
    """A sign at the end stays, as in the blood groups A+ and A-.

    >>> _letters("001.Black_footed_Albatross") == _letters("Black-footed albatross"), _letters("killer+whale")
    (True, 'killerwhale')
    """
    return re.sub(r"(?![+#-]+$)\W", "", unnumbered(name))


def _without_possessives(name: str) -> str:
    return _letters(re.sub("['\N{RIGHT SINGLE QUOTATION MARK}]s\\b", "", name))
