"""The loss that keeps DOT-CBM's patches and concepts apart, as a function of plain tensors."""

from torch import Tensor


def orthogonality_loss(vectors: Tensor, weights: Tensor, *, squared: bool = True) -> Tensor:
    """The sum over pairs i != j of weight i x weight j x their squared cosine, averaged over the batch.

    The paper's signed cosine, `squared=False`, is at its least for any set whose weighted mean is 0.

    Args:
        vectors: [B, n, E], each of length 1.
        weights: [B, n], summing to 1.
    """
    if squared:
        scaled = vectors * weights.sqrt()[:, :, None]
        # The n x n and the E x E Gram matrix have the same norm, so the smaller is formed.
        gram = scaled @ scaled.mT if scaled.shape[1] <= scaled.shape[2] else scaled.mT @ scaled
        all_pairs = gram.float().square().sum(dim=(1, 2))
    else:
        all_pairs = (vectors * weights[:, :, None]).sum(dim=1).square().sum(dim=1)
    return (all_pairs - weights.square().sum(dim=1)).mean()
