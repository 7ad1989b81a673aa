"""A QPM that was trained with other code."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, log_loss
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models.resnet import BasicBlock, Bottleneck

from conceptlight import InputError, conformal
from splitters import ActivationSplitter, MonoQPMSplitter, Splitter, WardSplitter, read_authors_qpm, split_qpm
from tests.support.authors_checkpoint import ASSIGNMENT, authors_logits, authors_state
from tests.support.helpers import CHECKOUT

SPLITS = ("train", "calibration", "test")


@pytest.fixture(scope="module")
def small_state():
    return authors_state()


@pytest.mark.parametrize(
    ("block", "depths", "reduced_strides"),
    [(BasicBlock, (2, 2, 2, 2), True), (Bottleneck, (1, 2, 3, 1), True), (BasicBlock, (1, 1, 1, 1), False)],
)
def test_the_authors_file_gives_their_logits(tmp_path, block, depths, reduced_strides):
    state, pixels = authors_state(block, depths), torch.randn(2, 3, 40, 40)
    torch.save(state, tmp_path / "qpm.pth")
    backbone, assignment = read_authors_qpm(tmp_path / "qpm.pth", reduced_strides=reduced_strides)
    with torch.no_grad():
        logits = backbone(pixels).mean(dim=(2, 3)) @ torch.from_numpy(assignment).float().T
    torch.testing.assert_close(logits, authors_logits(state, pixels, reduced_strides), atol=1e-4, rtol=1e-4)


@pytest.mark.usefixtures("in_an_empty_folder")
def test_the_docs_example_splits_the_authors_file(small_state):
    pixels = torch.randn(120, 3, 16, 16) + torch.randn(120, 3, 1, 1)
    features = authors_logits(small_state | {"linear.layer.weight": torch.eye(4)}, pixels)
    state = small_state | {"linear.mean": small_state["linear.mean"] + features.mean(dim=0) * small_state["linear.std"]}
    torch.save(state, "qpm_50_5_FinetunedModel.pth")
    logits = authors_logits(state, pixels)
    labels = logits.argmax(dim=1)
    labels[-10:] = (labels[-10:] + 1) % 6
    names = {
        f"{split}_loader": DataLoader(TensorDataset(pixels[start : start + 40], labels[start : start + 40]), 16)
        for split, start in zip(SPLITS, (0, 40, 80), strict=True)
    }
    page = (CHECKOUT / "docs/how-to/extend.md").read_text()
    exec(re.search(r"```python\n(from splitters import read_authors_qpm.*?)```", page, re.DOTALL)[1], names)
    metrics = names["result"].metrics
    assert metrics["qpm/accuracy"] == metrics["monoqpm/accuracy"] == 0.75
    assert metrics["qpm/nll"] == pytest.approx(functional.cross_entropy(logits[80:], labels[80:]).item(), rel=1e-3)
    assert np.array_equal(names["concepts"].assignment, ASSIGNMENT)


class _Touches:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.usefixtures("in_an_empty_folder")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"linear.selection": None, "linear.weight": torch.ones(6, 512)}, "dense model"),
        ({"linear.std": None}, "has no linear.std"),
        ({"linear.layer.weight": ASSIGNMENT * 0.7}, "Q-SENN"),
        ({"linear.layer.bias": torch.ones(6)}, "has a bias"),
        ({"linear.selection": torch.tensor([0, 1, 2, 512])}, "linear.selection must be whole numbers from 0 to 511"),
        ({"linear.mean": torch.ones(5)}, r"linear.mean must have shape \[4\]"),
        ({"layer3.0.conv1.weight": None}, "no layer3"),
        ({"layer2.0.bn2.bias": None}, "layer2.0.bn2.bias is missing"),
        ({"extra": _Touches()}, "could run code"),
    ],
)
def test_other_files_are_refused_by_name(small_state, changes, message):
    torch.save({key: value for key, value in (small_state | changes).items() if value is not None}, "other.pth")
    with pytest.raises(InputError, match=f"other.pth.*{message}"):
        read_authors_qpm("other.pth")
    assert not Path("ran").exists()


@pytest.fixture
def qpm():
    """`split_qpm`'s arguments. Channels 0 to 3 carry the features, and the others tell the class."""
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(10, 10, 1), nn.Dropout(0.5), nn.ReLU())
    with torch.no_grad():
        backbone[0].weight.copy_(torch.eye(10).view(10, 10, 1, 1))
        backbone[0].bias.zero_()
    selected, labels = torch.tensor([2, 0, 3, 1]), torch.arange(180) % 6
    signal = torch.cat([ASSIGNMENT[:, selected.argsort()], torch.eye(6)], dim=1)[labels] + 0.4 * torch.randn(180, 10)
    batches = {
        split: list(
            zip((signal[:, :, None, None] + torch.randn(180, 10, 4, 4)).split(50), labels.split(50), strict=True)
        )
        for split in SPLITS
    }
    head = {"selected": selected, "feature_mean": torch.rand(4) / 4, "feature_std": 0.4 + torch.rand(4) / 10}
    return {"backbone": backbone, "assignment": ASSIGNMENT, **head, **batches}


def plain_answers(qpm, split):
    images, labels = (torch.cat(column) for column in zip(*qpm[split], strict=True))
    features = (images.relu().mean(dim=(2, 3))[:, qpm["selected"]] - qpm["feature_mean"]) / qpm["feature_std"]
    return (images > 0).float().mean(dim=(2, 3)), labels, features


@pytest.mark.parametrize("pooled", [False, True])
def test_any_backbone_is_split_and_evaluated_as_by_hand(qpm, pooled):
    if pooled:
        qpm["backbone"].extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()])
    result = split_qpm(**qpm, splitters=[MonoQPMSplitter(), WardSplitter(np.eye(6))], alpha=0.2, seed=3)

    (codes, *training), (_, calibration_labels, calibration), (_, labels, test) = (
        plain_answers(qpm, s) for s in SPLITS
    )
    expected = MonoQPMSplitter().split(codes.half(), [10], *training, ASSIGNMENT)
    assert len(expected.concept_feature) > 4
    assert np.array_equal(result.splits["monoqpm"].concept_assignment, expected.concept_assignment)
    assert result.metrics["ward1/concepts_per_feature"] == 2
    for name, logits_of in {"qpm": lambda features: features @ ASSIGNMENT.T, "monoqpm": expected.logits}.items():
        logits = logits_of(test)
        sets = conformal.evaluate(logits_of(calibration), calibration_labels, logits, labels, alpha=0.2, seed=3)
        assert result.metrics[f"{name}/accuracy"] == pytest.approx(accuracy_score(labels, logits.argmax(dim=1)))
        assert result.metrics[f"{name}/nll"] == pytest.approx(log_loss(labels, logits.double().softmax(1)), rel=1e-4)
        assert result.metrics[f"{name}/aps_set_size"] == pytest.approx(sets.set_size)


def test_the_backbone_keeps_each_layers_mode(qpm):
    qpm["backbone"][1].eval()
    split_qpm(**qpm, splitters=[])
    assert [module.training for module in qpm["backbone"].modules()] == [True, True, False, True]


def test_classes_in_another_order_get_a_warning(qpm):
    with pytest.warns(UserWarning, match="order of the classes"):
        split_qpm(**qpm | {"assignment": ASSIGNMENT.roll(1, 0)}, splitters=[])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"assignment": ASSIGNMENT / 2}, "only 0 and 1"),
        ({"selected": None}, "gives 10 features, and assignment has 4"),
        ({"selected": np.array([0, 1, 2, 10])}, "selected must be whole numbers from 0 to 9"),
        ({"feature_std": torch.zeros(4)}, "feature_std must be positive"),
        ({"backbone": torch.relu}, "must be a torch.nn.Module"),
        ({"backbone": nn.Conv2d(10, 10, 1)}, "calls no activation"),
        ({"backbone": nn.Sequential(nn.Conv2d(10, 10, 1), nn.Flatten(2))}, r"gives shape \[50, 10, 16\]"),
        ({"test": []}, "test gives no image"),
        ({"test": TensorDataset(torch.ones(2, 10, 4, 4), torch.ones(2))}, "test must give batches"),
        ({"calibration": [(torch.ones(1, 10, 4, 4), torch.tensor([6]))]}, "labels of calibration .* 0 to 5"),
        (dict.fromkeys(["calibration", "test"], ()), "three sets"),
        ({"splitters": [Splitter]}, "instances of Splitter"),
        ({"splitters": [ActivationSplitter()]}, "reads a run's images"),
        ({"splitters": [MonoQPMSplitter(), MonoQPMSplitter(seed=1)]}, "'monoqpm' is taken"),
    ],
)
def test_bad_arguments_are_refused_by_name(qpm, changes, message):
    with pytest.raises(InputError, match=message):
        split_qpm(**qpm | changes)
