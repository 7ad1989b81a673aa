"""No confident answer about nothing, and no calibration on what the model has learnt by heart."""

import csv
import io
import json
import re
import shutil
import sys
from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms
from safetensors.numpy import load_file
from scipy.spatial.distance import cdist
from sklearn.covariance import oas

from conceptlight import load
from conceptlight.serving.explanation_figure import drawing
from conceptlight.serving.familiarity import FamiliarityRule, TrainingDistance
from conceptlight_cli import main
from tests.support.helpers import CHECKOUT, TINY, TINY_DOTCBM, TINY_FROZEN, fit, run_program
from tests.support.photos import CHANGES, photo, save, write_photos

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

CONFIGS = {
    "resnet": ["--config=folder_resnet_qpm.yaml", *TINY],
    "frozen": ["--config=folder_qpm.yaml", *TINY_FROZEN],
    "dotcbm": ["--config=folder_dotcbm.yaml", *TINY_DOTCBM],
}
STRIPES = Image.fromarray(np.indices((64, 64, 3)).sum(axis=0).astype(np.uint8) // 2 % 2 * 255)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unfamiliar")
    root = write_photos(folder / "images/train", range(20)).parent
    write_photos(root / "test", range(20, 62))
    (root / "concepts.csv").write_text("class,red,long\na,1,0\nb,0,1\nc,1,1\n")
    for name, config in CONFIGS.items():
        own = ["--data.root", root, "--data.calibration_share=0.8", "--wandb.mode=disabled"]
        assert fit(*config, *own, "--run_dir", folder / name) == 0
    return folder


def command(capsys, *args, status=0):
    capsys.readouterr()
    assert main(list(map(str, args))) == status
    return capsys.readouterr()


@pytest.mark.parametrize("n_images", [12, 200])
def test_the_distance_is_mahalanobis_under_scikit_learns_shrunk_covariance(n_images):
    rng, labels = np.random.default_rng(0), np.arange(n_images) % 3
    points = rng.normal(size=(n_images + 5, 20)) * rng.random(20) + 1
    batches = zip(torch.tensor(points[5:]).split(7), torch.tensor(labels).split(7), strict=True)
    unit = points / np.linalg.norm(points, axis=1, keepdims=True)
    means = np.stack([unit[5:][labels == label].mean(axis=0) for label in range(3)])
    covariance, _ = oas(unit[5:] - means[labels], assume_centered=True)
    expected = cdist(unit[:5], means, "mahalanobis", VI=np.linalg.inv(covariance)).min(axis=1) / np.sqrt(20)
    np.testing.assert_allclose(TrainingDistance.fitted(batches, 3)(torch.tensor(points[:5])), expected, rtol=1e-4)


@pytest.mark.parametrize(("n", "rate", "flagged"), [(99, 0.01, 1), (198, 0.01, 1), (199, 0.01, 2), (49, 0.1, 5)])
def test_of_exchangeable_images_at_most_the_rate_is_flagged(n, rate, flagged):
    """Each of n + 1 images is the new one in turn, which is the guarantee itself."""
    distances = torch.randperm(n + 1).float()
    rules = (FamiliarityRule(distances[distances != each], rate).of(each[None], 1)[0] for each in distances)
    assert sum(each.unfamiliar for each in rules) == flagged <= rate * (n + 1)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_foreign_image_is_flagged_and_fresh_ones_are_not(runs, name):
    model, fresh = load(runs / name / "model"), [photo(number % 3, number) for number in range(100, 190)]
    (answer,) = model.predict(STRIPES)
    assert (answer.unfamiliar, answer.unfamiliar_p_value, answer.unfamiliar_reason) == (True, 1 / 102, None)
    assert sum(each.unfamiliar for each in model.predict(fresh)) <= 5
    assert 25 <= sum(each.unfamiliar for each in model.predict(fresh, unfamiliar_rate=0.5)) <= 65


@pytest.mark.parametrize("name", CONFIGS)
def test_calibration_and_prediction_measure_one_distance(runs, name):
    """Then the calibration images' own p-values are all the ranks."""
    from datamodules import ImageFolderDataModule

    data = ImageFolderDataModule(root=runs / "images", calibration_share=0.8, seed=0)
    answers = load(runs / name).predict([each.picture.path for each in data.catalog.of("calibration")])
    np.testing.assert_allclose(
        sorted(102 * each.unfamiliar_p_value for each in answers), np.arange(101) + 1.5, atol=0.51
    )


def test_the_table_the_csv_and_the_picture_say_it(runs, capsys, tmp_path):
    files = save(STRIPES, tmp_path / "stripes.png"), save(photo(0, 100), tmp_path / "fresh.png")
    options = ["--run_dir", runs / "frozen", *files]
    lines = command(capsys, "predict", *options).out.splitlines()
    assert ["unlike the training images" in line for line in lines] == [False, True, False]
    rows = csv.DictReader(io.StringIO(command(capsys, "predict", *options, "--csv").out))
    assert [row["unfamiliar"] for row in rows] == ["true", "false"]
    assert command(capsys, "explain", *options).out.count("unlike the training images") == 1
    assert json.loads((tmp_path / "explanations/stripes.json").read_text())["unfamiliar"] is True
    for file, count in zip(files, (1, 0), strict=True):
        with drawing(load(runs / "frozen").explain(file)) as sheet:
            assert sum("unlike the training images" in each.get_text() for each in sheet.as_figure().texts) == count


def test_it_is_null_with_the_reason(runs, capsys, tmp_path):
    (answer,) = load(runs / "resnet").predict(STRIPES, unfamiliar_rate=0.005)
    assert answer.unfamiliar is None
    assert re.search(r"0\.5% .*199 .*101", answer.unfamiliar_reason)
    old = CHECKOUT / "tests/fixtures/format1/qpm"
    said = command(capsys, "predict", "--run_dir", old, save(STRIPES, tmp_path / "stripes.png"), "--json")
    assert json.loads(said.out)["unfamiliar"] is None
    assert "stored without" in json.loads(said.out)["unfamiliar_reason"]
    assert "No image was checked" in said.err


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("score", ["thr", "aps"])
def test_the_set_holds_the_classes_whose_p_value_exceeds_alpha(runs, score, by_class):
    model, images = load(runs / "frozen"), [photo(number % 3, number) for number in range(100, 130)]
    for answer in model.predict(images, 0.2, score=score, class_conditional=by_class, allow_empty=True):
        assert answer.prediction_set == [name for name, p in answer.p_values.items() if p > 0.2]
        assert list(answer.probabilities) == list(answer.p_values)
        assert max(answer.probabilities, key=answer.probabilities.get) == answer.label
        assert sum(answer.probabilities.values()) == pytest.approx(1)


def test_the_exported_program_answers_as_predict_does_for_a_folder_of_odd_files(runs, capsys, tmp_path):
    folder, exif = tmp_path / "odd", Image.Exif()
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    exif[0x0112] = 6
    save(STRIPES, folder / "deep/er/stripes.png")
    photo(0, 100).save(folder / "wide.jpg", icc_profile=profile, exif=exif)
    Image.merge("RGBA", [*photo(1, 101).split(), photo(2, 102).convert("L")]).save(folder / "clear.png")
    photo(2, 103).convert("CMYK").save(folder / "print.jpg")
    Image.fromarray(np.asarray(photo(0, 104).convert("L")).astype(np.uint16) * 16).save(folder / "deep.tif")
    for name in ("broken.jpg", "notes.txt", ".DS_Store"):
        (folder / name).write_text("text")
    command(capsys, "export", "--run_dir", runs / "frozen", "--out", "onnx")
    ours = command(capsys, "predict", "--run_dir", runs / "frozen", folder, "--json", status=1).out.splitlines()
    without_us = (
        "import runpy, sys; sys.modules.update(dict.fromkeys(['torch', 'conceptlight', 'scipy', 'imagecodecs']))"
    )
    run = "try: runpy.run_path('onnx/predict.py', run_name='__main__')\nexcept SystemExit as end: assert end.code == 1"
    program = f"{without_us}\n{run}"
    theirs = run_program([sys.executable, "-c", program, folder]).stdout.splitlines()
    assert len(theirs) == 6
    for one, other in zip(map(json.loads, ours), map(json.loads, theirs), strict=True):
        one.pop("concepts", None), one.pop("model_labelled", None)
        close = {key: pytest.approx(one[key], abs=1e-4) for key in ("probabilities", "p_values") if key in one}
        assert other == one | close


class TestCalibrate:
    @pytest.fixture
    def model(self, runs, tmp_path):
        return shutil.copytree(runs / "resnet/model", tmp_path / "alone")

    def test_the_model_alone_refuses_its_training_images_in_every_disguise(self, model, capsys, tmp_path):
        for number, change in enumerate(CHANGES):
            write_photos(tmp_path / "again", [number, number + 10], change=change, suffix=".jpg")
        said = command(capsys, "calibrate", "--run_dir", model, "--data.root", tmp_path / "again", status=2)
        assert re.search("all images .*trained on", said.err)
        assert not list(model.glob("calibrations/*.safetensors"))

    def test_a_few_that_are_left_over_are_not_trusted(self, model, capsys, tmp_path):
        write_photos(write_photos(tmp_path / "again", range(20), change="smaller"), [100])
        said = command(capsys, "calibrate", "--run_dir", model, "--data.root", tmp_path / "again", status=2)
        assert "All but 3 of these" in said.err

    def test_fresh_photos_among_them_count_once(self, model, capsys, tmp_path):
        fresh, mixed = (write_photos(tmp_path / name, range(100, 110)) for name in ("fresh", "mixed"))
        write_photos(mixed, [*range(5), 100, 101], change="smaller")
        for root in (fresh, mixed):
            said = command(capsys, "calibrate", "--run_dir", model, "--data.root", root)
        assert re.search(" 15 images .*trained on", said.err)
        assert re.search(" 6 images .*copies", said.err)
        first, second = (asdict(load(model, calibration=n).predict(STRIPES, unfamiliar_rate=0.1)[0]) for n in (1, 2))
        assert first == second
        assert first["unfamiliar_p_value"] == 1 / 31

    def test_test_leaves_out_copies_of_what_the_run_has_seen(self, runs, capsys, tmp_path):
        other = write_photos(write_photos(tmp_path / "other", range(100, 104)), range(3), change="cropped")
        said = command(capsys, "test", "--run_dir", runs / "resnet", "--data.root", other)
        assert re.search(" 9 images .*calibrated on", said.err)
        assert "12 images of 3 classes" in said.out

    def test_a_model_keeps_50_bytes_of_a_training_image(self, model):
        assert sum(each.nbytes for each in load_file(model / "trained.safetensors").values()) == 60 * 50
