"""Splitting at ResNet-50's width of 22,720 code values, from CUB's 150 images a feature to ten times as many."""

import math
from collections.abc import Iterator
from typing import Any

import jenkspy
import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.mixture import GaussianMixture

from benchmarks.speed.codes import RESNET_50, planted_codes
from benchmarks.speed.measuring import DEVICE, Row, measure, speed_up
from conceptlight.arrays import Array
from conceptlight.qpm.concepts import ConceptSplit
from splitters import MonoQPMSplitter

Concepts = list[set[tuple[int, ...]]]
"""For each feature, the classes of each of its concepts."""


_FEATURES_BY_IMAGES = {150: 12, 450: 6, 1500: 6}


def rows() -> Iterator[Row]:
    return (_row(n_images, n_features) for n_images, n_features in _FEATURES_BY_IMAGES.items())


def _row(n_images: int, n_features: int) -> Row:
    given = instance(n_features, RESNET_50, n_images // 5)
    on_device = given | {"features": torch.as_tensor(given["features"], device=DEVICE)}
    repeats = 2 if n_images < 1000 else 1
    ours = measure(lambda: MonoQPMSplitter().split(**on_device), repeats)
    theirs = measure(lambda: plain_concepts(**given), repeats)
    same = "The same concepts" if concepts_of(ours.result) == theirs.result else "OTHER CONCEPTS"
    what = f"Splitting {n_features} features of {n_images:,} images x 22,720 values"
    return Row(what, "scikit-learn with exact PCA, and jenkspy", f"{speed_up(ours, theirs)}. {same}", ours.peak)


def instance(n_classes: int, widths: list[int], per_class: int = 30) -> dict[str, Any]:
    """As many features as classes, each with five classes."""
    labels = np.arange(n_classes).repeat(per_class)
    assignment = (np.arange(n_classes)[:, None] - np.arange(n_classes)) % n_classes < 5
    codes = np.concatenate(list(planted_codes(labels, np.arange(n_classes) // 4, widths)))
    features = assignment[labels].astype(np.float32)
    return {"codes": codes, "layer_widths": widths, "labels": labels, "features": features, "assignment": assignment}


def concepts_of(split: ConceptSplit) -> Concepts:
    found: Concepts = [set() for _ in split.inactive_value]
    for concept in split.listed():
        found[concept["feature"]].add(tuple(concept["classes"]))
    return found


def plain_concepts(
    codes: Array, layer_widths: list[int], labels: Array, features: Array, assignment: Array
) -> Concepts:
    """Section 5 of the paper, as one would first write it."""
    is_correct, found = (features @ assignment.T).argmax(axis=1) == labels, []
    for has_feature in assignment.T:
        is_used, classes = is_correct & has_feature[labels], np.flatnonzero(has_feature)
        own, own_labels, ends = codes[is_used].astype(np.float64), labels[is_used], np.cumsum(layer_widths)
        spectra = [PCA(svd_solver="full").fit(block).singular_values_ for block in np.split(own, ends[:-1], axis=1)]
        ratios = [int(values.sum() ** 2 / (values**2).sum()) for values in spectra]
        depth = int(np.argmax(ratios[: max(int(np.argmax(ratios)), 1)]))
        components = PCA(ratios[depth], svd_solver="full").fit_transform(own[:, : ends[depth]])
        points = LinearDiscriminantAnalysis(n_components=1).fit_transform(components, own_labels)
        mixtures = [_mixture(points[:, 0], count + 1) for count in range(math.ceil(len(classes) / 2))]
        shares = mixtures[int(np.argmin([each.bic(points) for each in mixtures]))].predict_proba(points)
        joins = np.array([shares[own_labels == each].mean(axis=0) for each in classes]) >= 1 / (2 * shares.shape[1])
        found.append({tuple(classes[column].tolist()) for column in joins.T if column.any()})
    return found


def _mixture(values: Array, count: int) -> GaussianMixture:
    group = np.searchsorted(jenkspy.jenks_breaks(values, n_classes=count)[1:-1], values)
    sizes, means, variances = np.array(
        [(len(g), g.mean(), g.var()) for g in (values[group == k] for k in range(count))]
    ).T
    starts = {
        "weights_init": sizes / len(values),
        "means_init": means[:, None],
        "precisions_init": 1 / (variances + 1e-6),
    }
    return GaussianMixture(count, covariance_type="spherical", **starts).fit(values[:, None])
