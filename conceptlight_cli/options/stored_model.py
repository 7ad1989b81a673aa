"""The options of the commands that use a stored model. None of them imports Lightning."""

import argparse
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from conceptlight.errors import InputError, require_share, some_of
from conceptlight.io.text import printable
from conceptlight_cli.importing import imported

if TYPE_CHECKING:
    from conceptlight import Predictor

log = logging.getLogger("conceptlight")

UNFAMILIAR = "unfamiliar: unlike the training images, so do not rely on this answer"

SOME_IMAGES_FAILED = 1
"""The exit status when the others were answered."""


def model_parser(command: str, description: str, usage: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"conceptlight {command}", f"%(prog)s --run_dir RUN {usage}", description, allow_abbrev=False
    )
    parser.add_argument("--run_dir", type=Path, required=True, metavar="RUN", help="A finished run, or its model/.")
    parser.add_argument("--trust_config", action="store_true", help="Import the model's own backbone, if it has one.")
    return parser


def add_model_choice(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="NAME", help="qpm, for a MonoQPM's unsplit features.")
    parser.add_argument("--calibration", type=int, metavar="N", help="0 for that of fit. By default the latest.")


def add_unfamiliar_rate(parser: argparse.ArgumentParser) -> None:
    text = "The share of images like the calibration images that may be called unfamiliar. Default 0.01."
    parser.add_argument("--unfamiliar_rate", type=float, default=0.01, metavar="RATE", help=text)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="Such as cpu or cuda:1. By default a CUDA GPU, if there is one.")


def answering_parser(command: str, description: str, usage: str) -> argparse.ArgumentParser:
    """For `predict` and `explain`."""
    parser = model_parser(command, description, f"PATH... {usage}")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="Image files, or folders to search at any depth.")
    parser.add_argument("--alpha", type=float, default=0.1, help="The share of sets that may miss. Default 0.1.")
    text = "thr, aps, raps, saps, aps_plain, or a CHiQPM's hierarchical. By default the model's own choice."
    parser.add_argument("--score", type=str.lower, help=text)
    parser.add_argument("--class_conditional", action="store_true", help="Promise the coverage for each class.")
    parser.add_argument("--clustered", action="store_true", help="Promise it for each cluster of equally hard classes.")
    parser.add_argument(
        "--set", action="append", default=[], metavar="CONCEPT=VALUE", help="Correct a DOT-CBM's concept. Repeatable."
    )
    add_unfamiliar_rate(parser)
    add_model_choice(parser)
    add_device(parser)
    return parser


def corrections(options: argparse.Namespace) -> dict[str, float]:
    found = {}
    for text in options.set:
        name, _, value = text.rpartition("=")
        try:
            found[name.strip()] = float(value)
        except ValueError as error:
            raise InputError(f'--set cannot be {text!r}. Write it as "long tail=0", from 0 to 1.') from error
    return found


def device(options: argparse.Namespace) -> str:
    import torch

    return options.device or ("cuda" if torch.cuda.is_available() else "cpu")


def load(options: argparse.Namespace) -> "Predictor":
    require_share({"--alpha": options.alpha, "--unfamiliar_rate": options.unfamiliar_rate})
    load = imported("conceptlight.serving.predictor").load
    choice = {"model": options.model, "calibration": options.calibration}
    predictor = load(options.run_dir, device=device(options), trust_code=options.trust_config, **choice)
    if options.set:
        log.warning("The calibration knows nothing of corrections, so these sets carry no guarantee.")
    return predictor


def image_files(paths: Sequence[str]) -> list[str]:
    from conceptlight.io import walking

    images, skipped = walking.image_files(paths)
    if skipped:
        log.warning("Skipped %d files that are not images: %s", len(skipped), printable(some_of(skipped, 3)))
    return images


@contextmanager
def telling_of_too_few_images() -> Iterator[None]:
    """Once, and as a line of ours."""
    from conceptlight.conformal.calibration import TooFewImagesWarning

    show, told = warnings.showwarning, set()

    def tell(message: Warning | str, category: type[Warning], *args: object, **options: object) -> None:
        if category is not TooFewImagesWarning:
            show(message, category, *args, **options)  # type: ignore[arg-type]
        elif str(message) not in told:
            told.add(str(message))
            log.warning("%s Raise --alpha, or use `calibrate` on more images.", message)

    with warnings.catch_warnings(action="always", category=TooFewImagesWarning):
        warnings.showwarning = tell
        yield
