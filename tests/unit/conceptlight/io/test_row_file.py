"""Activation codes and other rows on their way to the disk."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from conceptlight import distributed
from conceptlight.io import row_file
from conceptlight.models.linear import Output
from conceptlight.qpm.recording import record_codes
from tests.support.helpers import SMALL_DEMO, fit, read_metrics

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


class TwoLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU(), nn.Conv2d(4, 5, 1), nn.ReLU())

    def forward(self, images):
        maps = self.backbone(images)
        return Output(maps.mean(dim=(2, 3)), maps.mean(dim=(2, 3)), maps)


@pytest.mark.parametrize("values_at_once", [1, 50, 10**6])
def test_the_file_holds_equation_15_in_the_images_order(values_at_once, monkeypatch):
    monkeypatch.setattr(row_file, "_VALUES_AT_ONCE", values_at_once)
    torch.manual_seed(0)
    model, images, labels = TwoLayers(), torch.randn(11, 3, 4, 4), torch.arange(11)
    recorded = record_codes(model, zip(images.split(3), labels.split(3), strict=True), Path("codes.npy"))
    shares = [(model.backbone[:end](images) > 0).float().mean(dim=(2, 3)) for end in (2, 4)]
    assert np.array_equal(np.load("codes.npy"), torch.cat(shares, dim=1))
    assert (recorded.layer_widths.tolist(), recorded.labels.tolist()) == ([4, 5], list(range(11)))
    np.testing.assert_allclose(recorded.features, model(images).features.detach(), atol=1e-6)
    assert [path.name for path in Path().iterdir()] == ["codes.npy"]


def test_rows_that_arrive_in_turn_are_stored_rank_by_rank():
    rows = np.arange(14, dtype=np.float16).reshape(7, 2)
    row_file._write(
        Path("codes.npy"), iter([(0, rows[:2]), (3, rows[6:]), (1, rows[3:5]), (0, rows[2:3]), (1, rows[5:6])])
    )
    assert np.array_equal(np.load("codes.npy"), rows)


def test_a_loaders_error_is_not_blamed_on_the_disk():
    def batches():
        yield torch.zeros(2, 3)
        raise FileNotFoundError("gull.jpg")

    with pytest.raises(FileNotFoundError, match="gull"):
        row_file.write_rows(Path("rows.npy"), batches())
    assert not list(Path().iterdir())


def test_a_file_that_is_not_the_first_ranks_is_not_used(monkeypatch):
    np.save("theirs.npy", np.zeros((3, 2))), np.save("stale.npy", np.ones((3, 2)))
    monkeypatch.setattr(distributed, "on_first_rank", lambda work: row_file._mark(np.load("theirs.npy")))
    found = [row_file.open_on_each_rank(Path(f"{name}.npy")) is not None for name in ("theirs", "stale", "absent")]
    assert found == [True, False, False]


def test_a_disk_with_no_room_is_told_before_training_and_the_run_can_then_go_on(monkeypatch, capsys):
    arguments = [*SMALL_DEMO, "--wandb.mode=disabled", "--run_dir=run"]
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
        assert fit(*arguments) == 2
    assert "activation codes needs" in capsys.readouterr().err
    assert not Path("run/checkpoints").exists()
    assert fit(*arguments) == 0
    assert "monoqpm/accuracy" in read_metrics(Path("run"))
