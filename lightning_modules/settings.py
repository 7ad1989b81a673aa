"""How one stage trains. The defaults are the recipe for CPUs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, TypeAlias

from conceptlight.errors import InputError, require_at_least, require_share
from conceptlight.settings import neutral

ImageSize: TypeAlias = int | Sequence[int]


@dataclass(frozen=True)
class OptimizerSettings:
    """One stage's optimiser.

    Args:
        epochs: Passes over the training images.
        min_steps: An epoch passes over few images as often as it takes to have this many steps.
        batch_size: Images a step in this stage, over all devices together. By default data.batch_size.
        optimizer: AdamW, SGD with momentum, or schedule-free AdamW, which ignores `schedule`.
        lr: The learning rate; with one cycle, its peak.
        momentum: Of SGD.
        weight_decay: On the weights.
        schedule: One cycle over the whole stage, or steps down.
        step_epochs: Epochs between two steps down.
        step_factor: What each step multiplies the rates by.
        warmup_epochs: Over so many epochs the rates first rise from 0. One cycle has a rise of its own instead.
    """

    key: ClassVar[str]
    least_epochs: ClassVar[int] = 1

    epochs: int = 8
    min_steps: int = 1
    optimizer: Literal["adamw", "sgd", "schedule_free"] = "adamw"
    lr: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 0.05
    schedule: Literal["one_cycle", "step"] = "one_cycle"
    step_epochs: int = 30
    step_factor: float = 0.4
    batch_size: int | None = None
    warmup_epochs: float = neutral(0.0)

    def __post_init__(self) -> None:
        require_at_least(self.least_epochs, self._named("epochs"))
        require_at_least(1, self._named("min_steps", "step_epochs"))
        require_at_least(0, self._named("lr", "weight_decay", "step_factor", "warmup_epochs"))
        require_at_least(2, self._named("batch_size"))
        require_share(self._named("momentum"), allow_zero=True)

    def rate_factor(self, epoch: int) -> float:
        """Under steps down."""
        return self.step_factor ** (epoch // self.step_epochs)

    def _named(self, *names: str) -> dict[str, float]:
        return {f"{self.key}.{name}": getattr(self, name) for name in names}


@dataclass(frozen=True)
class TrainingSettings(OptimizerSettings):
    """Training a backbone.

    Args:
        lr: The backbone's learning rate; with one cycle, its peak.
        dropout: On the features.
        diversity: The weight of the feature diversity loss.
        map_sparsity: The weight of the maps' mean magnitude, which clears them away from the object.
        feature_sparsity: The weight of the features' mean magnitude, as the last layer receives them.
        label_smoothing: The share of each target that is spread over all classes.
        temperature: Divides the logits, except in the loss. Under 1 it takes back the doubt that smoothing teaches.
    """

    dropout: float = 0.2
    diversity: float = 0.196
    map_sparsity: float = neutral(0.0)
    feature_sparsity: float = neutral(0.0)
    label_smoothing: float = neutral(0.0)
    temperature: float = neutral(1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self._named("diversity", "map_sparsity", "feature_sparsity"))
        require_share(self._named("dropout", "label_smoothing"), allow_zero=True)
        if not 0.01 <= self.temperature <= 100:
            raise InputError(
                f"{self.key}.temperature must be from 0.01 to 100, not {self.temperature}. 1 changes nothing."
            )


@dataclass(frozen=True)
class DenseSettings(TrainingSettings):
    """Training the dense model.

    Args:
        epochs: Passes over the training images. With 0, the pretrained classifier is the dense model.
        head_lr: The linear layer's learning rate.
        from_run: Take the dense model of this other run instead of training one.
    """

    key = "dense"
    least_epochs = 0

    head_lr: float = 5e-3
    from_run: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self._named("head_lr"))


@dataclass(frozen=True)
class FinetuneSettings(TrainingSettings):
    """Fine-tuning the backbone under the fixed assignment.

    Args:
        lr: The backbone's learning rate; with one cycle, its peak.
        dropout: On the features, before they are standardised.
        relu: A standardised feature under 0 counts as 0. That makes a CHiQPM, which has a hierarchy for each image.
        grounding: The weight of CHiQPM's loss for having the true class's features and no others. It needs `relu`.
        grounding_epochs: How many of the first epochs have that loss. By default all.
        rounds: With steps down, how many rounds of `step_epochs` come before them. After each, the rate falls by a
            tenth and the optimiser starts afresh.
    """

    key = "finetune"

    lr: float = 5e-4
    dropout: float = 0.1
    relu: bool = neutral(False)
    grounding: float = neutral(0.0)
    grounding_epochs: int | None = None
    rounds: int = neutral(0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self._named("grounding", "grounding_epochs", "rounds"))
        if self.grounding and not self.relu:
            raise InputError("finetune.grounding needs features of at least 0. Set finetune.relu to true.")
        if self.rounds and (self.schedule != "step" or self.optimizer == "schedule_free"):
            raise InputError('finetune.rounds needs finetune.schedule "step", with SGD or AdamW. Or set it to 0.')

    def rate_factor(self, epoch: int) -> float:
        step = epoch // self.step_epochs
        return 0.9 ** min(step, self.rounds) * self.step_factor ** max(step - self.rounds, 0)


@dataclass(frozen=True)
class ConceptsSettings(OptimizerSettings):
    """Training DOT-CBM's adapters on the concepts.

    Args:
        lr: The adapters' learning rate; with one cycle, its peak.
        activation_lr: The rate of each concept's scale and bias.
        concept_loss: The weight of the binary cross-entropy on the concepts.
        visual_orthogonality: The weight of the loss that keeps an image's patches apart.
        text_orthogonality: The weight of the loss that keeps the concepts apart.
        orthogonality: Both losses take squared cosines, or signed ones as the paper prints.
    """

    key = "concepts"

    epochs: int = 12
    lr: float = 4e-3
    weight_decay: float = 1e-5
    activation_lr: float = 0.05
    min_steps: int = 25
    concept_loss: float = 0.8
    visual_orthogonality: float = 0.15
    text_orthogonality: float = 0.1
    orthogonality: Literal["squared", "printed"] = "squared"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self._named("activation_lr", "concept_loss", "visual_orthogonality", "text_orthogonality"))


@dataclass(frozen=True)
class HeadSettings(OptimizerSettings):
    """Training the linear layer from concepts to classes."""

    key = "head"

    epochs: int = 4
    lr: float = 0.01
    weight_decay: float = 1e-5
    min_steps: int = 100


@dataclass(frozen=True)
class ProbeSettings(HeadSettings):
    """The black box on the frozen encoder's CLS token. Folds choose it on up to 20,000 training images. If there are
    more, it then trains on all of them, with these settings.
    """

    key = "probe"

    lr: float = 0.005
    min_steps: int = 200


def height_and_width(size: ImageSize) -> tuple[int, int]:
    height, width = (size, size) if isinstance(size, int) else size
    return height, width
