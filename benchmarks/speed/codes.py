"""Made-up activation codes with ResNet-50's blocks, in which groups of classes look alike."""

from collections.abc import Iterator

import numpy as np
import torch

from conceptlight.arrays import Array

RESNET_50 = [64] + [w * factor for w, n in ((64, 3), (128, 4), (256, 6), (512, 3)) for factor in (1, 1, 4) * n]

_FACTORS = 64
_AT_ONCE = 2000


def planted_codes(labels: Array, groups: Array, widths: list[int] = RESNET_50) -> Iterator[Array]:
    """float16 rows, a few at a time. `groups` [C] gives each class's concept.

    Most of the variance is noise, so the participation ratios are high. The last block's is the highest, which makes
    the splitter use nearly all the values: its dearest case.
    """
    generator, width = torch.Generator().manual_seed(0), sum(widths)
    unevenness = torch.full((width,), 0.5)
    unevenness[-widths[-1] :] = 0.3
    spread = 0.1 * (unevenness * torch.randn(width, generator=generator)).exp()
    factors = 0.002 * torch.randn(_FACTORS, width, generator=generator)
    centres = 0.3 + 0.015 * torch.randn(int(groups.max()) + 1, width, generator=generator)
    for own in np.split(labels, range(_AT_ONCE, len(labels), _AT_ONCE)):
        rows = torch.rand(len(own), width, generator=generator).mul_(spread).add_(centres[groups[own]])
        yield rows.addmm_(torch.randn(len(own), _FACTORS, generator=generator), factors).half().numpy()
