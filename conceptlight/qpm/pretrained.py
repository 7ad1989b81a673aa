"""A pretrained classifier as the dense model, as in QPM's ImageNet experiments."""

from collections.abc import Sequence

import torch
from torch import nn

from conceptlight.errors import InputError
from conceptlight.models.backbone import Backbone, create_network
from conceptlight.models.weights import load_weights
from conceptlight.qpm.model import DenseModel


@torch.no_grad()
def adopt_classifier(model: DenseModel, rows: Sequence[int], n_listed: int) -> None:
    """Copy into `model.linear` these `rows` of the classifier that came with its backbone's weights.

    Args:
        n_listed: How many classes the whole dataset has, and so the classifier must have.
    """
    assert isinstance(model.backbone, Backbone)
    backbone, settings = model.backbone, model.backbone.settings
    if settings.class_path:
        raise _not_linear(settings.name)
    network = create_network(settings, backbone.image_size, 0 if settings.weights else None)
    if settings.weights:
        load_weights(network, settings.weights, with_classifier=True)
    classifier = network.eval().get_classifier()
    if not isinstance(classifier, nn.Linear | nn.Conv2d) or classifier.weight[0].numel() != backbone.n_features:
        raise _not_linear(settings.name)
    weight = classifier.weight.flatten(1)
    bias = torch.zeros(len(weight)) if classifier.bias is None else classifier.bias

    maps = torch.randn(2, backbone.n_features, 7, 7, generator=torch.Generator().manual_seed(0))
    ours = model.norm(maps.mean(dim=(2, 3))) @ weight.T + bias
    theirs = network.forward_head(maps.permute(0, 2, 3, 1) if backbone.is_nhwc else maps)
    if theirs.shape != ours.shape or not torch.allclose(theirs, ours, rtol=1e-3, atol=1e-4):
        raise _not_linear(settings.name)
    if len(weight) != n_listed:
        raise InputError(
            f"dense.epochs is 0, but the classifier of {settings.weights or settings.name} has {len(weight):,} classes "
            f"and the dataset has {n_listed:,}. Set dense.epochs to 1 or more, or use weights trained on this dataset."
        )
    model.linear.weight.copy_(weight[list(rows)])
    model.linear.bias.copy_(bias[list(rows)])


def _not_linear(name: str) -> InputError:
    return InputError(
        f"dense.epochs is 0, but {name!r} has no classifier that is one linear layer on the means of its last map. "
        "Set dense.epochs to 1 or more."
    )
