"""Splitting one of our own QPMs as it is trained: one pass over its training images, then each splitter."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from conceptlight import distributed, inference
from conceptlight.arrays import Array
from conceptlight.io import row_file
from conceptlight.metrics import keyed
from conceptlight.progress import showing
from conceptlight.qpm import interpretability
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.metrics import concept_metrics
from conceptlight.qpm.model import QPM
from conceptlight.qpm.recording import Recorded, keep_codes, record_codes
from conceptlight.qpm.study import GroundTruth
from splitters.base import Splitter

log = logging.getLogger("conceptlight")


@dataclass(frozen=True, eq=False)
class Splitting:
    """The same on every rank.

    Attributes:
        splits: Each splitter's concepts, under its name.
        recorded: What they were found in, beside the codes.
        metrics: Under their keys in `metrics.json`.
    """

    splits: dict[str, ConceptSplit]
    recorded: Recorded
    metrics: dict[str, float]


def split_features(
    qpm: QPM,
    batches: inference.Batches,
    splitters: Sequence[Splitter],
    codes_file: Path,
    truth: GroundTruth,
    known_codes: tuple[Iterable[Tensor], Sequence[int]] | None = None,
    progress: bool = False,
) -> Splitting:
    """Every rank calls this, with its share of the training images in `batches`.

    Args:
        codes_file: Is written anew.
        truth: Only scores the result.
        known_codes: A frozen encoder's codes of these images and the widths of their blocks.
    """
    title = "train images" if progress else None
    if known_codes:
        seen = keep_codes(qpm, batches, *known_codes, codes_file, title)
    else:
        seen = record_codes(qpm, batches, codes_file, title)
    codes, assignment = row_file.open_on_each_rank(codes_file), qpm.assignment.numpy(force=True)
    features = torch.from_numpy(seen.features).to(qpm.selected.device)  # The splitter works on their device.

    def split() -> dict[str, ConceptSplit]:
        assert codes is not None
        given = codes, seen.layer_widths, seen.labels, features, assignment
        if (parts := qpm.feature_parts) is None:
            return {each.name: each.split(*given) for each in splitters}
        return {each.name: each.split_by_part(*given, parts.numpy(force=True)) for each in splitters}

    with showing(progress and distributed.rank() == 0):
        if all(distributed.gather(codes is not None)):
            with distributed.dealing():
                splits = split()
        else:
            log.info("  rank 0 splits alone, since not every node sees the run folder")
            splits = distributed.on_first_rank(split)
    n_concepts = len(splits[splitters[0].name].concept_feature)
    log.info("  split %d features into %d concepts", assignment.shape[1], n_concepts)
    metrics = keyed("qpm", _readability(seen, assignment, truth))
    for name, each in {"qpm": ConceptSplit.unsplit(assignment), **splits}.items():
        metrics |= keyed(name, concept_metrics(each, truth.similarity, truth.origins))
    return Splitting(splits, seen, metrics)


def _readability(seen: Recorded, assignment: Array, truth: GroundTruth) -> dict[str, float]:
    metrics = {
        "class_independence": interpretability.class_independence(seen.features, seen.labels),
        "contrastiveness": interpretability.contrastiveness(seen.features),
    }
    if truth.attributes is not None:
        metrics["structural_grounding"] = interpretability.structural_grounding(assignment, truth.attributes)
    return metrics
