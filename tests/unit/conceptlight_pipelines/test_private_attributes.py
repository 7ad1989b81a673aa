"""Each private name of Lightning or jsonargparse that the engine has to use, pinned by what it is used for."""

import signal

import pytest
import torch
from jsonargparse import ArgumentError, ArgumentParser
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.demos.boring_classes import BoringModel
from lightning.pytorch.strategies import DDPStrategy

from conceptlight_pipelines.config.safety import distrusting
from conceptlight_pipelines.config.sources import Source
from conceptlight_pipelines.launch.trainers import Trainers
from tests.support.helpers import config_of


@pytest.mark.filterwarnings("ignore")
def test_a_stages_trainer_leaves_the_signals_to_us(tmp_path):
    handlers = []

    class Look(Callback):
        def on_train_start(self, trainer, module):
            handlers.append(signal.getsignal(signal.SIGTERM))

    quiet = ["--trainer.enable_progress_bar=false", "--trainer.enable_checkpointing=false", "--trainer.max_steps=1"]
    Trainers(config_of(*quiet).settings.trainer).new(1, [], [Look()], None, tmp_path).fit(BoringModel())
    Trainer(max_steps=1, barebones=True, callbacks=[Look()]).fit(BoringModel())
    assert [each is signal.getsignal(signal.SIGTERM) for each in handlers] == [True, False]


def test_a_ddp_strategy_tells_how_it_starts_ranks_and_whether_it_has_a_hook():
    assert (DDPStrategy()._start_method, DDPStrategy(start_method="fork")._start_method) == ("popen", "fork")
    assert (DDPStrategy()._ddp_comm_hook, DDPStrategy(ddp_comm_hook=print)._ddp_comm_hook) == (None, print)


def test_lightnings_callbacks_tell_whether_they_wait_for_a_validation_loop():
    assert EarlyStopping("loss", check_on_train_epoch_end=False)._check_on_train_epoch_end is False
    assert ModelCheckpoint(save_on_train_epoch_end=False)._save_on_train_epoch_end is False


def test_the_parser_can_put_off_its_validation():
    (parser := ArgumentParser(exit_on_error=False)).add_argument("--needed", type=int, required=True)
    assert parser.parse_object({}, _skip_validation=True).needed is None
    with pytest.raises(ArgumentError):
        parser.parse_object({})


def test_the_parser_imports_again_once_a_strangers_config_is_read():
    (parser := ArgumentParser(exit_on_error=False)).add_argument("--layer", type=torch.nn.Module)
    with distrusting(Source({})), pytest.raises(ArgumentError):
        parser.parse_args(["--layer=torch.nn.ReLU"])
    assert parser.parse_args(["--layer=torch.nn.ReLU"]).layer.class_path == "torch.nn.ReLU"
