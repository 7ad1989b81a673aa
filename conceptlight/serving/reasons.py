"""What an explanation says, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from PIL import Image

from conceptlight.arrays import Array
from conceptlight.report.typical import PRESENT
from conceptlight.serving.examples import Example
from conceptlight.serving.tree import Tree
from conceptlight.serving.wording import Place


@dataclass(frozen=True, eq=False)
class Reason:
    """One concept's part in a class's logit.

    Attributes:
        value: A QPM's standardised feature, or a DOT-CBM's activation.
        share: What it adds to the logit.
        is_own: Whether the class has the concept. A DOT-CBM also weighs those that it lacks.
        presence: From 0, as in a typical image that lacks the concept, to 1, as in one that has it.
        phrase: The name as a sentence has it, without what makes it unique.
        tag: What `concept_names.csv` calls a QPM's concept.
        part: The number of the part that it reads.
        model_labelled_by: The model that gave the name. `correlation` is its check, on images that did not give it.
        place: Of a DOT-CBM's concept.
        heatmap: [rows, columns], over the whole image. Unless it `has_a_place`, it need not lie on the concept's part.
        examples: Training images that have the concept. `counterexamples` lack it.
    """

    name: str
    value: float
    share: float
    is_own: bool
    is_corrected: bool
    presence: float
    phrase: str
    tag: str
    part: int | None
    model_labelled_by: str | None
    correlation: float | None
    place: Place | None
    heatmap: Array = field(repr=False)
    examples: Sequence[Example] = field(repr=False)
    counterexamples: Sequence[Example] = field(repr=False)

    @property
    def is_present(self) -> bool:
        return self.presence >= PRESENT

    @property
    def has_a_place(self) -> bool:
        return self.place is None or self.place.is_known

    @property
    def verb(self) -> str:
        return "has" if self.is_present else "lacks"

    @property
    def statement(self) -> str:
        """Of the image, such as "lacks red wing"."""
        return f"{self.verb} {self.phrase}" + " (model-labelled)" * bool(self.model_labelled_by)


@dataclass(frozen=True)
class Difference:
    """What one feature or concept adds to each of two classes.

    Attributes:
        concept: The runner-up's, if it has one here, and else the label's.
        of_label: Whether the label has that concept. `of_runner_up` says so of the runner-up.
    """

    name: str
    label_share: float
    runner_up_share: float
    of_label: bool
    of_runner_up: bool
    concept: Reason = field(repr=False, compare=False)

    @property
    def lead(self) -> float:
        return self.label_share - self.runner_up_share

    @property
    def statement(self) -> str:
        return self.concept.statement


@dataclass(frozen=True, eq=False)
class Reasoning:
    """Why one image got its label. The fields before `sentence` are those of `Prediction`.

    Attributes:
        sentence: The concepts that the image has, and why it is not of the runner-up.
        display_names: What people are shown for each class that is named here.
        logit: The label's: `bias` and the shares of `concepts`, which stand in falling order.
        differences: The terms in which the two logits differ, those most in the label's favour first.
        label_before: With corrections, the label without them.
        hierarchy: A CHiQPM's, around the label and the prediction set.
    """

    label: str
    prediction_set: list[str]
    probabilities: dict[str, float]
    p_values: dict[str, float]
    unfamiliar: bool | None
    unfamiliar_p_value: float | None
    unfamiliar_reason: str | None
    model_labelled: list[str]
    sentence: str
    display_names: dict[str, str] = field(repr=False)
    logit: float
    bias: float
    concepts: list[Reason] = field(repr=False)
    runner_up: str
    runner_up_logit: float
    runner_up_bias: float
    differences: list[Difference] = field(repr=False)
    label_before: str | None
    image: Image.Image = field(repr=False)
    hierarchy: Tree | None = field(default=None, repr=False)
