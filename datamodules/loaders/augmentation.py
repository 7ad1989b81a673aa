"""Random changes to training images."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torchvision.transforms import v2

from conceptlight.errors import require_share


@dataclass(frozen=True)
class Augmentation:
    """Random changes to training images, made after resizing.

    Args:
        flip: Mirror half of the images.
        shift: Move the image by up to this share of its height and width, mirroring it into the gap.
        color_jitter: Vary brightness, contrast and saturation by up to this share.
        trivial_augment: Apply torchvision's TrivialAugmentWide.
    """

    flip: bool = True
    shift: float = 0.0625
    color_jitter: float = 0.0
    trivial_augment: bool = False

    def __post_init__(self) -> None:
        shares = {"data.augmentation.shift": self.shift, "data.augmentation.color_jitter": self.color_jitter}
        require_share(shares, allow_zero=True)

    @property
    def is_idle(self) -> bool:
        return not (self.flip or self.shift or self.color_jitter or self.trivial_augment)

    def transform(self, height: int, width: int) -> Callable[[Tensor], Tensor]:
        """A function of uint8 images [3, height, width] that draws on torch's global generator."""
        steps = [v2.Identity()]
        if self.shift:
            padding = (int(self.shift * width), int(self.shift * height))
            steps.append(v2.RandomCrop((height, width), padding=padding, padding_mode="reflect"))
        if self.flip:
            steps.append(v2.RandomHorizontalFlip())
        if self.color_jitter:
            steps.append(v2.ColorJitter(self.color_jitter, self.color_jitter, self.color_jitter))
        if self.trivial_augment:
            steps.append(v2.TrivialAugmentWide())
        return v2.Compose(steps)
