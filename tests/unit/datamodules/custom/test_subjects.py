"""A table's column of patients or the like groups the split, with no setting."""

import logging
import re
from collections import defaultdict

import numpy as np
import pytest

from conceptlight import InputError
from conceptlight_cli import main
from datamodules import ImageFolderDataModule
from tests.support.helpers import TINY, config_of, fit, write_image

N = 48


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subjects")
    for number in range(N):
        write_image(folder / f"{number}.png", number // 24, number)
    return folder


def data_with(root, columns, **options):
    """`columns` has a function of the image's number under each heading."""
    rows = [[f"{n}.png", "ab"[n // 24], *(str(cell(n)) for cell in columns.values())] for n in range(N)]
    (root / "labels.csv").write_text("\n".join(map(",".join, [["path", "label", *columns], *rows])))
    return ImageFolderDataModule(root=root, **{"seed": 0} | options)


def splits_of(data, key):
    found = defaultdict(set)
    for sample in data.catalog.samples:
        found[key(int(sample.picture.path.stem))].add(sample.split)
    return found


def by_four(number):
    return number // 4


@pytest.mark.parametrize(
    "heading",
    [
        *[
            "patient_id",
            "Patient ID",
            "PatientID",
            "patientid",
            "patient",
            "Patient #",
            "anon_patient_id",
            "id_patient",
        ],
        *["subject", "Subject No.", "participant_id", "lesion_id", "case_id", "StudyInstanceUID", "donor", "group"],
    ],
)
def test_the_column_groups_the_split_and_one_line_says_so(root, heading, caplog):
    caplog.set_level(logging.INFO, "conceptlight")
    found = splits_of(data_with(root, {heading: by_four}, validation_share=0.2), by_four)
    assert {len(splits) for splits in found.values()} == {1}
    assert set().union(*found.values()) == {"train", "validation", "calibration", "test"}
    assert len(re.findall(f"same {re.escape(heading)} .*12 groups", caplog.text)) == 1


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("patient_age", by_four),
        ("patient_sex", lambda n: "mf"[n % 2]),
        ("patient_id", lambda n: n),
        ("patient_id", lambda n: "NA"),
        ("lesion", lambda n: ["nevus", "melanoma"][n // 24]),
        ("lesion", lambda n: ["nevus", "wart", "melanoma", "carcinoma"][n // 12]),
        ("group", lambda n: ["control", "treated"][n % 2]),
        ("animal", by_four),
    ],
)
def test_other_columns_change_nothing(root, heading, cell):
    assert splits_of(data_with(root, {heading: cell}), int) == splits_of(data_with(root, {}), int)


def test_a_few_subjects_with_names_are_groups_too(root):
    found = splits_of(data_with(root, {"subject": lambda n: "abcdefgh"[n // 6]}), lambda n: n // 6)
    assert {len(splits) for splits in found.values()} == {1}


def test_images_that_share_either_of_two_columns_stay_together(root):
    columns = {"patient_id": lambda n: "" if n % 4 == 3 else n // 4, "lesion_id": lambda n: n // 2}
    for seed in range(4):
        assert {len(each) for each in splits_of(data_with(root, columns, seed=seed), by_four).values()} == {1}


def test_a_given_split_that_divides_a_patient_stops_unless_grouping_is_off(root):
    columns = {"patient_id": by_four, "split": lambda n: "test" if n % 24 > 13 else "train"}
    with pytest.raises(InputError, match=r"splits: 3 \(test.*train\).*--data.group false"):
        data_with(root, columns).setup()
    data = config_of("--config=folder_resnet_qpm.yaml", f"--data.root={root}", "--data.group", "false").settings.data
    assert len(data.catalog.of("train")) == 28


def test_calibrate_leaves_out_new_images_of_the_training_patients(root, tmp_path, capsys):
    trained = {each.group for each in data_with(root, {"patient_id": by_four}).catalog.of("train")}
    run, new = tmp_path / "run", tmp_path / "new"
    assert (
        fit("--config=folder_resnet_qpm.yaml", *TINY, "--wandb.mode=disabled", "--data.root", root, "--run_dir", run)
        == 0
    )
    for patient in range(20):
        write_image(new / f"{patient}.png", patient % 2, 100 + patient)
    rows = (f"{patient}.png,{'ab'[patient % 2]},{patient}" for patient in range(20))
    (new / "labels.csv").write_text("\n".join(["path,label,Patient ID", *rows]))
    for options, count in {(): 20 - len(trained), ("--data.group=false",): 20}.items():
        assert main(["calibrate", f"--run_dir={run}", f"--data.root={new}", *options]) == 0
        assert f"Calibrated on {count} images" in capsys.readouterr().out


def test_calibrate_and_test_find_groups_as_the_run_did(tmp_path, capsys):
    run, root, new = tmp_path / "run", tmp_path / "images", tmp_path / "new"
    for patient, label in np.ndindex(12, 2):
        write_image(root / "ab"[label] / f"p{patient}_first.png", label, patient)
        write_image(new / "ab"[label] / f"p{patient}_later.png", label, 50 + patient)
    own = ["--data.root", root, "--run_dir", run, r"--data.group=p(\d+)_", "--wandb.mode=disabled"]
    assert fit("--config=folder_resnet_qpm.yaml", *TINY, *own) == 0
    for command in ("test", "calibrate"):
        assert main([command, f"--run_dir={run}", f"--data.root={new}"]) == 0
        assert re.search(" 16 images .*groups", capsys.readouterr().err)
    write_image(new / "a/unnamed.png", 0, 99)
    assert main(["calibrate", f"--run_dir={run}", f"--data.root={new}"]) == 0
    assert "finds no groups here" in capsys.readouterr().err
