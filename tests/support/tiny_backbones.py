"""Small members of each family of backbones."""

import torch

from conceptlight.models.backbone import Backbone, BackboneSettings

SWIN = "swin_tiny_patch4_window7_224"
NARROW = {
    "resnet18": {"channels": [8, 12, 16, 24]},
    "resnet34": {"channels": [8, 12, 16, 24]},
    "resnet50": {"channels": [4, 4, 8, 8]},
    SWIN: {"embed_dim": 8, "depths": [2, 2, 1, 1], "num_heads": [1, 1, 2, 2]},
    "swinv2_tiny_window8_256": {"embed_dim": 8, "depths": [2, 1, 1, 1], "num_heads": [1, 1, 2, 2]},
    "convnext_tiny": {"dims": [8, 12, 16, 24], "depths": [1, 1, 2, 1], "ls_init_value": 0.5},
    "efficientnet_b0": {},
    "mambaout_femto": {"dims": [8, 16, 16, 24], "depths": [1, 1, 1, 1]},
}


def narrow(name, size=(64, 64), **settings):
    settings = {"pretrained": False, "options": NARROW.get(name, {}), **settings}
    return Backbone(BackboneSettings(name, **settings), size).eval()


def images(n=2, size=(64, 64)):
    return torch.randint(256, (n, 3, *size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def normalised(batch, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    return (batch / 255 - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


@torch.no_grad()
def as_if_trained(network, size=(64, 64)):
    """No layer stays at its initial 0 or 1, and batch statistics fit, so that a mix-up shows and no signal fades."""
    torch.manual_seed(1)
    for parameter in network.parameters():
        if parameter.squeeze().ndim == 1:
            parameter.add_(0.1 * torch.randn_like(parameter))
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    batch = images(4, size)
    network.train()(batch if isinstance(network, Backbone) else normalised(batch))
    return network.eval()
