"""The arguments of the briefest fits that still pass through every stage, and a way to run them on several ranks."""

from pathlib import Path

from conceptlight_cli import main
from tests.support.helpers import AS_FITTED_CHIQPM, SMALL_DEMO, SMALL_DOTCBM_DEMO, SMALL_FROZEN_DEMO, SMALL_PARTS_DEMO
from tests.support.pretend_gpu import pretend

_BRIEF = [
    *["--data.train_per_class=5", "--data.held_out_per_class=5", "--wandb.mode=disabled"],
    *["--trainer.max_epochs=1", "--trainer.limit_train_batches=2"],
]
METHODS = {
    "qpm": [*SMALL_DEMO, *_BRIEF],
    "frozen": [*SMALL_FROZEN_DEMO, *_BRIEF],
    "parts": [*SMALL_PARTS_DEMO, *_BRIEF, *AS_FITTED_CHIQPM],
    "dotcbm": [*SMALL_DOTCBM_DEMO, *_BRIEF, "--keypoints.images=5"],
}


def on(kind):
    """The precision is left to the hardware: bf16 on CUDA, and fp32 on MPS."""
    return [f"--trainer.accelerator={kind}", "--trainer.precision=null"]


def as_one_of_two_gpus(args):
    """A `Job`'s program. It leaves a file that names its GPU and the precision in which layers have trained there."""
    with pretend("cuda", count=2) as gpu:
        status = main(args)
    for dtype in gpu.dtypes(training=True):
        Path(f"trained on GPU {gpu.current.index} in {dtype}").touch()
    return status
