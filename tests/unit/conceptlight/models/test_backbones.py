import argparse
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from conceptlight import InputError
from conceptlight.qpm.model import QPM, DenseModel
from conceptlight.qpm.pretrained import adopt_classifier
from conceptlight_pipelines.launch.batch_norm import SyncBatchNormWithActivations
from tests.support.tiny_backbones import NARROW, SWIN, as_if_trained, images, narrow, normalised


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def timms(name, n_classes=5, size=(64, 64), **options):
    options |= {"img_size": size} if name == SWIN else {}
    return as_if_trained(timm.create_model(name, num_classes=n_classes, **NARROW.get(name, {}) | options), size)


def saved(content, path):
    torch.save(content, path)
    return path


def pretrained_dense(name, path, size=(64, 64), rows=range(5), n_listed=5, **settings):
    model = DenseModel(narrow(name, size, weights=path, unstrided_stages=0, **settings), len(rows)).eval()
    adopt_classifier(model, rows, n_listed)
    return model


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["resnet18", SWIN, "convnext_tiny", "efficientnet_b0"])
def test_the_pretrained_dense_model_is_timms_classifier_on_the_chosen_rows(name, tmp_path):
    size, theirs = (64, 96), timms(name, size=(64, 96))
    model = pretrained_dense(name, saved(theirs.state_dict(), tmp_path / "w.pt"), size, rows=[4, 1, 2])
    output = model(images(2, size))
    assert_close(output.logits, theirs(normalised(images(2, size)))[:, [4, 1, 2]])
    assert output.maps.shape == (2, theirs.num_features, 2, 3)


@pytest.mark.slow
def test_the_hubs_classifier_is_the_dense_model():
    model = DenseModel(narrow("resnet18.a1_in1k", pretrained=True, unstrided_stages=0), 2).eval()
    adopt_classifier(model, [7, 900], 1000)
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    assert_close(model(images()).logits, theirs(normalised(images()))[:, [7, 900]])


def test_a_classifier_that_cannot_be_the_dense_model_is_refused(tmp_path):
    path = saved(timms("resnet18").state_dict(), tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"5 classes.* 7"):
        pretrained_dense("resnet18", path, n_listed=7)
    with pytest.raises(InputError, match="one linear layer"):
        pretrained_dense("resnet18", path, options=NARROW["resnet18"] | {"global_pool": "max"})
    with pytest.raises(InputError, match="holds no classifier"):
        pretrained_dense("resnet18", saved(timms("resnet18", 0).state_dict(), path))
    with pytest.raises(InputError, match="one linear layer"):
        pretrained_dense("mobilenetv3_small_050", saved(timms("mobilenetv3_small_050").state_dict(), path))


@pytest.mark.parametrize("name", ["convnext_tiny", "mobilenetv3_small_050", "mambaout_femto", SWIN])
def test_every_parameter_that_ddp_waits_for_gets_a_gradient(name):
    backbone = narrow(name).train()
    for model in (DenseModel(backbone, 3), QPM(backbone, torch.arange(2), torch.eye(2), torch.zeros(2), torch.ones(2))):
        model.zero_grad()
        model(images()).logits.sum().backward()
        assert all(parameter.requires_grad == (parameter.grad is not None) for parameter in model.parameters())
    backbone.zero_grad()
    backbone.requires_grad_()
    backbone(images()).sum().backward()
    assert [each.grad is not None for each in backbone.parameters()] == [
        each.requires_grad for each in narrow(name).parameters()
    ]


def test_synchronised_batch_norm_keeps_its_activation():
    backbone, plugin = as_if_trained(narrow("efficientnet_b0")), SyncBatchNormWithActivations()
    expected, keys = backbone(images()), list(backbone.state_dict())
    synchronised = plugin.apply(backbone).eval()
    assert isinstance(synchronised.network.bn1, torch.nn.SyncBatchNorm)
    assert list(synchronised.state_dict()) == keys
    assert_close(synchronised(images()), expected)
    assert_close(plugin.revert(synchronised).eval()(images()), expected)


@pytest.mark.parametrize(
    ("name", "unstrided_stages", "side"),
    [
        ("resnet18", None, 8),
        (SWIN, None, 4),
        ("efficientnet_b0", None, 4),
        ("efficientnet_b0", 2, 16),
        ("convnext_tiny", None, 4),
        ("convnext_tiny", 1, 7),
    ],
)
def test_unstrided_stages_enlarge_the_maps_and_default_to_none_outside_resnets(name, unstrided_stages, side):
    assert narrow(name, (128, 128), unstrided_stages=unstrided_stages)(images(1, (128, 128))).shape[2:] == (side, side)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        (SWIN, {"unstrided_stages": 1}, "unstrided_stages.*Set it to 0"),
        ("inception_v3", {"unstrided_stages": 1, "size": (107, 107)}, "unstrided_stages.*Set it to 0"),
        ("inception_v3", {}, "64 x 64.*data.image_size.*299 x 299"),
        ("inception_v3", {"options": {"aux_logits": True}}, "backbone.options.aux_logits"),
        (SWIN, {"options": NARROW[SWIN] | {"img_size": 96}}, "64 x 64"),
        ("swin_tiny", {}, f"Did you mean '{SWIN}'"),
        ("mixer_s32_224", {"size": (224, 224)}, "feature map"),
    ],
)
def test_what_a_backbone_cannot_do_is_told(name, settings, message):
    with pytest.raises(InputError, match=message):
        narrow(name, **settings)


@pytest.mark.parametrize(
    "pack",
    [
        lambda state: {key: value for key, value in state.items() if not key.startswith("fc.")},
        lambda state: {key: value for key, value in state.items() if "num_batches" not in key},
        lambda state: {"epoch": 3, "state_dict": {f"module.{key}": value for key, value in state.items()}},
        lambda state: {"model": state, "args": argparse.Namespace(lr=0.1)},
        None,
    ],
)
def test_weights_load_as_people_save_them(pack, tmp_path):
    theirs, path = timms("resnet18"), tmp_path / "weights.bin"
    if pack:
        torch.save(pack(theirs.state_dict()), path)
    else:
        save_file(theirs.state_dict(), path)
    ours = narrow("resnet18", weights=path, unstrided_stages=0, pretrained=True)
    assert_close(ours(images()), theirs.forward_features(normalised(images())))


def small_torchvision(name):
    models = torchvision.models
    if name == SWIN:
        return models.SwinTransformer([4, 4], 8, [2, 2, 1, 1], [1, 1, 2, 2], [7, 7], num_classes=5)
    if name == "convnext_tiny":
        stages = [(8, 12, 1), (12, 16, 1), (16, 24, 2), (24, None, 1)]
        return models.ConvNeXt([models.convnext.CNBlockConfig(*stage) for stage in stages], 0, 0.5, 5)
    options = {"init_weights": False, "transform_input": True} if name == "inception_v3" else {}
    return models.get_model(name, num_classes=5, **options)


@pytest.mark.parametrize(
    ("name", "side"),
    [("resnet18", 64), ("inception_v3", 299), (SWIN, 224), ("convnext_tiny", 64), ("efficientnet_b0", 64)],
)
@torch.no_grad()
def test_torchvisions_weights_give_torchvisions_logits(name, side, tmp_path):
    size = (side, side)
    theirs = as_if_trained(small_torchvision(name), size)
    options = NARROW[name] if name in (SWIN, "convnext_tiny") else {}
    ours = pretrained_dense(name, saved(theirs.state_dict(), tmp_path / "w.pth"), size, options=options)
    assert_close(ours(images(1, size)).logits, theirs(normalised(images(1, size))))


def test_swins_weights_serve_for_smaller_windows(tmp_path):
    theirs = timms(SWIN, size=(224, 224))
    ours = narrow(SWIN, weights=saved(theirs.state_dict(), tmp_path / "w.pt"))
    assert torch.equal(ours.network.norm.weight, theirs.norm.weight)


class LeavesATrace:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_bad_file_of_weights_is_refused(tmp_path):
    state, path = timms("resnet18").state_dict(), tmp_path / "w.pt"

    def assert_refused(message, path=path):
        with pytest.raises(InputError, match=f"backbone.weights: .*{message}") as caught:
            narrow("resnet18", weights=path)
        assert len(str(caught.value)) < 500

    assert_refused("is not a file")
    assert_refused("is not a file", tmp_path)
    for write in (torch.save, save_file):
        write(state, path)
        for content in (path.read_bytes()[:-100], b"", b"<html>Not found</html>"):
            path.write_bytes(content)
            assert_refused("is damaged")
    for content, message in [
        ({"state_dict": state, "more": LeavesATrace(tmp_path / "trace")}, "could run code"),
        ([1, 2], "no named tensors"),
        (timms("resnet34").state_dict(), "layer1.2.conv1.weight has no place"),
        (timms("resnet18", channels=[8, 12, 16, 32]).state_dict(), r"\[32, 16,.* not \[24, 16,"),
        (timms("convnext_tiny").state_dict(), "conv1.weight is missing"),
        ({key: value for key, value in state.items() if key != "bn1.running_var"}, "bn1.running_var is missing"),
        (state | {"bn1.bias": state["bn1.bias"] / 0}, "not finite in bn1.bias"),
    ]:
        torch.save(content, path)
        assert_refused(message)
    assert not (tmp_path / "trace").exists()


@pytest.mark.parametrize(
    "given", [{"pixel_mean": [124, 116, 104]}, {"pixel_mean": [0.5]}, {"pixel_std": [0.2, 0, 0.2]}]
)
def test_pixel_statistics_that_cannot_be_are_refused(given):
    with pytest.raises(InputError, match=f"backbone.{next(iter(given))}"):
        narrow("resnet10t", (32, 32), **given)
