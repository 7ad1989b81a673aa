"""Words and parts are directions here, so which fits which is known."""

import pytest
import torch
from torch.nn.functional import normalize

from conceptlight.naming.matching import words_of_parts

WIDTH = 400
OBJECT, PROMPT, HEAD, WING, TAIL, LEG, WHEEL = torch.eye(WIDTH)[:7]


def texts(*meanings):
    return normalize(3 * PROMPT + OBJECT + torch.stack(meanings), dim=1)


def matched(parts, words):
    generator = torch.Generator().manual_seed(0)
    embeddings = 3 * OBJECT + torch.stack(parts) + 0.05 * torch.randn(30, len(parts), WIDTH, generator=generator)
    decoys = normalize(torch.randn(16, WIDTH, generator=generator), dim=1)
    return words_of_parts(embeddings, texts(*words), texts(*decoys))


def test_each_part_gets_its_word_whatever_their_order():
    assert matched([HEAD, WING, TAIL, LEG], [TAIL, HEAD, LEG, WING]) == [1, 3, 0, 2]


def test_a_word_that_fits_no_part_is_not_forced_onto_the_part_that_is_left():
    assert matched([HEAD, WING, TAIL, LEG], [HEAD, WING, TAIL, WHEEL]) == [0, 1, 2, None]


@pytest.mark.parametrize("words", [[WHEEL], [WHEEL, LEG]])
def test_no_word_need_fit(words):
    assert matched([HEAD, WING, TAIL], words) == [None] * 3


def test_more_words_than_parts_leave_some_over():
    assert matched([WING, HEAD], [LEG, HEAD, TAIL, WING]) == [3, 1]


def test_a_part_that_loses_its_word_does_not_take_a_much_worse_one():
    assert matched([HEAD, WING + 0.4 * TAIL, WING, LEG], [HEAD, WING, TAIL, LEG]) == [0, None, 1, 3]


def test_the_only_part_is_the_whole_object_and_gets_no_word():
    assert matched([HEAD], [HEAD, WING]) == [None]
