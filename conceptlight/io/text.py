"""Users' text, on its way into a name, a terminal, a spreadsheet or a file's name."""

import re
import unicodedata

_FORMULA_START = r"'*\s*[=+\-@]"  # With apostrophes too, or `as_meant` would take off the name's own.


def tidy_name(name: str) -> str:
    """With its accents composed, which macOS stores apart, and with bytes that are not UTF-8 spelt out."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def printable(text: str) -> str:
    r"""With line breaks, a terminal's control codes and bytes that are not UTF-8 spelt out.

    >>> print(printable("a\nb"))
    a\nb
    """
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def no_formula(text: str) -> str:
    """A spreadsheet would run such a cell. A negative number, such as a setting's value, stays a number."""
    return f"'{text}" if re.match(_FORMULA_START, text) and not re.fullmatch(r"-[\d.]+", text) else text


def as_meant(cell: str) -> str:
    """Without the apostrophe that `no_formula` adds.

    >>> as_meant(no_formula("+ve")), as_meant("'tis")
    ('+ve', "'tis")
    """
    return cell[1:] if re.match(f"'{_FORMULA_START}", cell) else cell


def file_stem(text: str) -> str:
    """
    >>> file_stem("../a b<c>"), file_stem("...")
    ('a_b_c', 'image')
    """
    return re.sub(r"[^\w-]+", "_", text).strip("_-")[:60] or "image"
