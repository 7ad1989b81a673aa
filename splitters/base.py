"""The interface of every splitter."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from conceptlight.arrays import Array, ArrayOrTensor, to_numpy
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

    def split_by_part(
        self, codes: Array, layer_widths: Array, labels: Array, features: ArrayOrTensor, assignment: Array, parts: Array
    ) -> ConceptSplit:
        """For a QPM on parts. Each feature is split by the codes under its own part, so `split` runs for each part.

        Args:
            codes: [N, G x sum(layer_widths)], part after part.
            parts: [K], each feature's.
        """
        splits = {
            part: self.split(codes_of_part(codes, layer_widths, part), layer_widths, labels, features, assignment)
            for part in np.unique(parts).tolist()
        }
        own = [splits[part] for part in parts.tolist()]
        owners = [each.concept_assignment[:, each.concept_feature == feature] for feature, each in enumerate(own)]
        left_whole = {
            feature: each.left_whole[feature] for feature, each in enumerate(own) if feature in each.left_whole
        }
        return ConceptSplit.of_owners(owners, to_numpy(features), left_whole)

    def prefetch_weights(self) -> None:  # noqa: B027
        """Get any weights that it needs, so that their absence is told before long work."""

    def split_from_run(self, training: Training, images: Images) -> ConceptSplit:
        """What the commands call. A splitter that looks at something other than the codes takes it from here."""
        given = training.codes, training.layer_widths, *training.answers
        return (
            self.split(*given) if training.feature_parts is None else self.split_by_part(*given, training.feature_parts)
        )


def codes_of_part(codes: Array, layer_widths: Array, part: int) -> Array:
    width = int(np.sum(layer_widths))
    return codes[:, part * width : (part + 1) * width]
