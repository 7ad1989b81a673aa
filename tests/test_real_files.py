"""Checks on research data that cannot be committed. They skip without CONCEPTLIGHT_TEST_DATA."""

import pytest

from benchmarks import cases
from datamodules import CUBDataModule
from datamodules.checks import check_readable
from tests.helpers import CHECKOUT, fit, read_metrics


def test_original_cub_files(real_files):
    data = CUBDataModule(root=real_files / "data/formats/cub", image_size=32)
    check_readable(data.catalog)
    assert (len(data.catalog.samples), len(data.catalog.of("train"))) == (26, 13)
    assert data.catalog.attributes.shape == (3, len(data.catalog.attribute_names)) == (3, 312)
    assert {data.preprocessing(sample.picture.open()).shape for sample in data.catalog.samples} == {(3, 32, 32)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["birds_cars_150", "imagenet_1000"])
def test_the_solver_reaches_the_best_known_objective(real_files, name):
    assert cases.solver_figures(real_files / "cases/qp" / f"{name}.npz")["ratio"] >= 0.995


@pytest.mark.slow
def test_the_splitter_separates_birds_from_cars(real_files):
    figures = cases.splitter_figures(real_files / "cases/split/birds_cars_100.npz")
    assert figures["same_top_1"] == 1
    assert figures["monoqpm/gt_concept_similarity"] >= 0.98
    assert figures["monoqpm/aps_fuzziness"] <= 0.88 * figures["qpm/aps_fuzziness"]


@pytest.mark.slow
def test_the_published_cub_settings_run_on_real_birds(real_files, tmp_path):
    cuts = ["--data.classes=4", "--dense.epochs=1", "--finetune.epochs=1", "--backbone.name=resnet50.a1_in1k"]
    assert fit("--config=cub_qpm.yaml", "--data.root", real_files / "data/birds100", "--run_dir", tmp_path, *cuts) == 0
    metrics = read_metrics(tmp_path)
    assert metrics["monoqpm/accuracy"] == metrics["qpm/accuracy"] > 1 / 4


@pytest.mark.slow
def test_dotcbm_finds_the_parts_of_real_birds(real_files, tmp_path):
    configs = ["--config=folder_dotcbm.yaml", "--config", CHECKOUT / "benchmarks/birds_dotcbm.yaml"]
    changes = ["--data.classes=8", "--concept_set.min_classes=1", "--keypoints.images=20"]
    assert fit(*configs, *changes, "--data.root", real_files / "data/birds100", "--run_dir", tmp_path) == 0
    metrics = read_metrics(tmp_path)
    assert metrics["dotcbm/accuracy"] >= 0.95
    assert metrics["dotcbm/concept_accuracy"] >= 0.97
    assert metrics["dotcbm/pointing"] >= 0.7 > 0.4 > metrics["dotcbm/prior_pointing"]
