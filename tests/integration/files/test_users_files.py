"""No command writes over or deletes what it did not write, or what the user has changed since."""

import json
import shutil
from pathlib import Path

import pytest

from conceptlight import InputError
from conceptlight.concept_sets.output import OutFolder
from conceptlight.io.files import write_text
from conceptlight.io.own_files import EARLIER, RECORD, OwnFiles, sha256
from conceptlight.runs import run_files
from conceptlight.serving import onnx_export
from conceptlight_cli import main
from conceptlight_cli.commands import export
from conceptlight_pipelines.reporting.tracking import _check_earlier_parts
from conceptlight_pipelines.runs.run_folder import RunFolder
from tests.support.helpers import SMALL_DEMO, SMALL_DOTCBM_DEMO, fit, write_class_folders

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

DEMO = [*SMALL_DEMO, "--wandb.mode=disabled", "--assign.n_features=5", "--assign.n_per_class=2", "--report.draw=true"]
RUN, MINE = Path("run"), "the user's own"


def command(*args):
    return main(list(map(str, args)))


def put(folder, *names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(MINE)


def append(path):
    path.write_bytes(path.read_bytes() + MINE.encode())


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def forget_stages(*stages):
    """As a kill just before their end leaves the run."""
    state = json.loads((RUN / "state.json").read_text())
    state["stages"] = {name: metrics for name, metrics in state["stages"].items() if name not in stages}
    (RUN / "state.json").write_text(json.dumps(state))
    (RUN / "metrics.json").unlink()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    put(folder, "notes.txt", "slurm-1.out", "figures/mine.png", ".notes.20240101.tmp")
    assert fit(*DEMO, "--run_dir", folder) == 0
    return folder


@pytest.fixture
def run(finished):
    return Path(shutil.copytree(finished, RUN))


@pytest.fixture
def refused(capsys):
    def check(name, *args):
        capsys.readouterr()
        before = contents(Path())
        assert command(*args) == 2
        out, err = capsys.readouterr()
        assert name in err.splitlines()[-1]
        assert "[1/" not in out
        after = contents(Path())
        assert [path for path in before if after[path] != before[path] and not path.endswith("state.json")] == []

    return check


class TestTheRecord:
    def write(self, text, kind="table"):
        with OwnFiles(Path(), kind, ["*.txt"], "or not").guarding():
            write_text(Path("a.txt"), text)

    def test_a_kill_before_the_rename_leaves_a_known_file(self, monkeypatch):
        self.write("first")
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                self.write("second")
        Path(RECORD).write_bytes(Path(RECORD).read_bytes()[:-9])
        self.write("third")
        self.write("fourth")
        assert Path("a.txt").read_text() == "fourth"

    def test_another_kind_of_output_is_the_users(self):
        self.write("first")
        with pytest.raises(InputError, match=r"a\.txt was edited"):
            self.write("second", "other")
        assert sorted(contents(Path())) == [RECORD, "a.txt"]

    @pytest.mark.parametrize("before", ["", "same"])
    def test_nothing_is_lost_with_an_empty_or_an_equal_file(self, before):
        Path("a.txt").write_text(before)
        self.write("same")
        self.write("other")
        assert Path("a.txt").read_text() == "other"

    def test_it_is_not_written_through_a_link(self):
        put(".", "notes")
        Path(RECORD).symlink_to("notes")
        with pytest.raises(InputError, match="Cannot write"):
            self.write("first")
        assert Path("notes").read_text() == MINE


class TestRuns:
    @pytest.mark.parametrize(
        "name",
        [
            *("report.html", "figures/confusion.png", "figures/features/2024.png", "figures", "study/notes.json"),
            *("examples/1.jpg", "skipped-images.txt", "copies.csv", "split.safetensors", "splits/train.json", ".lock"),
            *("model/net.pt", "wandb/offline-run-1/run-1.wandb"),
        ],
    )
    def test_a_new_run_refuses_a_folder_with_a_file_that_it_would_touch(self, name):
        put(RUN, name)
        with pytest.raises(InputError, match=f"{name}.*empty folder"), RunFolder.claim(RUN, {}, {}):
            pass
        assert contents(RUN) == {name: MINE.encode()}

    def test_it_keeps_the_other_files_and_knows_all_of_its_own(self, finished):
        users = {"notes.txt", "slurm-1.out", "figures/mine.png", ".notes.20240101.tmp"}
        assert {name for name, content in contents(finished).items() if content == MINE.encode()} == users
        own = run_files.own_files(finished)
        unknown = {name for name in contents(finished) if own.is_users(finished / name)}
        large = {name for name in unknown if name.startswith("checkpoints/")} | {"study/codes.npy"}
        assert unknown - large == {*users, RECORD, "state.json"}

    def test_only_its_own_temporary_files_go(self, run):
        ours = [".report.html.0a1b2c3d.tmp", "examples/.7.jpg.0a1b2c3d.tmp", "checkpoints/dense/.new.ckpt.tmp"]
        users = [".draft.tmp", "figures/.mine.png.0a1b2c3d.tmp", "study/mine/.notes.json.0a1b2c3d.tmp"]
        put(run, *ours, *users)
        assert fit(*DEMO, "--run_dir", run) == 0
        assert [name for name in (*ours, *users) if (run / name).exists()] == users

    @pytest.mark.parametrize("name", ["report.html", "figures/features/4.png", "metrics.json"])
    def test_report_refuses_to_lose_an_edit(self, run, refused, name):
        append(run / name)
        refused(name, "report", "--run_dir", run)

    def test_names_stop_only_a_run_that_would_write_its_model_again(self, run, refused):
        (run / "model/concept_names.csv").write_text(names := "concept,name,note\n")
        forget_stages("report")
        assert fit(*DEMO, "--run_dir", run, "--report.draw=false") == 0
        assert (run / "model/concept_names.csv").read_text() == names
        forget_stages("finetune", "report")
        refused("concept_names.csv", "fit", *DEMO, "--run_dir", run)

    def test_an_edited_config_is_kept(self, run):
        edited = (run / "config.yaml").read_text() + "# why\n"
        (run / "config.yaml").write_text(edited)
        forget_stages("report")
        assert fit(*DEMO, "--run_dir", run, "--report.draw=false") == 0
        assert (run / EARLIER / "config.yaml").read_text() == edited
        assert "draw: false" in (run / "config.yaml").read_text()

    def test_a_run_with_no_record_is_drawn_again_and_loses_nothing(self, run, refused):
        (run / RECORD).unlink()
        page = (run / "report.html").read_text("utf-8").replace("<h2>Settings", "<h2>My settings")
        (run / "report.html").write_text(page, "utf-8")
        put(run, "figures/confusion.png", "figures/features/2024.png", "figures/heatmaps.png")
        refused("confusion.png", "report", "--run_dir", run)
        (run / "figures/confusion.png").unlink()
        assert command("report", "--run_dir", run) == 0
        assert contents(run / EARLIER) == {"report.html": page.encode()}
        assert {(run / "figures" / name).read_text() for name in ("features/2024.png", "heatmaps.png")} == {MINE}
        assert not run_files.own_files(run).is_users(run / "report.html")

    def test_dotcbms_figures_are_guarded_even_without_a_report(self, refused):
        arguments = ["fit", *SMALL_DOTCBM_DEMO, "--wandb.mode=disabled", "--run_dir", RUN]
        assert command(*arguments) == 0
        forget_stages("report")
        append(RUN / "figures/interventions.csv")
        refused("interventions.csv", *arguments)

    def test_another_programs_wandb_log_is_not_mended(self, run):
        with RunFolder.claim(run, json.loads((run / "state.json").read_text())["settings"], {}) as folder:
            logs = [run / f"wandb/offline-run-1-{name}/run-{name}.wandb" for name in (folder.state.wandb_id, "other")]
            for log in logs:
                log.parent.mkdir(parents=True)
                log.touch()
            _check_earlier_parts(folder)
        assert [log.exists() for log in logs] == [False, True]

    def test_an_edited_split_keeps_its_name(self, run):
        assert command("split", "--run_dir", run, "--splitter", "KMeansSplitter") == 0
        file = run / "splits/kmeans.json"
        file.write_text(edited := json.dumps(json.loads(file.read_text()) | {"left_whole": {"0": MINE}}))
        assert command("split", "--run_dir", run, "--splitter", "KMeansSplitter") == 0
        assert sorted(path.name for path in run.glob("splits/*.json")) == ["kmeans.json", "kmeans_2.json"]
        assert file.read_text() == edited


class TestExport:
    @pytest.fixture(autouse=True)
    def _without_tracing(self, monkeypatch):
        def write(model, folder, alphas, unfamiliar_rate):
            for name in ("model.onnx", "export.json", "predict.py"):
                write_text(folder / name, f"{name} for {alphas}")
            return 0

        monkeypatch.setattr(onnx_export, "export", write)

    @pytest.mark.parametrize("name", ["model.onnx", "export.json", "predict.py"])
    def test_it_replaces_only_its_own_unedited_files(self, finished, refused, name):
        arguments = ["export", "--run_dir", finished, "--out", "out"]
        put("out", name)
        refused(name, *arguments)
        Path("out", name).unlink()
        assert command(*arguments) == command(*arguments, "--alpha", 0.3) == 0
        assert "0.3" in Path("out", name).read_text()
        append(Path("out", name))
        refused(name, *arguments)

    def test_one_with_no_record(self, finished, refused, monkeypatch):
        arguments = ["export", "--run_dir", finished, "--out", "out"]
        earlier = {"model.onnx": b"\x08\n\x12\x07pytorch", "export.json": b'{"conceptlight_version": "0.1.0"}'}
        Path("out").mkdir()
        for name, content in (earlier | {"predict.py": b"as released"}).items():
            Path("out", name).write_bytes(content)
        monkeypatch.setattr(export, "_UNRECORDED_PROGRAMS", [sha256(Path("out/predict.py"))])
        append(Path("out/predict.py"))
        refused("predict.py", *arguments)
        Path("out/predict.py").write_text("as released")
        assert command(*arguments) == 0
        assert contents(Path("out", EARLIER)) == earlier


class TestOtherCommands:
    def test_compare(self, finished, refused):
        arguments = ["compare", finished, "--out", "table[1].md"]
        assert command(*arguments) == command(*arguments, "--metrics", "nll") == 0
        assert "Accuracy" not in Path("table[1].md").read_text("utf-8")
        append(Path("table[1].md"))
        refused("table[1].md", *arguments)

    def test_preview(self, refused):
        write_class_folders(Path("images"), "ab", 20)
        arguments = ["check-data", "--config=folder_resnet_qpm.yaml", "--data.root=images", "--preview"]
        put(".", "preview.png")
        refused("preview.png", *arguments)
        Path("preview.png").unlink()
        assert command(*arguments) == command(*arguments, "--seed_everything=1") == 0

    @pytest.mark.parametrize("name", ["comparison.md", "figures/grid_nll.pdf", "seed0-k5-m2/report.html"])
    def test_sweep(self, refused, name):
        put("sweep", name)
        refused(Path(name).name, "sweep", *DEMO, "--out", "sweep")

    def test_a_sweep_with_no_record_goes_on(self, finished, refused):
        shutil.copytree(finished, "sweep/seed0-k5-m2")
        put("sweep", "comparison.md")
        assert command("sweep", *DEMO, "--out", "sweep") == 0
        assert contents(Path("sweep", EARLIER)) == {"comparison.md": MINE.encode()}
        append(Path("sweep/comparison.md"))
        refused("comparison.md", "sweep", *DEMO, "--out", "sweep")

    def test_the_record_of_a_concept_table(self):
        def write(number):
            OutFolder(Path()).write(["a", "b"], ["red"], [[1.0], [0.0]], {"unanswered": {}, "number": number})

        write(1)
        Path(RECORD).unlink()
        write(2)
        record = Path("concepts.record.json")
        record.write_text(edited := record.read_text().replace('"number"', '"my number"'))
        with pytest.raises(InputError, match=r"concepts\.record\.json was edited"):
            write(3)
        assert record.read_text() == edited
