"""Ways to split a QPM's features into concepts. They run on plain arrays, without Lightning or W&B."""

from conceptlight.concepts import ConceptSplit
from conceptlight.models.authors_qpm import read_authors_qpm
from splitters.activations import ActivationSplitter
from splitters.base import Splitter
from splitters.dino import DinoSplitter
from splitters.external import split_qpm
from splitters.fixed_depth import FixedDepthSplitter
from splitters.fixed_variance import FixedVarianceSplitter
from splitters.gmm import GMMSplitter
from splitters.kmeans import KMeansSplitter
from splitters.monoqpm import MonoQPMSplitter
from splitters.several_directions import LDASplitter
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
