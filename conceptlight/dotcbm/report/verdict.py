"""Whether the concepts are seen or only recited, and whether their heatmaps can be trusted, in plain words."""

from collections.abc import Iterator, Mapping

from conceptlight.dotcbm.method import LABELLED_TABLE, TO_MARK
from conceptlight.report.pieces import Statement
from conceptlight.report.verdict import LARGE_LOSS, SMALL_CHANGE
from conceptlight.report.words import counted

# A probe on CLS, which can only recite, has about half of the first and an AUC of up to 0.57.
_FOLLOWS, _SEES_WITHIN_A_CLASS = 0.25, 0.6


def statements(metrics: Mapping[str, float], labelled_by: str | None = None) -> Iterator[Statement]:
    own = {key.removeprefix("dotcbm/"): value for key, value in metrics.items() if key.startswith("dotcbm/")}
    if labelled_by:
        detail = f"{labelled_by} decided which class has which concept, and no person has checked it."
        yield Statement("caution", "The concept table is model-labelled.", f"{detail} Read {LABELLED_TABLE}.")
    if "concept_accuracy" in own:
        yield _seen_or_recited(own)
        yield _agreement(own)
    if "places_unknown" in own:
        yield _places(own)
    yield from _pointing(own)


def _seen_or_recited(own: Mapping[str, float]) -> Statement:
    area, follows, details = own.get("within_class_auc"), own.get("transplant_follows"), []
    if area is not None:
        details.append(f"Within a class, they tell images with a concept from those without at an AUC of {area:.2f}.")
        details.append("Reciting gives 0.50.")
    if follows is not None:
        details.append(f"When another class's part is pasted on, {follows:.0%} of that part's concepts follow.")
        details.append("This cannot test concepts about the whole object.")
    if (stays := own.get("transplant_stays")) is not None:
        details.append(f"Of the concepts about distant parts, {stays:.0%} stay as they were.")
    remedy = "Label some images in concept_set.per_image, or mark their parts in data.keypoints."
    if area is None and follows is None:
        detail = f"The model may recognise the class and recite its row of the table. {remedy}"
        return Statement("note", "Nothing checks that the concepts are seen in the image.", detail)
    if area >= _SEES_WITHIN_A_CLASS if area is not None else (follows or 0) >= _FOLLOWS:
        return Statement("good", "The concepts follow the image, and not only its class.", " ".join(details))
    lead = "The concepts mostly recite the class's row, so they do not describe the image."
    return Statement("caution", lead, " ".join([*details, remedy]))


def _agreement(own: Mapping[str, float]) -> Statement:
    right, majority = own["concept_accuracy"], own["majority_concept_accuracy"]
    detail = f"Always the majority value gives {majority:.1%}"
    if (recited := own.get("recited_concept_accuracy")) is None:
        lead = f"They agree with the class's row of the table {right:.1%} of the time."
    else:
        lead = f"They agree with the images' own labels {right:.1%} of the time."
        detail += f", and the true class's row {recited:.1%}"
    detail += "."
    if (corrected := own.get("corrected_10_accuracy")) is not None:
        detail += f" With the most uncertain tenth corrected, class accuracy is {corrected:.1%}."
    if (control := own.get("random_table_accuracy")) is not None:
        detail += f" A random table of the same size gives a class accuracy of {control:.1%}"
        is_as_good = control > own.get("accuracy", 1) - 2 * SMALL_CHANGE
        detail += ", so accuracy does not show that the table is true." if is_as_good else "."
    return Statement("note" if right - majority > SMALL_CHANGE else "caution", lead, detail)


def _places(own: Mapping[str, float]) -> Statement:
    marked, named, unknown = (round(own[f"places_{kind}"]) for kind in ("marked", "from_names", "unknown"))
    known, lost = marked + named, round(own["concepts_about_a_part"]) - marked - named
    lead = f"The place is known for {known:,} of {counted(known + unknown, 'concept')}."
    details = [f"It is marked for {marked:,}."] * bool(marked) + [f"It comes from the name for {named:,}."] * bool(
        named
    )
    details += ["Where it is unknown, no heatmap is drawn."] * bool(unknown)
    if lost:
        details.append(
            f"For {counted(lost, 'concept')} about a part, three marked training images would find it: pass "
            f"--data.keypoints FILE (a grounded run on your own images suggests them in {TO_MARK}), or "
            "--keypoints.images 3 if the dataset has part labels."
        )
    if unknown > lost:
        details.append(f"The other {unknown - lost:,} name no part, unless concept_set.parts gives them one.")
    return Statement("note" if known else "caution", lead, " ".join(details))


def _pointing(own: Mapping[str, float]) -> Iterator[Statement]:
    if own.get("places_marked") == own.get("places_from_names") == 0:
        return
    pointing, baseline = own.get("shown_pointing", own.get("pointing")), own.get("prior_pointing")
    if pointing is None or baseline is None:
        yield Statement("note", "The heatmaps are unchecked.", "No test image has a concept's part marked.")
        return
    detail = (
        f"The peak is on the right part {pointing:.0%} of the time. A map that ignores the concept gets {baseline:.0%}."
    )
    if pointing - baseline > LARGE_LOSS and pointing >= 0.5:
        yield Statement("good" if pointing >= 0.8 else "note", "The heatmaps that are shown find their parts.", detail)
    else:
        yield Statement("caution", "The heatmaps often miss their parts.", f"{detail} Mark more images.")
