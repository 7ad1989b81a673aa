"""A CHiQPM with fitted sets, through the commands."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from PIL import Image

from conceptlight import InputError, load
from conceptlight.qpm.study import QPMStudy
from conceptlight.serving.model_folder import read_model
from conceptlight_cli import main
from tests.support.helpers import (
    CHECKOUT,
    SMALL_DEMO,
    TINY,
    TINY_FROZEN,
    config_of,
    fit,
    read_metrics,
    wandb_history,
    write_class_folders,
    write_image,
)
from tests.support.hierarchies import plain_path

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

QUIET = "--wandb.mode=disabled"
NAMES = ["<b>&$x$", "b", "c", "d", "e"]
STORED = CHECKOUT / "tests/fixtures"


def options(folder):
    own = [f"--data.root={folder}/images", f"--encode.cache_dir={folder}/cache", "--data.batch_size=20"]
    sizes = ["--assign.n_features=4", "--assign.n_per_class=2", "--parts.count=2", "--finetune.min_steps=8"]
    return ["--config=folder_chiqpm.yaml", *TINY_FROZEN, *own, *sizes, "--conformal.every_n_epochs=0"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chiqpm")
    write_class_folders(folder / "images/train", NAMES, 8)
    write_class_folders(folder / "images/test", NAMES, 8)
    (folder / "images/groups.csv").write_text("class,group\n" + "".join(f"{n},{n < 'c'}\n" for n in NAMES))
    assert fit(*options(folder), f"--run_dir={folder}/run", "--report.draw=true") == 0
    return folder / "run"


@pytest.fixture(scope="module")
def blends(run):
    """Files about which the model is unsure."""
    own = [Image.open(run.parent / "images/test" / name / "test0.png") for name in NAMES]
    for place, image in enumerate(own):
        Image.blend(image, own[place - 1], 0.5).save(run.parent / f"{place}.png")
    return sorted(map(str, run.parent.glob("*.png")))


def test_the_stored_model_gives_the_metrics_of_the_run(run, capsys):
    assert main(["test", f"--run_dir={run}", "--json"]) == 0
    again, metrics = json.loads(capsys.readouterr().out), read_metrics(run)
    shared = again.keys() & metrics.keys()
    assert {"monoqpm/set_size_95", "monoqpm/hierarchical_coverage", "qpm/nll", "qpm/aps_fuzziness"} <= shared
    assert {key: again[key] for key in shared} == pytest.approx({key: metrics[key] for key in shared}, abs=1e-3)
    assert {f"monoqpm/{score}_by_class_coherence" for score in ("thr", "raps", "saps", "hierarchical")} <= again.keys()


def test_every_model_is_fitted_on_the_training_images(run):
    tunings = QPMStudy(run / "study").tunings()
    assert {name: each.n_images for name, each in tunings.items()} == dict.fromkeys(tunings, 40)
    assert [tunings[name].score for name in ("probe", "dense", "qpm", "monoqpm")] == ["thr"] * 2 + ["hierarchical"] * 2
    assert read_model(run / "model").tuning == tunings["monoqpm"]


@pytest.mark.slow
def test_other_held_out_images_change_nothing_that_is_fitted(run):
    shutil.copytree(run.parent / "images", "images")
    for label, name in enumerate(NAMES):
        for number in range(8):
            write_image(Path("images/test", name, f"test{number}.png"), label + 1, 5000 + number)
    assert fit(*options(Path.cwd()), QUIET, "--run_dir=other") == 0
    assert QPMStudy(Path("other/study")).tunings() == QPMStudy(run / "study").tunings()
    assert read_metrics(Path("other"))["qpm/accuracy"] != read_metrics(run)["qpm/accuracy"]


def test_the_tree_holds_each_class_on_its_path_and_marks_the_set(run, blends):
    model, predictor = read_model(run / "model"), load(run)
    concepts = model.concept_list()

    def paths(node, before):
        yield from ((leaf["name"], before, leaf["in_set"]) for leaf in node["classes"])
        for child in node["children"]:
            yield from paths(child, [*before, child["value"]])

    for file in blends:
        why = predictor.explain(file, 0.05)
        activations = model.activations(model.look(model.preprocessing(Image.open(file))[None]).features)[0].tolist()
        found = [*paths(why.to_dict()["hierarchy"]["root"], [])]
        assert {name for name, _, in_set in found if in_set} == set(why.prediction_set)
        for name, values, _ in found:
            path = plain_path([each[1:3] for each in concepts], activations, model.class_names.index(name))
            assert values == pytest.approx([max(activations[each] for each in step) for step in path], abs=1e-4)
            assert name != why.label or sum(values) == pytest.approx(why.logit, abs=1e-4)
    why.save("why.svg")
    assert "hierarchy" in Path("why.svg").read_text()


def test_the_report_and_the_dashboard_show_the_trees_and_the_sets(run):
    page, logged = (run / "report.html").read_text(), {key for row in wandb_history(run) for key in row}
    assert all(words in page for words in ('id="figure-hierarchy"', "Size at alpha 0.05", "its hierarchical sets hold"))
    assert "<b>&" not in page
    assert {"report/hierarchy_figure.path", *read_metrics(run)} <= logged


@pytest.mark.slow
def test_the_exported_program_gives_the_same_answers_under_every_score(run, blends, monkeypatch, capsys):
    assert main(["export", f"--run_dir={run}", "--out=out"]) == 0
    program, predictor = run_path("out/predict.py"), load(run)
    for score in (None, "thr", "aps", "raps", "saps"):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["predict.py", *blends, "--alpha=0.05", *[f"--score={score}"] * bool(score)])
        assert program["main"]() == 0
        rows = map(json.loads, capsys.readouterr().out.splitlines())
        for theirs, ours in zip(rows, map(asdict, predictor.predict(blends, 0.05, score=score)), strict=True):
            assert (theirs["prediction_set"], theirs["p_values"]) == (ours["prediction_set"], ours["p_values"])
            assert theirs["probabilities"] == pytest.approx(ours["probabilities"], abs=1e-3)


def test_clustered_sets_take_each_clusters_threshold(run, blends):
    folder = Path(shutil.copytree(run / "model", "model"))
    description = json.loads((folder / "model.json").read_text())
    description["tunings"]["monoqpm"]["clusters"] = [0, 1, 2, 3, 4]
    (folder / "model.json").write_text(json.dumps(description))
    with pytest.warns(UserWarning, match="alpha"):
        by_cluster, by_class = (load(folder).predict(blends, **{k: True}) for k in ("clustered", "class_conditional"))
    assert by_cluster == by_class != load(folder).predict(blends)
    with pytest.raises(InputError, match="either"):
        load(folder).predict(blends, clustered=True, class_conditional=True)


def test_a_stored_model_keeps_its_default_score_and_says_what_it_lacks(blends, capsys):
    old = load(STORED / "format2/parts")
    assert old.predict(blends, 0.3) == old.predict(blends, 0.3, score="aps") != old.predict(blends, 0.3, score="thr")
    assert load(STORED / "format3/qpm").default_score == "thr"
    for option, remedy in {"--score=hierarchical": "folder_chiqpm.yaml", "--clustered": "conformal.fitted"}.items():
        assert main(["predict", f"--run_dir={STORED}/format2/dotcbm", blends[0], option]) == 2
        assert remedy in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "words"),
    [("--conformal.score=hierarchical", "folder_chiqpm.yaml"), ("--assign.pair_density=9", "to 2.")],
)
def test_what_cannot_be_is_refused_before_training(option, words, capsys):
    assert fit(*SMALL_DEMO, QUIET, option, "--run_dir=run") == 2
    assert words in capsys.readouterr().err
    assert not Path("run/checkpoints").exists()


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 0.3])
def test_a_resnet_is_fitted_on_validation_images_and_without_any_its_splits_only_explain(share):
    write_class_folders(Path("images"), "abcd", 15)
    own = ["--data.root=images", f"--data.validation_share={share}", "--finetune.relu=true", "--assign.pair_density=1"]
    assert fit("--config=folder_resnet_qpm.yaml", *TINY, *own, QUIET, "--run_dir=run") == 0
    model = read_model(Path("run/model"))
    assert (model.tuning.n_images, model.concepts.reach) == (12 if share else 0, 0)
    assert (np.unique([*model.tuning.temperatures.values(), 1]).size > 1) == bool(share)
    assert "hierarchical" in model.scores()


@pytest.mark.parametrize("config", ["cub_qpm.yaml", "cub_dino_qpm.yaml", "cub_chiqpm.yaml", "cub_dotcbm.yaml"])
def test_published_configs_fit_nothing(config):
    assert not config_of(f"--config={config}").settings.conformal.fitted
