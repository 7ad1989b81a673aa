"""Fitting a model's prediction sets: a temperature for each score, the reach of a split, and clusters of classes.

It sees only `Unseen` answers. The thresholds come later and from other images, so coverage holds whatever is chosen.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from conceptlight.arrays import Array
from conceptlight.conformal.clusters import cluster_classes
from conceptlight.conformal.nonconformity import Outputs, Score
from conceptlight.conformal.tuning import ALPHAS, Tuning, Unseen, at_temperature
from conceptlight.folds import scored

Variant = tuple[Callable[[Tensor], Tensor], Mapping[str, Score]]
"""A model's way from features to logits, and its scores."""

_FACTORS = (1, 0.7, 1.4, 0.5, 2, 0.35, 2.8, 0.25, 0.125)  # Of the probabilities' temperature, the nearest first.
_NEARBY = (0.75, 0.875, 1, 1.125, 1.25)  # One alpha's threshold hangs on one image.
_REACHES = (0.25, 0.5, 1.0)
_LEAST_GAIN, _LEAST_MISTAKES, _PARTS = 0.02, 30, 4
_MOST_SCORES = 4_000_000


def fit_tuning(unseen: Unseen, scores: Mapping[str, Score], default: str, to_calibrate: Array) -> Tuning:
    """`to_calibrate` [C] is how many calibration images each class can expect."""
    unseen = _thinned(unseen)
    temperature = scored(unseen.logits.float(), unseen.labels)[1]
    temperatures = {name: _temperature(unseen, score, temperature) for name, score in scores.items()}
    table, labels = _table(unseen, at_temperature(scores[default], temperatures[default])), unseen.labels.numpy()
    clusters = cluster_classes(table[np.arange(len(labels)), labels], labels, to_calibrate)
    return Tuning(default, temperature, temperatures, clusters=clusters, n_images=len(labels))


def fit_reach(unseen: Unseen, at: Callable[[float], Variant], whole: Tuning) -> float:
    """How far a split clearly makes the default sets smaller. `at` gives the model at a reach.

    A split costs only where the top class is wrong, so it takes some mistakes to judge it. The sets must then be
    smaller on the whole, no larger at any alpha, and no larger in any quarter of the images.

    Args:
        whole: The unsplit model's.
    """
    unseen = _thinned(unseen)
    if (unseen.logits.argmax(dim=1) != unseen.labels).sum() < _LEAST_MISTAKES:
        return 0.0

    def sizes(reach: float) -> Array:
        """[1 + parts, alphas]"""
        assert unseen.features is not None
        head, scores = at(reach)
        table = _table(unseen._replace(logits=head(unseen.features)), whole.tempered(scores)[whole.score])
        parts = [slice(None), *(slice(start, None, _PARTS) for start in range(_PARTS))]
        return np.array([log_sizes(table[rows], unseen.labels.numpy()[rows]) for rows in parts])

    before, best, most = sizes(0), 0.0, _LEAST_GAIN
    for reach in _REACHES:
        gains = before - sizes(reach)
        if gains[0].mean() > most and gains[0].min() >= 0 and gains[1:].mean(axis=1).min() >= 0:
            best, most = reach, gains[0].mean()
    return best


def fit_split(unseen: Unseen, at: Callable[[float], Variant], whole: Tuning, to_calibrate: Array) -> Tuning:
    """Of a split model, with temperatures of its own."""
    assert unseen.features is not None
    head, scores = at(reach := fit_reach(unseen, at, whole))
    if not reach:
        return replace(whole, reach=0.0)
    own = fit_tuning(unseen._replace(logits=head(unseen.features)), scores, whole.score, to_calibrate)
    return replace(own, reach=reach)


def log_sizes(table: Array, labels: Array) -> Array:
    """For scores [N, C], at each of `ALPHAS`: the log of the mean size of sets that are never empty."""
    thresholds = np.quantile(table[np.arange(len(labels)), labels], 1 - np.outer(ALPHAS, _NEARBY))
    others = np.sort(np.partition(table, 0, axis=1)[:, 1:], axis=None)
    return np.log1p(np.searchsorted(others, thresholds, side="right") / len(labels)).mean(axis=1)


def _temperature(unseen: Unseen, score: Score, usual: float) -> float:
    """The one nearest to `usual` whose sets are as small as any, but for chance."""
    labels = unseen.labels.numpy()
    sizes = [log_sizes(_table(unseen, at_temperature(score, usual * each)), labels).mean() for each in _FACTORS]
    enough = min(sizes) + 0.25 / math.sqrt(len(labels))
    return usual * next(factor for factor, size in zip(_FACTORS, sizes, strict=True) if size <= enough)


def _table(unseen: Unseen, score: Score) -> Array:
    features = unseen.logits if unseen.features is None else unseen.features
    return score(Outputs(unseen.logits, features), np.random.default_rng(0).random(len(features)))


def _thinned(unseen: Unseen) -> Unseen:
    n_images, n_classes = unseen.logits.shape
    if n_images * n_classes <= _MOST_SCORES:
        return unseen
    rows = torch.linspace(0, n_images - 1, _MOST_SCORES // n_classes).long()
    return Unseen(unseen.logits[rows], unseen.labels[rows], None if unseen.features is None else unseen.features[rows])
