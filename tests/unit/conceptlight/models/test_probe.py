"""The black box, against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegressionCV
from torch.nn.functional import linear

from conceptlight.folds import folds_of
from conceptlight.models.discriminant import ClassScatter
from conceptlight.models.probe import best_probe


def blobs(n_each, seed, n_classes=6, width=30):
    """Classes that differ along the directions in which they scatter least."""
    fixed, generator = torch.Generator().manual_seed(0), torch.Generator().manual_seed(seed)
    means, mixing = torch.randn(n_classes, width, generator=fixed), torch.randn(width, width, generator=fixed)
    labels = torch.arange(n_classes).repeat(n_each)
    return means[labels] + 0.7 * torch.randn(len(labels), width, generator=generator) @ mixing + 5, labels


@pytest.mark.parametrize("shrinkage", [0.0, 0.2, 0.9])
def test_the_lda_is_scikit_learns(shrinkage):
    tokens, labels = blobs(20, seed=1)
    logits = linear(tokens.double(), *ClassScatter.of(tokens.double(), labels, 6).classifier(shrinkage))
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage).fit(tokens.double(), labels)
    np.testing.assert_allclose(logits.softmax(dim=1), theirs.predict_proba(tokens.double()), atol=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_a_few_images_of_mostly_dead_channels_have_their_scatter(seed):
    draws = torch.rand(3, 18, 512, generator=torch.Generator().manual_seed(seed))
    vectors, labels = draws[0] * (draws[1] > 0.97) * (draws[2, 0] > 0.33), torch.arange(18) % 3
    residuals = vectors - vectors.view(6, 3, -1).mean(dim=0)[labels]
    scatter = ClassScatter.of(vectors, labels, 3)
    rebuilt = scatter.axes * scatter.variances @ scatter.axes.T
    np.testing.assert_allclose(rebuilt, np.cov(residuals.T, bias=True), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_each", [8, 60])
def test_on_new_images_it_is_as_good_as_the_better_of_scikit_learns_two(n_each):
    (tokens, labels), (new, answers) = blobs(n_each, seed=1), blobs(300, seed=2)
    probe = best_probe(tokens, labels, folds_of(tokens, labels), 6)
    rivals = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"), LogisticRegressionCV(Cs=4, cv=4)
    best = max(each.fit(tokens, labels).score(new, answers) for each in rivals)
    assert (probe.model(new).logits.argmax(dim=1) == answers).float().mean() >= best - 0.02


def test_weights_move_the_priors():
    generator = torch.Generator().manual_seed(0)
    tokens, labels = torch.randn(200, 3, generator=generator), (torch.arange(200) < 20).long()
    for weights, share in ((None, 0), (torch.where(labels == 1, 81.0, 1.0), 1)):
        probe = best_probe(tokens, labels, folds_of(tokens, labels), 2, weights)
        assert probe.model(tokens).logits.argmax(dim=1).float().mean() == pytest.approx(share, abs=0.05)


def test_one_image_of_a_class_is_enough():
    tokens, labels = blobs(1, seed=1)
    probe = best_probe(tokens, labels, folds_of(tokens, labels), 6)
    assert torch.equal(probe.model(tokens).logits.argmax(dim=1), labels)
