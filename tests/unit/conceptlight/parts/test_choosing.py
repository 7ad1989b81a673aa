"""The parts that are found are those that were planted."""

import pytest
import torch
from sklearn.metrics import adjusted_rand_score

from tests.support.planted_parts import BACKGROUND, N_PARTS, planted


def found_places(backbone, data):
    gates = backbone.finder(data.tokens.patches)
    return torch.where(gates.amax(dim=1) > 0.5, gates.argmax(dim=1), BACKGROUND)


@pytest.mark.parametrize("seed", range(3))
def test_the_object_and_its_parts_are_found_in_new_images_too(seed):
    backbone, new = planted(seed=seed).chosen(seed), planted(seed=seed + 10)
    found = found_places(backbone, new)
    assert ((found == BACKGROUND) == (new.places == BACKGROUND)).float().mean() > 0.97
    assert adjusted_rand_score(new.places.flatten(), found.flatten()) > 0.95


def test_a_part_that_says_nothing_of_the_class_is_not_read():
    data = planted(mute=[2])
    backbone = data.chosen()
    shares = backbone.finder.pooled(data.tokens.patches)[1]
    on_each = torch.stack([(shares * (data.places == part)[:, None]).sum(dim=2).mean(dim=0) for part in range(N_PARTS)])
    assert on_each[2].max() < 0.05
    assert (on_each[[0, 1, 3]].amax(dim=1) > 0.9).all()


def test_with_no_object_every_patch_counts():
    data = planted(has_object=False)
    assert data.chosen().finder(data.tokens.patches).sum(dim=1).min() > 0.99
    assert data.chosen(mask=True).finder(data.tokens.patches).sum(dim=1).min() < 0.5


def test_unshrunk_part_vectors_scatter_evenly_within_the_classes_along_one_direction_less_than_there_are_classes():
    data = planted(n_each=30)
    vectors = data.chosen(shrinkage=0.0).vectors(data.tokens)
    assert vectors.shape == (150, N_PARTS, 4)
    means = torch.stack([vectors[data.labels == label].mean(dim=0) for label in range(5)])
    residuals = (vectors - means[data.labels]).transpose(0, 1)
    torch.testing.assert_close(residuals.mT @ residuals / 150, torch.eye(4).expand(N_PARTS, 4, 4), atol=0.02, rtol=0)


@pytest.mark.parametrize(("n_classes", "n_each", "count"), [(2, 1, 4), (2, 3, 32), (3, 2, 1)])
def test_very_few_images_give_finite_vectors(n_classes, n_each, count):
    data = planted(n_classes, n_each)
    assert data.chosen(count=count).vectors(data.tokens).isfinite().all()


def test_blank_images_give_finite_maps():
    data = planted()
    data.tokens.patches.fill_(1.0)
    assert data.chosen()(data.tokens).isfinite().all()
