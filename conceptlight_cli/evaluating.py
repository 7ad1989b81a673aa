"""The `validate` and `test` commands: a stored model with its stored calibration, on its own images or on others."""

import json
import logging
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout, suppress
from typing import Literal

import torch

from conceptlight import inference
from conceptlight.conformal.calibration import TooFewImagesWarning
from conceptlight.errors import InputError, some_of
from conceptlight.model_folder import StoredModel, read_model
from conceptlight.progress import progress_bar
from conceptlight.report.analysis import Analysis
from conceptlight.study import HeldOut, Study
from conceptlight_cli import console, summary
from conceptlight_cli.config import Config
from conceptlight_cli.opened_run import finished_state, run_config, run_parser
from conceptlight_cli.trying import keyed
from datamodules import ImageDataModule, file_checks, problems
from datamodules.catalog import Catalog, Sample
from datamodules.loading import EvaluationImages

log = logging.getLogger("conceptlight")

Split = Literal["validation", "test"]


def evaluate(command: str, split: Split, args: Sequence[str]) -> None:
    description = f"Evaluate a finished run on {split} images, with its stored calibration. It writes nothing."
    parser = run_parser(command, description, "[--data.root DIR] [--all] [--json]")
    parser.add_argument("--all", action="store_true", help="Of other data, use the images of every split.")
    parser.add_argument("--json", action="store_true", help="Print the metrics as JSON, keyed as in metrics.json.")
    options, overrides = parser.parse_known_args(args)
    state = finished_state(path := options.run_dir.expanduser())
    warnings.filterwarnings("ignore", category=TooFewImagesWarning)
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        config = run_config(path, overrides, command)
        model = read_model(path / "model", trust_code=config.trusts_code)
        data, device = config.data_and_device()
        if _is_the_runs_own(data, state.settings["images"]):
            samples = _own_images(data.catalog, split, options.all)
        else:
            catalog = _other_catalog(config, overrides)
            samples = _usable(_other_images(catalog, split, options.all), catalog, model, Study(path / "study"))
            if any(file.box for file in catalog.files()) != model.preprocessing.box_crops:
                log.warning("Either these images or the model's are cropped to their object. Crop both alike.")
        problems.stop_or_warn(file_checks.of_the_files(Catalog(model.class_names, samples), thorough=False))
        log.info("%s images of %d classes", f"{len(samples):,}", len({sample.label for sample in samples}))
        settings = config.build()
        analysis = Analysis(settings.conformal.alpha, settings.conformal.randomized, settings.seed_everything)
        metrics = _measure(model, samples, data, device, analysis)
    print(json.dumps(metrics, indent=2) if options.json else "\n" + summary.of_models(metrics, analysis.alpha))


def _is_the_runs_own(data: ImageDataModule, fingerprint: str) -> bool:
    data.prepare_data()
    with suppress(InputError), console.silently():  # Other data need not be fit to train on.
        catalog, _ = data.survey()
        if catalog.fingerprint() == fingerprint:
            data.use(catalog)
            return True
    return False


def _own_images(catalog: Catalog, split: Split, every: bool) -> list[Sample]:
    if every:
        raise InputError("--all is for other data: the run has trained and calibrated on these images. Leave it out.")
    if not (samples := catalog.of(split)):
        raise InputError("The run has no validation images. Use the command test, or fit with data.validation_share.")
    return samples


def _other_catalog(config: Config, overrides: Sequence[str]) -> Catalog:
    """The run's choice of classes and splits was made for its own data."""
    data, _ = config.data_and_device()
    for key in ("classes", "class_step", "validation_share", "calibration_per_class", "held_out_share"):
        if hasattr(data, key) and not any(arg.partition("=")[0] == f"--data.{key}" for arg in overrides):
            setattr(data, key, getattr(type(data), key))
    data.class_weights = None
    with console.silently():
        catalog, _ = data.survey()
    log.info("These are not the run's own images, so coverage holds only if they come from the same source.")
    if catalog.unreadable:
        log.warning("Left out %d unreadable images: %s", len(catalog.unreadable), some_of(catalog.unreadable, 3))
    return catalog


def _other_images(catalog: Catalog, split: Split, every: bool) -> list[Sample]:
    """Nothing is calibrated here, so all the held-out images are test images."""
    listed = [sample for sample in catalog.samples if sample.split != "shifted"]
    if every or not catalog.has_own_splits:
        return listed
    wanted = ("validation",) if split == "validation" and catalog.of(split) else ("calibration", "test")
    samples = [sample for sample in listed if sample.split in wanted]
    log.info("Using the %s split: %d of %d images. For all of them, pass --all.", split, len(samples), len(listed))
    return samples


def _usable(samples: Sequence[Sample], catalog: Catalog, model: StoredModel, study: Study) -> list[Sample]:
    """Those of the model's classes that it has not seen, labelled as it labels them."""
    labels, seen = {name: label for label, name in enumerate(model.class_names)}, study.seen()
    known = [sample for sample in samples if catalog.class_names[sample.label] in labels]
    unknown = sorted({catalog.class_names[sample.label] for sample in samples} - labels.keys())
    if not known:
        raise InputError(
            f"The model knows none of these classes: {some_of(unknown, 3)}. "
            f"Name them as it does: {some_of(model.class_names, 3)}."
        )
    if unknown:
        count = len(samples) - len(known)
        log.warning("Left out %d images of classes that the model does not know: %s.", count, some_of(unknown))
    new = [sample for sample, mark in zip(known, catalog.marks(known).tolist(), strict=True) if mark not in seen]
    if not new:
        raise InputError("The run has trained or calibrated on all of these images. Name others with --data.root.")
    if len(new) < len(known):
        log.warning("Left out %d images that the run has trained or calibrated on.", len(known) - len(new))
    return [sample._replace(label=labels[catalog.class_names[sample.label]]) for sample in new]


def _measure(
    model: StoredModel, samples: Sequence[Sample], data: ImageDataModule, device: torch.device, analysis: Analysis
) -> Mapping[str, float]:
    images = EvaluationImages(samples, model.preprocessing)
    model.network.to(device)
    with inference.exactly(device):
        batches = progress_bar("images", data.loader(images, device, data.batch_size), unit="batch")
        features = torch.cat([model.features(pixels.to(device)).cpu() for pixels, _ in batches])
        model.network.cpu()
        held_out = HeldOut(model.calibration_features, model.calibration_labels, features, images.labels)
        results = [keyed(name, analysis.metrics(held_out.through(head))) for name, head in model.heads().items()]
    return {key: value for result in results for key, value in result.items()}
