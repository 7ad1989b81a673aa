"""Split and evaluate a QPM that was trained elsewhere."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from conceptlight import distributed, inference
from conceptlight.arrays import Array, ArrayOrTensor, checked, checked_labels
from conceptlight.conformal.measures import Measures
from conceptlight.conformal.tuning import USUAL_SCORE, Tuning
from conceptlight.errors import InputError, require_share
from conceptlight.io.row_file import open_rows
from conceptlight.models.linear import Output
from conceptlight.progress import showing
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.metrics import concept_metrics
from conceptlight.qpm.recording import Recorded, record_codes
from conceptlight.runs.study import HeldOut
from splitters.base import Splitter
from splitters.monoqpm import MonoQPMSplitter
from splitters.ward import WardSplitter

_Batches: TypeAlias = Iterable[tuple[ArrayOrTensor, ArrayOrTensor]]

_SUSPICIOUS_TRAINING_ACCURACY = 0.5


@dataclass(frozen=True, eq=False)
class SplitResult:
    """What `split_qpm` finds.

    Attributes:
        splits: Each splitter's concepts, under its name.
        metrics: As in a run's `metrics.json`: "qpm/accuracy", "monoqpm/aps_fuzziness" and so on.
    """

    splits: dict[str, ConceptSplit]
    metrics: dict[str, float]


def split_qpm(
    backbone: nn.Module,
    assignment: ArrayOrTensor,
    *,
    train: _Batches,
    calibration: _Batches,
    test: _Batches,
    selected: ArrayOrTensor | None = None,
    feature_mean: ArrayOrTensor | None = None,
    feature_std: ArrayOrTensor | None = None,
    splitters: Sequence[Splitter] | None = None,
    class_similarity: ArrayOrTensor | None = None,
    alpha: float = 0.1,
    seed: int = 0,
    progress: bool = False,
) -> SplitResult:
    """Split the QPM whose logits are `((features[:, selected] - feature_mean) / feature_std) @ assignment.T`.

    Args:
        backbone: From a batch to features [B, F], or to maps [B, F, H, W] whose spatial means they are. It runs on its
            own device, in eval mode, and is left as it was.
        assignment: [C, K] of 0 and 1.
        train: Batches of (images, labels) without augmentation, as the backbone takes them. Each split is read once.
        selected: [K] indices of features. By default all.
        feature_mean: [K]. By default 0.
        feature_std: [K]. By default 1.
        splitters: By default MonoQPM.
        class_similarity: [C, C] of ground truth, for `gt_concept_similarity`.
        seed: Of the noise in APS.
    """
    require_share({"alpha": alpha})
    splitters = [MonoQPMSplitter()] if splitters is None else list(splitters)
    check_splitters(splitters)
    if len({id(train), id(calibration), id(test)}) < 3:
        raise InputError("train, calibration and test must be three sets of images, or coverage means nothing.")
    model = _QPM(backbone, assignment, selected, feature_mean, feature_std)
    n_classes = len(model.assignment)
    if class_similarity is not None:
        class_similarity = checked("class_similarity", class_similarity, (n_classes, n_classes))

    def given(name: str, batches: _Batches) -> tuple[_QPM, inference.Batches]:
        return model, _checked_batches(name, batches, n_classes)

    def title(name: str) -> str | None:
        return f"{name} images" if progress else None

    with TemporaryDirectory(prefix="conceptlight-codes-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "codes.npy")
        with _keeping_modes(backbone):
            # The short passes come first, so that a mistake in them shows soon.
            calibrating = inference.predict(*given("calibration", calibration), title("calibration"))
            testing = inference.predict(*given("test", test), title("test"))
            seen = record_codes(*given("train", train), path, title("train"))
        _check_training(seen, model.assignment)
        on_device = torch.as_tensor(seen.features, device=next(model.parameters()).device)

        def split_by(splitter: Splitter) -> ConceptSplit:
            """Ours works on the device that its inputs are on. A user's is promised arrays."""
            features = on_device if type(splitter).split is MonoQPMSplitter.split else seen.features
            return splitter.split(open_rows(path), seen.layer_widths, seen.labels, features, model.assignment)

        with showing(progress):
            splits = distributed.on_first_rank(lambda: {each.name: split_by(each) for each in splitters})
    held_out = HeldOut(calibrating.features, calibrating.labels, testing.features, testing.labels)
    metrics: dict[str, float] = {}
    for name, split in ({"qpm": ConceptSplit.unsplit(model.assignment)} | splits).items():
        found = Measures(alpha, seed=seed, tuning=Tuning(USUAL_SCORE)).metrics(held_out.through(split.logits))
        metrics |= {f"{name}/{key}": value for key, value in (found | concept_metrics(split, class_similarity)).items()}
    return SplitResult(splits, metrics)


class _QPM(nn.Module):
    def __init__(
        self,
        backbone: nn.Module,
        assignment: ArrayOrTensor,
        selected: ArrayOrTensor | None,
        feature_mean: ArrayOrTensor | None,
        feature_std: ArrayOrTensor | None,
    ) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module) or next(backbone.parameters(), None) is None:
            raise InputError(f"backbone must be a torch.nn.Module with parameters, not this {type(backbone).__name__}.")
        weights = checked("assignment", assignment, (None, None))
        if not np.isin(weights, (0, 1)).all() or not weights.any(axis=1).all():
            raise InputError("assignment must hold only 0 and 1, with a 1 for each class: a QPM has no other weights.")
        shape = (weights.shape[1],)
        self.backbone = backbone
        self.assignment: Array = weights.astype(bool)
        self.selected = None if selected is None else checked("selected", selected, shape)
        self.mean = np.zeros(shape) if feature_mean is None else checked("feature_mean", feature_mean, shape)
        self.std = np.ones(shape) if feature_std is None else checked("feature_std", feature_std, shape)
        if (self.std <= 0).any():
            raise InputError("feature_std must be positive. Give a constant feature the value that training used.")

    def forward(self, images: Tensor) -> Output:
        maps = self.backbone(images)
        if not isinstance(maps, Tensor) or maps.ndim not in (2, 4) or len(maps) != len(images):
            given = f"shape {list(maps.shape)}" if isinstance(maps, Tensor) else f"a {type(maps).__name__}"
            raise InputError(f"backbone gives {given}. It must return features [B, F] or maps [B, F, H, W].")
        means = maps.float().mean(dim=(2, 3)) if maps.ndim == 4 else maps.float()
        n_selected, width = self.assignment.shape[1], means.shape[1]
        if self.selected is not None:
            means = means[:, checked_labels("selected", self.selected, n_selected, width).tolist()]
        elif width != n_selected:
            raise InputError(f"backbone gives {width} features, and assignment has {n_selected}. Pass `selected`.")
        features = (means - means.new_tensor(self.mean)) / means.new_tensor(self.std)
        if not features.isfinite().all():
            raise InputError("backbone gives NaN or infinite features. Check its weights and the images.")
        return Output(features @ features.new_tensor(self.assignment).T, features, maps)


def _check_training(seen: Recorded, assignment: Array) -> None:
    if not len(seen.layer_widths):
        raise InputError(
            "backbone calls no activation, so there are no codes to split by. "
            "Pass a plain torch.nn.Module, not a scripted one, with ReLU, GELU, SiLU or their like."
        )
    accuracy = np.mean(ConceptSplit.unsplit(assignment).predicted(seen.features) == seen.labels)
    if accuracy < _SUSPICIOUS_TRAINING_ACCURACY:
        warnings.warn(
            f"The QPM classifies only {accuracy:.0%} of the training images correctly, and the others are left out of "
            "splitting. Check the preprocessing, the order of the classes, the standardisation and the strides.",
            stacklevel=3,
        )


def check_splitters(splitters: Sequence[Splitter]) -> None:
    taken = {"qpm"}
    for each in splitters:
        if not isinstance(each, Splitter):
            raise InputError(f"splitters must hold instances of Splitter, such as MonoQPMSplitter(), not {each!r:.80}.")
        # Their `split` would cluster the plain codes, and report MonoQPM's result under another name.
        if type(each).split_from_run not in (Splitter.split_from_run, WardSplitter.split_from_run):
            raise InputError(f"splitters: {each.name} reads a run's images itself. Use it with the split command.")
        if each.name in taken:
            raise InputError(f"splitters: the name {each.name!r} is taken. Give a subclass a `name` of its own.")
        taken.add(each.name)


def _checked_batches(name: str, batches: _Batches, n_classes: int) -> Iterator[tuple[Tensor, Tensor]]:
    is_empty = True
    for batch in batches:
        if not isinstance(batch, tuple | list) or len(batch) != 2 or np.ndim(batch[1]) != 1:
            raise InputError(f"{name} must give batches of (images, labels), as a DataLoader does.")
        images = torch.as_tensor(batch[0])
        if len(images):
            is_empty = False
            yield images, torch.from_numpy(checked_labels(f"The labels of {name}", batch[1], len(images), n_classes))
    if is_empty:
        raise InputError(f"{name} gives no image. If it is an iterator, it may be used up.")


@contextmanager
def _keeping_modes(network: nn.Module) -> Iterator[None]:
    """Layer by layer: the caller may have put some of them in eval mode for good."""
    modes = {module: module.training for module in network.modules()}
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
