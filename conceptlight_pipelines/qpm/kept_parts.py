"""A refit on parts: it keeps the earlier run's parts and features, less what is banned."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from conceptlight import qp
from conceptlight.arrays import Array
from conceptlight.encoders.base import ImageEncoder
from conceptlight.errors import InputError, some_of
from conceptlight.models.adapter import AdaptedEncoder
from conceptlight.parts.bans import Blindness
from conceptlight.parts.features import PartFeatures
from conceptlight.parts.finder import PartFinder
from conceptlight.parts.refitting import whitening
from conceptlight.qpm.stored import StoredQPM
from conceptlight.serving.wording import Concept
from conceptlight_pipelines.qpm.corrected import CorrectedQPM
from datamodules.catalog import Sample
from datamodules.synthetic.pasted import Lottery

log = logging.getLogger("conceptlight")

_PASTED = 48  # For each part with a ban.
_IN_VIEW = 3.0  # Patches.
_INCUMBENT, _FORBIDDEN = 1.0, -20.0  # Affinities run from -1 to 1.
_MOSTLY_KEPT = 0.75


@dataclass(frozen=True)
class Pooled:
    """Some training images' `rows`, with their CLS tokens, part `vectors` [n, G, D] and the parts' `areas` [n, G]."""

    rows: Tensor
    labels: Tensor
    cls: Tensor
    vectors: Tensor
    areas: Tensor


class KeptParts:
    """`trained` is the earlier `model`'s backbone."""

    def __init__(self, corrected: CorrectedQPM, model: StoredQPM, trained: PartFeatures) -> None:
        self.corrected, self.model, self.trained = corrected, model, trained

    @classmethod
    def of(cls, corrected: CorrectedQPM, encoder: ImageEncoder, count: int | None) -> "KeptParts | None":
        """None unless the earlier run had parts on the same encoder, and looked for as many."""
        if not (corrected.plan.earlier and (model := corrected.earlier)):
            return None
        backbone, settings = model.qpm.backbone, corrected.plan.earlier.state.settings
        if not (isinstance(backbone, AdaptedEncoder) and isinstance(backbone.adapter, PartFeatures)):
            return None
        is_same = (settings.get("encoder"), settings.get("parts.count")) == (encoder.weights_digest, count)
        return cls(corrected, model, backbone.adapter) if is_same else None

    def finder(self, grid: tuple[int, int]) -> PartFinder:
        own = self.trained.finder
        return PartFinder(own.mask, own.centres, own.n_parts, grid, own.avoids_rim)

    @cached_property
    def hidden(self) -> Tensor:
        """As in `Blindness`."""
        names = self.corrected.data.catalog.class_names
        hidden = torch.zeros(self.trained.shape.n_parts, len(names), dtype=torch.bool)
        for ban in self.corrected.standing.bans:
            hidden[ban.part, self.corrected.labels_of(ban)] = True
        hidden[(~hidden).sum(dim=1) < 2] = True  # To find the one class that is left would be to find the others.
        if bare := [name for name, is_bare in zip(names, hidden.all(dim=0).tolist(), strict=True) if is_bare]:
            raise InputError(f"{self.corrected.plan.source} leaves no part to tell {some_of(bare, 3)} by. Lift a ban.")
        return hidden

    def blindness(
        self,
        pooled: Pooled,
        gates_of: Callable[[list[int]], Tensor],
        vectors_of: Callable[[list[Sample]], Tensor],
        strength: float,
    ) -> Blindness | None:
        """
        Args:
            gates_of: [n, G, rows, columns] for rows of the training images.
            vectors_of: Encodes other images, and pools them. Every rank calls it, and so this.
        """
        if not self.hidden.any():
            return None
        data, labels = self.corrected.data, pooled.labels
        samples = data.catalog.of("train")
        lottery = Lottery([samples[row] for row in pooled.rows.tolist()])
        centre, projection = whitening(pooled.vectors, labels, self.hidden.shape[1], shrinkage=0.2)
        telling = torch.einsum("bgd,gde->bge", pooled.vectors - centre, projection).square().sum(dim=2)
        changes = [pooled.vectors[:0]]
        for part in self.hidden.any(dim=1).nonzero()[:, 0].tolist() if strength else ():
            areas, owners = pooled.areas[:, part], self.hidden[part]
            shows = (areas >= min(_IN_VIEW, areas.max().item() / 2)) & owners[labels]
            if not (donors := lottery.donors((telling[:, part] * shows).numpy(), _PASTED)):
                continue
            hosts = lottery.hosts(donors, owners.nonzero()[:, 0].tolist())
            places = gates_of(pooled.rows[donors].tolist())[:, part].numpy()
            moved = vectors_of(lottery.pasted(hosts, donors, places, data.height_and_width)) - pooled.vectors[hosts]
            moved[:, part] = 0  # Its own vector also loses the host's look, which is no banned evidence.
            changes.append(moved * math.sqrt(strength / len(moved)))
        return Blindness(self.hidden, torch.cat(changes))

    def fits(self, new: PartFeatures) -> bool:
        """Whether `new` can take over the trained layers."""
        is_same = replace(self.trained.shape, n_directions=0) == replace(new.shape, n_directions=0)
        return is_same and self.model.born is None

    @cached_property
    def incumbents(self) -> Array:
        """bool [F, C]: the earlier assignment, less what is banned."""
        labels = {name: label for label, name in enumerate(self.corrected.data.catalog.class_names)}
        found, selected = np.zeros((self.trained.n_features, len(labels)), bool), self.model.qpm.selected.numpy()
        for name, own in zip(self.model.class_names, self.model.concepts.assignment, strict=True):
            if name in labels:
                found[selected[own], labels[name]] = True
        return found & ~self.hidden[self.trained.part_of].numpy()

    def favoured(self, affinity: Array) -> Array:
        return affinity + _INCUMBENT * self.incumbents

    def allowed(self, affinity: Array, part_of: Array) -> Array:
        return np.where(self.hidden.numpy()[part_of], _FORBIDDEN, affinity)

    def require_allowed(self, solution: qp.Solution, part_of: Array) -> None:
        if (solution.assignment & self.hidden.numpy()[part_of[solution.selected]].T).any():
            raise InputError(
                f"{self.corrected.plan.source} bans so much that the classes cannot each have their own features. "
                "Lift a ban, or lower assign.n_per_class."
            )

    def as_before(self, head: Mapping[str, Tensor], temperature: float) -> dict[str, Tensor]:
        """The features that stay come first, in their old order and on the scale that they were trained to."""
        old = self.model.qpm
        places = {channel: place for place, channel in enumerate(old.selected.tolist())}
        was = torch.tensor([places.get(channel, len(places)) for channel in head["selected"].tolist()])
        order, stays = was.argsort(stable=True), was.sort().values[: int((was < len(places)).sum())]
        head = {name: each[..., order].clone() for name, each in head.items()}
        head["feature_mean"][: len(stays)] = old.feature_mean[stays]
        head["feature_std"][: len(stays)] = old.feature_std[stays] / temperature
        return head

    def named_owners(self, selected: Tensor) -> dict[int, Array]:
        """For each of the `selected` channels that had a named concept, bool [C, the concepts that it had]."""
        old, classes = self.model, np.array(self.corrected.data.catalog.class_names)
        names, by_channel = self.corrected.earlier_names.concepts, dict[int, list[Concept]]()
        for concept in old.concept_list():
            by_channel.setdefault(int(old.qpm.selected[concept.feature]), []).append(concept)
        return {
            feature: np.column_stack([np.isin(classes, np.take(old.class_names, each.classes)) for each in concepts])
            for feature, channel in enumerate(selected.tolist())
            if any(each.wording.tag in names for each in by_channel.get(channel, ()))
            for concepts in [by_channel[channel]]
        }

    def is_mostly_kept(self, head: Mapping[str, Tensor]) -> bool:
        assignment = head["assignment"].numpy()
        return (self.incumbents[head["selected"].numpy()].T & assignment).sum() >= _MOSTLY_KEPT * assignment.sum()
