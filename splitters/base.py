"""The interface of every splitter."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from conceptlight.arrays import ArrayOrTensor
from conceptlight.concepts import ConceptSplit


class Splitter(ABC):
    """Splits the features of a trained QPM into concepts, from its training images."""

    name: str
    """The model's name in metrics, as in `monoqpm/accuracy`."""

    @abstractmethod
    def split(
        self,
        codes: ArrayOrTensor,
        layer_widths: ArrayOrTensor | Sequence[int],
        labels: ArrayOrTensor,
        features: ArrayOrTensor,
        assignment: ArrayOrTensor,
        *,
        progress: bool = False,
    ) -> ConceptSplit:
        """Find each feature's concepts and the classes that own them.

        Args:
            codes: [N, sum(layer_widths)] activation codes (equation 15), on any one scale.
            layer_widths: The width of each block of the codes, in execution order.
            labels: [N].
            features: [N, K], standardised, as the QPM sums them.
            assignment: bool [C, K].
            progress: Show a progress bar.
        """
