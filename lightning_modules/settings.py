"""How one stage trains. The defaults are the recipe for CPUs."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from conceptlight.errors import require_at_least, require_share


@dataclass(frozen=True)
class TrainingSettings:
    """One stage's training.

    Args:
        epochs: Passes over the training images.
        optimizer: AdamW, or SGD with momentum.
        lr: The backbone's learning rate; with one cycle, its peak.
        momentum: Of SGD.
        weight_decay: On every parameter.
        schedule: One cycle over the whole stage, or steps down.
        step_epochs: Epochs between two steps down.
        step_factor: What each step multiplies the rates by.
        dropout: On the features.
        diversity: The weight of the feature diversity loss.
    """

    key: ClassVar[str]

    epochs: int = 8
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 0.05
    schedule: Literal["one_cycle", "step"] = "one_cycle"
    step_epochs: int = 30
    step_factor: float = 0.4
    dropout: float = 0.2
    diversity: float = 0.196

    def __post_init__(self) -> None:
        require_at_least(1, self._named("epochs", "step_epochs"))
        require_at_least(0, self._named("lr", "weight_decay", "step_factor", "diversity"))
        require_share(self._named("momentum", "dropout"), allow_zero=True)

    def _named(self, *names: str) -> dict[str, float]:
        return {f"{self.key}.{name}": getattr(self, name) for name in names}


@dataclass(frozen=True)
class DenseSettings(TrainingSettings):
    """Training the dense model.

    Args:
        head_lr: The linear layer's learning rate.
    """

    key = "dense"

    head_lr: float = 5e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self._named("head_lr"))


@dataclass(frozen=True)
class FinetuneSettings(TrainingSettings):
    """Fine-tuning the backbone under the fixed assignment.

    Args:
        lr: The backbone's learning rate; with one cycle, its peak.
        dropout: On the features, before they are standardised.
    """

    key = "finetune"

    lr: float = 5e-4
    dropout: float = 0.1
