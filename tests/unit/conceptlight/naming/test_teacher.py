import math

import pytest
import torch
from torch.nn.functional import normalize

from conceptlight.encoders.words import HashedWords
from conceptlight.errors import InputError
from conceptlight.naming.settings import NamingSettings
from conceptlight.naming.teacher import Words, look_scores, under_parts

ENCODER = HashedWords("words", True, {})


def test_a_part_gets_the_patches_that_it_covers_on_the_other_grid():
    left, right = torch.eye(2)
    patches = torch.stack([left, left, left, 50 * right, 50 * right, 50 * right] * 4)[None]
    gates = torch.tensor([[1.0, 0], [0, 1], [0, 0]])[None, :, None].expand(1, 3, 2, 2)
    first, second, absent = under_parts(patches, (4, 6), gates)[0]
    assert normalize(first, dim=0) @ left > 0.99
    torch.testing.assert_close(second, first.flip(0))  # A long embedding counts no more than a short one.
    assert not absent.any()


def test_a_looks_score_is_a_softmax_of_cosines_and_even_for_a_part_that_is_nowhere():
    angle = 0.77
    embeddings = torch.tensor([[[3 * math.cos(angle), 3 * math.sin(angle)], [0, 0]]])
    first = 1 / (1 + math.exp(100 * (math.sin(angle) - math.cos(angle))))
    expected = torch.tensor([[[first, 1 - first], [0.5, 0.5]]])
    torch.testing.assert_close(look_scores(embeddings, torch.eye(2)), expected)


def test_each_word_has_its_own_row():
    words = Words.of(NamingSettings("model", "bird", "wing, tail, leg", "red, blue"), ENCODER)
    assert (words.parts @ ENCODER.embed(["leg", "wing", "tail"]).T).argmax(dim=0).tolist() == [2, 0, 1]
    assert (words.looks @ ENCODER.embed(["blue", "red"]).T).argmax(dim=0).tolist() == [1, 0]


def test_words_that_the_model_cannot_tell_apart_are_refused():
    class OnlyAscii(HashedWords):
        def tokens(self, text):
            return list(text.encode("ascii", "replace"))

    with pytest.raises(InputError, match=r"naming.looks: 'model' cannot tell .*'红' = '蓝'"):
        Words.of(NamingSettings("model", "bird", "wing", "红, 蓝"), OnlyAscii("words", True, {}))
