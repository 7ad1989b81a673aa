import numpy as np
import torch

from conceptlight.parts.bans import Blindness
from conceptlight.parts.features import PartFeatures
from conceptlight.parts.refitting import whitening
from conceptlight.parts.teacher import class_means
from conceptlight.parts.warm_start import carried_over
from tests.support.planted_parts import planted

N_CLASSES, WIDTH = 6, 16


def vectors_and_labels():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(N_CLASSES).repeat(40)
    means = 2 * torch.randn(N_CLASSES, 3, WIDTH, generator=generator)
    return means[labels] + torch.randn(len(labels), 3, WIDTH, generator=generator), labels


def test_the_rounding_is_that_of_the_scatter_with_the_changes_added():
    changes, first = torch.randn(5, 1, WIDTH).double(), torch.randn(WIDTH, WIDTH).double()
    rounding = Blindness(torch.zeros(1, 2, dtype=torch.bool), changes).rounding(0, first).numpy()
    scatter = np.linalg.inv((first @ first.T).numpy()) + (changes[:, 0].T @ changes[:, 0]).numpy()
    np.testing.assert_allclose(rounding.T @ scatter @ rounding, np.eye(WIDTH), atol=1e-6)


def test_a_banned_part_reads_nothing_and_a_hidden_class_lies_amid_the_others():
    (vectors, labels), hidden = vectors_and_labels(), torch.zeros(3, N_CLASSES, dtype=torch.bool)
    hidden[0], hidden[1, [1, 4]] = True, True
    centre, projection = whitening(vectors, labels, N_CLASSES, 0.2, Blindness(hidden, vectors[:0]))
    means = class_means(torch.einsum("bgd,gde->bge", vectors - centre, projection), labels, N_CLASSES)
    assert not projection[0].any()
    torch.testing.assert_close(means[[1, 4], 1], means[[0, 2, 3, 5], 1].mean(dim=0).expand(2, -1), atol=1e-4, rtol=0)
    assert torch.pdist(means[[0, 2, 3, 5], 1]).min() > 3
    plain = whitening(vectors, labels, N_CLASSES, 0.2)[1][2]
    torch.testing.assert_close(projection[2] @ projection[2].T, plain @ plain.T, atol=1e-4, rtol=0)


def test_trained_features_keep_their_values_under_another_whitening():
    images = planted()
    old = images.chosen(features=12, hidden=8).eval()
    turn = torch.linalg.qr(torch.randn(4, 4)).Q * torch.tensor([1, 2, 0.5, 3])
    new = PartFeatures(old.finder, old.centre + 0.1, old.projection @ turn, 8, old.shape.features_per_part).eval()
    carried = carried_over(old, new, old.finder.pooled(images.tokens.patches)[0])
    before, after, untrained = (each(images.tokens).mean(dim=(2, 3)) for each in (old, carried, new))
    torch.testing.assert_close(after, before, atol=0.02, rtol=0.02)
    assert (untrained - before).abs().max() > 0.5
