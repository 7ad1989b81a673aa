"""A feature reads one part, and its map shows that part."""

import pytest
import torch

from conceptlight.encoders.base import Tokens
from conceptlight.parts.features import PartFeatures
from tests.support.planted_parts import GRID, WIDTH, planted


@pytest.fixture(scope="module")
def data():
    return planted()


@pytest.fixture(scope="module")
def backbone(data):
    torch.manual_seed(0)
    return data.chosen(features=12, hidden=7).eval().requires_grad_(False)


def test_a_maps_mean_is_the_feature_that_training_saw(data, backbone):
    trained = backbone(backbone.vectors(data.tokens))
    torch.testing.assert_close(backbone(data.tokens).mean(dim=(2, 3)), trained[:, :, 0, 0])
    torch.testing.assert_close(backbone(data.tokens, torch.tensor([7, 2])), backbone(data.tokens)[:, [7, 2]])


def test_each_map_lies_on_one_planted_part(data, backbone):
    maps = backbone(data.tokens).flatten(2)
    on_each = torch.stack([(maps * (data.places == part)[:, None]).sum(dim=2) / maps.sum(dim=2) for part in range(4)])
    assert (on_each.mean(dim=1).amax(dim=0) > 0.95).all()


def test_a_feature_follows_no_other_parts_vector(data, backbone):
    vectors = backbone.vectors(data.tokens)
    changed = vectors.clone()
    changed[:, 1] += 1
    moves = (backbone(changed) != backbone(vectors)).flatten(2).any(dim=2).any(dim=0)
    assert moves.tolist() == (backbone.part_of == 1).tolist()


def test_an_image_does_not_depend_on_its_batch(data, backbone):
    alone = backbone(Tokens(*(field[3:4] for field in data.tokens)))
    torch.testing.assert_close(alone, backbone(data.tokens)[3:4], atol=1e-4, rtol=1e-4)


def test_noise_is_added_in_training_alone(data, backbone):
    vectors, copy = backbone.vectors(data.tokens), PartFeatures.blank(backbone.shape, WIDTH, GRID, noise=1.0)
    copy.load_state_dict(backbone.state_dict())
    assert not torch.equal(copy.train()(vectors), backbone(vectors))
    assert torch.equal(copy.eval()(vectors), backbone(vectors))
    assert torch.equal(copy(data.tokens), backbone(data.tokens))
