"""What holds for any logits, with ties and saturated softmaxes among them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from conceptlight import conformal
from conceptlight.conformal import nonconformity
from conceptlight.conformal.calibration import calibration_of


@st.composite
def scored_images(draw, score):
    """The scores [N, C] of some calibration images and of six more, and the labels of the former."""
    n_calibration, n_classes = draw(st.integers(1, 30)), draw(st.integers(2, 6))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = n_calibration + 6, n_classes
    odd = draw(arrays(np.float32, shape, elements=st.floats(-1e4, 1e4, width=32)))
    logits = np.where(rng.random(shape) < draw(st.floats(0, 1)), odd, rng.normal(size=shape).round(1))
    return conformal.scores(logits, score, rng.random(len(logits))), rng.integers(n_classes, size=n_calibration)


@pytest.mark.parametrize("by_class", [False, True], ids=["marginal", "by_class"])
@pytest.mark.parametrize("score", nonconformity._SCORES)
@pytest.mark.filterwarnings("ignore:alpha")
@given(data=st.data(), percents=st.sets(st.integers(1, 99), min_size=2, max_size=5))
def test_sets_nest_as_alpha_falls_and_hold_the_classes_whose_p_value_is_above_it(score, by_class, data, percents):
    scores, labels = data.draw(scored_images(score))
    calibration = calibration_of(scores[np.arange(len(labels)), labels], labels, scores.shape[1], by_class)
    smaller = np.zeros(scores.shape, bool)
    for percent in sorted(percents, reverse=True):
        sets = calibration.sets(scores, percent / 100)
        assert (sets >= smaller).all()
        assert (sets == (calibration.p_values(scores) > percent / 100)).all()
        assert 100 * sets[np.arange(len(labels)), labels].sum() >= (100 - percent) * len(labels)
        smaller = sets
