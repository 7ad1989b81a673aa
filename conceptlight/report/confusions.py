"""Which classes a model mixes up, and so which of many deserve a figure's room."""

import numpy as np

from conceptlight.arrays import Array, row_cosines
from conceptlight.report.findings import Findings


def commonest_mistakes(confusion: Array, most: int) -> list[tuple[int, int]]:
    """Pairs of a true class and what it was taken for, the most frequent first."""
    truth, predicted = np.nonzero(confusion * ~np.eye(len(confusion), dtype=bool))
    order = np.argsort(-confusion[truth, predicted], kind="stable")[:most]
    return list(zip(truth[order].tolist(), predicted[order].tolist(), strict=True))


def most_confused(confusion: Array, most: int) -> list[int]:
    """Classes from the commonest mistakes, each beside the one it is taken for. All classes if they are few enough."""
    if len(confusion) <= most:
        return list(range(len(confusion)))
    mistaken = [label for pair in commonest_mistakes(confusion + confusion.T, 4 * most) for label in pair]
    return list(dict.fromkeys([*mistaken, *range(most)]))[:most]


def hardest_pair(findings: Findings) -> tuple[int, int]:
    """The two classes most often taken for each other or, without a mistake, the two with the most alike concepts."""
    confusion = findings.classes.confusion
    if mistakes := commonest_mistakes(confusion + confusion.T, 1):
        return mistakes[0]
    table = findings.concepts_of_classes
    likeness = row_cosines(table.astype(np.float32)) - 2 * np.eye(len(table))
    return divmod(int(likeness.argmax()), len(table))
