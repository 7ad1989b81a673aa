"""What every splitter keeps, whatever it is given."""

import inspect

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import splitters
from tests.support.planted_concepts import planted

# A class that needs other arguments fails here until it is given them.
ARGUMENTS = {
    "GMMSplitter": lambda rng, n_classes: {"starts": 1},
    "LDASplitter": lambda rng, n_classes: {"starts": 1},
    "WardSplitter": lambda rng, n_classes: {"dense_weights": rng.normal(size=(n_classes, 4)), "splits": 1.5},
}
PUBLIC = {name: getattr(splitters, name) for name in splitters.__all__}
SPLITTERS = [
    name
    for name, each in PUBLIC.items()
    if inspect.isclass(each) and issubclass(each, splitters.Splitter) and not inspect.isabstract(each)
]


@st.composite
def trained_qpms(draw):
    """With classes that have no image or none that is right, repeated codes, and features that no class has."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_classes, n_features = draw(st.sampled_from([8, 5, 3, 2])), draw(st.sampled_from([3, 4, 1]))
    widths = draw(st.lists(st.sampled_from([6, 2, 1]), min_size=1, max_size=3))
    labels = rng.integers(n_classes, size=draw(st.sampled_from([60, 25, 8, 1])))
    assignment = rng.random((n_classes, n_features)) < 0.6
    features = (2 * assignment - 1)[labels] + rng.normal(
        0, draw(st.sampled_from([0.3, 2, 0])), (len(labels), n_features)
    )
    centres = rng.random((3, sum(widths)))[rng.integers(3, size=n_classes)]
    codes = centres[labels] + rng.normal(0, draw(st.sampled_from([0.02, 0.5, 0])), (len(labels), sum(widths)))
    inputs = codes.astype(np.float32), widths, labels, features.astype(np.float32), assignment
    return rng, inputs


@pytest.mark.parametrize("name", SPLITTERS)
def test_a_splitter_keeps_the_top_1_and_the_assignment_and_raises_no_logit(name):
    lowered = []

    @settings(max_examples=20)
    @given(trained_qpms())
    @example((np.random.default_rng(0), tuple(planted([0, 1, 0, 1], n_per_class=10).values())))
    def check(drawn):
        rng, inputs = drawn
        *_, features, assignment = inputs
        arguments = ARGUMENTS[name](rng, len(assignment)) if name in ARGUMENTS else {}
        split = PUBLIC[name](**arguments).split(*inputs)
        assert (split.assignment == assignment).all()
        # Eighths sum exactly, so ties are true ties. Many of the new values are under the training minimum.
        images = np.round(8 * np.vstack([features, rng.normal(0, 3, (40, features.shape[1]))])).astype(np.float32) / 8
        before, after = images @ assignment.T, split.logits(images)
        assert (after.argmax(axis=1) == before.argmax(axis=1)).all()
        assert (after.max(axis=1) == before.max(axis=1)).all()
        assert (after <= before).all()
        lowered.append((after < before).any())

    check()
    assert any(lowered)  # Or no example was split at all.
