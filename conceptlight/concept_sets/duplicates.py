"""Step 3: one name for concepts that say the same."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from conceptlight.arrays import ArrayOrTensor, checked
from conceptlight.concept_sets.candidates import require_texts
from conceptlight.dotcbm.table_files import loosely
from conceptlight.errors import InputError

Embed = Callable[[Sequence[str]], ArrayOrTensor]


def merge_duplicates(concepts: Sequence[str], encoder: str | Embed | None = None, above: float = 0.9) -> dict[str, str]:
    """Step 3: for each concept, the one that stands for it. That is itself, or the nearest kept one before it.

    Args:
        encoder: A text encoder's name, by default MiniLM's, or a function from M texts to [M, T].
        above: The cosine above which two concepts are one. Those that `fit` takes for one name always are.
    """
    check_similarity(above)
    first: dict[str, str] = {}
    for concept in require_texts("concepts", concepts):
        first.setdefault(loosely(concept), concept)
    if not (names := list(first.values())):
        return {}
    embed = encoder if callable(encoder) else _named(encoder)
    vectors = checked("The text encoder's output", embed(names), (len(names), None), np.float64)
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    is_kept, stands_for = np.zeros(len(names), bool), {}
    for index, name in enumerate(names):
        cosines = np.where(is_kept[: index + 1], (vectors[: index + 1] @ vectors[index]).clip(max=1), -1)
        is_kept[index] = cosines.max() <= above
        stands_for[name] = name if is_kept[index] else names[cosines.argmax()]
    return {concept: stands_for[first[loosely(concept)]] for concept in concepts}


def check_similarity(above: float) -> None:
    if not 0 < above <= 1:
        raise InputError(f"duplicates_above is a cosine, so it must be above 0 and at most 1, not {above}.")


def _named(name: str | None) -> Embed:
    from conceptlight.encoders.choice import TextEncoderSettings, embed_legible

    return partial(embed_legible, TextEncoderSettings(name or TextEncoderSettings.name))
