"""THR and APS against MAPIE, on the same probabilities."""

import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from conceptlight import conformal

N, N_CLASSES = 499, 8


class Softmax(ClassifierMixin, BaseEstimator):
    def fit(self, logits, labels):
        self.classes_ = np.unique(labels)
        return self

    def predict_proba(self, logits):
        return softmax(logits, axis=1)

    def predict(self, logits):
        return logits.argmax(axis=1)


@pytest.mark.parametrize("alpha", [0.1, 0.05, 0.02])
@pytest.mark.parametrize(("ours", "theirs"), [("thr", "lac"), ("aps", "aps")])
def test_the_sets_are_mapies(ours, theirs, alpha):
    rng = np.random.default_rng(0)
    labels = rng.integers(N_CLASSES, size=2 * N)
    logits = rng.normal(size=(2 * N, N_CLASSES)) + 1.5 * np.eye(N_CLASSES)[labels]
    mapie = SplitConformalClassifier(Softmax().fit(logits, labels), 1 - alpha, theirs, prefit=True, random_state=3)
    mapie.conformalize(logits[:N], labels[:N])
    expected = mapie.predict_set(logits[N:], {"include_last_label": "randomized"})[1][:, :, 0]

    noise = np.tile(1 - np.random.RandomState(3).uniform(size=N), 2)  # MAPIE's draws, which count from the other end
    scores = conformal.scores(logits, ours, noise)
    sets = conformal.Calibration(scores[np.arange(N), labels[:N]]).sets(scores[N:], alpha)
    is_empty = ~sets.any(axis=1)  # MAPIE's APS gives the likeliest class then.
    assert is_empty.mean() < 0.05
    assert np.array_equal(sets[~is_empty], expected[~is_empty])
