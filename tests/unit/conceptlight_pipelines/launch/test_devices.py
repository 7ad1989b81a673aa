"""How many GPUs a fit takes, and how its batch grows with them."""

import logging
import re

import pytest

from conceptlight import InputError
from conceptlight_pipelines.launch.batching import Batching
from conceptlight_pipelines.launch.trainers import Trainers
from tests.support.helpers import config_of
from tests.support.pretend_gpu import pretend

CUB, MANY = "--config=cub_qpm.yaml", "--config=many_gpus.yaml"


def trainers_on(n_gpus, *options):
    settings = config_of(*options).settings
    with pretend("cuda", n_gpus):
        return Trainers(settings.trainer, batching=Batching.of(settings))


@pytest.mark.parametrize(
    ("n_gpus", "options", "n_ranks", "said"),
    [
        (4, [CUB], 2, "Using 2 of 4 GPUs.*sweep.*many_gpus.yaml"),
        (2, [CUB], 2, None),
        (4, [CUB, "--data.batch_size=7"], 1, "Using 1 of 4 GPUs"),
        (8, ["--config=cub_dino_qpm.yaml"], 2, "a batch of 16"),  # That of fine-tuning, where the dense stage has 32.
        (8, [CUB, "--data.batch_size=64", "--trainer.num_nodes=2"], 8, "Using 4 of 8 GPUs"),
        (4, [CUB, "--trainer.devices=-1"], 4, "each of 4 GPUs fewer than 8"),
        (8, [CUB, MANY], 8, "8 times the recipe's"),
    ],
)
def test_unasked_a_gpu_gets_at_least_eight_images(n_gpus, options, n_ranks, said, caplog, tmp_path):
    with caplog.at_level(logging.INFO, "conceptlight"), pretend("cuda", n_gpus):
        settings = config_of(*options).settings
        trainers = Trainers(settings.trainer, batching=Batching.of(settings))
        trainers.say_how_devices_are_used()
        assert trainers.world_size == trainers.new(1, [], [], None, tmp_path).world_size == n_ranks
    lines = [each.getMessage() for each in caplog.records if each.name == "conceptlight"]
    assert [bool(re.search(said, line)) for line in lines] == [True] * bool(said)


def test_a_launchers_ranks_count_as_named(monkeypatch):
    for name, value in {
        "TORCHELASTIC_RUN_ID": 1,
        "WORLD_SIZE": 4,
        "LOCAL_WORLD_SIZE": 4,
        "RANK": 0,
        "LOCAL_RANK": 0,
    }.items():
        monkeypatch.setenv(name, str(value))
    assert trainers_on(4, CUB).world_size == 4


def test_the_overlay_grows_each_stages_batch_and_rates():
    cub, dino = (config_of(name, MANY).settings for name in (CUB, "--config=cub_dino_qpm.yaml"))
    dense = Batching.of(cub).on_devices(4).of_stage(cub.dense)
    assert (dense.batch_size, dense.lr, dense.head_lr, dense.warmup_epochs) == (64, 0.02, 0.04, 7.5)
    finetune = Batching.of(dino).on_devices(4).of_stage(dino.finetune)
    assert (finetune.batch_size, finetune.lr, finetune.weight_decay) == (64, 0.01, 0.0008)
    assert Batching.of(cub).on_devices(1).of_stage(cub.dense) == cub.dense


def test_the_overlays_number_of_devices_is_part_of_the_run():
    config = config_of(CUB, MANY)
    assert config.on_devices(4).identity({})["scaling.factor"] == 4
    assert not [key for key in config.on_devices(1).identity({}) if key.startswith("scaling")]


def test_a_batch_that_leaves_a_rank_empty_is_refused_by_its_key():
    batching = Batching(32, {"finetune.batch_size": 4})
    batching.check(4, 100)
    with pytest.raises(InputError, match=r"finetune\.batch_size"):
        batching.check(5, 100)
