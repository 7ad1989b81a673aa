"""The grounded model on planted tokens, whose last block knows the class and whose early block knows only its patch."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import ot
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from conceptlight.dotcbm import reading
from conceptlight.dotcbm.grounded import last_block
from conceptlight.dotcbm.localization import LocalizationSettings, boxes, patch_centres, peaks
from conceptlight.dotcbm.locating import TRUSTED, from_marks, from_words, worth_marking
from conceptlight.dotcbm.locator import PartLocator, part_scores
from conceptlight.dotcbm.model import BottleneckSettings
from conceptlight.dotcbm.reading import Targets, Training, fit_head, random_table, window_means
from conceptlight.encoders.base import Tokens
from conceptlight.parts.finder import no_mask
from conceptlight.parts.marks import Part

GRID, WIDTH, NAMES = (12, 12), 16, ["head", "tail"]
HALVES = torch.tensor([[0.125, 0.125], [0.21, 0.125]])
TABLE = torch.tensor([[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1]]).float()  # red head, red tail, large
WINDOWS = torch.tensor([0, 1, 2])
MASK = no_mask(WIDTH)


def planted(labels, seed, looks=None):
    """The head lies in the upper half and the tail in the lower, anywhere across."""
    random, points = torch.Generator().manual_seed(seed), patch_centres(GRID)
    looks = TABLE[labels] if looks is None else looks
    across = (torch.randint(3, 9, (len(labels), 2), generator=random) + 0.5) / 12
    middles = torch.stack([across, torch.tensor([2.5, 8.5]).expand_as(across) / 12], dim=2)
    away = ((points - middles[:, :, None]) / HALVES[:, None]).abs()
    inside = (away.amax(dim=3) < 1).float()
    patches = 0.3 * torch.randn(len(labels), 144, 2 * WIDTH, generator=random)
    patches[:, :, :2] += (inside * (3 - away.norm(dim=3))).mT
    patches[:, :, 4:8] += torch.eye(4)[labels][:, None]
    patches[:, :, 8] += 2
    patches[:, :, WIDTH] += (inside * looks[:, :2, None]).sum(dim=1)
    corners = torch.cat([middles - HALVES, middles + HALVES], dim=2)
    parts = [[Part(name, tuple(box)) for name, box in zip(NAMES, own, strict=True)] for own in corners.tolist()]
    even = torch.full((len(labels), 144), 1 / 144)
    tokens = Tokens(patches[:, :, :WIDTH].mean(dim=1), patches, even, even)
    return SimpleNamespace(tokens=tokens, parts=parts, middles=middles, boxes=corners, inside=inside, labels=labels)


@pytest.fixture(scope="module")
def train():
    return planted(torch.arange(80) % 4, seed=0)


@pytest.fixture(scope="module")
def images(train):
    patches = last_block(train.tokens.patches)
    locator = PartLocator.fitted(
        GRID, MASK, patches, *from_marks(NAMES, patches[:3], train.parts[:3], patches, MASK, GRID)
    )

    def tokens_of(rows):
        return Tokens(*(field[rows] for field in train.tokens))

    means = window_means(locator, iter([train.tokens]))
    return Training(tokens_of, train.labels, torch.ones(80), torch.arange(80) // 20, locator, *means)


@pytest.fixture(scope="module")
def model(images):
    targets = Targets.of(TABLE, images.labels)
    model, unseen = images.concepts(BottleneckSettings(), WINDOWS, TABLE, targets)
    model.head = fit_head(unseen, targets.values, images.labels, images.folds, images.weights, 4)[0]
    return model.requires_grad_(False)


def test_three_marks_give_heatmaps_that_cover_their_parts_in_new_images(model):
    test = planted(torch.arange(20) % 4, seed=1)
    output = model(test.tokens)
    maps = output.maps[:, :2].reshape(-1, *GRID)
    assert (peaks(maps) - test.middles.flatten(0, 1)).norm(dim=1).max() < 0.15
    assert (boxes(maps, LocalizationSettings()) - test.boxes.flatten(0, 1)).abs().mean() < 0.04
    assert output.logits.argmax(dim=1).tolist() == test.labels.tolist()


def test_a_parts_concept_follows_the_part_where_the_class_says_otherwise(model):
    labels = torch.arange(20) % 4
    looks = TABLE[labels].clone()
    looks[:, 0] = 1 - looks[:, 0]
    assert torch.equal((model(planted(labels, 2, looks).tokens).features >= 0.5).float(), looks)


def test_the_heatmaps_are_pots_plan_and_give_the_scores(model):
    tokens = planted(torch.arange(2), seed=3).tokens
    found, heatmaps = model.read(tokens)
    for image, patches in enumerate(tokens.patches):
        windows = model.locator(last_block(patches[None]))[0].T.double().exp().numpy()
        scores, prior = (
            (torch.cat([tokens.cls[image].expand(144, -1), patches[:, WIDTH:]], dim=1) @ model.weight.T + model.offset)
            .double()
            .numpy(),
            model.concept_prior.double().numpy(),
        )
        cost = 0.05 * (1 - scores.clip(0, 1)) - 0.1 * np.log(windows)
        columns = ot.sinkhorn(windows @ prior, prior, cost, 0.1, numItermax=5000, stopThr=1e-7) / prior
        np.testing.assert_allclose(heatmaps[image].T, columns, atol=1e-4)
        np.testing.assert_allclose(found[image], (columns * scores).sum(axis=0), atol=2e-3)


def test_the_weights_are_scikit_learns_ridge_on_the_early_block(images, monkeypatch):
    monkeypatch.setattr(reading, "_RIDGES", (0.5,))
    model = images.concepts(BottleneckSettings(), WINDOWS, TABLE, Targets.of(TABLE, images.labels))[0]
    vectors = images.vectors[:, 1].numpy()
    oracle = Ridge(0.5 * len(vectors) * vectors.var(axis=0).mean()).fit(vectors, TABLE[images.labels, 1].numpy())
    np.testing.assert_allclose(model.weight[1], [*[0] * WIDTH, *oracle.coef_], atol=1e-3)
    assert model.offset[1].item() == pytest.approx(oracle.intercept_, abs=1e-3)


def test_the_log_odds_are_a_logistic_regression_on_the_known_labels():
    random = torch.Generator().manual_seed(0)
    values = (torch.rand(600, 1, generator=random) < 0.3).float()
    scores, teach = values + torch.randn(600, 1, generator=random), torch.arange(600)[:, None] % 3 > 0
    scale, bias = reading._log_odds(scores, Targets(values.where(teach, 1 - values), teach))
    oracle = LogisticRegression(C=1e6).fit(scores[teach[:, 0]], values[teach])
    assert [scale.item(), bias.item()] == pytest.approx([oracle.coef_.item(), oracle.intercept_.item()], abs=0.01)


def test_a_few_images_own_labels_teach_what_no_class_row_could(images):
    labels, looks = images.labels, (torch.rand(80, 3, generator=torch.Generator().manual_seed(0)) < 0.5).float()
    tokens = planted(labels, 4, looks).tokens
    own, table = looks.where(torch.arange(80)[:, None] % 3 == 0, torch.nan), torch.full((4, 3), 0.5)
    fields = {"tokens_of": lambda rows: Tokens(*(each[rows] for each in tokens))}
    fields["cls"], fields["vectors"] = window_means(images.locator, iter([tokens]))
    model = Training(**vars(images) | fields).concepts(
        BottleneckSettings(), WINDOWS, table, Targets.of(table, labels, own)
    )[0]
    found = model(planted(labels, 5, looks).tokens).features[:, :2]
    assert ((found >= 0.5) == looks[:, :2]).float().mean() > 0.95


def test_a_class_that_lies_in_one_fold_keeps_its_own_concept(images):
    table = torch.tensor([[1, 0, 0], [0, 1, 1], [0, 0, 0], [0, 0, 0]]).float()  # Only the second class is "large".
    lonely = replace(images, folds=images.folds.where(images.labels != 1, 0))
    unseen = lonely.concepts(BottleneckSettings(), WINDOWS, table, Targets.of(table, images.labels))[1]
    assert torch.equal(unseen[:, 2] >= 0.5, images.labels == 1)


def test_a_word_is_trusted_only_if_it_means_one_place_that_no_other_word_fits_better(train):
    head, tail = train.inside.unbind(dim=1)
    maps = 0.04 * torch.randn(80, 4 + 12, 144, generator=torch.Generator().manual_seed(0))
    maps[:, 0] += head
    maps[:, 1] += 0.4 * tail  # "back", which a rival word, "tail", fits better
    maps[:, 2] += 1 - head - tail  # "plumage", which is everywhere else
    maps[:, 4] += tail
    patches = last_block(train.tokens.patches)
    weight, confidence = from_words(maps, 4, patches, MASK, GRID, seed=0)
    assert (confidence >= TRUSTED).tolist() == [True, False, False, False]
    assert head.gather(1, part_scores(weight, patches)[:, 0].argmax(dim=1, keepdim=True)).all()


def test_the_images_worth_marking_show_every_kind_of_patch():
    kinds = torch.eye(WIDTH)[torch.tensor([[0, 0, 1, 1], [0, 0, 1, 1], [0, 1, 2, 3], [0, 0, 1, 1], [4, 4, 5, 5]])]
    assert set(worth_marking(kinds, kinds, MASK, 3)) >= {2, 4}


def test_a_random_table_keeps_each_concepts_number_of_classes():
    table = (torch.rand(30, 9, generator=torch.Generator().manual_seed(0)) < 0.3).float()
    other = random_table(table, seed=1)
    assert torch.equal(other.sum(dim=0), table.sum(dim=0))
    assert (other != table).float().mean() > 0.25
