import weakref

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

from conceptlight import InputError, inference
from conceptlight.io.images import Preprocessing, open_image
from conceptlight.models.backbone import Backbone, BackboneSettings
from conceptlight.models.codes import recording_codes
from conceptlight.qpm.losses import diversity_loss
from conceptlight.qpm.model import QPM, DenseModel


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def backbone(name="test_resnet", unstrided_stages=1):
    return Backbone(BackboneSettings(name, pretrained=False, unstrided_stages=unstrided_stages), (32, 32)).eval()


def images(n=2, side=32):
    return torch.randint(256, (n, 3, side, side), dtype=torch.uint8)


def test_diversity_loss_equals_its_description_written_out():
    maps, weights = torch.randn(3, 5, 4, 2), torch.randn(3, 5)
    total = 0
    for image, weight in zip(maps, weights, strict=True):
        largest_mean = max(channel.abs().mean() for channel in image)
        scaled = [
            channel.exp()
            / channel.exp().sum()
            * channel.abs().mean()
            / largest_mean
            * abs(w)
            / (weight**2).sum().sqrt()
            for channel, w in zip(image, weight, strict=True)
        ]
        total -= torch.stack(scaled).amax(dim=0).sum()
    torch.testing.assert_close(diversity_loss(maps, weights), total / 3)


def test_diversity_loss_survives_maps_that_are_all_zero():
    maps = torch.zeros(1, 3, 2, 2, requires_grad=True)
    diversity_loss(maps, torch.ones(1, 3)).backward()
    assert maps.grad.isfinite().all()


@pytest.mark.parametrize("name", ["resnet18", "resnet10t", "resnetblur18"])
@pytest.mark.parametrize(("unstrided_stages", "side"), [(0, 2), (1, 4), (2, 8)])
def test_each_unstrided_stage_doubles_the_maps(name, unstrided_stages, side):
    assert backbone(name, unstrided_stages)(images(1, 64)).shape == (1, 512, side, side)


def test_the_backbone_is_timms_network_on_normalised_pixels_in_channels_last():
    ours, batch = backbone("resnet18", 0), images()
    theirs = timm.create_model("resnet18", num_classes=0).eval()
    theirs.load_state_dict(ours.network.state_dict())
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    torch.testing.assert_close(ours(batch), theirs.forward_features((batch / 255 - mean) / std), atol=1e-4, rtol=1e-4)
    assert ours(images(2, 64)).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("name", "n_blocks", "width"), [("resnet18", 17, 3904), ("resnet50", 49, 22720)])
def test_code_widths_are_the_published_ones(name, n_blocks, width):
    network = backbone(name)
    with recording_codes(network) as blocks:
        network(images(1))
    assert (len(blocks), sum(block.shape[1] for block in blocks)) == (n_blocks, width)


def test_a_reused_in_place_activation_gives_a_block_for_each_call():
    relu, pixels = nn.ReLU(inplace=True), torch.tensor([[[[1.0, -1.0], [2.0, 3.0]]]])
    with recording_codes(relu) as blocks:
        relu(relu(pixels).sub_(2.5))
    relu(pixels)
    assert [block.item() for block in blocks] == [0.75, 0.25]


def test_a_qpm_logit_is_the_sum_of_its_classs_standardised_features():
    network, batch = backbone(), images()
    assignment, mean, std = torch.tensor([[1, 1, 0], [0, 1, 1]]), torch.rand(3), torch.rand(3) + 1
    qpm = QPM(network, torch.tensor([5, 2, 9]), assignment, mean, std, dropout=0.5).eval()
    features = (network(batch).mean(dim=(2, 3))[:, [5, 2, 9]] - mean) / std
    torch.testing.assert_close(qpm(batch).logits, features[:, :2] + features[:, 1:])
    assert all(name.startswith("backbone.") for name, _ in qpm.named_parameters())


def test_inference_is_fp32_in_eval_mode_whatever_surrounds_it():
    model, batch, labels = DenseModel(backbone(), 3, dropout=0.5), images(5), torch.arange(5) % 3
    expected = model.eval()(batch).logits
    with torch.autocast("cpu", dtype=torch.bfloat16):
        found = inference.predict(model.train(), zip(batch.split(2), labels.split(2), strict=True))
    torch.testing.assert_close(found.logits, expected)
    assert torch.equal(found.labels, labels)
    assert model.training


def test_inference_keeps_no_tensor_of_the_loaders():
    """Each tensor from a worker holds a file descriptor, and a long split would use them all up."""
    seen = []

    def batches():
        for _ in range(5):
            assert sum(label() is not None for label in seen) <= 1
            seen.append(weakref.ref(labels := torch.zeros(1, dtype=torch.long)))
            yield images(1), labels

    assert len(inference.predict(DenseModel(backbone(), 2), batches()).labels) == 5


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet81", "Did you mean"),
        ("resnet18.no_tag", "no_tag"),
    ],
)
def test_an_unusable_backbone_is_named(name, message):
    with pytest.raises(InputError, match=message):
        backbone(name)


def test_preprocessing_keeps_the_edges_of_a_wide_image():
    pixels = np.zeros((20, 200, 3), np.uint8)
    pixels[:, :20, 0] = pixels[:, -20:, 2] = 255
    result = Preprocessing(height=16, width=40)(Image.fromarray(pixels))
    assert result.shape == (3, 16, 40)
    assert (result[0, :, 0] == 255).all()
    assert (result[2, :, -1] == 255).all()


def test_images_open_as_a_viewer_shows_them(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    Image.new("L", (4, 2), 7).save(tmp_path / "turned.png", exif=exif)
    Image.new("RGBA", (1, 1), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((1, 1), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    assert np.array_equal(open_image(tmp_path / "turned.png"), np.full((4, 2, 3), 7))
    assert open_image(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)
    Image.fromarray(np.full((1, 1), 0x8000, np.int32)).save(tmp_path / "deep.pgm")
    Image.fromarray(np.full((1, 1), 0.502, np.float32)).save(tmp_path / "deep.tif")
    assert {open_image(path).getpixel((0, 0)) for path in tmp_path.glob("deep.*")} == {(128, 128, 128)}
