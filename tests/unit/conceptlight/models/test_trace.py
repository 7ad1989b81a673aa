import json

import pytest
import torch
from torch import nn

from conceptlight.models.backbone import Backbone, BackboneSettings
from conceptlight.models.trace import Replay, UntraceableError, record

IMAGES = torch.randint(256, (8, 3, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
FAMILIES = ["resnet50", "convnext_atto", "efficientnet_b0", "mobilenetv3_small_050", "densenet121", "regnety_002"]


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images.float())


def replay_of(network, images=IMAGES):
    replay = Replay(json.loads(json.dumps(record(network, images[:3]))), owner := nn.Module())
    owner.load_state_dict(network.state_dict())
    return replay


@pytest.mark.parametrize("name", ["resnet10t", *(pytest.param(each, marks=pytest.mark.slow) for each in FAMILIES)])
def test_a_trace_gives_the_networks_very_numbers_for_other_images_and_batch_sizes(name):
    network = Backbone(BackboneSettings(name, pretrained=False), (64, 64)).eval()
    for parameter in network.parameters():  # A new residual branch ends in zeros, which would hide it.
        parameter.detach().add_(0.01)
    replay = replay_of(network)
    for images in (IMAGES[3:4], IMAGES[3:]):
        assert torch.equal(replay(images)[0], network(images))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.mean() > 100 else x,
        lambda x: x * float(x.mean().tolist()),
        lambda x: x * (len(x) + 1),
        lambda x: x / float(len(x)),
        lambda x: x + torch.rand_like(x),
    ],
    ids=["branch", "value", "size", "float size", "chance"],
)
def test_what_depends_on_the_images_or_on_chance_gets_no_trace(function):
    with pytest.raises(UntraceableError):
        record(Calling(function), IMAGES[:3])


def test_a_trace_can_name_no_operator_that_opens_a_file(tmp_path):
    steps = [["from_file.default", [str(tmp_path / "made"), True, 8], {}]]
    with pytest.raises(UntraceableError, match="from_file"):
        Replay({"weights": {}, "steps": steps, "outputs": [{"slot": 1}]}, nn.Module())(IMAGES)
    assert not (tmp_path / "made").exists()
