"""Ways to split a QPM's features into concepts. They run on plain arrays, without Lightning or W&B."""

from conceptlight.concepts import ConceptSplit
from splitters.base import Splitter
from splitters.monoqpm import MonoQPMSplitter
from splitters.ward import WardSplitter

__all__ = ["ConceptSplit", "MonoQPMSplitter", "Splitter", "WardSplitter"]
