"""What the published configs need beyond the recipes for CPUs, and the overlay for many GPUs, in real fits."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
import yaml
from lightning import Callback

from conceptlight import qp
from conceptlight.qpm import assigning
from conceptlight.serving.model_folder import read_model
from conceptlight_cli import main
from tests.support.authors_bias import authors_bias
from tests.support.helpers import SMALL_DEMO, config_of, fit, read_metrics, small_demo_data
from tests.support.jobs import Job, needs_linux

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

BRIEF = [*SMALL_DEMO, "--wandb.mode=disabled", "--trainer.max_epochs=1"]
MEAN, STD = [0.2, 0.3, 0.4], [0.5, 0.6, 0.7]


class Steps(Callback):
    """Leaves the batch and the rate of each stage's first step in a file."""

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.global_step == 0 and trainer.is_global_zero:
            Path(module.name).write_text(f"{len(batch[1])} {trainer.optimizers[0].param_groups[0]['lr']}")


def first_step(name):
    return tuple(map(float, Path(name).read_text().split()))


def test_the_settings_of_the_published_configs_reach_the_run():
    options = [f"--backbone.pixel_mean={MEAN}", f"--backbone.pixel_std={STD}", "--assign.clique_size=12"]
    options += ["--finetune.batch_size=5", f"--trainer.callbacks={__name__}.Steps", "--data.image_size=48"]
    with (
        patch.object(qp, "solve", wraps=qp.solve) as solve,
        patch.object(assigning, "_feature_statistics", wraps=assigning._feature_statistics) as measure,
    ):
        assert fit(*BRIEF, *options, "--run_dir=run") == 0
    assert (first_step("dense")[0], first_step("qpm")[0]) == (8, 5)
    backbone = read_model(Path("run/model")).qpm.backbone
    torch.testing.assert_close(
        [backbone.pixel_mean.flatten().tolist(), backbone.pixel_std.flatten().tolist()], [MEAN, STD]
    )

    affinity, redundancy, bias = solve.call_args.args[:3]
    assert np.array_equal(redundancy, qp.redundancy(affinity, 12))
    assert not np.array_equal(redundancy, qp.redundancy(affinity, 6))
    (dense, plain, _), (_, augmented, _) = (call.args for call in measure.call_args_list)
    plain, augmented = (torch.cat([images for images, _ in loader]) for loader in (plain, augmented))
    assert len(plain) == len(augmented) == len(small_demo_data().catalog.of("train"))
    assert (plain != augmented).flatten(1).any(dim=1).float().mean() > 0.9
    with torch.no_grad():
        np.testing.assert_allclose(bias, authors_bias(dense.eval()(augmented).maps.numpy()), atol=1e-4)


@pytest.mark.parametrize("name", ["cub", "cars"])
def test_dino_qpm_has_its_authors_settings(name):
    """Those of dino_qpm/configs/models/qpm/dinov2.yaml in RobertZimm/DINO-QPM, which serve both datasets."""
    config = config_of(f"--config={name}_dino_qpm.yaml")
    dense, finetune, data = config.settings.dense, config.settings.finetune, config.settings.data
    assert (data.batch_size, dense.lr, dense.weight_decay, dense.dropout) == (32, 0.001, 0.0007, 0.2)
    assert (finetune.batch_size, finetune.lr, finetune.weight_decay, finetune.dropout) == (16, 0.005, 0.0008, 0)
    assert data.augmentation.is_idle
    assert config.stored["trainer"]["precision"] == "32-true"


@needs_linux
@pytest.mark.slow
def test_a_run_with_the_overlay_records_its_factor_and_opens_on_one_device(capsys):
    options = [*BRIEF, "--config=many_gpus.yaml", "--dense.optimizer=sgd", "--dense.schedule=step", "--dense.epochs=20"]
    options += [f"--trainer.callbacks={__name__}.Steps", "--run_dir=run"]
    Job(*options, ranks=2).succeed()
    assert first_step("dense") == pytest.approx((8, 2 * 0.005 / 4))  # An epoch of 4 steps warms up.
    assert yaml.safe_load(Path("run/config.yaml").read_text())["scaling"]["factor"] == 2
    metrics = read_metrics(Path("run"))
    assert main(["report", "--run_dir=run"]) == 0
    assert read_metrics(Path("run")) == metrics
    assert fit(*options) == 2
    assert "scaling.factor was 2 and is 1" in capsys.readouterr().err
    assert fit(*options, "--dense.from_run=run", "--run_dir=other") == 2
    assert "scaling.factor was 2 and is 1" in capsys.readouterr().err
