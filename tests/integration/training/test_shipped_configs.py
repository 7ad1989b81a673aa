"""Every shipped config, from the command line to a stored model, on a generated copy of its dataset's layout."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest
import timm
import torch

from conceptlight.serving.model_folder import read_model
from conceptlight_pipelines.config.reading import read_config
from conceptlight_pipelines.config.sources import from_file, shipped_configs
from tests.support import paper_data, part_data
from tests.support.helpers import TINY, TINY_DOTCBM, TINY_FROZEN, fit, read_metrics, write_class_folders, write_cub
from tests.support.tiny_encoders import write_siglip

ROOT = "--data.root=images"
DEMO = ["--data.n_classes=3", "--data.train_per_class=4", "--data.held_out_per_class=7"]
KEYPOINTS = "--keypoints.images=3"


def with_table(write, class_names):
    return lambda root: paper_data.write_concept_table(write(root) / "concepts.csv", class_names)


def write_own_images(root):
    return write_class_folders(root, "abc", 10)


def write_cubcars(root):
    write_cub(root / "birds", n_test=11)
    paper_data.write_cars(root / "cars", "doubled", n_held_out=11)


def write_imagenet_and_classifier(root):
    paper_data.write_imagenet(root, "csv", n_held_out=11)
    torch.save(timm.create_model("resnet10t", channels=[8, 12, 16, 24], stem_width=8).state_dict(), "tiny.pth")


# For each config, what writes its data, and its options. Some also try settings that no other run has.
RUNS = {
    "demo_qpm.yaml": (None, DEMO),
    "folder_qpm.yaml": (write_own_images, [ROOT]),
    "folder_chiqpm.yaml": (write_own_images, [ROOT]),
    "cub_chiqpm.yaml": (lambda root: write_cub(root, n_test=11), [ROOT, "--assign.n_features=5"]),
    "folder_named_qpm.yaml": (
        lambda root: (write_own_images(root), write_siglip(Path("siglip"))),
        [ROOT, "--naming.model=./siglip", "--naming.object=square", "--naming.parts=edge, middle"],
    ),
    "folder_resnet_qpm.yaml": (write_own_images, [ROOT]),
    "cub_dino_qpm.yaml": (
        lambda root: write_cub(root, n_test=11),
        [ROOT, "--assign.n_features=5", "--trainer.precision=bf16-mixed"],
    ),
    "cars_dino_qpm.yaml": (lambda root: paper_data.write_cars(root, n_held_out=11), [ROOT]),
    "cub_qpm.yaml": (lambda root: write_cub(root, n_test=11), [ROOT, "--assign.n_features=5"]),
    "cars_qpm.yaml": (lambda root: paper_data.write_cars(root, n_held_out=11), [ROOT]),
    "cubcars_qpm.yaml": (write_cubcars, ["--data.first.root=images/birds", "--data.second.root=images/cars"]),
    "aircraft_qpm.yaml": (lambda root: paper_data.write_aircraft(root, n_held_out=11), [ROOT]),
    "imagenet_qpm.yaml": (write_imagenet_and_classifier, [ROOT, "--dense.epochs=0", "--backbone.weights=tiny.pth"]),
    "demo_dotcbm.yaml": (None, DEMO),
    "folder_dotcbm.yaml": (with_table(write_own_images, "abc"), [ROOT]),
    "imagenet_dotcbm.yaml": (with_table(paper_data.write_imagenet, paper_data.IMAGENET_NAMES), [ROOT]),
    "cifar100_dotcbm.yaml": (with_table(paper_data.write_cifar100, paper_data.CIFAR_NAMES), [ROOT]),
    "places365_dotcbm.yaml": (with_table(paper_data.write_places365, paper_data.SCENES.values()), [ROOT]),
    "awa2_dotcbm.yaml": (paper_data.write_awa2, [ROOT]),
    "cub_dotcbm.yaml": (write_cub, [ROOT, KEYPOINTS, "--data.calibration_per_class=1", "--concept_set.threshold=0.2"]),
    "pascal_dotcbm.yaml": (
        part_data.write_pascal_part,
        [ROOT, KEYPOINTS, "--bottleneck.activation=printed", "--data.shortcut=true"],
    ),
    "partimagenet_dotcbm.yaml": (
        part_data.write_part_imagenet,
        [ROOT, KEYPOINTS, "--bottleneck.backend=pot", "--trainer.precision=bf16-mixed"],
    ),
    "rival10_dotcbm.yaml": (
        part_data.write_rival10,
        [ROOT, KEYPOINTS, "--concepts.orthogonality=printed", "--localization.box_rule=top"],
    ),
}


OVERLAY = "dinov2_base.yaml"


def test_the_overlay_changes_the_encoder():
    plain, larger = (
        asdict(read_config([each for name in names for each in from_file(name)], (), [ROOT]).settings.backbone)
        for names in (["folder_qpm.yaml"], ["folder_qpm.yaml", OVERLAY])
    )
    assert larger == plain | {"name": "facebook/dinov2-base"}


@pytest.mark.parametrize("config", sorted({*shipped_configs(), *RUNS} - {OVERLAY, "many_gpus.yaml"}))
def test_it_runs_on_its_datasets_layout(config, tmp_path, monkeypatch, capsys):
    assert config in RUNS, "A new config needs an entry in RUNS."
    monkeypatch.chdir(tmp_path)
    (write, options), (dataset, method) = RUNS[config], Path(config).stem.replace("chiqpm", "qpm").rsplit("_", 1)
    if write:
        write(Path("images"))
    is_frozen = dataset.endswith("_dino") or (dataset, method) in [("folder", "qpm"), ("folder_named", "qpm")]
    tiny = TINY_FROZEN if is_frozen else {"qpm": TINY, "dotcbm": TINY_DOTCBM}[method]
    tiny = [*tiny, "--adapter.hidden=[16]", "--adapter.width=24"] if dataset.endswith("_dino") else tiny
    assert (
        fit("--config", config, *tiny, *options, "--run_dir=run", "--trainer.max_epochs=1", "--wandb.mode=disabled")
        == 0
    )

    model, metrics = read_model(Path("run/model")), read_metrics(Path("run"))
    assert len(model.class_names) == (6 if dataset == "cubcars" else 3)
    assert 0 <= metrics[f"{method}/accuracy"] <= 1
    assert model.preprocessing.box_crops == (dataset in ("cub", "cubcars", "pascal"))
    if method == "qpm":
        assert capsys.readouterr().out.count("epoch 1/1") == {"imagenet": 1, "folder_named": 3}.get(dataset, 2)
        assert ("probe/accuracy" in metrics) == is_frozen
        assert ("qpm/gt_concept_similarity" in metrics) == (dataset in ("demo", "cub", "cub_dino", "cubcars"))
        if dataset not in ("demo", "folder", "folder_named", "folder_resnet"):
            assert model.calibration_labels.bincount().tolist() == [10] * len(model.class_names)
    if KEYPOINTS in options:
        parts = {concept["part"] for concept in json.loads(Path("run/model/model.json").read_text())["concepts"]}
        scored = {key.removeprefix("dotcbm/map_") for key in metrics if "dotcbm/map_" in key}
        assert len(scored) >= 2
        assert scored <= parts
