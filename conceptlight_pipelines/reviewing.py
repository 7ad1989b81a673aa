"""A run's review: the images that its owner should look at, by name and worst first. Calibration images never are."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor

from conceptlight import inference
from conceptlight.folds import even_sample
from conceptlight.io.files import write_tensors
from conceptlight.progress import progress_bar
from conceptlight.review.doubts import MOST_IMAGES, Doubts, doubts_about
from conceptlight.review.rows import Review, Row, Why
from conceptlight.serving.explanation import sentence_about
from conceptlight.serving.model_folder import StoredModel, read_model
from conceptlight_pipelines.runs.opened_run import OpenedRun
from conceptlight_pipelines.runs.run_folder import read_stage_result
from datamodules import ImageDataModule
from datamodules.catalog import Sample, file_of
from datamodules.loaders.loading import EvaluationImages

_FILE = "study/review.safetensors"


class Answers(NamedTuple):
    """What a review is made of: the `Doubts` about the learnt images in `rows`, and the model's `test_features`."""

    rows: Tensor
    margins: Tensor
    rivals: Tensor
    distances: Tensor
    test_features: Tensor

    @classmethod
    def of(cls, data: ImageDataModule, embeddings: Tensor, test_features: Tensor) -> Self:
        """From the embeddings of the `rows_to_review`."""
        rows, labels = rows_to_review(data), torch.tensor([each.label for each in data.catalog.learnt()])
        return cls(rows, *doubts_about(embeddings, labels[rows], len(data.catalog.class_names)), test_features)

    def write(self, run: Path) -> None:
        write_tensors(run / _FILE, self._asdict())


def rows_to_review(data: ImageDataModule) -> Tensor:
    """Of the catalog's `learnt` images."""
    labels = torch.tensor([each.label for each in data.catalog.learnt()])
    return torch.arange(len(labels)) if len(labels) <= MOST_IMAGES else even_sample(labels, MOST_IMAGES)


@dataclass(frozen=True, eq=False)
class Reviewer:
    """`data` serves the images of `run`, whose model this is."""

    run: Path
    model: StoredModel
    data: ImageDataModule
    device: torch.device

    @classmethod
    def of(cls, run: OpenedRun) -> Self:
        return cls(run.path, read_model(run.path / "model", trust_code=run.trusts_code), run.images(), run.device)

    @cached_property
    def answers(self) -> Answers:
        """An earlier version's run lacks them, and its images are looked at instead."""
        if (self.run / _FILE).exists():
            return Answers(**read_stage_result(self.run / _FILE))
        learnt, test = self.data.catalog.learnt(), self.data.catalog.of("test")
        self.model.modules().to(self.device)
        with inference.exactly(self.device):
            chosen = [learnt[row] for row in rows_to_review(self.data).tolist()]
            embeddings = torch.cat([self.model.embeddings(each).cpu() for each in self._batches(chosen)])
            features = torch.cat([self.model.look(each).features.cpu() for each in self._batches(test)])
        return Answers.of(self.data, embeddings, features)

    def under(self, model: StoredModel) -> Self:
        """For the same model under other names."""
        vars(other := replace(self, model=model))["answers"] = self.answers
        return other

    def review(self) -> Review:
        learnt, answers = self.data.catalog.learnt(), self.answers
        samples, doubts = [learnt[row] for row in answers.rows.tolist()], Doubts(*answers[1:4])
        predicted = torch.where(doubts.margins < 0, doubts.rivals, torch.tensor([each.label for each in samples]))
        usual, shown = doubts.distances.median().clamp_min(1e-12), self.model.display_names

        def suspect(row: int) -> Row:
            why = f"It looks more like the other images of {shown[predicted[row]]} than of {shown[samples[row].label]}."
            return self._row(samples[row], int(predicted[row]), -doubts.margins[row].item(), why)

        def unfamiliar(row: int) -> Row:
            times = (doubts.distances[row] / usual).item()
            why = f"It lies {times:.1f} times as far from every class as is usual."
            return self._row(samples[row], int(predicted[row]), times, why)

        return Review(
            suspect_labels=[*map(suspect, _worst_first(-doubts.margins, doubts.margins < 0))],
            unfamiliar=[*map(unfamiliar, _worst_first(doubts.distances, doubts.far_out()))],
            copies=self._copies(),
            mistakes=self._mistakes(),
            n_unreviewed=len(learnt) - len(samples),
        )

    def _mistakes(self) -> list[Row]:
        samples, features = self.data.catalog.of("test"), self.answers.test_features
        with torch.no_grad():
            logits = self.model.logits(features.to(next(self.model.network.parameters()).device)).cpu()
        labels, (top, predicted) = torch.tensor([each.label for each in samples]), logits.max(dim=1)
        leads = top - logits.gather(1, labels[:, None])[:, 0]

        def mistake(row: int) -> Row:
            def why() -> str:
                own = features[row].to(next(self.model.network.parameters()).device)
                with torch.no_grad():
                    return sentence_about(self.model, own, int(predicted[row]), int(labels[row]))

            return self._row(samples[row], int(predicted[row]), leads[row].item(), why)

        return [*map(mistake, _worst_first(leads, predicted != labels))]

    def _copies(self) -> list[Row]:
        """Those in two classes come first. A held-out twin is not named."""
        rows, learnt = [], ("train", "validation")
        for copy, original, _ in self.data.catalog.copies:
            if copy.split in learnt and original.split in learnt:
                is_torn, shown = copy.label != original.label, self.model.display_names[original.label]
                why = f"It is a copy of {self.data.path_of(original)}" + f", which is labelled {shown}" * is_torn + "."
                rows.append(self._row(copy, original.label, 2.0 if is_torn else 1.0, why, original))
        return sorted(rows, key=lambda each: -each.score)

    def _row(self, sample: Sample, predicted: int, score: float, why: Why, twin: Sample | None = None) -> Row:
        name, file = self.data.path_of(sample), file_of(sample)
        path = str(file.path.absolute()) if file else name
        return Row(sample.row, path, name, sample.split, sample.label, predicted, score, why, twin and twin.row)

    def _batches(self, samples: Sequence[Sample]) -> Iterable[Tensor]:
        loader = self.data.loader(EvaluationImages(samples, self.model.preprocessing), self.device, 16)
        return (pixels.to(self.device) for pixels, _ in progress_bar("images", loader, unit="batch"))


def _worst_first(scores: Tensor, is_listed: Tensor) -> list[int]:
    order = scores.argsort(descending=True, stable=True)
    return order[is_listed[order]].tolist()
