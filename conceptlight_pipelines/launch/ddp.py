"""Where a stage's DDP departs from Lightning's, so that a step exchanges little and never makes the host wait."""

from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from conceptlight.models.backbone import Backbone


def streamline(trainer: Trainer) -> None:
    """Call it before `fit`. A strategy that wraps the model in a way of its own keeps that way."""
    # Before each step, Lightning asks rank 0 about SIGTERM and waits for the answer. The watchdog does that job here.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    strategy = trainer.strategy
    if isinstance(strategy, DDPStrategy) and type(strategy)._setup_model is DDPStrategy._setup_model:
        strategy._setup_model = lambda model: _wrapped(strategy, model)  # type: ignore[method-assign]


def _wrapped(strategy: DDPStrategy, model: nn.Module) -> DistributedDataParallel:
    """On the stream that trains. Lightning takes a side stream, with which each gradient must then be synchronised."""
    options = strategy._ddp_kwargs
    wrapped = DistributedDataParallel(model, device_ids=strategy.determine_ddp_device_ids(), **options)
    # Our steps change no buffer but batch norm's statistics, which they do not read, and evaluation takes rank 0's.
    has_users_network = any(isinstance(each, Backbone) and each.settings.class_path for each in model.modules())
    if not has_users_network and not options.keys() & {"broadcast_buffers", "forward_sync_buffers"}:
        wrapped.broadcast_buffers = False
    return wrapped
