"""Tables for a terminal."""

from collections.abc import Sequence

from tabulate import simple_separated_format, tabulate

from conceptlight.io.text import printable


def text_table(rows: Sequence[Sequence[str]], gap: int = 1) -> str:
    """The first column is aligned left and the others right. Each cell stays the text that it is.

    >>> print(text_table([["class", "n"], ["007", "1e3"], ["True", "1,200"]]))
    class     n
    007     1e3
    True  1,200
    """
    return tabulate(
        [[printable(cell) for cell in row] for row in rows],
        tablefmt=simple_separated_format(" " * gap),
        stralign="right",
        colalign=["left"],
        disable_numparse=True,
        preserve_whitespace=True,
    )
