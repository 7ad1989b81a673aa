"""Ways to split a QPM's features into concepts. They run on plain arrays, without Lightning or W&B."""

from conceptlight.qpm.authors_qpm import read_authors_qpm
from conceptlight.qpm.concepts import ConceptSplit
from splitters.ablations.activations import ActivationSplitter
from splitters.ablations.dino import DinoSplitter
from splitters.ablations.fixed_depth import FixedDepthSplitter
from splitters.ablations.fixed_variance import FixedVarianceSplitter
from splitters.ablations.gmm import GMMSplitter
from splitters.ablations.kmeans import KMeansSplitter
from splitters.ablations.several_directions import LDASplitter
from splitters.base import Splitter
from splitters.external import split_qpm
from splitters.monoqpm import MonoQPMSplitter
from splitters.ward import WardSplitter

__all__ = [
    "ActivationSplitter",
    "ConceptSplit",
    "DinoSplitter",
    "FixedDepthSplitter",
    "FixedVarianceSplitter",
    "GMMSplitter",
    "KMeansSplitter",
    "LDASplitter",
    "MonoQPMSplitter",
    "Splitter",
    "WardSplitter",
    "read_authors_qpm",
    "split_qpm",
]
