"""Figure 11b: PCA keeps a fixed share of the variance, at a fixed depth."""

from dataclasses import dataclass

from conceptlight.arrays import Array
from conceptlight.errors import require_share
from splitters.ablations.fixed_depth import FixedDepthSplitter
from splitters.clustering.feature_codes import FeatureCodes
from splitters.clustering.projection import components_for, discriminants


@dataclass(frozen=True, kw_only=True)
class FixedVarianceSplitter(FixedDepthSplitter):
    """MonoQPM without the participation ratio.

    Args:
        variance: The share that the principal components must hold.
    """

    variance: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        require_share({"variance": self.variance})
        object.__setattr__(self, "name", f"variance{100 * self.variance:.0f}")

    def _project(self, codes: FeatureCodes, labels: Array, ratio: int) -> Array:
        return discriminants(codes, labels, components_for(codes, self.variance))
