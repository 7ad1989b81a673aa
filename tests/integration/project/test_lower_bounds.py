"""The program under the lowest versions that pyproject.toml admits."""

import json
import os
import sys

import pytest

from tests.support.helpers import CHECKOUT, TINY_FROZEN, read_metrics, run_program, small_demo_data, write_class_folders
from tests.support.lowest_versions import PROJECT, install_lowest, lowest_pins
from tests.support.tiny_encoders import write_hugging_face_vit, write_open_clip

# What the demos do not reach, such as each library's encoders, language models, POT's solver and the page's server.
BEYOND_THE_DEMOS = [
    "tests/unit/conceptlight/encoders/test_image_encoders.py",
    "tests/unit/conceptlight/encoders/test_text_encoders.py",
    "tests/unit/conceptlight/concept_sets/test_steps.py",
    "tests/integration/commands/test_concepts.py::test_a_faulty_server_gives_the_same_table_as_a_clean_one",
    "tests/unit/conceptlight/io/test_images.py",
    "tests/unit/conceptlight/io/test_tables.py",
    "tests/unit/conceptlight/transport/test_solver.py",
    "tests/unit/lightning_modules/test_training.py",
    "tests/unit/callbacks/test_wandb_internals.py",
    "tests/unit/conceptlight_pipelines",
    "tests/integration/commands/test_compare.py",
    "tests/integration/corrections/test_server.py",
    "tests/unit/conceptlight/serving/test_hub.py",
    "tests/integration/files/test_stored_formats.py",
    "tests/integration/devices/test_pretend_faults.py -m slow",
    "tests/integration/devices/test_pretend_fits.py",
]
IMPORT_EVERYTHING = """
import importlib, pathlib, sys
for package in sys.argv[1:]:
    for file in pathlib.Path(package).rglob("[!_]*.py"):
        importlib.import_module(".".join(file.with_suffix("").parts))
"""


def test_every_dependency_and_extra_is_pinned_to_its_lower_bound():
    extras = {"dev": ["ruff"], "gpu": ["c~=3.1; os_name == 'posix'"]}
    project = {"dependencies": ["a>=1.2", "b[more]>=4.5,<5"], "optional-dependencies": extras}
    assert lowest_pins(project) == ["a==1.2,>=1.2", "b[more]<5,==4.5,>=4.5", 'c==3.1,~=3.1; os_name == "posix"']
    with pytest.raises(AssertionError, match="Give a<2 one lower bound"):
        lowest_pins(project | {"dependencies": ["a<2"]})
    assert "torch==2.11,>=2.11" in lowest_pins(PROJECT)


@pytest.fixture(scope="module")
def python():
    return install_lowest()


@pytest.mark.slow
def test_every_module_imports(python):
    packages = [file.parent.name for file in CHECKOUT.glob("*/__init__.py")]
    run_program([python, "-c", IMPORT_EVERYTHING, *set(packages) - {"tests", "benchmarks"}], cwd=CHECKOUT)


@pytest.mark.slow
@pytest.mark.parametrize("tests", BEYOND_THE_DEMOS)
def test_the_quick_tests_of_other_libraries_pass(python, tests):
    uninstalled = os.environ | {"PYTHONPATH": str(CHECKOUT)}
    pytest_there = [python, "-m", "pytest", "-p", "no:cacheprovider", "--tb=short"]
    run_program([*pytest_there, *tests.split()], cwd=CHECKOUT, env=uninstalled)


@pytest.mark.slow
@pytest.mark.parametrize(("config", "model"), [("demo_qpm.yaml", "monoqpm"), ("demo_dotcbm.yaml", "dotcbm")])
def test_a_demo_learns_predicts_and_exports(python, tmp_path, config, model):
    conceptlight(python, tmp_path, "fit", "--config", config)
    assert read_metrics(tmp_path / "run")[f"{model}/accuracy"] >= 0.9
    assert (tmp_path / "run/report.html").exists()
    assert_the_export_and_the_newest_versions_answer_alike(python, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["timm", "transformers", "open_clip"])
def test_each_librarys_encoder_trains_predicts_and_exports(python, tmp_path, library):
    arguments = ["--config=folder_qpm.yaml", *TINY_FROZEN, "--data.root=images", "--wandb.mode=disabled"]
    if library != "timm":
        folder = tmp_path / "encoder"
        name = write_open_clip(folder) if library == "open_clip" else write_hugging_face_vit(folder, "dinov2")
        arguments += [f"--backbone.name={name}", "--backbone.pretrained=true", "--backbone.options={}"]
    write_class_folders(tmp_path / "images", ["a", "b", "c", "d"], 30)
    conceptlight(python, tmp_path, "fit", *arguments)
    assert_the_export_and_the_newest_versions_answer_alike(python, tmp_path)


def conceptlight(python, folder, command, *args):
    return run_program([python, CHECKOUT / "train.py", command, "--run_dir=run", *args], cwd=folder).stdout


def assert_the_export_and_the_newest_versions_answer_alike(python, folder):
    small_demo_data().catalog.of("test")[0].picture.open().save(folder / "photo.jpg")
    outputs = [conceptlight(each, folder, "predict", "--json", "photo.jpg") for each in (python, sys.executable)]
    conceptlight(python, folder, "export", "--out=onnx")
    outputs.append(run_program([python, "onnx/predict.py", "photo.jpg"], cwd=folder).stdout)
    lowest, newest, exported = ((row["label"], row["prediction_set"]) for row in map(json.loads, outputs))
    assert lowest == newest == exported
