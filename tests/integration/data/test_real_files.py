"""Checks on research data that cannot be committed. They skip without CONCEPTLIGHT_TEST_DATA."""

import os
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import FGVCAircraft, StanfordCars

from benchmarks import cases
from conceptlight import InputError
from datamodules import AircraftDataModule, CarsDataModule, CUBDataModule, Places365DataModule
from splitters import MonoQPMSplitter
from splitters.clustering import projection, scatter
from tests.support.helpers import CHECKOUT, check_readable, fit, read_metrics
from tests.support.paper_data import labelled_files


def test_original_cub_files(real_files):
    data = CUBDataModule(root=real_files / "data/formats/cub", image_size=32)
    check_readable(data.catalog)
    assert (len(data.catalog.samples), len(data.catalog.of("train"))) == (26, 13)
    assert data.catalog.attributes.shape == (3, len(data.catalog.attribute_names)) == (3, 312)
    assert {data.preprocessing(sample.picture.open()).shape for sample in data.catalog.samples} == {(3, 32, 32)}


def published_counts(catalog):
    return len(catalog.class_names), len(catalog.of("train")), len(catalog.of("calibration") + catalog.of("test"))


def copy_of(source, target):
    for path in source.rglob("*.*"):
        (target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / path.relative_to(source))
    return target


def fill_with_blanks(folder, names):
    """The real lists come without images. These are large enough for every box."""
    folder.mkdir()
    Image.new("1", (7800, 5400)).save(folder / names[0], "PNG")
    for name in names[1:]:
        os.link(folder / names[0], folder / name)


def test_both_annotations_of_stanford_cars_give_the_published_counts(real_files, tmp_path):
    root = copy_of(real_files / "data/formats/stanford_cars", tmp_path / "stanford_cars")
    for name, count in (("cars_train", 8144), ("cars_test", 8041)):
        fill_with_blanks(root / name, [f"{number + 1:05}.jpg" for number in range(count)])
    halves = CarsDataModule(root=root, crop_to_box=True).catalog
    train, test = StanfordCars(tmp_path, "train"), StanfordCars(tmp_path, "test")
    assert (halves.class_names, labelled_files(halves)) == (train.classes, train._samples + test._samples)

    (root / "cars_test_annos_withlabels.mat").unlink()
    with pytest.raises(InputError, match=r"cars_test_annos\.mat has no labels"):
        CarsDataModule(root=root).setup()

    fill_with_blanks(root / "car_ims", [f"{number + 1:06}.jpg" for number in range(16185)])
    whole = CarsDataModule(root=root, crop_to_box=True).catalog
    assert published_counts(halves) == published_counts(whole) == (196, 8144, 8041)
    cars = [Counter((s.picture.box, s.label, s.split == "train") for s in c.samples) for c in (halves, whole)]
    assert cars[0] == cars[1]


def test_real_cars_in_class_folders(real_files):
    assert published_counts(CarsDataModule(root=real_files / "data/cars50").catalog) == (50, 1188, 1015)


def test_aircrafts_lists_give_the_published_counts(real_files):
    root = real_files / "data/formats"
    catalog = AircraftDataModule(root=root).catalog
    assert published_counts(catalog) == (100, 6667, 3333)
    oracles = [FGVCAircraft(root, split) for split in ("trainval", "test")]
    assert labelled_files(catalog) == [pair for o in oracles for pair in zip(o._image_files, o._labels, strict=True)]


def test_places365_has_its_published_classes(real_files, tmp_path):
    root = copy_of(real_files / "data/formats/places365", tmp_path)
    lines = [line.split() for line in (root / "categories_places365.txt").read_text().splitlines()]
    (root / "places365_train_standard.txt").write_text("".join(f"{path}/1.jpg {label}\n" for path, label in lines))
    (root / "places365_val.txt").write_text("".join(f"{label}.jpg {label}\n" for _, label in lines))
    for name in ("data_256", "val_256"):
        (root / name).mkdir()
    names = Places365DataModule(root=root).catalog.class_names
    assert (len(set(names)), names[8]) == (365, "apartment_building-outdoor")
    assert names == sorted(names), "The release with class folders must give the same labels."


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
def test_streaming_converges_to_the_exact_concepts_on_real_codes(real_files, monkeypatch):
    case = np.load(real_files / "cases/split/birds_cars_100.npz")
    given = [case[name] for name in ("codes", "layer_widths", "labels", "features", "assignment")]
    expected = MonoQPMSplitter().split(*given)
    monkeypatch.setattr(projection, "_MOST_IN_MEMORY", 0)
    monkeypatch.setattr(scatter, "_WIDEST_DECOMPOSED", 0)
    found = MonoQPMSplitter().split(*given)
    for feature, detail in expected.details.items():
        assert np.corrcoef(found.details[feature].values, detail.values)[0, 1] > 0.999
    monkeypatch.setattr(scatter, "_POWER_STEPS", 30)
    assert MonoQPMSplitter().split(*given).listed() == expected.listed()


@pytest.mark.slow
def test_the_published_cub_settings_run_on_real_birds(real_files, tmp_path):
    cuts = ["--data.classes=4", "--dense.epochs=1", "--finetune.epochs=1", "--backbone.name=resnet50.a1_in1k"]
    assert fit("--config=cub_qpm.yaml", "--data.root", real_files / "data/birds100", "--run_dir", tmp_path, *cuts) == 0
    metrics = read_metrics(tmp_path)
    assert metrics["monoqpm/accuracy"] == metrics["qpm/accuracy"] > 1 / 4


@pytest.mark.slow
def test_dotcbm_finds_the_parts_of_real_birds(real_files, tmp_path):
    configs = ["--config=folder_dotcbm.yaml", "--config", CHECKOUT / "benchmarks/birds_dotcbm.yaml"]
    changes = ["--data.classes=8", "--concept_set.min_classes=1", "--keypoints.images=3"]
    assert fit(*configs, *changes, "--data.root", real_files / "data/birds100", "--run_dir", tmp_path) == 0
    metrics = read_metrics(tmp_path)
    assert metrics["dotcbm/accuracy"] >= 0.95
    assert metrics["dotcbm/transplant_follows"] >= 0.3
    assert metrics["dotcbm/pointing"] >= 0.8 > 0.4 > metrics["dotcbm/prior_pointing"]
