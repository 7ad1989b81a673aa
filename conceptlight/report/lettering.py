"""Names in figures: fonts that have their letters, and cuts that make them fit."""

import unicodedata
from collections.abc import Iterable
from functools import cache

from matplotlib import font_manager, rcParams
from matplotlib.ft2font import FT2Font, LoadFlags

_DEFAULT = "DejaVu Sans"
_FOREIGN_WIDTH = 1.15  # The box that stands for a missing letter, which is wider than an ideograph.


def fonts_for(names: Iterable[str]) -> tuple[list[str], set[str]]:
    """matplotlib's font families followed by installed ones that fill their gaps, and the letters that none has."""
    families = list(rcParams["font.family"])
    missing = {each for name in names for each in _plain(name)}
    for family in families:
        missing -= _found(font_manager.findfont(font_manager.FontProperties(family=[family])), missing)
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda each: ("Sans" not in each.name, each.name)):
        is_usable = entry.style == "normal" and not any(word in entry.name for word in ("Last Resort", "Emoji"))
        if missing and is_usable and (found := _found(entry.fname, missing)):
            families.append(entry.name)
            missing -= found
    return families, missing


def fitted(name: str, ems: float) -> str:
    """`name` on one line of at most `ems` font sizes. It is cut in the middle, since long names often start alike.

    >>> fitted("Chevrolet Silverado 1500 Extended Cab 2012", 12)  # doctest: +ELLIPSIS
    'Chevrolet...…...Cab 2012'
    """
    name = _plain(name)
    if _taken(name, ems) < len(name):
        half = (ems - 1) / 2
        name = f"{name[: _taken(name, half)]}…{name[len(name) - _taken(name[::-1], half) :]}"
    # Or a name in Arabic or Hebrew would draw what follows it to its left.
    is_right_to_left = any(unicodedata.bidirectional(each) in ("R", "AL") for each in name)
    return name + "\N{LEFT-TO-RIGHT MARK}" * is_right_to_left


def wrapped(text: str, ems: float, most_lines: int) -> list[str]:
    """`text` broken after words where there are some. The last line is cut if it must be.

    >>> wrapped("red crown, black wing", 6, 3)
    ['red crown,', 'black wing']
    """
    text, lines = _plain(text), list[str]()
    while (end := _taken(text, ems)) < len(text) and len(lines) < most_lines - 1:
        after_word = text.rfind(" ", 0, end + 1) + 1
        end = after_word if after_word > end / 3 else end
        lines.append(text[:end].rstrip())
        text = text[end:]
    return [*lines, fitted(text, ems)]


def ems_of(text: str) -> float:
    return sum(map(_width, text))


def _plain(name: str) -> str:
    """Without line breaks and control characters. macOS stores an accent in a file name apart from its letter."""
    composed = unicodedata.normalize("NFC", name)
    return " ".join("".join(each if each.isprintable() else " " for each in composed).split())


def _taken(text: str, ems: float) -> int:
    """How many letters fit."""
    for count, each in enumerate(text):
        if (ems := ems - _width(each)) < 0:
            return count
    return len(text)


@cache
def _width(letter: str) -> float:
    font = _ruler()
    if not font.get_char_index(ord(letter)):
        return _FOREIGN_WIDTH
    return font.load_char(ord(letter), LoadFlags.NO_HINTING).linearHoriAdvance / 2**16 / 100


@cache
def _ruler() -> FT2Font:
    font = FT2Font(font_manager.findfont(_DEFAULT))
    font.set_size(100, 72)
    return font


def _found(path: str, letters: set[str]) -> set[str]:
    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):  # matplotlib's list of fonts outlives a font's removal.
        return set()
    return {each for each in letters if font.get_char_index(ord(each))}
