"""A small thing that gives away some classes gets a part to itself, and nothing else does."""

import pytest
import torch

from tests.support.planted_parts import BACKGROUND, WIDTH, planted


def stuck_on(data, images, place=0, tint=1):
    """One patch of that part becomes a sticker, with a tint for each class. Returns bool [N, P], where it lies."""
    is_sticker = ((data.places == place).cumsum(dim=1) == 1) & (data.places == place) & images[:, None]
    axes, usual = torch.eye(WIDTH), data.tokens.patches[is_sticker]
    data.tokens.patches[is_sticker] = 0.6 * usual + 6 * axes[-1] + tint * axes[10 + data.labels[images]]
    return is_sticker


@pytest.mark.parametrize("seed", range(2))
def test_the_stickers_of_two_classes_are_the_first_part_and_no_other_reads_them(seed, caplog):
    data = planted(seed=seed)
    is_sticker = stuck_on(data, data.labels < 2)
    gates = data.chosen(seed, mask=True).finder(data.tokens.patches)
    assert torch.equal(gates[:, 0] > 0.2, is_sticker)
    assert gates[:, 1:].sum(dim=1)[is_sticker].max() < 0.01
    assert [each.getMessage()[:6] for each in caplog.records if "sticker" in each.getMessage()] == ["Part 0"]


def test_a_sticker_that_says_nothing_of_the_class_gets_no_part(caplog):
    data = planted()
    is_sticker = stuck_on(data, torch.arange(len(data.labels)) < 25, tint=0)
    gates = data.chosen(mask=True).finder(data.tokens.patches)
    assert ((gates > 0.5) & ~is_sticker[:, None]).sum(dim=2).float().mean(dim=0).min() > 5
    assert "sticker" not in caplog.text


@pytest.mark.parametrize("has_stickers", [False, True])
def test_a_telling_background_is_not_read_if_it_has_a_sticker(has_stickers):
    data, generator = planted(), torch.Generator().manual_seed(0)
    is_background, noise = data.places == BACKGROUND, torch.randn(len(data.labels), 1, WIDTH, generator=generator)
    clues = torch.eye(WIDTH)[5 + data.labels][:, None]
    data.tokens.patches.add_(torch.where(is_background[:, :, None], clues, 0.5 * noise))
    stuck_on(data, (data.labels < 2) & has_stickers, BACKGROUND)
    read = data.chosen().finder(data.tokens.patches).sum(dim=1)[is_background].mean()
    assert (read < 0.5) == has_stickers
