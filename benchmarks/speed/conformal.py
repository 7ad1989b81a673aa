"""Conformal evaluation at ImageNet's size: 50,000 images x 1,000 classes, of which 10,000 calibrate."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy.special import softmax

from benchmarks.speed.measuring import DEVICE, Row, measure, speed_up
from conceptlight import conformal
from conceptlight.arrays import Array

_IMAGES, _CALIBRATING, _CLASSES = 50_000, 10_000, 1000


def rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    logits, labels = 2 * rng.standard_normal((_IMAGES, _CLASSES), np.float32), rng.integers(_CLASSES, size=_IMAGES)
    logits[np.arange(_IMAGES), labels] += 8
    on_device, n = torch.as_tensor(logits, device=DEVICE), _CALIBRATING
    for score in ("thr", "aps"):
        ours = measure(partial(conformal.evaluate, on_device[:n], labels[:n], on_device[n:], labels[n:], score))
        theirs = measure(partial(_plain, logits, labels, score))
        found = ours.result.coverage, ours.result.set_size, ours.result.fuzziness
        same = "The same figures" if np.allclose(found, theirs.result, rtol=1e-6) else "OTHER FIGURES"
        what, against = (
            f"Conformal evaluation, 50,000 x 1,000, {score.upper()}",
            f"NumPy, in {theirs.peak / 1e9:.1f} GB",
        )
        yield Row(what, against, f"{speed_up(ours, theirs)}. {same}", ours.peak)


def _plain(logits: Array, labels: Array, score: str) -> tuple[float, float, float]:
    """Coverage, set size and fuzziness at alpha 0.1."""
    probabilities, n = softmax(logits.astype(np.float64), axis=1), _CALIBRATING
    scores = -probabilities
    if score == "aps":
        order = scores.argsort(axis=1)
        np.put_along_axis(scores, order, np.take_along_axis(probabilities, order, axis=1).cumsum(axis=1), axis=1)
        scores -= (1 - np.random.default_rng(0).random(len(labels)))[:, None] * probabilities
    calibration, scores = np.sort(scores[np.arange(n), labels[:n]]), scores[n:]
    sets, truth = scores <= calibration[math.ceil((n + 1) * 0.9) - 1], (np.arange(len(scores)), labels[n:])
    p_values = (n - np.searchsorted(calibration, scores) + 1) / (n + 1)
    return sets[truth].mean(), sets.sum(axis=1).mean(), (p_values.sum(axis=1) - p_values[truth]).mean()
