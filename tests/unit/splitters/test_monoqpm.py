import itertools

import jenkspy
import numpy as np
import pytest
import torch
from scipy.linalg import eigh
from scipy.stats import norm
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.speed.codes import planted_codes
from conceptlight import InputError
from splitters import MonoQPMSplitter
from splitters.clustering import feature_codes, gram, mixture, projection, scatter
from splitters.clustering.breaks import jenks_partitions
from splitters.clustering.feature_codes import FeatureCodes
from tests.support.planted_concepts import concepts_of_first_feature, planted


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([0, 0, 0, 0, 0, 0], {(0, 1, 2, 3, 4, 5)}),
        ([0, 1, 0, 1, 1, 1], {(0, 2), (1, 3, 4, 5)}),
        ([0, 1, 2, 0, 1, 2], {(0, 3), (1, 4), (2, 5)}),
    ],
)
def test_planted_concepts_are_found(groups, expected):
    inputs = planted(groups)
    split = MonoQPMSplitter().split(**inputs)
    assert concepts_of_first_feature(split) == expected
    assert (split.assignment == inputs["assignment"]).all()
    assert (split.inactive_value == inputs["features"].min(axis=0)).all()


def test_the_texts_spectrum_finds_clear_concepts_too():
    split = MonoQPMSplitter(spectrum="eigenvalues").split(**planted([0, 1, 0, 1]))
    assert concepts_of_first_feature(split) == {(0, 2), (1, 3)}


def test_the_sweep_stops_at_half_the_classes_and_at_max_concepts():
    assert len(concepts_of_first_feature(MonoQPMSplitter().split(**planted([0, 1, 2, 3])))) <= 2
    assert len(concepts_of_first_feature(MonoQPMSplitter(max_concepts=1).split(**planted([0, 1, 0, 1])))) == 1


def test_a_class_whose_images_fall_in_two_concepts_owns_both():
    inputs = planted([0, 0, 1, 1, 0])
    inputs["codes"][-15:] = planted([0, 0, 1, 1, 1])["codes"][-15:]
    assert concepts_of_first_feature(MonoQPMSplitter().split(**inputs)) == {(0, 1, 4), (2, 3, 4)}


def test_a_class_with_no_correct_image_owns_every_concept():
    inputs = planted([0, 0, 1, 1, 1])
    inputs["features"][inputs["labels"] == 4, 5] = -1
    assert concepts_of_first_feature(MonoQPMSplitter().split(**inputs)) == {(0, 1, 4), (2, 3, 4)}


def test_tensors_and_another_scale_give_the_same_concepts():
    inputs = planted([0, 1, 0, 1, 1])
    tensors = {name: torch.as_tensor(values) for name, values in inputs.items()}
    tensors["codes"] = (200 * tensors["codes"] + 25).clamp(0, 255).to(torch.uint8)
    splitter = MonoQPMSplitter(depth_images=50)
    assert (splitter.split(**inputs).concept_assignment == splitter.split(**tensors).concept_assignment).all()


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("codes", lambda inputs: 0 * inputs["codes"] + 0.3, "constant"),
        ("codes", lambda inputs: inputs["codes"][30 * inputs["labels"]], "do not vary within any class"),
        ("features", lambda inputs: 0 * inputs["features"], "fewer than two of its classes"),
    ],
)
def test_a_feature_with_nothing_to_cluster_is_left_whole_and_said_to_be(name, change, reason):
    inputs = planted([0, 0, 1, 1])
    split = MonoQPMSplitter().split(**inputs | {name: change(inputs)})
    assert concepts_of_first_feature(split) == {(0, 1, 2, 3)}
    assert reason in split.left_whole[0]
    assert "fewer than three classes" in split.left_whole[1]


@pytest.mark.parametrize("seed", range(30))
def test_tiny_and_coarse_inputs_never_change_the_top_one(seed):
    rng = np.random.default_rng(seed)
    n_images = int(rng.integers(1, 25))
    assignment = rng.random((6, 4)) < 0.6
    features = rng.normal(size=(n_images, 4))
    predicted = (features @ assignment.T).argmax(axis=1)
    codes = (rng.random((n_images, 5)) < rng.random()).astype(np.uint8)
    split = MonoQPMSplitter().split(codes, [1, 2, 2], predicted, features, assignment)
    assert (split.assignment == assignment).all()
    assert (split.logits(features).argmax(axis=1) == predicted).all()


def test_mismatched_codes_are_refused():
    with pytest.raises(InputError, match=r"codes must have shape \[60, 30\]"):
        MonoQPMSplitter().split(**planted([0, 1]) | {"layer_widths": [10, 20]})


def test_participation_ratio_equals_equation_12():
    block = np.random.default_rng(0).normal(size=(200, 30)) / np.arange(1, 31) + 5
    eigenvalues = np.linalg.eigvalsh(np.cov(block.T))
    assert projection.participation_ratio(block, "eigenvalues") == round(
        eigenvalues.sum() ** 2 / (eigenvalues**2).sum()
    )
    assert projection.participation_ratio(block) == int(np.sqrt(eigenvalues).sum() ** 2 / eigenvalues.sum())


@pytest.mark.parametrize("shape", [(20, 50), (30, 30), (50, 20)])
def test_principal_components_are_scikit_learns_up_to_sign(shape):
    codes = np.random.default_rng(0).random(shape).astype(np.float16)
    expected = PCA(6, svd_solver="full").fit_transform(codes.astype(float))
    found = projection.principal_components(codes, 6)
    np.testing.assert_allclose(found * np.sign((found * expected).sum(axis=0)), expected, atol=1e-9)


@pytest.mark.parametrize("distance", [0.3, 3, 1e4])
def test_the_discriminants_are_scikit_learns_up_to_sign(distance):
    rng, labels = np.random.default_rng(0), np.repeat([1, 4, 5, 7], [5, 20, 9, 14])
    codes = rng.normal(size=(48, 70)) + distance * rng.normal(size=(8, 70))[labels]
    components = PCA(12, svd_solver="full").fit_transform(codes)
    expected = LinearDiscriminantAnalysis(n_components=2).fit_transform(components, labels)
    found = projection.discriminants(FeatureCodes.of(codes), labels, 12, n_directions=2)
    # Older versions of scikit-learn divide the scatter within the classes by the images less the classes.
    scale = np.linalg.norm(expected) / np.linalg.norm(found)
    assert scale == pytest.approx(1) or scale == pytest.approx((44 / 48) ** 0.5)
    np.testing.assert_allclose(scale * found * np.sign((found * expected).sum(axis=0)), expected, rtol=1e-5, atol=1e-7)


def test_the_gram_matrix_is_the_plain_product_and_the_same_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(gram, "_COLUMNS_AT_ONCE", 7)
    codes, found = np.random.default_rng(0).random((20, 90)).astype(np.float16), []
    for n_threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda n=n_threads: n)
        with gram.sharing_threads():
            found.append(gram.smaller_gram(torch.as_tensor(codes)))
    centred = codes - codes.mean(axis=0, dtype=np.float64)
    np.testing.assert_allclose(found[0], centred @ centred.T, atol=1e-12)
    assert torch.equal(*found)


def test_the_projection_is_fishers_direction_among_the_principal_components():
    rng = np.random.default_rng(0)
    labels = np.repeat(range(3), [20, 30, 40])
    codes = rng.normal(size=(90, 12)) + rng.normal(size=(3, 12))[labels]
    components = (codes - codes.mean(axis=0)) @ np.linalg.eigh(np.cov(codes.T))[1][:, -5:]
    means = np.array([components[labels == label].mean(axis=0) for label in labels])
    direction = eigh(means.T @ means, (components - means).T @ (components - means))[1][:, -1]
    (values,) = projection.discriminants(FeatureCodes.of(codes), labels, 5).T
    assert abs(np.corrcoef(values, components @ direction)[0, 1]) == pytest.approx(1)


@pytest.fixture
def streaming(monkeypatch):
    """Call it to have every feature treated as one that memory cannot hold."""

    def start(widest_decomposed=4096):
        monkeypatch.setattr(projection, "_MOST_IN_MEMORY", 0)
        monkeypatch.setattr(feature_codes, "_VALUES_AT_ONCE", 5000)
        monkeypatch.setattr(scatter, "_COLUMNS_AT_ONCE", 32)
        monkeypatch.setattr(scatter, "_WIDEST_DECOMPOSED", widest_decomposed)

    return start


@pytest.mark.parametrize("widest_decomposed", [4096, 0])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_the_streamed_projection_is_the_plain_one(streaming, widest_decomposed, dtype):
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=700) * 3
    latent = (rng.normal(size=(700, 150)) + rng.normal(size=(15, 150))[labels]) / np.arange(1, 151) ** 0.5
    codes = FeatureCodes.of((0.5 + latent @ np.linalg.qr(rng.normal(size=(150, 150))).Q / 4).astype(dtype))
    expected = projection.discriminants(codes, labels, 20, 3), projection.components_for(codes, 0.8)
    streaming(widest_decomposed)
    found = projection.discriminants(codes, labels, 20, 3)
    scale = found.std() / expected[0].std()  # scikit-learn's versions differ in the variance's denominator.
    assert scale == pytest.approx(1, abs=0.005)
    np.testing.assert_allclose(found, scale * expected[0], atol=2e-3)
    assert projection.components_for(codes, 0.8) == expected[1]


def test_on_a_flat_spectrum_the_streamed_projection_is_close_to_the_plain_one(streaming):
    labels = np.arange(1200) % 6
    codes = FeatureCodes.of(np.concatenate(list(planted_codes(labels, np.arange(6) % 2, [300, 300]))))
    expected = projection.discriminants(codes, labels, 100)
    streaming(0)
    assert np.corrcoef(projection.discriminants(codes, labels, 100).T, expected.T)[0, 1] > 0.999


@pytest.mark.parametrize("groups", [[0, 0, 0, 0], [0, 1, 0, 1, 1, 1], [0, 1, 2, 0, 1, 2]])
def test_codes_streamed_from_a_file_give_the_same_concepts(groups, streaming, tmp_path):
    inputs = planted(groups)
    inputs["codes"][:, ::7] = 0.25  # dead channels
    expected = MonoQPMSplitter().split(**inputs)
    np.save(tmp_path / "codes.npy", inputs["codes"])
    streaming(0)
    found = MonoQPMSplitter().split(**inputs | {"codes": np.load(tmp_path / "codes.npy", mmap_mode="r")})
    assert np.array_equal(found.concept_assignment, expected.concept_assignment)


def test_codes_that_are_not_finite_are_refused():
    inputs = planted([0, 1, 0, 1])
    inputs["codes"][7, 3] = np.nan
    with pytest.raises(InputError, match="codes holds NaN"):
        MonoQPMSplitter().split(**inputs)


def squared_error(groups):
    return sum(((group - group.mean()) ** 2).sum() for group in groups)


@pytest.mark.parametrize("seed", range(8))
def test_jenks_groups_have_the_least_squared_error(seed):
    values = np.sort(np.random.default_rng(seed).standard_cauchy(12))
    best = min(squared_error(np.split(values, cuts)) for cuts in itertools.combinations(range(1, 12), 3))
    assert squared_error(jenks_partitions(values[::-1], 4)[3]) == pytest.approx(best)


@pytest.mark.parametrize(("seed", "decimals"), [(0, 9), (1, 9), (2, 1), (3, 0)])
def test_jenks_groups_are_as_good_as_jenkspys_at_every_count(seed, decimals):
    rng = np.random.default_rng(seed)
    values = (1000 + rng.normal(size=300) + 3 * rng.integers(4, size=300)).round(decimals)
    partitions = jenks_partitions(values, 30)
    assert [len(groups) for groups in partitions] == list(range(1, min(30, len(set(values))) + 1))
    for groups in partitions[1:-1]:
        theirs = np.searchsorted(jenkspy.jenks_breaks(values, n_classes=len(groups))[1:-1], values)
        assert squared_error(groups) == pytest.approx(squared_error(values[theirs == k] for k in set(theirs)))
        assert all(below.max() < above.min() for below, above in itertools.pairwise(groups))


def test_the_mixture_is_plain_em_from_the_jenks_groups_and_its_bic_counts_3m_less_1():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(0, 1, 80), rng.normal(3, 0.5, 40)])
    groups = jenks_partitions(values, 2)[1]
    weights, means, variances = np.array([(len(group) / 120, group.mean(), group.var()) for group in groups]).T
    fitted = mixture.fit_mixture(values, groups)
    for _ in range(fitted.n_iter_):
        densities = weights * norm.pdf(values[:, None], means, np.sqrt(variances + 1e-6))
        shares = densities / densities.sum(axis=1, keepdims=True)
        weights, means = shares.mean(axis=0), values @ shares / shares.sum(axis=0)
        variances = (shares * (values[:, None] - means) ** 2).sum(axis=0) / shares.sum(axis=0)
    log_likelihood = np.log(norm.pdf(values[:, None], means, np.sqrt(variances + 1e-6)) @ weights).sum()
    np.testing.assert_allclose(fitted.means_[:, 0], means)
    assert fitted.bic(values[:, None]) == pytest.approx(5 * np.log(120) - 2 * log_likelihood)


def test_on_parts_a_feature_is_split_by_every_block_under_its_own_part():
    rng, labels = np.random.default_rng(0), np.arange(6).repeat(30)
    codes = rng.normal(size=(180, 2, 3, 8)) * np.array([1, 1, 0.2])[:, None]
    codes[:, 0, 2, 0] += 9 * (labels < 3)  # Only the last block knows, and each part knows something else.
    codes[:, 1, 2, 0] += 9 * (labels % 2)
    assignment = np.hstack([np.ones((6, 2)), np.eye(6)]).astype(bool)
    given = codes.reshape(180, -1), np.array([8, 8, 8]), labels, assignment[labels].astype(float), assignment
    found = MonoQPMSplitter().split_by_part(*given, np.array([0, 1, 0, 0, 0, 0, 0, 0])).listed()
    groups = [sorted(each["classes"] for each in found if each["feature"] == feature) for feature in (0, 1)]
    assert groups == [[[0, 1, 2], [3, 4, 5]], [[0, 2, 4], [1, 3, 5]]]
