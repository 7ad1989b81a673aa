"""Making the parts blind to banned evidence. `docs/background/methods.md` gives the reasons.

A token knows the whole image, so leaving a part out is not enough: the others have seen what it shows.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Blindness(NamedTuple):
    """For G parts and C classes.

    Attributes:
        hidden: bool [G, C]: the classes that a part may not tell from the others. A banned part has all.
        changes: [n, G, D], how the parts' vectors move when banned evidence is pasted onto another class's image.
    """

    hidden: Tensor
    changes: Tensor

    def rounding(self, part: int, whitening: Tensor) -> Tensor:
        """A part's whitening [D, D], if the changes were noise on top of the scatter within a class."""
        changes = self.changes[:, part] @ whitening
        _, lengths, axes = torch.linalg.svd(changes, full_matrices=False)
        return whitening - (whitening @ axes.T * (1 - (1 + lengths.square()).rsqrt())) @ axes

    def directions(self, part: int, means: Tensor) -> Tensor:
        """[d, D] along which the whitened class means [C, D] differ, with zeros for those that the part may not use.

        Along the rest, each hidden class has the mean of the other classes, so no linear function finds it there.
        """
        hidden, n_directions = self.hidden[part], min(len(means) - 1, means.shape[1])
        directions, n_left = means.new_zeros(n_directions, means.shape[1]), int((~hidden).sum()) - 1
        if n_left > 0:
            means = means - means[~hidden].mean(dim=0)
            banned = torch.linalg.qr(means[hidden].T).Q
            left = torch.linalg.svd(means - means @ banned @ banned.T, full_matrices=False).Vh
            n_left = min(n_left, means.shape[1] - banned.shape[1])
            directions[:n_left] = left[:n_left]
        return directions
