"""No output becomes data, and none of those that people send on names a path of this machine."""

import html
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from conceptlight import InputError
from conceptlight.io.private_paths import last_name, shortened, without_paths
from conceptlight.runs.data_folders import refuse_file_inside_data
from conceptlight_cli import main
from conceptlight_cli.options.stored_model import image_files
from conceptlight_pipelines.runs.run_folder import refuse_places_inside_data
from datamodules import ImageFolderDataModule
from tests.support.helpers import TINY_FROZEN, fit, write_class_folders
from tests.support.tiny_encoders import write_hugging_face_vit

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

USER = "ada_lovelace"
FROZEN = ["--config=folder_qpm.yaml", *TINY_FROZEN, "--wandb.mode=disabled", "--assign.n_features=3"]
FROZEN += ["--assign.n_per_class=1"]


def command(*args):
    return main(list(map(str, args)))


def folders(**arguments):
    return {"class_path": "datamodules.ImageFolderDataModule", "init_args": arguments}


def is_refused(run_dir, data):
    try:
        refuse_places_inside_data(Path(run_dir), {"data": data}, None)
    except InputError:
        return True
    return False


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("home") / USER
    root = write_class_folders(home / "images", "ab", 24)
    encoder = write_hugging_face_vit(home / "dino", "dinov2")
    (home / "local.yaml").write_text(yaml.safe_dump({"backbone": {"options": {"cache_dir": str(home / "hub")}}}))
    own = [f"--backbone.name={encoder}", "--backbone.pretrained=true", f"--config={home / 'local.yaml'}"]
    own += [f"--encode.cache_dir={home / 'cache'}", f"--wandb.entity={USER}", "--report.draw=true"]
    assert fit(*FROZEN, *own, "--data.root", root, "--run_dir", home / "run") == 0
    return home / "run"


class TestOutputsAreNoData:
    @pytest.fixture
    def root(self, tmp_path, monkeypatch):
        monkeypatch.setenv("HOME", str(tmp_path))
        write_class_folders(Path("images"), "ab", 1)
        write_class_folders(Path("elsewhere"), "c", 1)
        Path("scratch").mkdir()
        Path("link").symlink_to("images")
        Path("images/c").symlink_to("../elsewhere/c")
        Path("images/a/more").symlink_to("../../scratch")
        return str(tmp_path / "images")

    def test_where_a_run_may_lie(self, root):
        inside = ["images", "images/run", "images/a/run", "~/images/run", "link/run", "elsewhere/../images/run"]
        inside += ["elsewhere/c/run", "images/a/more/run"]
        outside = ["run", ".", "images2", "images/../run", "elsewhere/run", "images/.runs/run"]
        for given in (root, "~/images", "link"):
            assert [each for each in inside + outside if is_refused(each, folders(root=given))] == inside

    def test_a_root_may_not_be_one_of_the_runs_own_folders(self):
        Path("run/figures").mkdir(parents=True)
        assert is_refused("run", folders(root="run/figures"))

    @pytest.mark.parametrize("part", ["first", "second"])
    def test_either_part_of_a_union(self, root, part):
        parts = dict.fromkeys(["first", "second"], folders(root="scratch")) | {part: folders(root=root)}
        with pytest.raises(InputError, match=f"inside data.{part}.root"):
            refuse_places_inside_data(Path("images/run"), {"data": {"init_args": parts}}, None)

    def test_beside_a_table_only_the_listed_images_are_read(self, root):
        Path("images/table.csv").touch()
        for data in ({"root": f"{root}/table.csv"}, {"labels": f"{root}/table.csv"}, {"root": root, "labels": "t.csv"}):
            assert not is_refused("images/run", folders(**data))
        Path("images/Labels.csv").touch()
        assert not is_refused("images/run", folders(root=root))

    def test_a_file_in_the_root_itself_is_in_no_class(self, root):
        refuse_file_inside_data({"data": folders(root=root)}, Path("images/preview.png"), "--preview")

    @pytest.mark.parametrize(
        ("args", "option"),
        [
            (["fit", *FROZEN, "--data.root={root}"], "--run_dir={root}/out"),
            (["fit", *FROZEN, "--data.root={root}"], "--encode.cache_dir={root}/out"),
            (["sweep", *FROZEN, "--data.root={root}"], "--out={root}/out"),
            (["check-data", *FROZEN, "--data.root={root}"], "--preview={root}/out/preview.png"),
            (["explain", "--run_dir={run}", "{root}/a/images0.png"], "--out={root}/out"),
            (["export", "--run_dir={run}/model"], "--out={root}/out"),
        ],
    )
    def test_each_command_refuses(self, run, args, option, capsys):
        root = run.with_name("images")
        assert command(*(each.format(root=root, run=run) for each in (*args, option))) == 2
        assert re.search(f"inside data.root.*{option.partition('=')[0]} outside", capsys.readouterr().err)
        assert sorted(path.name for path in root.iterdir()) == ["a", "b"]

    @pytest.mark.parametrize("place", ["run", "runs/first"])
    def test_a_run_that_lies_in_its_root_is_no_class_and_opens(self, run, place):
        shutil.copytree(run.with_name("images"), "images")
        inside = shutil.copytree(run, Path("images", place))
        assert ImageFolderDataModule(root=Path("images"), seed=0).catalog.class_names == ["a", "b"]
        assert fit("--config", inside / "config.yaml", "--data.root=images", "--trust_config") == 0

    def test_a_class_is_not_taken_for_a_run(self):
        write_class_folders(Path("images"), "ab", 1)
        for name in ("state.json", "config.yaml"):
            Path("images/a", name).touch()
        assert len(image_files(["images"])) == 2

    def test_explanations_are_not_explained(self, run):
        shutil.copy(run.with_name("images") / "a/images0.png", "photo.png")
        assert command("explain", "--run_dir", run, ".") == 0
        assert Path("explanations/photo.png").exists()
        assert image_files(["."]) == ["./photo.png"]


class TestNoPathIsSentOn:
    def test_the_report_keeps_the_other_settings(self, run):
        page = (run / "report.html").read_text("utf-8")
        shown = yaml.safe_load(html.unescape(re.findall("<pre>(.*?)</pre>", page, re.DOTALL)[-1]))
        config = yaml.safe_load((run / "config.yaml").read_text())
        assert shown["run_dir"] == shown["data"]["init_args"]["root"] == shown["backbone"]["name"] == "<path>"
        assert (shown["dense"], shown["versions"]) == (config["dense"], config["versions"])

    def test_no_file_names_the_user(self, run, capsys):
        other = shutil.copytree(run, run.parent / "more" / "run")
        state = json.loads((other / "state.json").read_text())
        state["settings"] |= {"backbone.name": f"C:\\Users\\{USER}\\vit", "split.others": [{"encoder": str(run)}]}
        (other / "state.json").write_text(json.dumps(state))
        for name in ("table.md", "table.csv", "table.tex", "table.txt"):
            assert command("compare", run, other, "--out", name) == 0
        assert "backbone.name=vit" in Path("table.md").read_text("utf-8")
        assert command("export", "--run_dir", run, "--out", "onnx") == 0
        image = run.with_name("images") / "a/images0.png"
        capsys.readouterr()
        assert command("explain", "--run_dir", run, image, "--json", "--out", Path("why").absolute()) == 0
        assert json.loads(capsys.readouterr().out)["path"] == str(image)
        stored = json.loads(Path("why/images0.json").read_text())
        assert (stored["path"], Path(stored["picture"])) == ("images0.png", Path("why/images0.png"))
        assert (run / stored["concepts"][0]["examples"][0]["file"]).is_file()

        sent = [run / "report.html", *run.glob("model/*"), *run.glob("figures/**/*"), *Path().rglob("*")]
        marks = [word.encode() for word in (USER[-8:], run.parent.parent.name, "site-packages")]
        assert [path for path in sent if path.is_file() and any(each in path.read_bytes() for each in marks)] == []

    @pytest.mark.parametrize(
        "path",
        [
            *("/home/ada", "~/birds", "~ada", "../ada/birds", "./w.pt", "home/ada/w.pt", "models/dino", "/birds"),
            *(r"C:\Users\ada", "C:/Users/ada", r"\\server\ada", "local-dir:dino", "file:///home/ada", "--to=/home/ada"),
        ],
    )
    def test_any_path_at_any_depth(self, path):
        Path("models/dino").mkdir(parents=True)
        given, shown = ({"callbacks": [{"init_args": {"files": [each], each: 1}}]} for each in (path, "<path>"))
        assert without_paths(given, "trainer") == shown

    def test_what_only_looks_like_one_stays(self):
        data = folders(classes=["AC/DC live", "a/b/c"], group=r"/patient(\d+)/", class_weights={"yes / no": 2})
        settings = {"data": data, "names": ["facebook/dinov2-small", "hf-hub:timm/ViT-B-16-SigLIP", "resnet50.a1"]}
        assert without_paths(settings) == settings

    def test_short_names_tell_runs_apart_and_name_no_home(self, tmp_path, monkeypatch):
        monkeypatch.setenv("HOME", str(home := tmp_path / USER))
        assert shortened([tmp_path / "runs/a", Path("/x/y/b")]) == [Path("runs/a"), Path("b")]
        assert shortened([home / "run", Path("/x/run")]) == [Path("~/run"), Path("x/run")]
        assert last_name(home) == "~"
