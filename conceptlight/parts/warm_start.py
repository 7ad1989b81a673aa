"""Taking a trained QPM's features over into a refit, so that its concepts stay the ones that their owner knows."""

import copy

import torch
from torch import Tensor

from conceptlight.parts.features import PartFeatures


def carried_over(trained: PartFeatures, new: PartFeatures, vectors: Tensor) -> PartFeatures:
    """A copy of `new` with the `trained` layers. The first is fitted to do on the new whitening what it did on the old.

    Args:
        vectors: [N, G, D] of the training images, not whitened.
    """
    first = "hidden.0" if trained.shape.hidden else "last"
    layers = {name: each.detach() for name, each in trained.named_parameters()}
    inputs, old = (each.whitened(vectors).transpose(0, 1).double() for each in (new, trained))
    targets = old @ layers[f"{first}.weight"].double() + layers[f"{first}.bias"]
    centre, mean = inputs.mean(dim=1, keepdim=True), targets.mean(dim=1, keepdim=True)
    inputs, ridge = inputs - centre, 1e-3 * len(vectors) * torch.eye(inputs.shape[2])
    weight = torch.linalg.solve(inputs.mT @ inputs + ridge, inputs.mT @ (targets - mean))
    layers |= {f"{first}.weight": weight.float(), f"{first}.bias": (mean - centre @ weight).float()}
    (carried := copy.deepcopy(new)).load_state_dict(layers, strict=False)
    return carried
