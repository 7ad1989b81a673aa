"""Which word names which discovered part. A part that no word fits keeps its number."""

from torch import Tensor
from torch.nn.functional import normalize

_LEAST_DEVIATIONS = 2.5
_NEAR_THE_BEST = 0.85


def words_of_parts(embeddings: Tensor, words: Tensor, decoys: Tensor) -> list[int | None]:
    """For each part, the row of its word. No word names two parts.

    A word fits a part if it stands out from the decoys there, and if no other word fits much better. A part whose best
    word goes to another part is left without one, because its second best is usually wrong.

    Args:
        embeddings: [N, G, T], of each part in some images.
        words: [W, T]
        decoys: [any, T], of words that are not expected to fit.
    """
    parts = normalize(embeddings.sum(dim=0), dim=1)
    # What all parts share is the object, and what all texts share is the prompt.
    parts, prompt = normalize(parts - parts.mean(dim=0), dim=1), decoys.mean(dim=0)
    spread = (parts @ (decoys - prompt).T).std(dim=1, keepdim=True)
    stands_out = parts @ (words - prompt).T > _LEAST_DEVIATIONS * spread.clamp_min(spread.median())
    fit = parts @ normalize(words - prompt, dim=1).T
    may_name = stands_out & (fit >= _NEAR_THE_BEST * fit.amax(dim=1, keepdim=True))
    found: list[int | None] = [None] * len(parts)
    for part, word in may_name.nonzero()[fit[may_name].argsort(descending=True, stable=True)].tolist():
        if found[part] is None and word not in found:
            found[part] = word
    return found
