"""PCA and LDA of more images than memory holds, from their scatter matrix: width x width, however many they are."""

import torch
from torch import Tensor

from conceptlight.arrays import Array
from splitters.clustering.feature_codes import FeatureCodes

_WIDEST_DECOMPOSED = 4096
_POWER_STEPS = 10
_COLUMNS_AT_ONCE = 1024
_ROUNDING = 1e-6  # Of float32, relative to the largest value.


def class_means(codes: FeatureCodes, index: Array) -> tuple[Tensor, Tensor]:
    """float64 [classes, width] and the classes' sizes, for `index` [n] from 0 to classes - 1."""
    classes = torch.as_tensor(index, device=codes.device)
    sizes = classes.bincount().double()
    sums = sizes.new_zeros(len(sizes), codes.width)
    for places, chunk in codes.chunks():
        sums.index_add_(0, classes[places], chunk.double())
    return sums / sizes[:, None], sizes


def scatter_about(mean: Tensor, codes: FeatureCodes) -> Tensor:
    """float32 [width, width]. Only one triangle is multiplied out, which halves the work."""
    scatter = torch.zeros(codes.width, codes.width, dtype=torch.float32, device=codes.device)
    bands = [(start, start + _COLUMNS_AT_ONCE) for start in range(0, codes.width, _COLUMNS_AT_ONCE)]
    for _, chunk in codes.chunks():
        centred = chunk.float().sub_(mean.float())
        for start, end in bands:
            scatter[start:end, start:].addmm_(centred[:, start:end].T, centred[:, start:])
    for start, end in bands:
        scatter[end:, start:end] = scatter[start:end, end:].T
    return scatter


def streamed_discriminants(codes: FeatureCodes, index: Array, n_components: int, n_directions: int) -> Array:
    """What scikit-learn's LDA gives on the principal components, up to sign, in three passes over the codes."""
    means, sizes = class_means(codes, index)
    mean = sizes @ means / sizes.sum()
    squares, axes = _strongest(scatter_about(mean, codes), n_components)
    axes = axes / squares.sqrt()  # Along these, the total scatter is the identity.
    between = (sizes.sqrt()[:, None] * (means - mean)) @ axes
    _, roots, turns = torch.linalg.svd(between, full_matrices=False)
    # The rest of the scatter lies within the classes, and LDA gives that a variance of 1.
    within = (1 - roots**2).clamp_min(_ROUNDING) / len(codes)
    directions = axes @ (turns.T / within.sqrt())[:, roots > _ROUNDING][:, :n_directions]
    return torch.cat([chunk.double().sub_(mean) @ directions for _, chunk in codes.chunks()]).numpy(force=True)


def _strongest(scatter: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest eigenvalues and their vectors, in float64.

    A full decomposition of 20,000 columns takes an hour on a few cores. So a wide matrix is first cut down to a quarter
    more directions than are wanted, by seeded subspace iteration. Where the spectrum is flat at the cut, the weakest
    of them are then only close to the exact ones.
    """
    n_tried = count + max(count // 4, 32)
    if len(scatter) <= max(_WIDEST_DECOMPOSED, n_tried):
        squares, axes = torch.linalg.eigh(scatter.double())
    else:
        basis = torch.randn(len(scatter), n_tried, generator=torch.Generator().manual_seed(0)).to(scatter)
        for _ in range(_POWER_STEPS):
            basis = torch.linalg.qr(scatter @ basis).Q
        squares, turns = torch.linalg.eigh(basis.double().T @ (scatter @ basis).double())
        axes = basis.double() @ turns
    kept = (squares > _ROUNDING * squares[-1]).nonzero()[-count:, 0]
    return squares[kept], axes[:, kept]
