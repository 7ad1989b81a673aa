"""The settings of a QPM on discovered parts."""

from dataclasses import dataclass

from conceptlight.errors import InputError, require_at_least
from conceptlight.settings import neutral

MOST_PARTS = 32


@dataclass(frozen=True)
class PartsSettings:
    """Parts that are discovered in a frozen vision transformer's tokens. Each feature then reads one of them.

    Args:
        count: How many to look for. Those that say nothing of the class are dropped, and a sticker gets one more. By
            default there are no parts, and an adapter makes the features.
        features: How many the dense model has, over all parts.
        hidden: The width of the hidden layer that each part has. With 0 there is none.
        noise: The deviation of the noise on the whitened part vectors in training. By default 3, or more where a few
            classes lie far apart, and two thirds of that with a teacher.
        teacher: Train on mixes of each image with a rival class, labelled by their cosines with the classes' means.
            It has no effect with up to six classes.
        mask: True looks for parts on the object alone, and false in the whole image. By default, folds decide.
        shrinkage: Of the whitening, from 0 to 1. By default, folds decide.
        join_rate: Two concepts of a feature are joined if the model confuses their classes in more than this share of
            noisy part vectors. With 1, the concepts stay as MonoQPM found them.
        ban_strength: How far a refit makes the other parts blind to what a banned one shows. 0 only leaves it out.
    """

    count: int | None = None
    features: int = neutral(256)
    hidden: int = neutral(128)
    noise: float | None = None
    teacher: bool = neutral(False)
    mask: bool | None = None
    shrinkage: float | None = None
    join_rate: float = neutral(0.002)
    ban_strength: float = neutral(4.0)

    def __post_init__(self) -> None:
        require_at_least(1, {"parts.count": self.count, "parts.features": self.features})
        require_at_least(
            0, {"parts.hidden": self.hidden, "parts.noise": self.noise, "parts.ban_strength": self.ban_strength}
        )
        if (self.count or 0) > MOST_PARTS:
            raise InputError(f"parts.count must be at most {MOST_PARTS}, not {self.count}. Try 8.")
        for key, share in {"shrinkage": self.shrinkage or 0, "join_rate": self.join_rate}.items():
            if not 0 <= share <= 1:
                raise InputError(f"parts.{key} must be from 0 to 1, not {share}.")
