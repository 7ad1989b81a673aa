import os
import subprocess
import sys

import pytest
import timm
import torch
from torch import nn

from conceptlight import InputError
from conceptlight.encoders import linear_layers
from conceptlight.encoders.approximate import check_precision, computing_in, copy_in, usual_precision
from conceptlight.encoders.choice import ImageEncoderSettings, image_encoder
from conceptlight.encoders.linear_layers import Int8Linear, has_onednn
from conceptlight.encoders.streams import in_streams
from conceptlight.models.codes import recording_codes
from conceptlight.models.trace import record
from conceptlight.serving.traced import TracedEncoder
from tests.support.tiny_encoders import TIMM

CPU, GPU = torch.device("cpu"), torch.device("cuda")
NAME, WIDE = "vit_tiny_patch16_224", TIMM | {"embed_dim": 128, "depth": 1}
SIZE = (8, 8 * 127)  # As many tokens as channels, so that only the layer tells which are which.
IMAGES = torch.randint(256, (5, 3, *SIZE), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
needs_onednn = pytest.mark.skipif(not has_onednn(), reason="needs an x86 CPU")


@pytest.fixture(scope="module")
def encoder():
    return image_encoder(ImageEncoderSettings(NAME, False, WIDE), SIZE)


@needs_onednn
@pytest.mark.parametrize("by_onednn", [False, True])
def test_the_exact_encoder_is_timms_with_either_kernel_and_so_is_its_trace(encoder, monkeypatch, by_onednn):
    monkeypatch.setattr(linear_layers, "_onednn_beats_mkl", lambda: by_onednn)
    plain = timm.create_model(NAME, img_size=SIZE, num_classes=0, **WIDE).eval()
    plain.load_state_dict(encoder.network.state_dict())
    expected = plain.forward_features((IMAGES / 255 - 0.5) / 0.5)[:, 1:]
    torch.testing.assert_close(encoder(IMAGES).patches, expected, atol=2e-5, rtol=0)
    traced = TracedEncoder(encoder.blueprint, record(encoder, IMAGES[:3]) | {"width": 128})
    traced.load_state_dict(encoder.state_dict())
    torch.testing.assert_close(traced(IMAGES), encoder(IMAGES), atol=0, rtol=0)


@needs_onednn
@torch.no_grad()
def test_int8_is_the_product_of_the_rounded_values_and_no_token_changes_another():
    torch.manual_seed(0)
    layer, inputs = nn.Linear(128, 40), torch.randn(2, 9, 128) * torch.logspace(-3, 3, 9)[:, None]
    layer.weight[0], inputs[0, 4, 1:], inputs[1, 0] = 1, 50, 0  # The first two make the largest sums that there are.
    steps = layer.weight.abs().amax(dim=1, keepdim=True) / 63
    step = ((inputs.amax(dim=2) - inputs.amin(dim=2)) / 255).clamp_min(1e-20)[:, :, None]
    rounded = ((inputs / step).round() * step).double(), ((layer.weight / steps).round() * steps).double()
    expected, found = nn.functional.linear(*rounded, layer.bias.double()), Int8Linear(layer)(inputs)
    assert ((found - expected).norm(dim=2) < 1e-3 * expected.norm(dim=2)).all()
    torch.testing.assert_close(Int8Linear(layer)(inputs[1:, 3:4]), found[1:, 3:4])


@needs_onednn
@pytest.mark.slow
def test_int8_does_not_overflow_on_a_processor_without_vnni():
    test = f"{__file__}::{test_int8_is_the_product_of_the_rounded_values_and_no_token_changes_another.__name__}"
    subprocess.run([sys.executable, "-m", "pytest", test], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)


@pytest.mark.parametrize("precision", ["bf16", pytest.param("int8", marks=needs_onednn)])
def test_approximate_tokens_and_codes_are_close_and_the_encoder_stays_exact(encoder, precision):
    with recording_codes(encoder) as codes:
        exact = encoder(IMAGES[:1])
    with computing_in(precision, CPU), recording_codes(other := copy_in(precision, encoder)) as near_codes:
        near = other(IMAGES[:1])
    assert 1e-4 < (near.patches - exact.patches).norm() / exact.patches.norm() < 0.05
    assert [block.shape for block in near_codes] == [block.shape for block in codes] == [(1, 512)]
    assert (near_codes[0] - codes[0]).abs().mean() < 0.02
    torch.testing.assert_close(encoder(IMAGES[:1]), exact, atol=0, rtol=0)


def test_the_usual_precision_is_bf16_only_where_it_is_native_and_the_run_trains_in_it(encoder):
    found = [usual_precision(encoder, native, trains) for native in (True, False) for trains in (True, False)]
    assert found == ["bf16", "fp32", "fp32", "fp32"]


def test_int8_is_refused_on_a_gpu():
    with pytest.raises(InputError, match=r"encode\.precision"):
        check_precision("int8", GPU)


def test_streams_keep_the_order_and_each_batchs_own_codes_and_give_the_threads_back(encoder):
    def work(own, images):
        with recording_codes(own) as codes:
            return own(images).cls, *codes

    before, batches = torch.get_num_threads(), IMAGES.split(1) * 3
    torch.set_num_threads(2)
    try:
        found = list(in_streams(work, batches, encoder, CPU, "fp32"))
        assert set(in_streams(lambda *_: torch.get_num_threads(), range(4), encoder, CPU, "fp32")) == {1}
        with pytest.raises(ZeroDivisionError):
            list(in_streams(lambda _, number: 1 / number, range(20), encoder, CPU, "fp32"))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(found, [work(encoder, each) for each in batches], atol=1e-2, rtol=0)
