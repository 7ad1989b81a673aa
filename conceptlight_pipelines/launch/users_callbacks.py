"""A user's callbacks, which serve a run of several stages, each with a Trainer of its own."""

import hashlib
import inspect
import logging
from collections.abc import Mapping, Sequence
from copy import deepcopy
from datetime import timedelta
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import (
    DeviceStatsMonitor,
    LearningRateMonitor,
    ModelCheckpoint,
    ModelSummary,
    ProgressBar,
)
from torch import Tensor

from conceptlight.errors import InputError

log = logging.getLogger("conceptlight")

_WITHOUT_VALIDATION = "train_loss, train_accuracy"

_ONLY_WATCHING = (DeviceStatsMonitor, LearningRateMonitor, ModelCheckpoint, ModelSummary, ProgressBar)
_OF_VALIDATION = [name for name in vars(Callback) if name.startswith("on_validation")]

_first_attributes = WeakKeyDictionary[Callback, dict[str, str]]()
_first_states = WeakKeyDictionary[Callback, dict[str, Any]]()


class UsersCallbacks:
    """A Python caller's objects. Lightning's own, such as `EarlyStopping`, forget one stage before the next."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        for each in callbacks:
            if not isinstance(each, Callback):
                raise InputError(f"callbacks must hold instances of lightning.Callback, not {each!r:.80}.")
        self._callbacks = callbacks

    def afresh(self) -> list[Callback]:
        for callback in filter(_has_lightnings_state, self._callbacks):
            # The caller may change an argument between two fits. An unset `dirpath` is filled in by each Trainer.
            arguments = inspect.signature(type(callback)).parameters.keys() - {"dirpath"}
            state = {name: value for name, value in vars(callback).items() if name not in arguments}
            vars(callback).update(deepcopy(_first_states.setdefault(callback, deepcopy(state))))
        return list(self._callbacks)


class MonitoredKeys(Callback):
    """Lightning answers a key that is not logged with a traceback or, for checkpoints, by saving none."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._monitoring = _monitoring(callbacks)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        logged = sorted(trainer.callback_metrics)
        for name, key in self._monitoring:
            if key not in (*logged, "step", "epoch"):
                raise InputError(f"{name} monitors {key}, which this stage does not log. It logs: {', '.join(logged)}.")


def refuse_what_cannot_work(callbacks: Sequence[Callback], has_validation: bool, has_logger: bool) -> None:
    """Before any stage. A callback that is not Lightning's may log any key, so that has to wait for an epoch."""
    for each in callbacks:
        if isinstance(each, LearningRateMonitor | DeviceStatsMonitor) and not has_logger:
            raise InputError(f"{type(each).__name__} needs a logger, and W&B is off. Pass --trainer.logger true.")
        for key in ("check_on_train_epoch_end", "save_on_train_epoch_end"):
            if getattr(each, f"_{key}", None) is False:
                raise InputError(
                    f"{type(each).__name__} would never act: stages validate as an epoch ends. Drop {key}."
                )
        if not _is_lightnings(type(each)) and vars(type(each)).keys() & _OF_VALIDATION:
            log.warning("%s's validation hooks are never called. Use on_train_epoch_end.", type(each).__name__)
    if not has_validation and all(_is_lightnings(type(each)) for each in callbacks):
        for name, key in _monitoring(callbacks):
            if key.startswith("val_"):
                raise InputError(
                    f"{name} monitors {key}, but there are no validation images. "
                    f"Set data.validation_share, or monitor one of: {_WITHOUT_VALIDATION}."
                )


def described(callbacks: Sequence[Callback]) -> list[str]:
    """Those that may change the result, each by its class and a digest of its attributes, which may hold a secret.

    What a callback has noted during an earlier fit does not count.
    """
    descriptions = []
    for each in (each for each in callbacks if not isinstance(each, _ONLY_WATCHING)):
        now = {name: repr(_plain(value)) for name, value in vars(each).items() if name not in ("log", "log_dict")}
        arguments = {name: now[name] for name in inspect.signature(type(each)).parameters if name in now}
        attributes = sorted((_first_attributes.setdefault(each, now) | arguments).items())
        descriptions.append(f"{type(each).__name__} {hashlib.sha256(repr(attributes).encode()).hexdigest()[:8]}")
    return descriptions


def _plain(value: Any, depth: int = 4) -> Any:
    """Without addresses in memory, so that another process describes it alike."""
    if isinstance(value, Mapping | list | tuple) and depth:
        return [_plain(each, depth - 1) for each in (value.items() if isinstance(value, Mapping) else value)]
    if isinstance(value, bool | int | float | str | Path | timedelta | Tensor | None):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)


def _monitoring(callbacks: Sequence[Any]) -> list[tuple[str, str]]:
    strict = (each for each in callbacks if getattr(each, "strict", True))
    return [(type(each).__name__, each.monitor) for each in strict if isinstance(getattr(each, "monitor", None), str)]


def _is_lightnings(kind: type) -> bool:
    return kind.__module__.startswith("lightning.")


def _has_lightnings_state(callback: Callback) -> bool:
    return any(
        _is_lightnings(kind) and kind is not Callback and "state_dict" in vars(kind) for kind in type(callback).mro()
    )
