"""Keeping text from being run as a formula when a spreadsheet opens a CSV file."""

import re

_START = r"\s*[=+\-@]"


def no_formula(cell: str) -> str:
    """With an apostrophe before it if need be. A negative number, such as a setting's value, stays a number."""
    return f"'{cell}" if re.match(_START, cell) and not re.fullmatch(r"-[\d.]+", cell) else cell


def as_meant(cell: str) -> str:
    """Without that apostrophe.

    >>> as_meant(no_formula("+ve")), as_meant("'tis")
    ('+ve', "'tis")
    """
    return cell[1:] if re.match(f"'{_START}", cell) else cell
