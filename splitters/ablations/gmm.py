"""Table 5's GMM: the mixture from random starts."""

from dataclasses import dataclass

from sklearn.mixture import GaussianMixture

from conceptlight.arrays import Array
from conceptlight.errors import require_at_least
from splitters.clustering.mixture import Clusters, fitted, of_least_bic
from splitters.monoqpm import MonoQPMSplitter


@dataclass(frozen=True, kw_only=True)
class GMMSplitter(MonoQPMSplitter):
    """MonoQPM with k-means++ starts in place of the exact breaks, as the paper ran it on ImageNet.

    Args:
        starts: For each number of components. The likeliest result is kept.
    """

    starts: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, {"starts": self.starts})

    def _cluster(self, points: Array, most: int) -> Clusters:
        options = {"init_params": "k-means++", "n_init": self.starts, "random_state": self.seed}
        mixtures = [fitted(GaussianMixture(count, **options), points) for count in range(1, most + 1)]
        return of_least_bic(mixtures, points)
