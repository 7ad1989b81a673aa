import pytest
import timm
import torch
from timm.layers import BatchNormAct2d, EvoNorm2dS0, GroupNormAct, LayerNorm2d, LayerNormAct2d, activations
from torch import nn
from torch.nn import functional

from conceptlight import InputError
from conceptlight.models.codes import check_codes, recording_codes
from tests.support.tiny_backbones import SWIN, as_if_trained, images, narrow

SIZE = (96, 128)


@pytest.fixture(autouse=True)
def _seed_and_no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def codes_of(network, batch):
    with recording_codes(network) as blocks:
        network(batch)
    return blocks


def assert_same(found, expected):
    assert [block.shape for block in found] == [block.shape for block in expected]
    torch.testing.assert_close(torch.cat(found, 1), torch.cat(expected, 1).half(), atol=1e-3, rtol=0)


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


@pytest.mark.parametrize(
    ("name", "is_source", "positions", "n_blocks"),
    [
        ("resnet50", lambda path, module: isinstance(module, nn.ReLU), (2, 3), 49),
        ("inception_v3", lambda path, module: isinstance(module, BatchNormAct2d), (2, 3), 94),
        (SWIN, lambda path, module: path.endswith("mlp.fc1"), (1,), 6),
        ("swinv2_tiny_window8_256", lambda path, module: path.endswith(".mlp.fc1"), (1,), 5),
        ("convnext_tiny", lambda path, module: path.endswith("mlp.fc1"), (1, 2), 5),
        ("efficientnet_b0", lambda path, module: isinstance(module, nn.SiLU), (2, 3), 49),
        (
            "mambaout_femto",
            lambda path, module: (path.endswith(".act") and "stages" in path) or path == "stem.act",
            None,
            5,
        ),
    ],
)
def test_codes_are_those_of_hooks_written_for_the_family(name, is_source, positions, n_blocks):
    backbone, batch, expected = as_if_trained(narrow(name, SIZE), SIZE), images(2, SIZE), []
    found = codes_of(backbone, batch)
    alone = codes_of(backbone, batch[1:])

    def record(module, inputs, output):
        expected.append((output > 0).float().mean(dim=positions or ((1, 2) if expected else (2, 3))))

    for path, module in backbone.network.named_modules():
        if is_source(path, module):
            module.register_forward_hook(record)
    backbone(batch)
    assert len(found) == n_blocks
    assert_same(found, expected)
    assert (torch.cat(alone, 1)[0] - torch.cat(found, 1)[1]).abs().mean() < 1e-3
    assert (torch.cat(found, 1)[0] - torch.cat(found, 1)[1]).abs().mean() > 5e-3


@pytest.mark.parametrize(
    "activation",
    [
        *map(Calls, [functional.relu, functional.relu_, functional.gelu, functional.silu, functional.relu6]),
        *map(Calls, [torch.relu, torch.Tensor.relu_, lambda values: functional.elu(input=values)]),
        *[nn.ReLU6(), nn.LeakyReLU(), nn.Hardswish(), nn.Mish()],
        *map(timm.layers.create_act_layer, ["quick_gelu", "hard_mish", "gelu_tanh"]),
        *[activations.Swish(), activations.HardSwish(), activations.Mish()],
        *[BatchNormAct2d(4), GroupNormAct(4, 2), LayerNormAct2d(4), EvoNorm2dS0(4, 2)],
    ],
)
def test_an_activation_gives_one_block_however_it_is_written(activation):
    network, values = nn.Sequential(nn.Conv2d(3, 4, 1), activation).eval(), torch.randn(2, 3, 4, 4)
    assert_same(codes_of(network, values), [(network(values) > 0).float().mean(dim=(2, 3))])


@pytest.mark.parametrize(
    "gate", [nn.Sigmoid(), nn.Hardsigmoid(), activations.HardSigmoid(), BatchNormAct2d(3, apply_act=False)]
)
def test_gates_and_bare_norms_give_none(gate):
    assert codes_of(gate, torch.randn(2, 3, 4, 4)) == []


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("layers", "positions"),
    [
        ([LayerNorm2d(4)], (2, 3)),
        ([Calls(lambda values: values.permute(0, 2, 3, 1))], (1, 2)),
        ([Calls(lambda values: values.permute(0, 2, 3, 1)), nn.Linear(4, 4)], (1, 2)),
        ([Calls(lambda values: values[:, :, 0].transpose(1, 2))], (1,)),
    ],
)
def test_channels_are_found_where_every_axis_is_as_long(layers, positions, memory_format):
    network = nn.Sequential(nn.Conv2d(4, 4, 1), *layers, nn.GELU())
    values = torch.randn(4, 4, 4, 4).contiguous(memory_format=memory_format)
    assert_same(codes_of(network, values), [(network(values) > 0).float().mean(dim=positions)])


def test_windows_count_towards_their_image():
    linear, values = nn.Linear(3, 5), torch.randn(2, 4, 6, 3)
    windows = Calls(lambda values: timm.models.swin_transformer.window_partition(values, (2, 2)).flatten(1, 2))
    expected = (linear(values) > 0).float().mean(dim=(1, 2))
    assert_same(codes_of(nn.Sequential(windows, linear, nn.GELU()), values), [expected])


def test_nothing_is_recorded_outside_the_network_or_after_its_error():
    network, values = nn.Sequential(nn.ReLU(), nn.Linear(3, 3)), torch.randn(1, 2, 4, 4)
    with recording_codes(network) as blocks:
        with pytest.raises(RuntimeError):
            network(values)
        values.relu()
    assert len(blocks) == 1


def test_a_network_with_no_codes_is_refused():
    sound, smooth = narrow("test_resnet"), narrow("resnet10t", options={"act_layer": "tanh"})
    assert check_codes(sound, sound.image_size, sound.settings)
    with pytest.raises(InputError, match="give no codes"):
        check_codes(smooth, smooth.image_size, smooth.settings)
