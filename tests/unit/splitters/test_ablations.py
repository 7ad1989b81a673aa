"""The splitters of table 5 and of figures 11 and 12."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import cosine_similarity

import splitters
from conceptlight import InputError
from conceptlight.encoders.base import Tokens
from conceptlight.qpm.feature_views import FeatureEmbeddings, ViewSettings, _embed
from splitters.clustering import projection
from splitters.clustering.feature_codes import FeatureCodes
from tests.support.planted_concepts import concepts_of_first_feature, planted


@pytest.mark.parametrize(
    "splitter",
    [
        splitters.KMeansSplitter(),
        splitters.GMMSplitter(starts=2),
        splitters.FixedDepthSplitter(depth=1),
        splitters.FixedVarianceSplitter(),
        splitters.LDASplitter(components=2, starts=2),
    ],
    ids=lambda splitter: splitter.name,
)
def test_each_finds_planted_concepts(splitter):
    split = splitter.split(**planted([0, 1, 2, 0, 1, 2]))
    assert concepts_of_first_feature(split) == {(0, 3), (1, 4), (2, 5)}


def test_the_groups_of_k_means_are_scikit_learns():
    detail = splitters.KMeansSplitter().split(**planted([0, 1, 2, 0, 1, 2])).details[0]
    theirs = KMeans(len(detail.means), n_init=10, random_state=0).fit_predict(detail.values[:, None])
    assert adjusted_rand_score(theirs, detail.probabilities.argmax(axis=1)) == 1
    assert set(detail.probabilities.ravel()) == {0, 1}


@pytest.mark.parametrize(("depth", "last_block"), [(0.1, 0), (0.15, 1), (0.42, 1), (0.43, 2), (1, 2)])
def test_a_fixed_depth_is_a_share_of_the_code_values(depth, last_block):
    split = splitters.FixedDepthSplitter(depth=depth).split(**planted([0, 1, 0, 1]))  # widths of 10, 20 and 40
    assert split.details[0].depth == last_block


@pytest.mark.parametrize("variance", [0.3, 0.8, 0.99])
def test_a_fixed_variance_keeps_as_many_components_as_scikit_learn(variance):
    codes = np.random.default_rng(0).normal(size=(30, 50)) * np.linspace(0.1, 3, 50)
    assert projection.components_for(FeatureCodes.of(codes), variance) == PCA(variance).fit(codes).n_components_


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (splitters.FixedDepthSplitter, {"depth": 0}),
        (splitters.FixedVarianceSplitter, {"variance": 1.5}),
        (splitters.LDASplitter, {"components": 0}),
        (splitters.GMMSplitter, {"starts": 0}),
        (splitters.DinoSplitter, {"images_per_class": 1}),
    ],
)
def test_a_bad_argument_is_named(kind, options):
    with pytest.raises(InputError, match=next(iter(options))):
        kind(**options)


class PixelsAsTokens:
    """Each pixel is a patch, and CLS is their mean."""

    blueprint = SimpleNamespace(grid=(4, 4))

    def __call__(self, pixels):
        patches = pixels.flatten(2).mT
        return Tokens(patches.mean(dim=1), patches, None, None)


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ("cls", lambda pixels: pixels.mean(dim=(1, 2))),
        ("weighted_tokens", lambda pixels: pixels[:, 0, 1]),
        ("masked_cls", lambda pixels: pixels[:, 0, 1] / 16),
        ("pooled_masked_cls", lambda pixels: pixels[:, :2, :3].sum(dim=(1, 2)) / 16),
    ],
)
def test_each_view_shows_the_encoder_what_figure_8_says(view, expected):
    pixels, maps = torch.rand(1, 3, 4, 4, generator=torch.Generator().manual_seed(0)), torch.full((1, 1, 4, 4), -2.0)
    maps[0, 0, 0, 1] = 5
    torch.testing.assert_close(_embed(PixelsAsTokens(), pixels, maps, view)[0, 0], expected(pixels[0]))


def test_dino_similarity_is_the_cosine_of_the_classes_mean_embeddings():
    assignment = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1], [0, 1, 1]], bool)
    labels, vectors = np.array([0, 0, 1, 1, 1, 2]), np.random.default_rng(0).normal(size=(6, 2, 5))
    found = FeatureEmbeddings(vectors, labels, assignment).similarity(1, np.array([0, 1, 3]))
    # Feature 1 is the second of class 0 and the first of class 1. Class 3 has no image.
    np.testing.assert_allclose(found[:2, :2], cosine_similarity([vectors[:2, 1].mean(0), vectors[2:5, 0].mean(0)]))
    assert np.isnan(found[2]).all()


def test_a_subset_follows_its_seed_and_has_every_class():
    labels, settings = np.repeat([0, 1, 2], [9, 1, 9]), ViewSettings(images_per_class=3)
    assert np.bincount(labels[settings.subset(labels, 0)]).tolist() == [3, 1, 3]
    assert settings.subset(labels, 0).tolist() == settings.subset(labels, 0).tolist()
    assert settings.subset(labels, 0).tolist() != settings.subset(labels, 1).tolist()
