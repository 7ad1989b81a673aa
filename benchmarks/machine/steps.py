"""Time the steps of a QPM's dense stage:  python -m benchmarks.machine.steps RESULT.json OPTION_OF_FIT ..."""

import json
import sys
import time
import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from conceptlight.models.backbone import Backbone
from conceptlight_cli.options.config import parse_config
from conceptlight_pipelines.launch.batching import Batching
from conceptlight_pipelines.launch.trainers import Trainers
from lightning_modules import DenseModule


class _Clock(Callback):
    """Times `n_steps` after a quarter as many more. In the step after those, CUDA tells when the host waits for it."""

    def __init__(self, device: torch.device, n_steps: int) -> None:
        self.device, self.first, self.last = device, n_steps // 4, n_steps // 4 + n_steps
        self.times, self.heard, self._listening = list[float](), list[warnings.WarningMessage](), ExitStack()

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx in (self.first, self.last):
            torch.get_device_module(self.device).synchronize()
            self.times.append(time.perf_counter())
        if batch_idx == self.last and self.device.type == "cuda":
            self.heard = self._listening.enter_context(warnings.catch_warnings(record=True, action="always"))
            torch.cuda.set_sync_debug_mode("warn")
            self._listening.callback(torch.cuda.set_sync_debug_mode, "default")
        if batch_idx == self.last + 1:
            self._listening.close()

    def results(self) -> dict[str, float]:
        return {
            "seconds": (self.times[1] - self.times[0]) / (self.last - self.first),
            "waits": sum("called a synchronizing" in str(each.message) for each in self.heard),
            "bytes": torch.cuda.max_memory_allocated(self.device) if self.device.type == "cuda" else 0,
        }


def main(result: Path, options: list[str]) -> None:
    quiet = ["--trainer.enable_progress_bar=false", "--trainer.enable_checkpointing=false"]
    settings: Any = parse_config([*options, *quiet], "fit")[0].settings
    trainers, data = Trainers(settings.trainer, batching=Batching.of(settings)), settings.data
    trainers.launch()
    clock = _Clock(trainers.device, 8 if trainers.device.type == "cpu" else 60)
    stage = replace(trainers.batching.of_stage(settings.dense), epochs=1, min_steps=clock.last + 2)
    module = DenseModule(Backbone(settings.backbone, data.height_and_width), len(data.catalog.class_names), stage)
    trainer = trainers.new(1, [], [clock], None, result.parent)
    trainer.limit_train_batches, trainer.limit_val_batches = stage.min_steps, 0
    trainer.fit(module, datamodule=data)
    if trainers.is_first_rank:
        batch = min(stage.batch_size or data.batch_size, len(data.catalog.of("train")))
        result.write_text(json.dumps(clock.results() | {"batch": batch}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
