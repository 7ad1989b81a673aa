import numpy as np
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import normalize

from conceptlight.review.doubts import SHRINKAGE, doubts_about


def clusters(n_classes=4, n_each=30, width=12):
    rng, labels = np.random.default_rng(0), np.arange(n_classes).repeat(n_each)
    return (3 * rng.normal(size=(n_classes, width)))[labels] + rng.normal(size=(len(labels), width)), labels


def test_the_margins_are_those_of_scikit_learns_cross_validated_lda():
    points, labels = clusters()
    lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=SHRINKAGE)
    folds = PredefinedSplit(np.arange(len(labels)) % 10)
    scores = cross_val_predict(lda, normalize(points), labels, cv=folds, method="decision_function")
    others = np.where(np.eye(4, dtype=bool)[labels], -np.inf, scores)
    found = doubts_about(torch.tensor(points), torch.tensor(labels), 4)
    np.testing.assert_allclose(found.margins, scores[np.arange(len(labels)), labels] - others.max(axis=1), rtol=2e-3)
    assert found.rivals.tolist() == others.argmax(axis=1).tolist()


def test_wrong_labels_and_strangers_stand_out():
    points, labels = clusters()
    labels[[3, 70]], points[100] = [2, 0], -points[100]
    found = doubts_about(torch.tensor(points), torch.tensor(labels), 4)
    assert {3, 70} <= set(found.margins.argsort()[:3].tolist())
    assert (found.rivals[[3, 70]].tolist(), found.far_out().nonzero()[:, 0].tolist()) == ([0, 2], [100])


def test_the_only_image_of_a_class_is_not_doubted():
    found = doubts_about(torch.eye(3), torch.arange(3), 3)
    assert found.margins.tolist() == [0, 0, 0]
