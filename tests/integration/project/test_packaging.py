"""The installed program, away from the checkout. Its dependencies are borrowed from this environment."""

import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.helpers import CHECKOUT, read_metrics, run_program


def installed_program(tmp_path, source):
    copy, environment = tmp_path / "copy", tmp_path / "environment"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "data", "dist", "*venv*")

    def ignored(folder, names):
        return unwanted(folder, names) | ({"runs"} if folder == str(CHECKOUT) else set())

    shutil.copytree(CHECKOUT, copy, ignore=ignored)
    if source == "wheel":
        run_program([sys.executable, "-m", "build", "--outdir", tmp_path, copy])
        (requirement,) = tmp_path.glob("*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "copy"]):
            run_program(["git", *arguments], cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    venv.create(environment, with_pip=True)
    run_program([environment / "bin" / "pip", "install", "--no-deps", requirement])
    shutil.rmtree(copy)
    site_packages = sysconfig.get_path("purelib", "venv", {"base": str(environment)})
    Path(site_packages, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return environment / "bin" / "conceptlight"


@pytest.mark.slow
def test_the_wheel_holds_the_whole_program_and_runs_under_ddp(tmp_path):
    arguments = ["fit", "--config", "demo_qpm.yaml", "--trainer.fast_dev_run=true", "--trainer.accelerator=cpu"]
    done = run_program([installed_program(tmp_path, "wheel"), *arguments, "--trainer.devices=2"], cwd=tmp_path)
    assert "MonoQPM" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_demo_learns_and_splits_features_by_family(tmp_path, source):
    run_program([installed_program(tmp_path, source), "fit", "--config", "demo_qpm.yaml"], cwd=tmp_path)
    metrics = read_metrics(next((tmp_path / "runs").iterdir()))
    assert min(metrics[f"{model}/accuracy"] for model in ("dense", "qpm", "monoqpm")) >= 0.9
    assert metrics["monoqpm/mixed_origin_features"] < metrics["qpm/mixed_origin_features"]
