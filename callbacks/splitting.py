"""Splitting the QPM's features into concepts while it trains."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning import Trainer

from callbacks.base import PeriodicEvaluation, Trainee, batches_of, datamodule, shows_progress
from conceptlight import distributed
from conceptlight.errors import InputError
from conceptlight.models.adapter import TokenReader
from conceptlight.models.backbone import Backbone
from conceptlight.models.codes import check_codes
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.model import QPM
from conceptlight.qpm.study import GroundTruth
from splitters import MonoQPMSplitter, Splitter
from splitters.external import check_splitters
from splitters.trained import split_features


class FeatureSplitting(PeriodicEvaluation):
    """Splits a `QPMModule`'s features into concepts, on the training images alone.

    Args:
        train: The training images, best without augmentation. By default those of the Trainer's datamodule.
        splitters: By default MonoQPM.
        codes_file: Where the activation codes are written, anew at each split. By default a temporary file.

    Attributes:
        splits: The latest concepts under each splitter's name, the same on every rank.
    """

    def __init__(
        self,
        train: Iterable[Any] | None = None,
        splitters: Splitter | Sequence[Splitter] | None = None,
        *,
        every_n_epochs: int = 4,
        at_end: bool = True,
        codes_file: str | Path | None = None,
    ) -> None:
        super().__init__(every_n_epochs, at_end)
        self.train = train
        self.splitters = [splitters] if isinstance(splitters, Splitter) else list(splitters or [MonoQPMSplitter()])
        check_splitters(self.splitters)
        self.codes_file = codes_file
        self.splits: dict[str, ConceptSplit] = {}

    def check(self, trainer: Trainer, module: Trainee) -> None:
        if not isinstance(module.model, QPM):
            raise InputError(
                f"FeatureSplitting needs a QPMModule, and this is a {type(module).__name__}. "
                "Give it to the Trainer that fits QPMModule.from_dense(...)."
            )
        if self.train is None and datamodule(trainer) is None:
            raise InputError("FeatureSplitting needs the training images. Pass their loader as `train`.")
        if isinstance(backbone := module.model.backbone, Backbone):
            check_codes(backbone, backbone.image_size, backbone.settings)

    def evaluate(self, trainer: Trainer, module: Trainee, is_final: bool) -> dict[str, float]:
        qpm = module.model
        assert isinstance(qpm, QPM)
        self.splits = {}  # Or the last split's details would keep their room.
        data = datamodule(trainer)
        truth = GroundTruth.of(data.catalog) if data else GroundTruth()
        known = (data.codes(), data.code_widths) if isinstance(qpm.backbone, TokenReader) else None
        with ExitStack() as stack:

            def temporary() -> Path:
                folder = TemporaryDirectory(prefix="conceptlight-codes-", ignore_cleanup_errors=True)
                return Path(stack.enter_context(folder), "codes.npy")

            path = Path(self.codes_file) if self.codes_file else distributed.on_first_rank(temporary)
            batches = batches_of(trainer, "train", self.train)
            found = split_features(qpm, batches, self.splitters, path, truth, known, shows_progress(trainer))
        self.splits = found.splits
        return found.metrics
