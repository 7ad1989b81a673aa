"""`compare`, on run folders that are written here with known numbers. test_sweep.py has it on real runs."""

import csv
import io
import json
import re
import shutil
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from conceptlight.compare import grid_plots
from conceptlight_cli import main
from tests.support.helpers import run_program

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

MODELS = ("dense", "qpm", "ward1", "ward2", "monoqpm")
METRICS = ("accuracy", "concepts_per_feature", "thr_fuzziness", "aps_fuzziness", "nll")
HOSTILE = ("<script>", "=1+1", "a/b", "50%_x", "$x$", "a|b & c", "[x](y)", r"\input{x}")
KMEANS = {"class_path": "splitters.KMeansSplitter", "init_args": {"max_concepts": 30}}


def numbers(name, models):
    rng = np.random.default_rng(list(name.encode()))
    return {f"{model}/{metric}": rng.uniform(0.2, 1) for model in models for metric in METRICS}


@pytest.fixture
def write_run(tmp_path):
    def write(name, seed=0, models=MODELS, **changes):
        settings = {
            "method": "qpm",
            "seed_everything": seed,
            "data.class_path": "datamodules.CUBDataModule",
            "assign.n_features": 50,
            "assign.n_per_class": 5,
            "dataset": "d" * 64,
            "images": f"{seed:064}",
        } | {key.replace("__", "."): value for key, value in changes.items()}
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "state.json").write_text(json.dumps({"format_version": 1, "settings": settings}))
        (tmp_path / name / "metrics.json").write_text(json.dumps(metrics := numbers(name, models)))
        return metrics

    return write


@pytest.fixture
def write_split(tmp_path):
    def write(run, name="kmeans", splitter=KMEANS, similarity=None, more=()):
        metrics = numbers(f"split of {run}", [name]) | dict(more)
        (tmp_path / run / "splits").mkdir(exist_ok=True)
        content = {"format_version": 1, "splitter": splitter, "similarity": similarity, "metrics": metrics}
        (tmp_path / run / "splits" / f"{name}.json").write_text(json.dumps(content))
        return metrics

    return write


@pytest.fixture
def compare(capsys):
    def run(*args, status=0):
        assert main(["compare", *map(str, args)]) == status
        return capsys.readouterr()

    return run


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def column(runs, key):
    return np.array([run[key] for run in runs])


@pytest.mark.parametrize(
    ("method", "models", "baseline"), [("qpm", (*MODELS, "mine"), "qpm"), ("dotcbm", ("probe", "dotcbm"), "probe")]
)
def test_means_spreads_and_paired_changes_are_numpys(write_run, compare, method, models, baseline):
    runs = [write_run(f"runs/{seed}", seed, models, method=method) for seed in range(3)]
    rows = rows_of(compare("runs", "--format=csv").out)
    assert [(row["model"], row["metric"]) for row in rows] == list(product(models, METRICS))
    for row in rows:
        own, base = (column(runs, f"{model}/{row['metric']}") for model in (row["model"], baseline))
        expected = {"n": 3, "mean": own.mean(), "std": own.std(ddof=1)}
        if row["model"] == baseline:
            assert row["difference"] == ""
        else:
            expected |= {"difference": (own - base).mean(), "difference_std": (own - base).std(ddof=1)}
            expected["relative_change"] = own.mean() / base.mean() - 1
        assert {key: float(row[key]) for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("suffix", [".txt", ".md", ".tex"])
def test_tables_give_shares_in_points_and_the_rest_in_percent(write_run, compare, tmp_path, suffix):
    runs = [write_run(f"runs/{seed}", seed) for seed in range(3)]
    compare("runs", "--out", f"table{suffix}", "--metrics", "accuracy", "nll")
    text = (tmp_path / f"table{suffix}").read_text().replace(r"$\pm$", "±").replace("$-$", "-").replace(r"\%", "%")
    values, changes = re.search(r"(MonoQPM.*)\n(.*)", text).groups()
    accuracy, nll = 100 * column(runs, "monoqpm/accuracy"), column(runs, "monoqpm/nll")
    points = accuracy - 100 * column(runs, "qpm/accuracy")
    percent = 100 * (nll - column(runs, "qpm/nll")) / column(runs, "qpm/nll").mean()
    assert f"{accuracy.mean():.1f} ± {accuracy.std(ddof=1):.1f}%" in values
    assert f"{nll.mean():.3f} ± {nll.std(ddof=1):.3f}" in values
    assert f"{points.mean():+.1f} ± {points.std(ddof=1):.1f} pt" in changes
    assert f"{percent.mean():+.1f} ± {percent.std(ddof=1):.1f}%" in changes


def test_one_run_has_no_spread(write_run, compare):
    write_run("a")
    assert {row["std"] for row in rows_of(compare("a", "--format=csv").out)} == {""}


def test_a_setting_that_one_run_leaves_out_as_neutral_is_shown_by_its_value(write_run, compare):
    write_run("a")
    write_run("b", assign__growth=5.0)
    Path("a/config.yaml").write_text("assign: {growth: 3.0}")
    assert {row["assign.growth"] for row in rows_of(compare("a", "b", "--format=csv").out)} == {"3.0", "5.0"}


@pytest.mark.parametrize(
    ("key", "value"),
    [("assign.n_features", 20), ("dense.lr", 0.1), ("trainer.max_epochs", 1), ("dataset", "e" * 8), ("code.x", "f")],
)
def test_runs_whose_settings_differ_are_not_averaged(write_run, compare, key, value):
    write_run("a", 0)
    write_run("b", 1, **{key: value})
    rows = rows_of(compare("a", "b", "--format=csv").out)
    assert {(row["runs"], row["n"]) for row in rows} == {("a", "1"), ("b", "1")}
    assert rows[-1][key] == str(value)
    assert f"CUB: {key}={value}" in compare("a", "b").out


def test_one_seed_with_two_splits_of_the_images_is_two_datasets(write_run, compare):
    write_run("a")
    write_run("b", images="other")
    assert {row["runs"] for row in rows_of(compare("a", "b", "--format=csv").out)} == {"a", "b"}


def test_a_copy_of_a_run_is_not_another_seed(write_run, compare):
    write_run("a")
    shutil.copytree("a", "copy")
    out, err = compare("a", "./a", "copy", "--format=csv")
    assert {row["n"] for row in rows_of(out)} == {"1"}
    assert "copy is left out" in err


def test_seeds_on_one_dense_model_are_said_to_be(write_run, compare, tmp_path):
    write_run("a", 0)
    write_run("b", 1, dense__from_run=str(tmp_path / "a"))
    write_run("c", 2)
    assert "not independent seeds: a, b." in compare("a", "b", "c").err


def test_a_split_that_every_run_has_is_a_further_row(write_run, write_split, compare):
    runs = [write_run(f"runs/{seed}", seed) for seed in range(2)]
    splits = [write_split(f"runs/{seed}", "monoqpm") for seed in range(2)]
    out, err = compare("runs", "--format=csv", "--metrics=nll")
    of_fit, of_split = (row for row in rows_of(out) if row["model"] == "monoqpm")
    assert (of_fit["command"], of_split["command"], err) == ("fit", "split", "")
    assert float(of_fit["mean"]) == pytest.approx(column(runs, "monoqpm/nll").mean())
    assert float(of_split["difference"]) == pytest.approx(
        np.mean(column(splits, "monoqpm/nll") - column(runs, "qpm/nll"))
    )


@pytest.mark.parametrize(
    ("second", "note"),
    [
        (None, r"1 of 2.* b\."),
        ({"splitter": KMEANS | {"init_args": {"max_concepts": 2}}}, "differ.* a and b"),
        ({"similarity": {"encoder": "dinov2"}}, "differ.* a and b"),
    ],
)
def test_a_split_that_only_some_runs_have_is_left_out_with_a_note(write_run, write_split, compare, second, note):
    write_run("a", 0)
    write_run("b", 1)
    write_split("a")
    if second:
        write_split("b", **second)
    out, err = compare("a", "b", "--format=csv")
    assert "kmeans" not in out
    assert re.search(f"kmeans .*{note}", err)


def test_a_splits_dino_similarity_is_set_against_that_of_qpm_which_it_measured(write_run, write_split, compare):
    key = "dino_concept_similarity"
    write_run("a")
    write_split("a", "first", similarity={"encoder": "small"}, more={f"first/{key}": 0.6, f"qpm/{key}": 0.5})
    write_split("a", "second", similarity={"encoder": "large"}, more={f"second/{key}": 0.4, f"qpm/{key}": 0.1})
    out, err = compare("a", "--format=csv", "--metrics", key)
    found = [(row["model"], row["command"], float(row["mean"]), float(row["difference"] or 0)) for row in rows_of(out)]
    assert found == [
        ("qpm", "fit", 0.5, 0),
        ("first", "split", 0.6, pytest.approx(0.1)),
        ("second", "split", 0.4, pytest.approx(0.3)),
    ]
    assert re.search(f"second .*{key}", err)
    assert "first" not in err


def test_a_split_whose_name_means_two_things_gets_a_note(write_run, write_split, compare):
    write_run("a")
    write_run("b", dense__lr=0.1)
    write_split("a")
    write_split("b", splitter={"class_path": "mine.KMeans"})
    out, err = compare("a", "b")
    assert out.count("kmeans (split)") == 2
    assert re.search(r"kmeans .*settings.* b .* a\.", err)


def test_every_unfinished_run_is_refused_by_name(write_run, compare, tmp_path):
    for seed, name in enumerate(["done", "stopped", "running"]):
        write_run(f"runs/{name}", seed)
        if seed:
            (tmp_path / "runs" / name / "metrics.json").unlink()
    out, err = compare("runs", status=2)
    assert not out
    assert "Not finished: runs/running, runs/stopped." in err


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("metrics.json", "{", "a/metrics.json is damaged"),
        ("metrics.json", "[]", "a/metrics.json is damaged"),
        ("metrics.json", '{"qpm/nll": NaN}', "a/metrics.json is damaged"),
        ("metrics.json", '{"qpm/nll": "1"}', "a/metrics.json is damaged"),
        ("state.json", "[]", "a/state.json is damaged"),
        ("state.json", '{"format_version": 99}', "newer conceptlight"),
        ("splits/x.json", '{"format_version": 1}', "a/splits/x.json is damaged"),
        ("splits/x.json", '{"format_version": 2}', "newer conceptlight"),
    ],
)
def test_a_damaged_file_is_named(write_run, compare, tmp_path, file, content, message):
    write_run("a")
    (tmp_path / "a" / "splits").mkdir()
    (tmp_path / "a" / file).write_text(content)
    assert message in compare("a", status=2).err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing"], "missing is not a folder"),
        (["--metrics", "acuracy"], "Did you mean 'accuracy'?"),
        (["--out", "table.xlsx"], "pass --format"),
        (["--out", "a", "--format", "csv"], "is a folder"),
        (["--figures", "figures"], "The sweep command makes them"),
    ],
)
def test_a_mistake_in_the_options_is_named(write_run, compare, args, message):
    write_run("a")
    assert message in compare("a", *args, status=2).err


@pytest.fixture
def hostile(write_run, compare):
    """The names as those of models, as a setting's value and in a folder's name."""
    for number, name in enumerate(HOSTILE):
        write_run(f"runs/{name.replace('/', '')}", number, ("qpm", name), data__classes=name)
    return lambda form: compare("runs", "--format", form).out


def test_hostile_names_stay_text_in_csv(hostile):
    rows = rows_of(hostile("csv"))
    expected = {"'=1+1" if name == "=1+1" else name for name in HOSTILE}
    assert {row["data.classes"] for row in rows} == {row["model"] for row in rows} - {"qpm"} == expected


def test_hostile_names_stay_text_in_markdown(hostile):
    tokens = MarkdownIt("commonmark").enable("table").parse(hostile("markdown"))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    texts = {"".join(child.content for child in children) for children in inline}
    assert texts >= {*HOSTILE, *(f"CUB: data.classes={name}" for name in HOSTILE)}


def test_hostile_names_stay_text_in_latex(hostile):
    first_cells = {line.partition(" & 1 & ")[0] for line in hostile("latex").splitlines()}
    assert first_cells >= {
        *(r"\textless{}script\textgreater{}", "=1+1", "a/b", r"50\%\_x", r"\$x\$", r"a\textbar{}b \& c"),
        *("{[}x{]}(y)", r"\textbackslash{}input\{x\}"),
    }


def test_names_do_not_control_the_terminal(write_run, compare):
    write_run("a", models=("qpm", "\x1b[2Jx\ny", *HOSTILE))
    lines = compare("a").out.splitlines()
    assert all(any(line.startswith(f"{name} ") for line in lines) for name in (r"\x1b[2Jx\ny", *HOSTILE))


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_name_that_looks_like_a_number_is_kept_as_written(write_run, compare, form):
    write_run("a", models=("007", "1e3", "1.50"))
    first_cells = {line.strip("| ").partition(" ")[0] for line in compare("a", "--format", form).out.splitlines()}
    assert first_cells >= {"007", "1e3", "1.50"}


def test_columns_that_do_not_fit_the_terminal_go_under_the_others(write_run, compare, monkeypatch):
    for seed in range(2):
        write_run(f"runs/{seed}", seed, ("qpm", "鳥" * 12))
    monkeypatch.setenv("COLUMNS", "500")
    (whole,) = re.findall("^鳥+ +2 (.*)", compare("runs").out, re.MULTILINE)
    monkeypatch.setenv("COLUMNS", "80")
    text = compare("runs").out
    parts = re.findall("^鳥+ +2 (.*)", text, re.MULTILINE)
    assert len(parts) > 1
    assert " ".join(parts).split() == whole.split()
    assert max(len(line) + line.count("鳥") for line in text.splitlines()) <= 80


def test_the_heatmaps_and_the_grids_table_hold_the_means(write_run, compare, tmp_path, monkeypatch):
    cells = [(8, 2), (8, 3), (10, 2)]
    runs = {
        (k, m): [write_run(f"runs/{s}-{k}-{m}", s, assign__n_features=k, assign__n_per_class=m) for s in range(2)]
        for k, m in cells
    }
    figures = {}
    monkeypatch.setattr(grid_plots, "save", lambda figure, stem: figures.update({stem.name: figure}))
    out = compare("runs", "--figures", "figures").out

    def means(key):
        return np.array([column(runs[cell], key).mean() for cell in cells])

    def drawn(name, panel):
        axes = figures[name].axes[panel]
        ks, ms = (
            [int(label.get_text()) for label in each] for each in (axes.get_xticklabels(), axes.get_yticklabels())
        )
        texts = {(ks[int(x)], ms[int(y)]): text.get_text() for text in axes.texts for x, y in [text.get_position()]}
        assert texts[10, 3] == "\N{EN DASH}"
        return [texts[cell] for cell in cells]

    percent = 100 * means("monoqpm/aps_fuzziness") / means("qpm/aps_fuzziness")
    assert drawn("grid_accuracy", 0) == [f"{100 * mean:.1f}" for mean in means("monoqpm/accuracy")]
    assert drawn("grid_concepts_per_feature", 0) == [f"{mean:.2f}" for mean in means("monoqpm/concepts_per_feature")]
    assert drawn("grid_aps_fuzziness", 2) == [f"{each:.0f}" for each in percent]
    assert f"{percent.mean():.1f}% ({(percent < 100).sum()}/3)" in out.rpartition("MonoQPM")[2]


def test_a_table_needs_no_torch(write_run):
    write_run("a")
    code = "import sys, conceptlight_cli as cli; cli.main(['compare', 'a']); print('torch' in sys.modules)"
    assert re.search(r"MonoQPM.*False\n$", run_program([sys.executable, "-c", code]).stdout, re.DOTALL)
