"""`split`, `validate`, `test` and `report` on a finished run, and what that run left in W&B."""

import html
import json
import re
import shutil

import pytest
import yaml

from conceptlight_cli import main
from tests.support.helpers import (
    SMALL_DOTCBM_DEMO,
    TINY,
    fit,
    read_metrics,
    wandb_history,
    wandb_records,
    write_class_folders,
    write_image,
)
from tests.support.tiny_encoders import write_hugging_face_vit
from tests.support.wandb_server import logged_in

NAMES = ["$x$", "50%_x", "<script>", "=1+1", "plain"]


def run(command, run_dir, *args):
    return main([command, "--run_dir", str(run_dir), *map(str, args)])


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def trial(run_dir, name):
    return json.loads((run_dir / "splits" / f"{name}.json").read_text())


def table(run_dir, key):
    (cell,) = [row[f"{key}.path"] for row in wandb_history(run_dir) if f"{key}.path" in row]
    (file,) = run_dir.glob(f"wandb/offline-run-*/files/{cell}")
    return json.loads(file.read_text())


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    root = write_class_folders(folder / "images", NAMES, 24)
    options = ["--data.validation_share=0.2", "--report.draw=true", "--wandb.log_model=true"]
    options += ["--assign.n_features=4", "--assign.n_per_class=2", "--split.others+=KMeansSplitter"]
    assert (
        fit("--config", "folder_resnet_qpm.yaml", *TINY, "--data.root", root, "--run_dir", folder / "run", *options)
        == 0
    )
    return folder / "run"


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("wandb"))


def test_wandb_holds_the_tables_pictures_config_and_model(finished):
    metrics, comparison = read_metrics(finished), table(finished, "report/comparison")
    rows = {row[0]: dict(zip(comparison["columns"], row, strict=True)) for row in comparison["data"]}
    assert list(rows) == ["dense", "qpm", "ward1", "ward2", "monoqpm", "kmeans"]
    assert {name: row["aps_fuzziness"] for name, row in rows.items()} == {
        name: metrics[f"{name}/aps_fuzziness"] for name in rows
    }
    page, verdict = html.unescape((finished / "report.html").read_text()), table(finished, "report/verdict")["data"]
    assert verdict
    assert all(finding in page and detail in page for _, finding, detail in verdict)
    assert [row[0] for row in table(finished, "report/classes")["data"]] == NAMES
    features = table(finished, "monoqpm/features")["data"]
    assert [row[0] for row in features] == list(range(len(list(finished.glob("figures/features/*.png")))))
    cards = table(finished, "monoqpm/cards")["data"]
    assert [row[0] for row in cards] == NAMES
    assert all(row[-1] for row in (*features, *cards))
    logged = {key: value for row in wandb_history(finished) for key, value in row.items()}
    for name in ("set_sizes", "ward_sweep", "confusion", "classes", "class_concepts"):
        assert logged[f"report/{name}_figure._type"] == "image-file"
    assert not [key for key in logged if any(name in key for name in NAMES)]
    records = wandb_records(finished)
    assert "model" in [record["artifact"]["type"] for record in records if record["type"] == "artifact"]
    assert "n_per_class" in json.dumps([record for record in records if record["type"] in ("config", "run")])


def test_each_curve_has_its_stages_axis(finished):
    defined = [record["metric"] for record in wandb_records(finished) if record["type"] == "metric"]
    axes = {each["name"]: each.get("step_metric") for each in defined if "name" in each}
    assert axes["dense/aps_fuzziness"] == axes["dense/train_loss"] == "dense/epoch"
    assert axes["monoqpm/aps_fuzziness"] == axes["monoqpm/concepts_per_feature"] == "finetune/epoch"
    assert axes["assign/objective"] == "assign/restart"
    assert axes["qpm/step_loss"] == "trainer/global_step"


def test_split_repeats_the_runs_own_result_and_changes_none_of_its_files(copy):
    before, metrics = contents(copy), read_metrics(copy)
    assert run("split", copy) == 0
    again = trial(copy, "monoqpm_2")["metrics"]
    assert again == pytest.approx({key: metrics[key.replace("monoqpm_2", "monoqpm")] for key in again})
    assert {path: data for path, data in contents(copy).items() if path.parts[0] != "splits"} == before


def test_other_settings_get_another_name_and_the_same_ones_do_not(copy):
    for starts in (1, 2, 1):
        assert run("split", copy, "--splitter", "GMMSplitter", "--splitter.starts", starts) == 0
    assert sorted(path.stem for path in copy.glob("splits/*.json")) == ["gmm", "gmm_2"]
    assert [trial(copy, name)["splitter"]["init_args"]["starts"] for name in ("gmm", "gmm_2")] == [1, 2]


@pytest.mark.slow
def test_table_5_with_dino_similarity_reaches_the_report(copy, tmp_path, capsys):
    encoder = write_hugging_face_vit(tmp_path / "dino", "dinov2")
    options = [
        f"--{group}.{key}" for group in ("dino", "split.similarity") for key in (f"encoder={encoder}", "image_size=16")
    ]
    assert run("split", copy, "--preset=table5", "--dino.images_per_class=6", *options) == 0
    views = ["dino_cls", "dino_masked_cls", "dino_pooled_masked_cls", "dino_weighted_tokens"]
    names = sorted(path.stem for path in copy.glob("splits/*.json"))
    assert names == ["activation", *views, "gmm", "kmeans_2"]
    accuracy = read_metrics(copy)["qpm/accuracy"]
    assert {trial(copy, name)["metrics"][f"{name}/accuracy"] for name in names} == {accuracy}
    assert -1 <= trial(copy, "gmm")["metrics"]["qpm/dino_concept_similarity"] <= 1
    assert "dino_masked_cls" in capsys.readouterr().out

    metrics = (copy / "metrics.json").read_bytes()
    assert run("report", copy) == 0
    page = (copy / "report.html").read_text()
    assert all(name in page for name in names)
    assert "&lt;script&gt;" in page
    assert (copy / "metrics.json").read_bytes() == metrics


@pytest.mark.parametrize(("preset", "count"), [("figure11", 12), ("figure12", 5)])
def test_the_figures_presets(copy, preset, count):
    assert run("split", copy, "--preset", preset) == 0
    assert len(list(copy.glob("splits/*.json"))) == count


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--name", "a/b"], "--name cannot be 'a/b'"),
        (["--splitter", "KMeansSpliter"], "KMeansSpliter"),
        (["--preset", "figure12", "--name", "x"], "--name is for one splitter"),
        (["--splitter", "DinoSplitter", "--dino.images_per_class=3"], "write --splitter.images_per_class"),
        (["--splitter", "GMMSplitter", "--split.monoqpm.max_concepts", "3"], "write --splitter.max_concepts"),
    ],
)
def test_split_names_a_mistake(copy, capsys, args, words):
    assert run("split", copy, *args) == 2
    assert words in capsys.readouterr().err
    assert not list(copy.glob("splits/*.json"))


@pytest.mark.parametrize("command", ["split", "validate", "test", "report"])
def test_an_unfinished_run_is_refused(copy, capsys, command):
    (copy / "metrics.json").unlink()
    assert run(command, copy) == 2
    assert "is not finished" in capsys.readouterr().err


def test_test_gives_metrics_json_again_and_validate_looks_at_other_images(finished, capsys):
    results, metrics = {}, read_metrics(finished)
    for command in ("test", "validate"):
        assert run(command, finished, "--json") == 0
        results[command] = json.loads(capsys.readouterr().out)
    of_fit = {key: value for key, value in results["test"].items() if not re.search("raps|saps|by_class|aps_by", key)}
    assert of_fit == pytest.approx({key: metrics[key] for key in of_fit}, abs=1e-4)
    curve = [row["qpm/val_accuracy"] for row in wandb_history(finished) if "qpm/val_accuracy" in row]
    assert results["validate"]["qpm/accuracy"] == pytest.approx(max(curve))
    assert results["validate"]["qpm/nll"] != pytest.approx(results["test"]["qpm/nll"])


def test_other_data_is_matched_by_class_name_and_unknown_classes_are_told(finished, tmp_path, capsys):
    for name, label in {"plain": 4, "=1+1": 3, "stranger": 9}.items():
        for number in range(100, 105):
            write_image(tmp_path / "other" / name / f"{number}.png", label, number)
    assert run("test", finished, "--data.root", tmp_path / "other", "--json") == 0
    output = capsys.readouterr()
    assert "10 images of 2 classes" in output.err
    assert "Left out 5 images of classes that the model does not know: stranger" in output.err
    assert "monoqpm/aps_coverage" in json.loads(output.out)


def test_other_data_is_not_read_with_the_runs_label_table(copy, tmp_path, capsys):
    for number in range(100, 104):
        write_image(tmp_path / "other" / "plain" / f"{number}.png", 4, number)
    (table := tmp_path / "old.csv").write_text("path,label\nplain/100.png,$x$\nplain/101.png,50%_x\n")
    config = yaml.safe_load((copy / "config.yaml").read_text())
    config["data"]["init_args"] |= {"labels": str(table), "group": "(nowhere)"}
    (copy / "config.yaml").write_text(yaml.safe_dump(config))
    assert run("test", copy, "--data.root", tmp_path / "other") == 0
    assert "4 images of 1 classes" in capsys.readouterr().out


def test_report_reaches_wandb_when_asked(copy):
    assert run("report", copy, "--wandb.mode=offline") == 0
    assert any(key.endswith(".path") for row in wandb_history(copy) for key in row)


def test_report_gives_a_user_who_trained_offline_the_dashboard(copy, monkeypatch, capsys):
    with logged_in(monkeypatch, copy.parent) as server:
        assert run("report", copy, "--wandb.mode=online") == 0
    (uploaded,), (view,), printed = server.runs.values(), server.views.values(), capsys.readouterr()
    assert (view["displayName"], printed.out.count("?nw="), printed.err) == ("conceptlight QPM", 1, "")
    assert json.loads(uploaded.config)["method"]["value"] == "qpm"  # The view shows only such runs.
    assert uploaded.summary["report/verdict"]["_type"] == "table-file"


def test_dotcbm_gets_a_report_and_its_heatmaps_in_wandb(tmp_path, capsys):
    assert fit(*SMALL_DOTCBM_DEMO, "--report.draw=true", "--run_dir", tmp_path) == 0
    assert "DOT-CBM" in (tmp_path / "report.html").read_text()
    assert [row[0] for row in table(tmp_path, "report/comparison")["data"]] == ["probe", "dotcbm"]
    assert table(tmp_path, "dotcbm/heatmaps")["data"]
    capsys.readouterr()
    assert run("test", tmp_path, "--json") == 0
    assert json.loads(capsys.readouterr().out)["dotcbm/accuracy"] == read_metrics(tmp_path)["dotcbm/accuracy"]
    assert run("split", tmp_path) == 2
    assert "no features to split" in capsys.readouterr().err
