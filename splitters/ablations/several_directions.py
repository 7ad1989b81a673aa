"""Figure 12: cluster on more than one LDA direction."""

from dataclasses import dataclass

from conceptlight.arrays import Array
from conceptlight.errors import require_at_least
from splitters.ablations.gmm import GMMSplitter
from splitters.clustering.feature_codes import FeatureCodes
from splitters.clustering.projection import discriminants


@dataclass(frozen=True, kw_only=True)
class LDASplitter(GMMSplitter):
    """Exact breaks exist in one dimension only, so the mixtures start from k-means++.

    Args:
        components: The LDA directions to keep, where a feature has classes enough.
    """

    components: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, {"components": self.components})
        object.__setattr__(self, "name", f"lda{self.components}")

    def _project(self, codes: FeatureCodes, labels: Array, ratio: int) -> Array:
        return discriminants(codes, labels, ratio, self.components)
