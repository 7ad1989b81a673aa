"""The adapter, and a frozen encoder's codes and mirror images in the cache."""

import numpy as np
import pytest
import torch

from conceptlight import InputError
from conceptlight.encoders.base import Tokens
from conceptlight.encoders.choice import ImageEncoderSettings, image_encoder
from conceptlight.models.adapter import Adapter, AdapterSettings, mean_token
from conceptlight.models.backbone import BackboneSettings
from conceptlight.models.codes import check_codes
from datamodules import ImageFolderDataModule
from datamodules.loaders.encoded import EncodedImages
from tests.support.helpers import write_class_folders
from tests.support.tiny_encoders import TIMM, write_hugging_face_vit, write_open_clip

GRID = (3, 4)


def tokens(seed=0):
    torch.manual_seed(seed)
    return Tokens(torch.randn(5, 6), torch.randn(5, 12, 6), torch.rand(5, 12), torch.rand(5, 12))


def test_tokens_are_centred_on_their_mean():
    patches = 3 + tokens().patches
    np.testing.assert_allclose(mean_token(patches.split(2)), patches.numpy().mean(axis=(0, 1)), rtol=1e-5)


@pytest.mark.parametrize("norm_maps", [False, True])
def test_each_place_of_a_map_depends_on_its_own_patch_alone(norm_maps):
    given, other = tokens(), tokens(1)
    adapter = Adapter(AdapterSettings([8], 20, norm_maps), 6, GRID).eval()
    patches = given.patches.clone()
    patches[2, 7] = other.patches[2, 7]
    differs = (adapter(other._replace(patches=patches)) != adapter(given)).any(dim=1)
    assert differs.nonzero().tolist() == [[2, 1, 3]]
    channels = torch.tensor([9, 2, 11])
    torch.testing.assert_close(adapter(given, channels), adapter(given)[:, channels])


def test_normalised_maps_fire_however_far_the_last_layer_has_sunk():
    adapter = Adapter(AdapterSettings([8], 20), 6, GRID)
    adapter.last.bias.detach().fill_(-100)
    assert (adapter(tokens()).amax(dim=(0, 2, 3)) > 0).all()


@pytest.mark.parametrize(
    ("name", "is_frozen"),
    [("facebook/dinov2-small", True), ("timm/vit_base_patch16_224.mae", True), ("ViT-B-32.openai", True)]
    + [(name, False) for name in ("resnet18.a1_in1k", "swin_tiny_patch4_window7_224")],
)
def test_the_name_tells_whether_a_backbone_stays_frozen(name, is_frozen):
    assert BackboneSettings(name).is_frozen == is_frozen


@pytest.mark.parametrize(("key", "value"), [("hidden", [8, 0]), ("width", 0)])
def test_a_bad_setting_is_named(key, value):
    with pytest.raises(InputError, match=f"adapter.{key} must"):
        AdapterSettings(**{key: value})


def encoded(folder, settings, cache=True, **options):
    root = write_class_folders(folder / "images", "ab", 14)
    images = ImageFolderDataModule(root=root, image_size=(16, 24), batch_size=20, seed=0)
    encoder = image_encoder(settings, (16, 24))
    options.setdefault("code_widths", check_codes(encoder, (16, 24), BackboneSettings()))
    data = EncodedImages(images, encoder, folder / "cache" if cache else None, torch.device("cpu"), **options)
    data.fill_cache()
    return data, next(iter(images.evaluation_loader("train")))[0]


TIMM_VIT = ImageEncoderSettings("vit_tiny_patch16_224", False, TIMM)


@pytest.mark.parametrize("kind", ["timm", "uncached", "dinov2", "clip", "open_clip"])
def test_codes_are_the_share_of_tokens_that_fire_in_each_mlp(kind, tmp_path):
    if kind in ("timm", "uncached"):
        settings = TIMM_VIT
    elif kind == "open_clip":
        settings = ImageEncoderSettings(write_open_clip(tmp_path / "encoder"), options={"force_quick_gelu": True})
    else:
        settings = ImageEncoderSettings(write_hugging_face_vit(tmp_path / "encoder", kind))
    data, images = encoded(tmp_path, settings, cache=kind != "uncached")
    found, expected = torch.cat(list(data.codes())), []
    for name, module in data.encoder.named_modules():
        if name.endswith(("mlp.fc1", "mlp.c_fc")):
            module.register_forward_hook(lambda _, __, output: expected.append((output > 0).float().mean(dim=1)))
    data.encoder(images[-10:])
    assert (len(found), len(expected)) == (20, 2)
    torch.testing.assert_close(found[-10:].float(), torch.cat(expected, dim=1), atol=1e-3, rtol=0)


def test_entries_without_codes_are_made_again_and_those_with_codes_serve_all(tmp_path):
    def shards():
        return len(list(tmp_path.glob("cache/*/*.safetensors")))

    encoded(tmp_path, TIMM_VIT, code_widths=())
    assert len(list(encoded(tmp_path, TIMM_VIT)[0].codes())) == 20
    assert shards() == 2
    min(tmp_path.glob("cache/*/*.safetensors"), key=lambda path: path.stat().st_size).unlink()
    encoded(tmp_path, TIMM_VIT, code_widths=())
    assert shards() == 1


def test_training_draws_an_image_or_its_mirror_image_and_evaluation_never_the_mirror_image(tmp_path):
    data, images = encoded(tmp_path, TIMM_VIT, mirror=True)
    plain, mirrored = (data.encoder(each).patches for each in (images, images.flip(3)))
    torch.testing.assert_close(next(iter(data.evaluation_loader("train")))[0].patches, plain, atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(next(iter(data.mirrored_loader()))[0].patches.float(), mirrored, atol=2e-3, rtol=2e-3)
    drawn, _ = next(iter(data.train_dataloader()))
    distances, rows = torch.cdist(drawn.patches.float().flatten(1), torch.cat([plain, mirrored]).flatten(1)).min(dim=1)
    assert distances.max() < 0.02
    assert sorted((rows % 20).tolist()) == list(range(20))
    assert 3 < (rows >= 20).sum() < 17
