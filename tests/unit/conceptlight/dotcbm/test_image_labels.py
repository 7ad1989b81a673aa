import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from conceptlight import InputError
from conceptlight.dotcbm.image_labels import ImageLabels, in_order, labels_in, with_class_means, within_class_auc
from conceptlight.dotcbm.table_files import Table

NAN = np.nan


@pytest.mark.parametrize(
    ("cells", "concepts", "values"),
    [
        (["yes", "No", "", "TRUE", "n/a"], ["x"], [[1], [0], [NAN], [1], [NAN]]),
        (["0,5", "1", "20%"], ["x"], [[0.5], [1], [0.2]]),
        (["no", "no"], ["x"], [[0], [0]]),
        (["light blue", "Light_Blue", "", "red"], ["x: light blue", "x: red"], [[1, 0], [1, 0], [NAN, NAN], [0, 1]]),
        (["no", "few", "many"], ["x: few", "x: many", "x: no"], [[0, 0, 1], [1, 0, 0], [0, 1, 0]]),
    ],
)
def test_a_column_gives_its_concepts_and_an_empty_cell_is_unknown(cells, concepts, values):
    found = labels_in("x", cells, str)
    assert found.concepts == concepts
    np.testing.assert_allclose(found.values, values)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "0", "37"], "row 2: 'x' is '37'"),
        (["yes", "no", "yes", "yse", "no"], "row 3: 'x' is 'yse'"),
        ([f"note {number}" for number in range(101)], "no concept"),
    ],
)
def test_a_column_that_is_no_concept_or_has_a_slip_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        labels_in("x", cells, "row {}".format)


def test_the_class_table_keeps_its_columns_and_gains_the_means_of_the_others():
    table = Table(["a", "b", "c"], ["Big"], np.array([[1.0], [0.0], [0.0]]))
    own = ImageLabels(["red", "big"], np.array([[1, 0], [0, 0], [NAN, 1], [1, NAN], [NAN, NAN]], np.float32))
    merged = with_class_means(table, own, np.array([0, 0, 0, 1, 2]), "own.csv")
    assert merged.concepts == ["Big", "red"]
    np.testing.assert_allclose(merged.values, [[1, 0.5], [0, 1], [0, 2 / 3]])
    np.testing.assert_allclose(in_order(own, ["Big", "other"])[2], [1, NAN])
    assert with_class_means(table, own._replace(values=own.values[1:3]), np.array([0, 1]), "own.csv").concepts == [
        "Big"
    ]
    with pytest.raises(InputError, match=r"own\.csv gives no training image a value for 'red'"):
        with_class_means(table, own._replace(values=own.values[[2, 4]]), np.array([0, 1]), "own.csv")


def test_the_auc_within_a_class_is_scikit_learns_and_one_half_for_reciting():
    random = np.random.default_rng(0)
    labels = np.arange(240) % 3
    chances = np.array([[0.5, 0.02], [0.3, 0.6], [0.99, 0.4]])[labels]
    has, known = random.random((240, 2)) < chances, random.random((240, 2)) < 0.8
    activations = (has + random.normal(size=has.shape)).round(1)
    pairs = (((labels == label) & known[:, concept], concept) for label, concept in [(0, 0), (1, 0), (1, 1), (2, 1)])
    expected = np.mean([roc_auc_score(has[rows, concept], activations[rows, concept]) for rows, concept in pairs])
    assert within_class_auc(activations, has & known, ~has & known, labels) == pytest.approx(expected)
    assert within_class_auc(chances, has & known, ~has & known, labels) == 0.5
    assert within_class_auc(activations[:20], has[:20], ~has[:20], labels[:20]) is None
