"""`prepare` on a node with a network, and then `fit` on one without."""

import os
import subprocess

import pytest

from conceptlight_cli import main
from tests.support.download_server import cub_server  # noqa: F401
from tests.support.helpers import TINY, command, fit, run_program, write_class_folders
from tests.support.jobs import free_port


def test_the_data_is_fetched_where_the_configs_devices_are_not(server):
    arguments = ["--config=cub_qpm.yaml", *TINY, "--data.calibration_per_class=1"]
    assert main(["prepare", *arguments, "--trainer.accelerator=cuda", "--trainer.devices=8"]) == 0
    server.status = 503
    assert fit(*arguments, "--trainer.fast_dev_run=true") == 0
    assert server.downloads == 1


@pytest.mark.slow
@pytest.mark.parametrize("config", ["folder_qpm.yaml", "folder_resnet_qpm.yaml", "folder_dotcbm.yaml"])
def test_every_weight_is_fetched_from_the_hub(tmp_path, config):
    root = write_class_folders(tmp_path / "images", "ab", 7)
    (root / "concepts.csv").write_text("class,wing,tail\na,1,0\nb,0,1")
    online = os.environ | {"HF_HOME": str(tmp_path / "hub")}
    offline = online | {"HF_HUB_OFFLINE": "1", "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    trial = command(
        "fit", "--config", config, "--data.root", root, "--data.image_size=56", "--trainer.fast_dev_run=true"
    )
    assert "prepare" in subprocess.run(trial, env=offline, capture_output=True, text=True).stderr
    run_program(command("prepare", "--config", config), env=online)
    run_program(trial, env=offline)
