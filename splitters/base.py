"""The interface of every splitter."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from conceptlight.arrays import ArrayOrTensor
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.study import Images, Training


class Splitter(ABC):
    """Splits the features of a trained QPM into concepts, from its training images."""

    name: str
    """The model's name in metrics, as in `monoqpm/accuracy`. By default the class's, in lower case, less "Splitter"."""

    reads_run_images = False
    """Whether `split_from_run` opens the images, so that the commands look for them before long work."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__.removesuffix("Splitter").lower()

    @abstractmethod
    def split(
        self,
        codes: ArrayOrTensor,
        layer_widths: ArrayOrTensor | Sequence[int],
        labels: ArrayOrTensor,
        features: ArrayOrTensor,
        assignment: ArrayOrTensor,
    ) -> ConceptSplit:
        """Find each feature's concepts and the classes that own them. The commands pass NumPy arrays.

        Args:
            codes: [N, sum(layer_widths)] activation codes (equation 15), on any one scale. The commands pass
                a mapped file, so take only the rows that you need.
            layer_widths: The width of each block of the codes, in execution order.
            labels: [N].
            features: [N, K], standardised, as the QPM sums them.
            assignment: bool [C, K].
        """

    def prefetch_weights(self) -> None:  # noqa: B027
        """Get any weights that it needs, so that their absence is told before long work."""

    def split_from_run(self, training: Training, images: Images) -> ConceptSplit:
        """What the commands call. A splitter that looks at something other than the codes takes it from here."""
        return self.split(training.codes, training.layer_widths, *training.answers)
