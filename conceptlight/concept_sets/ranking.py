"""Step 4: how much a concept is worth."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import entr

from conceptlight.arrays import Array, ArrayOrTensor, checked, to_numpy
from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.errors import InputError, first_line
from conceptlight.io.images import open_image, upright_rgb
from conceptlight.models.loading_errors import remedy_for
from conceptlight.progress import progress_bar

Scorer = Callable[[Sequence[Image.Image], Sequence[str]], ArrayOrTensor]
"""From B images and M concepts to their similarities, [B, M]."""

DEFAULT_SCORER = "ViT-L-14-quickgelu.openai"
IMAGES_A_SIDE = 30
_IMAGES_AT_ONCE = 32


def clip_scorer(name: str = DEFAULT_SCORER) -> Scorer:
    """The cosine of the embeddings of an open_clip model or a SigLIP. Its weights load now, or this fails."""
    from conceptlight.encoders.choice import similarity

    try:
        return similarity(name)
    except Exception as error:  # Two libraries, the hub client and its HTTP library share no base class.
        raise InputError(
            f"Cannot load the scorer {name!r}: {first_line(error)}\n{remedy_for(error, '--scorer')} "
            "To rank the concepts without images, pass --scorer none."
        ) from error


def mutual_information(
    images: Sequence[Any], concepts: Sequence[str], answers: ArrayOrTensor, scorer: Scorer, seed: int = 0
) -> Array:
    """Step 4: [M], in nats, between the scorer's similarity and the yes or no (supplement, equation 2).

    Each concept is judged on up to 30 random images with a yes and 30 with a no. With fewer than two of either, it
    gets 0. Only the images that are drawn are opened.

    Args:
        images: N paths or PIL images, of the training split only.
        answers: [N, M], the probability of yes for each image's caption or class. NaN is left out.
    """
    from sklearn.feature_selection import mutual_info_regression

    values, rng = checked_answers(answers, len(images), len(concepts)), np.random.default_rng(seed)
    drawn = {}
    for column, own in enumerate(values.T):
        sides = [rng.permutation(np.flatnonzero(side))[:IMAGES_A_SIDE] for side in (own >= PRESENT, own < PRESENT)]
        if min(map(len, sides)) >= 2:
            drawn[column] = np.concatenate(sides)
    needed = sorted({int(row) for rows in drawn.values() for row in rows})
    similarity = np.zeros(values.shape, np.float32)
    for start in progress_bar("scoring images", range(0, len(needed), _IMAGES_AT_ONCE), unit="batch"):
        batch = needed[start : start + _IMAGES_AT_ONCE]
        scored = scorer([opened(images[row]) for row in batch], concepts)
        similarity[batch] = checked("The scorer's output", scored, (len(batch), len(concepts)))
    scores = np.zeros(len(concepts))
    for column, rows in drawn.items():
        is_yes, own = values[rows, column, None] >= PRESENT, similarity[rows, column].astype(float)
        if np.ptp(own):  # Or the estimator would measure the noise with which it breaks ties.
            scores[column] = mutual_info_regression(is_yes, own, discrete_features=True, random_state=seed)[0]
    return scores


def division_scores(answers: ArrayOrTensor) -> Array:
    """Step 4 without images: [M], the nats that a concept tells about the class. An even division tells most.

    >>> division_scores(np.array([[1, 1], [0, 1]])).round(3).tolist()
    [0.693, 0.0]
    """
    values = checked_answers(answers, None, None)
    yes, no = (values >= PRESENT).sum(axis=0), (values < PRESENT).sum(axis=0)
    known = np.maximum(yes + no, 1)
    return (entr(yes / known) + entr(no / known)) * (known / len(values))


def checked_answers(answers: ArrayOrTensor, n_rows: int | None, n_concepts: int | None) -> Array:
    """Probabilities, with NaN for no answer."""
    values = to_numpy(answers, float)
    known = checked("answers", np.where(np.isnan(values), 0, values), (n_rows, n_concepts))
    if ((known < 0) | (known > 1)).any():
        raise InputError("answers must be from 0 to 1, or NaN where there is none.")
    return values


def opened(image: Any) -> Image.Image:
    if isinstance(image, str | os.PathLike):
        return open_image(image)
    return upright_rgb(image) if isinstance(image, Image.Image) else image.open()  # A dataset's picture.
