"""Where the model fails, and what its owner can do about it."""

from collections.abc import Iterator

import numpy as np

from conceptlight.report.confusions import commonest_mistakes
from conceptlight.report.findings import Findings
from conceptlight.report.pieces import Statement
from conceptlight.report.words import counted

_MOST_NAMED = 4
_FAILING = 0.5  # The recall under which a class is wrong more often than right.
_LARGE_SHARE, _FEWEST_OF_A_PAIR = 0.2, 3


def failures(findings: Findings) -> Iterator[Statement]:
    confusion, counts = findings.classes.confusion, findings.classes.counts
    if not (n_mistakes := int(confusion.sum() - confusion.trace())):
        yield Statement("good", "It gets every test image right.", "So the test images cannot show where it is weak.")
        return
    worst = _worst_first(findings)
    n_failing = int(np.sum(findings.classes.recall.value < _FAILING))
    named = "; ".join(
        f"{_name(findings, label)}, {confusion[label, label]} of {counts[label]} right"
        for label in worst[: min(max(n_failing, 2), _MOST_NAMED)]
    )
    verb = "is" if n_failing == 1 else "are"
    lead = f"{counted(n_failing, 'class')} {verb} wrong more often than right." if n_failing else "No class fails."
    link = f"class-{worst[0]}", "Go to the worst."
    yield Statement("caution" if n_failing else "note", lead, f"The weakest: {named}.", link)

    (first, second), count = _commonest_pair(findings)
    if count > 1:
        lead = f"It confuses {_name(findings, first)} and {_name(findings, second)} most."
        detail = f"They make {count} of its {counted(n_mistakes, 'mistake')}, which is {count / n_mistakes:.0%}."
        is_large = count >= max(_LARGE_SHARE * n_mistakes, _FEWEST_OF_A_PAIR)
        yield Statement("caution" if is_large else "note", lead, detail, (f"compare-{first}-{second}", "Compare them."))


def next_steps(findings: Findings) -> Iterator[Statement]:
    review, counts = findings.review, findings.training_counts
    if review.suspect_labels:
        lead = f"Check the labels of {counted(len(review.suspect_labels), 'training image')}, from the top."
        detail = "The other training images would give them to another class. Further down, most are only hard."
        yield Statement("note", lead, detail, ("suspect_labels", "See them."))
    if counts is not None and (worst := _worst_first(findings)):
        detail = f"It has {counted(int(counts[worst[0]]), 'training image')}. A refit encodes only the new ones."
        yield Statement("note", f"Add images of {_name(findings, worst[0])}.", detail)
    detail = "Run conceptlight inspect --run_dir RUN to name them, ban any that lies on the wrong thing, and refit."
    yield Statement("note", "Look at the concepts.", detail)


def _worst_first(findings: Findings) -> list[int]:
    """The classes with a mistake. Those that fail come first, and among equals those whose recall is surely low."""
    recall = findings.classes.recall
    order = np.lexsort((recall.high, recall.value >= _FAILING))
    return [label for label in order.tolist() if recall.value[label] < 1]


def _commonest_pair(findings: Findings) -> tuple[tuple[int, int], int]:
    both_ways = findings.classes.confusion + findings.classes.confusion.T
    (pair,) = commonest_mistakes(both_ways, 1)
    return pair, int(both_ways[pair])


def _name(findings: Findings, label: int) -> str:
    return f"“{findings.class_names[label]}”"
