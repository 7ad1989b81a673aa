"""Why an image got its label: the terms of the logit, where each is seen, and what the runner-up lacks."""

import io
from collections.abc import Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from conceptlight.errors import InputError
from conceptlight.io.files import replacing
from conceptlight.report.typical import PRESENT, presence_of
from conceptlight.serving import wording
from conceptlight.serving.examples import Examples, small
from conceptlight.serving.familiarity import Familiarity
from conceptlight.serving.model_folder import StoredModel, Term
from conceptlight.serving.prediction_sets import Answer
from conceptlight.serving.reasons import Difference, Reason, Reasoning
from conceptlight.serving.tree import tree_of

_FORMATS = ("png", "pdf", "svg", "jpg")


@dataclass(frozen=True, eq=False)
class Explanation(Reasoning):
    """The reasoning for one image, which can be saved as a picture and shows itself in a notebook."""

    def to_dict(self) -> dict[str, Any]:
        """For JSON. Only the concepts that the class or the image has have their heatmap in it."""

        def described(reason: Reason) -> dict[str, Any]:
            is_shown = reason.is_own or reason.is_present
            heatmap = [[float(f"{value:.4g}") for value in row] for row in reason.heatmap] if is_shown else None
            files = {
                key: [{"file": str(each.file), "class_name": each.class_name} for each in vars(reason)[key]]
                for key in ("examples", "counterexamples")
            }
            place = reason.place and reason.place._asdict()
            return vars(reason) | {"place": place, "heatmap": heatmap, "is_present": reason.is_present} | files

        def compared(difference: Difference) -> dict[str, Any]:
            own = {key: value for key, value in vars(difference).items() if key != "concept"}
            keys = ("statement", "presence", "is_present", "model_labelled_by", "correlation")
            return own | {key: getattr(difference.concept, key) for key in keys}

        lists = {"concepts": [*map(described, self.concepts)], "differences": [*map(compared, self.differences)]}
        tree = {"hierarchy": self.hierarchy.to_dict() if self.hierarchy else None}
        return {key: value for key, value in vars(self).items() if key != "image"} | lists | tree

    def save(self, path: str | PathLike[str]) -> None:
        """As PNG, PDF, SVG or JPEG, by the name's ending."""
        if (kind := Path(path).suffix.lower().removeprefix(".").replace("jpeg", "jpg")) not in _FORMATS:
            raise InputError(f"{path}: the name must end in one of {', '.join(_FORMATS)}.")
        with replacing(Path(path).expanduser()) as temporary:
            temporary.write_bytes(self._drawn(kind))

    def _repr_png_(self) -> bytes:
        return self._drawn("png")

    def _drawn(self, kind: str) -> bytes:
        from conceptlight.serving.explanation_figure import drawing  # matplotlib is slow to import.

        file = io.BytesIO()
        with drawing(self) as sheet:
            sheet.save(file, kind)
        return file.getvalue()


def explain(
    model: StoredModel,
    examples: Examples,
    image: Image.Image,
    outputs: tuple[Tensor, Tensor, Tensor],
    *,
    answer: Answer,
    familiarity: Familiarity,
    versus: int | None,
    corrected: Collection[int],
    label_before: int | None,
) -> Explanation:
    """`outputs` are the image's features [K], maps and logits [C]."""
    (features, maps, logits), names = outputs, model.class_names
    label, second = logits.argsort(descending=True, stable=True)[:2].tolist()
    other = second if versus in (None, label) else versus
    assert other is not None
    ours, theirs = (_side(model, examples, features, maps, corrected, each) for each in (label, other))
    shown = model.display_names
    differences = _differences(ours, theirs)
    sentence = _sentence(shown[label], ours, shown[other], theirs, is_out=other not in answer.prediction_set)
    named = [*answer.probabilities, other, *([] if label_before is None else [label_before])]
    return Explanation(
        label=names[label],
        **answer.named(names),
        **familiarity._asdict(),
        model_labelled=model.model_labelled(label),
        sentence=sentence,
        display_names={names[each]: shown[each] for each in named},
        logit=logits[label].item(),
        bias=ours.bias,
        concepts=sorted(ours.reasons.values(), key=lambda each: -each.share),
        runner_up=names[other],
        runner_up_logit=logits[other].item(),
        runner_up_bias=theirs.bias,
        differences=list(differences.values()),
        label_before=None if label_before is None else names[label_before],
        image=small(image),
        hierarchy=tree_of(model, examples, outputs, answer.prediction_set),
    )


def sentence_about(model: StoredModel, features: Tensor, label: int, other: int) -> str:
    """An explanation's, from an image's features [K] alone."""
    maps = features.new_zeros(len(features), 0, 0)
    ours, theirs = (_side(model, None, features, maps, (), each) for each in (label, other))
    return _sentence(model.display_names[label], ours, model.display_names[other], theirs, is_out=True)


class _Side(NamedTuple):
    """One class's logit, by feature."""

    terms: dict[int, Term]
    bias: float
    owned: dict[int, list[wording.Concept]]
    reasons: dict[int, Reason]


def _sentence(label: str, ours: _Side, other: str, theirs: _Side, is_out: bool) -> str:
    differences, reasons = _differences(ours, theirs), sorted(ours.reasons.items(), key=lambda item: -item[1].share)
    present = [feature for feature, each in reasons if each.is_own and each.is_present]
    leading = {feature: each for feature, each in differences.items() if each.lead > 0}
    # Another concept of one of the label's own features is missing only because the label won, so it comes last.
    missing = [feature for feature, each in differences.items() if _is_missing(each)]
    return wording.sentence(
        label,
        [ours.owned[feature] for feature in present],
        other,
        [theirs.owned[each] for each in sorted(missing, key=ours.terms.__contains__)],
        [ours.owned[feature] for feature, each in leading.items() if feature in present and not each.of_runner_up],
        is_out,
    )


def _side(
    model: StoredModel, examples: Examples | None, features: Tensor, maps: Tensor, corrected: Collection[int], own: int
) -> _Side:
    heatmaps, presences = maps.numpy(force=True), presence_of(features.numpy(force=True), model.typical_values())
    terms, bias = model.terms(features, own)
    every, owned, reasons = dict[int, list[wording.Concept]](), {}, {}
    for concept in model.concept_list():
        every.setdefault(concept.feature, []).append(concept)
    for term in terms:
        feature = term.feature
        concepts = [each for each in every[feature] if own in each.classes or not term.is_own]
        # The image may have the feature, but as another of its concepts, and their name may be the same.
        rivals = {wording.phrase([each]) for each in every[feature] if own not in each.classes}
        is_other_kind = not term.is_active and presences[feature] >= PRESENT and wording.phrase(concepts) in rivals
        concepts = owned[feature] = [*map(wording.as_one_kind, concepts)] if is_other_kind else concepts
        classes = {each for concept in concepts for each in concept.classes}
        is_shown = term.is_own or presences[feature] >= PRESENT
        first = max((each.wording for each in concepts), key=lambda each: bool(each.model_labelled_by))
        reasons[feature] = Reason(
            name=term.name,
            value=term.value,
            share=term.share,
            is_own=term.is_own,
            is_corrected=feature in corrected,
            presence=float(presences[feature]) * term.is_active,
            phrase="this " * bool(is_other_kind) + wording.phrase(concepts),
            tag="/".join(each.wording.tag for each in concepts),
            part=first.part.number if first.part else None,
            model_labelled_by=first.model_labelled_by,
            correlation=first.correlation,
            place=first.place,
            heatmap=np.array(heatmaps[feature]),
            examples=examples.having(feature, classes) if examples and is_shown else [],
            counterexamples=examples.lacking(feature, classes) if examples and is_shown else [],
        )
    return _Side({term.feature: term for term in terms}, bias, owned, reasons)


def _is_missing(difference: Difference) -> bool:
    """Whether the image lacks a concept that only the runner-up has."""
    return difference.of_runner_up and not difference.of_label and not difference.concept.is_present


def _differences(ours: _Side, theirs: _Side) -> dict[int, Difference]:
    """By feature, those most in the label's favour first."""
    found = {}
    for feature in sorted(ours.terms.keys() | theirs.terms.keys()):
        first, second = ours.terms.get(feature), theirs.terms.get(feature)
        name, is_active = (first or theirs.terms[feature]).name, not second or second.is_active
        if second and not is_active:
            name = f"{first.name}, not {second.name}" if first else f"{second.name}, which is not seen"
        of_label, of_runner_up = bool(first and first.is_own and is_active), bool(second and second.is_own)
        concept = (theirs if of_runner_up or not first else ours).reasons[feature]
        shares = first.share if first else 0.0, second.share if second else 0.0
        found[feature] = Difference(name, *shares, of_label, of_runner_up, concept)
    return dict(sorted((item for item in found.items() if item[1].lead), key=lambda item: -item[1].lead))
