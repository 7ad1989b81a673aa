import pytest
from sklearn.metrics import top_k_accuracy_score

from conceptlight.metrics import classification_metrics
from tests.support.report_data import held_out


def test_top_k_is_scikit_learns():
    *_, logits, labels = held_out()
    metrics = classification_metrics(logits, labels)
    for k in (2, 5, 10, 20):
        assert metrics[f"top{k}_accuracy"] == pytest.approx(top_k_accuracy_score(labels, logits, k=k))
