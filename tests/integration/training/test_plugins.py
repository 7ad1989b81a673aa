"""Classes from a user's own files. The files are those that docs/how-to/extend.md shows."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import conceptlight
from conceptlight import InputError
from conceptlight.models.backbone import Backbone, BackboneSettings
from conceptlight_cli import main
from datamodules import ListedDataModule
from tests.support.helpers import CHECKOUT, TINY, config_of, fit, read_metrics, write_image
from tests.support.tiny_backbones import images, normalised

PAGE = (CHECKOUT / "docs/how-to/extend.md").read_text()
FILES = dict(re.findall(r"```(?:python|yaml)\n# (my_\w+\.\w+)\n(.*?)```", PAGE, re.DOTALL))
COMMANDS = {words[1]: words[1:] for words in map(shlex.split, re.findall(r"^conceptlight .*", PAGE, re.MULTILINE))}
CLASSES = ["crow", "dove", "gull", "kite", "lark", "sea-eagle", "wren"]
WITH_BACKBONE = ["--config", "folder_resnet_qpm.yaml", "--config", "my_backbone.yaml"]


def forget_the_users_files():
    """As in a new process."""
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if entry and not Path(entry, "my_backbone.py").exists()]


def write_files(folder):
    for name, text in FILES.items():
        (folder / name).write_text(text)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path)
    yield tmp_path
    forget_the_users_files()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    write_files(folder)
    for label, name in enumerate(CLASSES):
        for number in range(20):
            write_image(folder / "photos" / f"{name}-{number:03}.png", label, number)
    small = ["--assign.n_features=6", "--assign.n_per_class=3", "--wandb.mode=disabled", "--run_dir=run"]
    small += ["--conformal.fitted=false"]  # With nothing to judge a split by, it would not reach the logits.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        patch.chdir(folder)
        assert main([*COMMANDS["fit"], *TINY, *small]) == 0
        forget_the_users_files()
    return folder / "run"


def test_each_example_has_at_most_20_lines():
    assert len(FILES) == 6
    assert max(text.count("\n") for text in FILES.values()) <= 20


def test_own_data_and_backbone_train_and_predict(run):
    photo = run.parent / "photos" / "gull-000.png"
    (answer,) = conceptlight.load(run, trust_code=True).predict(photo)

    weights = load_file(run / "model" / "weights.safetensors")
    network = sys.modules["my_backbone"].SmallNet([16, 32]).eval()
    prefix = "backbone.network."
    network.load_state_dict({k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)})
    pixels = torch.tensor(np.array(Image.open(photo).resize((32, 32), Image.BILINEAR))).permute(2, 0, 1)
    means = network(normalised(pixels[None])).mean(dim=(2, 3))[0, weights["selected"]]
    logits = weights["assignment"].float() @ ((means - weights["feature_mean"]) / weights["feature_std"])
    assert answer.label == CLASSES[logits.argmax()]
    assert sum(answer.concepts.values()) == pytest.approx(logits.max().item(), abs=0.05)


def test_an_own_splitter_reports_under_its_name(run):
    metrics, assignment = read_metrics(run), load_file(run / "model" / "weights.safetensors")["assignment"]
    assert metrics["strength/accuracy"] == metrics["qpm/accuracy"]
    assert metrics["strength/concepts_per_feature"] == pytest.approx(assignment.sum(0).clamp(max=2).float().mean())
    assert 0 < metrics["strength/aps_fuzziness"] != metrics["qpm/aps_fuzziness"]


def test_an_own_splitter_is_tried_on_a_finished_run(run, folder):
    copy = shutil.copytree(run, folder / "RUN")
    assert main(COMMANDS["split"]) == 0
    tried = json.loads((copy / "splits" / "strength_2.json").read_text())  # `fit` has taken the plain name.
    assert tried["metrics"]["strength_2/concepts_per_feature"] == read_metrics(run)["strength/concepts_per_feature"]
    assert read_metrics(copy) == read_metrics(run)


def test_a_run_imports_nothing_until_it_is_trusted(run, capsys):
    with pytest.raises(InputError, match=r"my_backbone.SmallNet.*trust_code=True"):
        conceptlight.load(run)
    assert fit("--config", run / "config.yaml") == 2
    assert "--trust_config" in capsys.readouterr().err
    assert not [name for name in sys.modules if name.startswith("my_")]
    assert fit("--config", run / "config.yaml", "--trust_config") == 0


@pytest.mark.parametrize(
    "text",
    ["backbone: {class_path: my_backbone.SmallNet}", FILES["my_splitter.yaml"], FILES["my_data.yaml"]],
    ids=["backbone", "splitter", "data"],
)
def test_no_kind_of_class_slips_through_a_runs_config(folder, text):
    sys.path.append(str(folder))
    (folder / "config.yaml").write_text(text)
    (folder / "metrics.json").write_text("{}")
    with pytest.raises(InputError, match="--trust_config"):
        config_of("--config", "config.yaml")
    assert not [name for name in sys.modules if name.startswith("my_")]


def test_a_model_needs_the_class_as_it_was(run, folder):
    model = shutil.copytree(run / "model", folder / "handed over" / "model")
    (folder / "my_backbone.py").unlink()
    with pytest.raises(InputError, match=r"there is no my_backbone\.py"):
        conceptlight.load(model, trust_code=True)
    (model / "my_backbone.py").write_text(FILES["my_backbone.py"].replace("width, 3, stride", "width, 5, stride"))
    with pytest.raises(InputError, match=r"0.weight is \[16, 3, 3, 3\] and not \[16, 3, 5, 5\].*Restore my_backbone"):
        conceptlight.load(model, trust_code=True)


def test_an_edited_class_does_not_continue_the_old_run(run, folder, capsys):
    (folder / "my_backbone.py").write_text(FILES["my_backbone.py"].replace("ReLU", "GELU"))
    assert fit("--config", run / "config.yaml", "--trust_config") == 2
    assert "other settings: code.my_backbone.SmallNet was" in capsys.readouterr().err


def test_the_file_is_found_beside_its_config(folder, monkeypatch):
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir(folder / "elsewhere")
    config = config_of("--config", "folder_resnet_qpm.yaml", "--config", "../my_backbone.yaml")
    assert Backbone(config.settings.backbone).n_features == 32
    assert config.stored["backbone"]["name"] == "my_backbone.SmallNet"


def test_an_own_backbone_starts_from_a_file():
    first = Backbone(BackboneSettings(class_path="my_backbone.SmallNet")).eval()
    torch.save(first.network.state_dict(), "weights.pt")
    second = Backbone(BackboneSettings(class_path="my_backbone.SmallNet", weights=Path("weights.pt"))).eval()
    torch.testing.assert_close(second(images()), first.network(normalised(images())))


@pytest.mark.parametrize(
    ("option", "edit", "message"),
    [
        ("--backbone.class_path=my_backbone.py", None, r"write my_file\.Mine"),
        ("--backbone.class_path=my_backbone.SmalNet", None, "Did you mean 'SmallNet'"),
        ("--backbone.class_path=my_other.Net", None, r"there is no my_other\.py.*PYTHONPATH"),
        ("--backbone.class_path=my_data.Photos", None, r"not a subclass of torch\.nn\.Module"),
        ("--backbone.init_args.depth=3", None, r"'depth'.*backbone\.init_args"),
        ("--backbone.name=resnet50", None, r"backbone\.name has no effect"),
        (None, ("import nn", "import nn, ("), r"SyntaxError.*my_backbone\.py, line 1"),
        (None, ("from torch", "from my_missing"), r"No module named 'my_missing'.*my_backbone\.py, line 1"),
        (None, ("(3, *", "(1, *"), "fails on pixels of shape"),
        (None, ("nn.ReLU()])", "nn.ReLU()])\n        self.append(nn.Flatten())"), "before any pooling"),
        (None, ("nn.ReLU()])", "nn.ReLU()]).requires_grad_(False)"), "no trainable parameter"),
    ],
)
def test_mistakes_in_a_backbone_are_told(folder, option, edit, message):
    if edit:
        (folder / "my_backbone.py").write_text(FILES["my_backbone.py"].replace(*edit))
    with pytest.raises(InputError, match=message):
        Backbone(config_of(*WITH_BACKBONE, *filter(None, [option])).settings.backbone)


def test_a_file_named_like_a_package_is_told(folder):
    (folder / "random.py").write_text(FILES["my_backbone.py"])
    with pytest.raises(InputError, match=r"the name random is taken.*Rename yours"):
        config_of("--backbone.class_path=random.SmallNet")


def listing(rows):
    class Rows(ListedDataModule):
        def list_images(self):
            return rows

    data = Rows(seed=0)
    data.setup()
    return data.catalog


def colours(n):
    return [(Image.new("RGB", (8, 8), (number, 99 * label, 0)), "ab"[label]) for label in (0, 1) for number in range(n)]


def test_the_order_of_a_listing_does_not_change_its_splits():
    forwards, backwards = listing(colours(20)), listing(colours(20)[::-1])
    assert len(forwards.of("train")) == 28
    assert forwards.fingerprint() == backwards.fingerprint()


def test_a_listing_keeps_its_own_splits():
    splits = ["train", "train", "val", "test", "test"] * 8
    catalog = listing([(*row, split) for row, split in zip(colours(20), splits, strict=True)])
    for ours, theirs in {("train",): {0, 1}, ("validation",): {2}, ("calibration", "test"): {3, 4}}.items():
        reds = [each.picture.open().getpixel((0, 0))[0] for split in ours for each in catalog.of(split)]
        assert ({red % 5 for red in reds}, len(reds)) == (theirs, 8 * len(theirs))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "gives no image"),
        (["a.png"], r"must give \(image, class name\)"),
        ([(np.zeros((8, 8, 3)), "a")], "Give a path or a PIL image"),
        ([("a.png", None)], "no class name"),
        ([("a.png", "a", "dev")], "train, val or test, not 'dev'"),
        ([("a.png", "a", "train"), ("./a.png", "a", "test")], r"a\.png twice"),
    ],
)
def test_mistakes_in_a_listing_are_told(rows, message):
    with pytest.raises(InputError, match=rf"Rows\.list_images.*{message}"):
        listing(rows)
