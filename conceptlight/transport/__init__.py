"""Entropic optimal transport between an image's patches and a set of concepts, differentiable in the cost.

>>> import torch
>>> cost = torch.tensor([[[0.0, 1.0], [1.0, 0.0]]])
>>> result = sinkhorn(cost, patch_prior=torch.tensor([[0.75, 0.25]]), concept_prior=torch.tensor([0.5, 0.5]))
>>> (100 * result.plan).round().int().tolist()
[[[50, 25], [0, 25]]]
"""

from conceptlight.transport.solver import Transport, sinkhorn

__all__ = ["Transport", "sinkhorn"]
