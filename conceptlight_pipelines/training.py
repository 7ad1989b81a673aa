"""What the stages that train share: fitting a module, and evaluating the model that comes of it."""

from collections.abc import Callable, Mapping, Sequence

from lightning import Callback
from lightning.fabric.utilities.exceptions import MisconfigurationException

from callbacks.checkpoints import newest_whole_checkpoint
from callbacks.conformal import ConformalEvaluation, ConformalSettings
from callbacks.ending import EndAfterResuming
from callbacks.seeding import SeedEachEpoch
from callbacks.validation import KeepBestEpoch
from conceptlight import distributed
from conceptlight.conformal.held_out import Evaluated, evaluate_model
from conceptlight.conformal.tuning import Tuning, Unseen
from conceptlight.errors import InputError
from conceptlight.inference import Batches
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight_pipelines.runner import Context
from conceptlight_pipelines.tuning import StageData, tune
from datamodules.catalog import Split
from lightning_modules.base import StageModule

_HELD_OUT: tuple[Split, ...] = ("calibration", "test", "shifted")


def train(
    context: Context, module: StageModule, data: StageData, epochs: int, callbacks: Sequence[Callback]
) -> Callable[[Mapping[str, float]], None]:
    """Fit `module`, going on from the stage's last finished epoch if there is one, and leave it on the device.

    Returns what logs the final model's figures as the last point of the stage's curves.
    """
    validation = [KeepBestEpoch()] if data.catalog.of("validation") else []
    folder = context.run.stage_folder(context.stage)
    trainer = context.trainers.new(
        epochs, validation, [*callbacks, EndAfterResuming(), SeedEachEpoch()], context.logger, folder
    )
    module.settings = context.trainers.batching.of_stage(module.settings)
    trainer.limit_val_batches = 0  # `KeepBestEpoch` validates, on cached tokens and vectors too.
    checkpoint = distributed.on_first_rank(lambda: newest_whole_checkpoint(folder))
    try:
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
    except MisconfigurationException as error:
        raise InputError(f"The trainer settings do not work here: {error}") from error
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning's answer to it
            raise KeyboardInterrupt from stop
        raise
    module.to(context.device)
    return lambda metrics: context.log({**metrics, "epoch": trainer.current_epoch - 1}, trainer.global_step)


def evaluate(
    context: Context,
    module: StageModule,
    data: StageData,
    settings: ConformalSettings,
    tunings: Mapping[str, Tuning],
    splits: Mapping[str, ConceptSplit] | None = None,
) -> Evaluated:
    batches: dict[str, Batches] = {
        s: data.evaluation_loader(s, context.device) for s in _HELD_OUT if data.catalog.of(s)
    }
    measures, shows = settings.measures(context.seed, data.catalog.set_similarity()), context.trainers.shows_progress
    return evaluate_model(module.name, module.model, batches, measures, splits, shows, tunings)


def train_and_evaluate(
    context: Context,
    module: StageModule,
    data: StageData,
    epochs: int,
    settings: ConformalSettings,
    callbacks: Sequence[Callback] = (),
    by_folds: Unseen | None = None,
) -> Evaluated:
    """For a model that is not split. Its logits are kept in the run's study. `by_folds` is as in `tuning.tune`."""
    curves = ConformalEvaluation(settings=settings, seed=context.seed, at_end=False)
    log_final = train(context, module, data, epochs, [curves, *callbacks])
    found = evaluate_and_keep(context, module, data, settings, by_folds)
    log_final(found.metrics)
    return found


def evaluate_and_keep(
    context: Context, module: StageModule, data: StageData, settings: ConformalSettings, by_folds: Unseen | None = None
) -> Evaluated:
    found = evaluate(context, module, data, settings, tune(context, module, data, settings, by_folds))
    distributed.on_first_rank(lambda: context.study.write_held_out(module.name, found.logits))
    return found
