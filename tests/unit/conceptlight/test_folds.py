"""Folds, the even sample, and the measure that settings are chosen by."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import brier_score_loss

from conceptlight.folds import N_FOLDS, even_sample, folds_of, scored

counts_of_classes = st.lists(st.integers(1, 30), min_size=2, max_size=6).map(torch.tensor)


def shuffled_labels(counts):
    labels = torch.repeat_interleave(counts)
    return labels[torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))]


@given(counts_of_classes, st.integers(1, 100))
def test_the_sample_is_the_largest_that_cuts_all_classes_to_one_size(counts, most):
    labels = shuffled_labels(counts)
    rows = even_sample(labels, most)
    size = max([1, *(size for size in range(1, 31) if counts.clamp_max(size).sum() <= most)])
    assert labels[rows].bincount().tolist() == counts.clamp_max(size).tolist()
    assert (rows.diff() > 0).all()


@given(counts_of_classes)
def test_each_fold_gets_its_share_of_each_class(counts):
    labels = shuffled_labels(counts)
    folds = folds_of(torch.randn(len(labels), 5, generator=torch.Generator().manual_seed(0)), labels)
    for label in range(len(counts)):
        sizes = folds[labels == label].bincount(minlength=N_FOLDS)
        assert sizes.max() - sizes.min() <= 1


def test_a_series_of_like_images_and_a_patients_images_stay_in_one_fold():
    generator, series = torch.Generator().manual_seed(0), torch.arange(8).repeat(5)
    embeddings = torch.eye(8)[series] + 0.01 * torch.randn(40, 8, generator=generator)
    folds = folds_of(embeddings, series % 2)
    assert all(len(folds[series == each].unique()) == 1 for each in range(8))
    folds = folds_of(embeddings, series % 2, [f"patient {row // 4}" for row in range(40)])
    assert (folds.view(10, 4).diff() == 0).all()
    assert len(folds.unique()) == N_FOLDS


def test_the_temperature_that_made_the_labels_is_found_again():
    generator = torch.Generator().manual_seed(0)
    logits = 6 * torch.randn(5000, 4, generator=generator)
    labels = (logits / 3).softmax(dim=1).multinomial(1, generator=generator)[:, 0]
    brier, temperature = scored(logits, labels)
    assert temperature == pytest.approx(3, rel=0.15)
    assert brier == pytest.approx(brier_score_loss(labels, (logits.double() / temperature).softmax(dim=1)), abs=1e-3)
