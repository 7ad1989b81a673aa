"""One fit: check everything that can be checked, find or make its run folder, then run the stages."""

import logging
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from lightning import Callback, seed_everything

from conceptlight import distributed
from conceptlight.conformal.calibration import TooFewImagesWarning
from conceptlight.errors import InputError, some_of
from conceptlight.io.pixel_ranges import NO_RANGES
from conceptlight.runs import run_files
from conceptlight.runs.retired import retired_among
from conceptlight.runs.run_state import GUIDED_BY_TEST, GUIDED_WARNING, differences, keeps_old_split, read_state
from conceptlight.settings import neutral_values
from conceptlight_pipelines.config.reading import Config
from conceptlight_pipelines.launch import console
from conceptlight_pipelines.launch.batching import Batching
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.launch.trainers import Trainers
from conceptlight_pipelines.launch.users_callbacks import described, refuse_what_cannot_work
from conceptlight_pipelines.launch.watchdog import Watchdog
from conceptlight_pipelines.methods import pipeline_of
from conceptlight_pipelines.refit.plan import is_same
from conceptlight_pipelines.reporting.card import write_card
from conceptlight_pipelines.reporting.loggers import Loggers
from conceptlight_pipelines.reporting.tracking import tracking
from conceptlight_pipelines.runner import Context, run_stages
from conceptlight_pipelines.runs import run_folder, run_split
from conceptlight_pipelines.runs.run_folder import RunFolder
from datamodules.checks import file_checks, problems
from datamodules.stored_split import SPLIT_FILE, StoredSplit

log = logging.getLogger("conceptlight")

_LAST_WORDS_SECONDS = 10
_QUICKLY_READ_IMAGES = 5000


class _Prepared(NamedTuple):
    run: RunFolder
    wandb_mode: str
    split: StoredSplit
    fingerprints: dict[str, str]


class Fit:
    """Every rank runs this.

    Args:
        callbacks: A Python caller's, beside those of `trainer.callbacks`.
        logger: A Python caller's, in place of `trainer.logger`.
        again: A stage of a finished run that is run once more. Nothing trains then, so no Trainer's setting matters.
    """

    def __init__(
        self,
        config: Config,
        signals: Signals,
        callbacks: Sequence[Callback] = (),
        logger: Any = None,
        again: str | None = None,
    ) -> None:
        self.trainers = trainers = Trainers(config.settings.trainer, callbacks, Batching.of(config.settings))
        config = config.on_devices(trainers.world_size)
        self.config, self.settings, self.signals, self.again = config, config.settings, signals, again
        self.loggers = Loggers.of(self.settings.trainer.logger if logger is None else logger, self.settings.wandb)
        self.callbacks = described(callbacks) or None
        self.neutral = neutral_values(self.settings)
        self.pipeline = pipeline_of(self.settings)
        self.data, self.corrected, self.plan = self.settings.data, self.settings.corrected, self.pipeline.plan
        self.named = self._named_folder()
        self.path: Path | None = None  # Of the run, once rank 0 holds it.
        self.watchdog = Watchdog(
            signals,
            trainers.rank,
            starts_others=trainers.starts_others,
            speaks_for_node=trainers.node > 0,
            has_lost_a_rank=trainers.has_lost_a_rank,
        )
        signals.requeue_on(trainers.requeue_signal)

    def _named_folder(self) -> Path | None:
        """A run's own config.yaml names that run, which a refit must leave as it is."""
        named = self.settings.run_dir and self.settings.run_dir.expanduser()
        return None if self.plan.earlier and is_same(named, self.plan.earlier.path) else named

    def run(self) -> RunFolder:
        trainers = self.trainers
        warnings.filterwarnings("ignore", category=TooFewImagesWarning)  # `_check_sizes` says it once, before training.
        if not trainers.is_first_rank:
            console.leave_the_talking_to_first_rank()
        seed_everything(self.settings.seed_everything, verbose=False)
        with ExitStack() as stack:
            # A mistake is told before other ranks are started. Ranks that are there already connect first, since
            # their rendezvous would time out while rank 0 downloads and checks.
            if trainers.is_alone_at_first:
                self.data.prepare_data()
                prepared = self._prepare(stack)
            if trainers.world_size > 1:
                stack.enter_context(self.watchdog)
            trainers.launch()
            if trainers.world_size > 1:
                self.watchdog.connect()
                self._refuse_other_settings_on_other_ranks()
            if not trainers.is_alone_at_first:
                self.data.prepare_data()
            if not trainers.is_first_rank:
                with suppress(InputError):  # Rank 0 tells it, unless the run reads its data by older rules.
                    _ = self.data.listing.scan  # While rank 0 reads its node's files.
            run, wandb_mode, split, fingerprints = distributed.on_first_rank(
                lambda: prepared if trainers.is_alone_at_first else self._prepare(stack)
            )
            # The others take rank 0's split, since they need not see the run folder.
            self.data.read_for(split.ranges)
            is_same = trainers.is_first_rank or (split.fits(self.data.listing) and self._check(split) == fingerprints)
            if not all(distributed.gather(is_same)):
                raise InputError("The ranks do not see the same data. Give every node the same files under data.root.")
            self._run_stages(run, wandb_mode)
        return run

    def _refuse_other_settings_on_other_ranks(self) -> None:
        callbacks = [each.partition(" ")[0] for each in self.callbacks or []]
        first, *others = distributed.gather(self.config.identity({"callbacks": callbacks, **run_split.BY_CONTENTS}))
        for changes in filter(None, (differences(first, each, self.neutral) for each in others)):
            raise InputError(
                f"The ranks have other settings than the first: {changes}. Each runs your script anew, so seed its "
                "random choices, and let it reach the same call of fit on every rank."
            )

    def _check(self, split: StoredSplit) -> dict[str, str]:
        """Serve the images in this split. Returns the fingerprints of the data."""
        self.data.adopt(split)
        if self.trainers.is_trial:
            self.data.keep_at_most(2)
        self.pipeline.check()
        self._check_sizes()
        return self.pipeline.fingerprints()

    def _refuse_early(self) -> None:
        """Reading the files and looking for copies is long work, and most mistakes can be told without it."""
        if (named := self.named) and not self.trainers.is_trial:
            run_folder.refuse_places_inside_data(named, self.config.stored, self.settings.cache_folder)
            run_files.refuse_occupied(named, "--run_dir")
        if self.plan.rounds:
            if not self._earlier_runs():
                self._check_corrections()
            return
        if any(map(keeps_old_split, self._earlier_runs())):  # Those read their data by other rules.
            return
        if len(self.data.listing.catalog.samples) > _QUICKLY_READ_IMAGES:
            with console.silently(), self.data.provisionally():
                self.pipeline.check()

    def _check_corrections(self) -> None:
        """For a run that has not begun."""
        self.corrected.check()
        self.plan.say_what_is_of_another_method(self.settings.method)

    def _earlier_runs(self) -> list[Path]:
        """Those that this command may go on with."""
        if self.trainers.is_trial:
            return []
        if named := self.named:
            return [named] * (named / "state.json").exists()
        if self.plan.earlier:
            return run_split.refits_like(self.plan)
        return run_split.runs_like(self.config)

    def _find_run(self) -> tuple[Path | None, dict[str, str]]:
        """The folder of the run that this command goes on with, if there is one, and the data's fingerprints."""
        named = self.named
        for path in (earlier := self._earlier_runs()):
            with nullcontext() if named else suppress(run_split.EditedImagesError):
                if split := run_split.split_of(path, state := read_state(path), self.data):
                    fingerprints = self._check(split)
                    if named or not state.changes(self._identity(fingerprints), self.neutral):
                        return path, fingerprints
        self.data.read_for(NO_RANGES)
        if earlier:
            self._check_corrections()
        return None, self._check(self.corrected.new_split([] if named else run_split.latest_first(earlier)))

    def _identity(self, fingerprints: dict[str, str]) -> dict[str, Any]:
        """What makes the run the one that it is. A run in a named folder keeps the callbacks that it began with."""
        identity = self.config.identity(fingerprints) | ({"callbacks": self.callbacks} if self.callbacks else {})
        if not ((named := self.named) and (named / "state.json").exists()):
            return identity
        earlier = read_state(named).settings
        if earlier.get("callbacks") != self.callbacks and not self.again:
            log.warning("%s was begun with other callbacks. Its finished epochs are not trained again.", named)
        kept = ("callbacks", "trainer.") if self.again else "callbacks"
        own = {key: value for key, value in identity.items() if not key.startswith(kept)}
        return own | {key: value for key, value in earlier.items() if key.startswith(kept)}

    def _check_sizes(self) -> None:
        catalog = self.data.catalog
        self.trainers.batching.check(self.trainers.world_size, len(catalog.of("train")))
        if not self.trainers.is_trial:
            problems.stop_or_warn(problems.of_alpha(catalog, self.settings.conformal.alpha))

    def _prepare(self, stack: ExitStack) -> _Prepared:
        """Rank 0's work before the stages. The run folder is held until `stack` closes."""
        self._refuse_early()
        found, fingerprints = self._find_run()
        catalog, trainers = self.data.catalog, self.trainers
        uses_wandb = self.loggers.has_our_wandb and not trainers.is_trial
        wandb_mode = self.settings.wandb.resolved_mode() if uses_wandb else "disabled"
        if not trainers.is_trial:
            has_logger = wandb_mode != "disabled" or bool(self.loggers.users or self.loggers.is_default)
            refuse_what_cannot_work(trainers.users_callbacks, bool(catalog.of("validation")), has_logger)
        identity = self._identity(fingerprints)
        if trainers.is_trial:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="conceptlight-trial-")))
        elif self.named:
            path = self.named
        else:
            refits = (each for each in self.plan.earlier.refits() if not each.exists()) if self.plan.earlier else None
            path = found or (next(refits) if refits else run_folder.default_path(self.config.name, identity))
            run_folder.refuse_places_inside_data(path, self.config.stored, self.settings.cache_folder)
        if not (path / "checkpoints").exists():  # A run that goes on has checked these same files.
            problems.stop_or_warn(file_checks.of_the_files(catalog.samples, self.data.listing.scan))
            self.pipeline.check_new_run(identity)
        run = stack.enter_context(RunFolder.claim(path, identity, self.neutral))
        self.path = path
        run.refuse_to_lose_edits([stage.name for stage in self.pipeline.stages], self.again, self.settings.report.draw)
        if not (path / SPLIT_FILE).exists():
            run.record_guidance(self.corrected.is_guided_by_test)
        if self.plan.fingerprint and not (path / run_files.CORRECTIONS).exists():
            self.plan.write(path)
        run_split.store(run, self.data)
        self.signals.advice = (
            "This was a trial."
            if trainers.is_trial
            else f"The same command goes on from the last finished epoch in {path}"
        )
        finished = all(stage.name in run.state.stages for stage in self.pipeline.stages)
        if not finished:
            if retired := retired_among(run.state.settings):
                log.warning("%s began with settings that are gone, and goes on without: %s.", path, ", ".join(retired))
            self.pipeline.check_disk(run, trainers.world_size)
            run.write_config(self._stored_for(run))
            run.record_precision(trainers.precision)
        if self.data.skip_unreadable:
            run.record_skipped(catalog.unreadable)

        counts = {split: len(catalog.of(split)) for split in ("train", "validation", "calibration", "test")}
        listed = ", ".join(f"{count:,} {split}" for split, count in counts.items() if count)
        log.info("%d classes: %s", len(catalog.class_names), some_of(catalog.class_names, 2))
        log.info("Images: %s", listed)
        log.info("Devices: %d x %s, precision %s", trainers.world_size, trainers.device.type, trainers.precision)
        if not finished:
            trainers.say_how_devices_are_used()
        return _Prepared(run, "disabled" if finished and not self.again else wandb_mode, self.data.split, fingerprints)

    def _stored_for(self, run: RunFolder) -> dict[str, Any]:
        own = str(run.path.absolute() / run_files.CORRECTIONS) if self.plan.fingerprint else None
        return self.config.stored | {"run_dir": str(run.path.absolute()), "corrections": own, "refit": None}

    def _run_stages(self, run: RunFolder, wandb_mode: str) -> None:
        stored = self._stored_for(run)
        with (
            self.loggers.opened(run, stored, is_trial=self.trainers.is_trial) as self.trainers.loggers,
            tracking(self.settings.wandb, wandb_mode, run, stored, self.pipeline.workspace) as logger,
        ):
            if logger:
                self.watchdog.last_words.append(lambda: logger.close(1, _LAST_WORDS_SECONDS))
            context = Context(run, self.trainers, logger, self.settings.seed_everything)
            run_stages(self.pipeline.stages, context, self.again)
            if self.trainers.is_first_rank:
                write_card(run, self.settings, is_stale=bool(self.again))
                run.write_metrics()
                if logger:
                    logger.log_summary(run.metrics)
                    if self.settings.wandb.log_model:
                        logger.log_model_folder(run.model)
                log.info("\n%s\n", self.pipeline.summary(run.metrics))
                if GUIDED_BY_TEST in run.metrics:
                    log.warning("%s The coverage guarantee is untouched.", GUIDED_WARNING)
                if n_copies := run.metrics.get("data/left_out_copies"):
                    log.info("Copies left out: %d, listed in %s", n_copies, run.path / run_split.COPIES_FILE)
                if skipped := self.data.catalog.unreadable:
                    log.info("Unreadable images left out: %d, listed in %s", len(skipped), run.skipped_images)
        if (run.path / "report.html").exists() and not self.trainers.is_trial:
            log.info("Report: %s", run.path / "report.html")
        log.info(
            "This was a trial on a few images; nothing was kept."
            if self.trainers.is_trial
            else f"Run folder: {run.path}"
        )
