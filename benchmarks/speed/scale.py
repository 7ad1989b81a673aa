"""Both demos from start to report, with one epoch a stage, at more images and at more classes."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory

from benchmarks.speed.measuring import PROGRAM, Row, measure_python

_SIZES = ((20, 35, 15), (20, 350, 150), (1000, 7, 3))
"""Classes, and each one's training and held-out images."""
_MANY_CLASSES = {"qpm": ["--assign.n_features=50", "--assign.n_per_class=5"], "dotcbm": []}


def rows() -> Iterator[Row]:
    for method, name in {"qpm": "QPM", "dotcbm": "DOT-CBM"}.items():
        first = None
        for n_classes, train, held_out in _SIZES:
            sizes = f"--data.n_classes={n_classes} --data.train_per_class={train} --data.held_out_per_class={held_out}"
            with TemporaryDirectory() as folder:
                options = [*sizes.split(), f"--run_dir={folder}/run", "--trainer.max_epochs=1", "--trainer.devices=1"]
                options += _MANY_CLASSES[method] if n_classes > 100 else []
                options += [f"--encode.cache_dir={folder}/cache"] if method == "dotcbm" else []
                run = measure_python(PROGRAM, "fit", f"--config=demo_{method}.yaml", "--wandb.mode=disabled", *options)
            what = f"{name}'s demo, {n_classes * (train + held_out):,} images of {n_classes:,} classes"
            if first is None:
                yield Row(what, "", f"{run.seconds:.0f} s", (first := run).peak)
            else:
                growth = (
                    f"{run.seconds / first.seconds:.1f} times as long, {run.peak / first.peak:.2f} times the memory"
                )
                yield Row(what, "1,000 images of 20 classes", growth, run.peak)
