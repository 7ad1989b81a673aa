"""What an explanation says, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from PIL import Image

from conceptlight.arrays import Array
from conceptlight.serving.examples import Example


@dataclass(frozen=True, eq=False)
class Reason:
    """One concept's part in a class's logit.

    Attributes:
        value: A QPM's standardised feature, or a DOT-CBM's activation.
        share: What it adds to the logit.
        is_own: Whether the class has the concept. A DOT-CBM also weighs those that it lacks.
        heatmap: [rows, columns], over the whole image.
    """

    name: str
    value: float
    share: float
    is_own: bool
    is_corrected: bool
    heatmap: Array = field(repr=False)
    examples: Sequence[Example] = field(repr=False)


@dataclass(frozen=True)
class Difference:
    """What one feature or concept adds to each of two classes."""

    name: str
    label_share: float
    runner_up_share: float


@dataclass(frozen=True, eq=False)
class Reasoning:
    """Why one image got its label. The fields before `logit` are those of `Prediction`.

    Attributes:
        logit: The label's: `bias` and the shares of `concepts`, which stand in falling order.
        differences: The terms in which the two logits differ, those most in the label's favour first.
        label_before: With corrections, the label without them.
    """

    label: str
    prediction_set: list[str]
    probabilities: dict[str, float]
    p_values: dict[str, float]
    unfamiliar: bool | None
    unfamiliar_p_value: float | None
    unfamiliar_reason: str | None
    logit: float
    bias: float
    concepts: list[Reason] = field(repr=False)
    runner_up: str
    runner_up_logit: float
    runner_up_bias: float
    differences: list[Difference] = field(repr=False)
    label_before: str | None
    image: Image.Image = field(repr=False)
