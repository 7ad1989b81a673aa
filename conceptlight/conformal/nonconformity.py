"""Nonconformity scores (equation 3): the higher the score, the worse the class fits the image.

Sets and p-values depend only on the order of scores. So each score here is an increasing function of the paper's,
chosen so that it does not round to a constant when the softmax is confident.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from conceptlight.arrays import CPU, Array, ArrayOrTensor, check_shape, checked, device_of
from conceptlight.errors import InputError

# Fixed, since choosing them on the calibration images would void the guarantee.
_RAPS_PENALTY, _RAPS_FREE_RANKS, _SAPS_WEIGHT = 0.01, 2, 0.2

HIERARCHICAL = "hierarchical"
NO_HIERARCHY = "Only a CHiQPM has the score hierarchical. To train one, fit with --config folder_chiqpm.yaml."

T = TypeVar("T")


class Outputs(NamedTuple):
    """What a score sees of N images."""

    logits: ArrayOrTensor
    """[N, C]"""
    features: ArrayOrTensor
    """[N, K], which the logits were computed from. Where only logits are at hand, they stand here too."""


Score = Callable[[Outputs, Array], Array]
"""From some images' outputs and a uniform draw [N] for each, to the float64 score [N, C] of every class.

An image's scores must not depend on the other images, or the guarantee is lost.
"""


def _thr(logits: Tensor, noise: Tensor) -> Tensor:
    """-log p, where the paper has -p."""
    top, index = logits.max(dim=1, keepdim=True)
    others = (logits - top).exp().scatter(1, index, 0.0).sum(dim=1, keepdim=True)
    return top - logits + others.log1p()


def _aps(logits: Tensor, noise: Tensor) -> Tensor:
    """The mass of the likelier classes + noise x the class's own, less 1: the small remainder keeps its digits."""
    probabilities, mass_up_to = _mass_of_less_likely(logits, with_equals=True)
    return noise[:, None] * probabilities - mass_up_to


def _aps_plain(logits: Tensor, noise: Tensor) -> Tensor:
    """The mass of all classes that are at least as likely, less 1."""
    return -_mass_of_less_likely(logits, with_equals=False)[1]


def _raps(logits: Tensor, noise: Tensor) -> Tensor:
    """APS with a penalty for each rank beyond the first few, which keeps the long tail out (Angelopoulos et al.)."""
    return _aps(logits, noise) + _RAPS_PENALTY * (_ranks(logits) - _RAPS_FREE_RANKS).clamp_min(0)


def _saps(logits: Tensor, noise: Tensor) -> Tensor:
    """APS in which each class but the likeliest has one fixed mass, so that only its rank counts (Huang et al.)."""
    top, ranks, draws = logits.softmax(dim=1).amax(dim=1, keepdim=True), _ranks(logits), noise[:, None]
    return torch.where(ranks == 1, draws * top, top + _SAPS_WEIGHT * (ranks - 2 + draws))


def _ranks(logits: Tensor) -> Tensor:
    """From 1. Equal classes have the best of their ranks."""
    ascending = logits.sort(dim=1).values if logits.is_cuda else torch.from_numpy(np.sort(logits.numpy(), axis=1))
    return (logits.shape[1] + 1 - torch.searchsorted(ascending, logits, right=True)).double()


def _mass_of_less_likely(logits: Tensor, with_equals: bool) -> tuple[Tensor, Tensor]:
    probabilities = logits.softmax(dim=1)
    # On a CPU, NumPy's vectorised sort is several times as fast as torch's.
    order = probabilities.argsort(dim=1) if logits.is_cuda else torch.from_numpy(probabilities.numpy().argsort(axis=1))
    ascending = probabilities.gather(1, order)
    cumulative = torch.nn.functional.pad(ascending.cumsum(dim=1), (1, 0))
    mass = torch.empty_like(ascending).scatter_(1, order, cumulative[:, 1:] if with_equals else cumulative[:, :-1])
    tied = (ascending[:, 1:] == ascending[:, :-1]).any(dim=1)  # Equal classes must get one score.
    mass[tied] = cumulative[tied].gather(1, torch.searchsorted(ascending[tied], probabilities[tied], right=with_equals))
    return probabilities, mass


_SCORES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "thr": _thr,
    "aps": _aps,
    "raps": _raps,
    "saps": _saps,
    "aps_plain": _aps_plain,
}


def chosen(name: str, offered: Mapping[str, T]) -> T:
    if name not in offered:
        if name == HIERARCHICAL:
            raise InputError(NO_HIERARCHY)
        raise InputError(f"score must be one of {', '.join(offered)}, not {name!r}.")
    return offered[name]


def scores(logits: ArrayOrTensor, score: str = "aps", noise: ArrayOrTensor | None = None) -> Array:
    """The float64 score [N, C] of every class for every image. It is computed on the GPU if the logits are there.

    Args:
        logits: [N, C].
        score: "thr", "aps" (randomised, as in the published figures), "raps", "saps", or "aps_plain" (equation 3 as
            printed).
        noise: [N] uniform draws from [0, 1), one an image. "aps", "raps" and "saps" need them.
    """
    formula = chosen(score, _SCORES)
    if noise is None and score in ("aps", "raps", "saps"):
        raise InputError(f'The "{score}" score is randomised: pass noise, a uniform draw an image, or use "aps_plain".')
    if device_of(logits) != CPU:
        check_shape("logits", values := torch.as_tensor(logits).detach().double().contiguous(), (None, None))
        if not values.isfinite().all():
            raise InputError("logits holds NaN or infinite values.")
    else:
        values = torch.from_numpy(checked("logits", logits, (None, None)).astype(np.float64, order="C"))
    draws = np.zeros(len(values)) if noise is None else checked("noise", noise, (len(values),))
    return formula(values, values.new_tensor(draws.astype(np.float64))).numpy(force=True)


def _of_logits(name: str, outputs: Outputs, noise: Array) -> Array:
    return scores(outputs.logits, name, noise)


LOGIT_SCORES: dict[str, Score] = {name: partial(_of_logits, name) for name in _SCORES}
"""Those that every model has, since they read the logits alone."""
