import math

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import rankdata

from conceptlight import InputError, conformal
from conceptlight.conformal import evaluation


def plain_scores(logits, score, noise):
    result = np.empty_like(logits)
    for image, probabilities in enumerate(softmax(logits, axis=1)):
        for label, own in enumerate(probabilities):
            result[image, label] = {
                "thr": -own,
                "aps": probabilities[probabilities > own].sum() + noise[image] * own,
                "aps_plain": probabilities[probabilities >= own].sum(),
            }[score]
    return result


def sample(n, n_classes=6, seed=0, signal=2.0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_classes, size=n)
    return rng.normal(size=(n, n_classes)) + signal * np.eye(n_classes)[labels], labels


@pytest.mark.parametrize("score", ["aps", "aps_plain"])
def test_aps_is_the_formula_less_one_also_with_tied_classes(score):
    logits = sample(50)[0].round()
    noise = np.random.default_rng(1).random(50)
    expected = plain_scores(logits, score, noise) - 1
    np.testing.assert_allclose(conformal.scores(logits, score, noise), expected, atol=1e-12)


def test_thr_ranks_as_the_formula_does():
    logits, _ = sample(50)
    assert (rankdata(conformal.scores(logits, "thr")) == rankdata(plain_scores(logits, "thr", np.zeros(50)))).all()


@pytest.mark.parametrize("score", ["thr", "aps"])
def test_evaluation_equals_the_equations_written_out(score, monkeypatch):
    monkeypatch.setattr(evaluation, "_SCORES_AT_ONCE", 40)
    (calibration_logits, calibration_labels), (logits, labels) = sample(59), sample(41, seed=1)
    rng = np.random.default_rng(7)
    calibration = plain_scores(calibration_logits, score, rng.random(59))[range(59), calibration_labels]
    scores = plain_scores(logits, score, rng.random(41))
    sets = scores <= sorted(calibration)[48 - 1]  # 60 x 0.8
    p = np.array([[(sum(calibration >= value) + 1) / 60 for value in row] for row in scores])
    true_p = p[range(41), labels]

    result = conformal.evaluate(calibration_logits, calibration_labels, logits, labels, score, alpha=0.2, seed=7)

    assert result.coverage == pytest.approx(sets[range(41), labels].mean())
    assert result.set_size == pytest.approx(sets.sum(axis=1).mean())
    assert result.fuzziness == pytest.approx((p.sum(axis=1) - true_p).mean())
    assert result.ace == pytest.approx(np.mean([abs(value - i / 40) for i, value in enumerate(sorted(true_p))]))


@pytest.mark.parametrize("score", ["thr", "aps"])
@pytest.mark.parametrize("sharpness", [1, 40])
def test_mean_coverage_is_exact_even_where_the_softmax_saturates(score, sharpness):
    coverages = []
    for seed in range(300):
        logits, labels = sample(129, seed=seed, signal=4.0)
        logits = (sharpness * logits).astype(np.float32)
        coverages.append(
            conformal.evaluate(logits[:29], labels[:29], logits[29:], labels[29:], score, seed=seed).coverage
        )
    assert np.mean(coverages) == pytest.approx(27 / 30, abs=0.012)


def test_unlikely_classes_keep_distinct_aps_scores():
    assert np.all(np.diff(conformal.scores(np.array([[0.0, -60, -70, -80]]), "aps", np.array([0.5]))) > 0)


@pytest.mark.parametrize("alpha", [0.18, np.float32(0.18), torch.tensor(0.18)])
def test_alpha_is_read_as_the_decimal_that_was_typed(alpha):
    assert math.ceil(150 * (1 - 0.18)) == 124
    assert conformal.Calibration(np.arange(1.0, 150)).threshold(alpha) == 123


def test_too_few_images_give_full_sets_and_a_warning():
    assert conformal.Calibration(np.arange(9.0)).threshold(0.1) == 8
    with pytest.warns(UserWarning, match=" 9 calibration images.* 8"):
        assert conformal.Calibration(np.arange(8.0)).sets(np.full((2, 3), 1e9), 0.1).all()


def test_a_set_holds_the_classes_whose_p_value_exceeds_alpha():
    calibration = conformal.Calibration(np.random.default_rng(0).integers(20, size=37))
    scores = np.arange(-1.0, 21).reshape(2, -1)
    assert (calibration.sets(scores, 0.2) == (calibration.p_values(scores) > 0.2)).all()


def test_noise_follows_the_seed_alone_and_tensors_equal_arrays():
    arrays = (*sample(40), *sample(40, seed=1))
    tensors = [torch.tensor(array, requires_grad=array.ndim == 2) for array in arrays]
    state = torch.get_rng_state()
    assert conformal.evaluate(*arrays) == conformal.evaluate(*tensors) != conformal.evaluate(*arrays, seed=1)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": 1.0}, "alpha must"),
        ({"score": "lac"}, "one of thr, aps"),
        ({"labels": np.full(20, 6)}, "labels .*0 to 5"),
        ({"logits": np.full((20, 6), np.nan)}, "NaN"),
        ({"calibration_logits": np.zeros((20, 5))}, r"shape \[any, 6\]"),
        ({"calibration_logits": np.zeros((0, 6)), "calibration_labels": np.zeros(0)}, "no calibration image"),
    ],
)
def test_bad_input(change, message):
    names = ("calibration_logits", "calibration_labels", "logits", "labels")
    with pytest.raises(InputError, match=message):
        conformal.evaluate(**dict(zip(names, sample(20) * 2, strict=True)) | change)
