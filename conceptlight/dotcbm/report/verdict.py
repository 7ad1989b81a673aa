"""How well the concepts are recognised and placed, in plain words."""

from collections.abc import Iterator, Mapping

from conceptlight.report.pieces import Statement
from conceptlight.report.verdict import LARGE_LOSS, SMALL_CHANGE


def concepts(metrics: Mapping[str, float]) -> Iterator[Statement]:
    def own(key: str) -> float | None:
        return metrics.get(f"dotcbm/{key}")

    right, majority = own("concept_accuracy"), own("majority_concept_accuracy")
    if right is not None and majority is not None:
        detail = f"They agree with the table {right:.1%} of the time; always the majority value gives {majority:.1%}."
        if (corrected := own("corrected_10_accuracy")) is not None:
            detail += f" With the most uncertain tenth corrected, class accuracy is {corrected:.1%}."
        if right - majority > SMALL_CHANGE:
            yield Statement("good", "It recognises the concepts better than guessing.", detail)
        else:
            yield Statement("caution", "It recognises the concepts no better than guessing.", detail)
    pointing, baseline = own("pointing"), own("prior_pointing")
    if pointing is None or baseline is None:
        yield Statement("note", "The heatmaps are unchecked.", "No test image has a concept's part marked.")
        return
    detail = (
        f"The peak is on the right part {pointing:.0%} of the time. A map that ignores the concept gets {baseline:.0%}."
    )
    if pointing - baseline > LARGE_LOSS:
        yield Statement(
            "good" if pointing >= 0.5 else "note", "The heatmaps find parts better than the baseline.", detail
        )
    else:
        yield Statement("caution", "The heatmaps do not clearly beat the baseline.", detail)
