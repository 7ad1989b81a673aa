"""DOT-CBM's last stage: the intervention curve and a gallery of heatmaps, in the run folder and in W&B."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.dotcbm.evaluation import ConceptTest
from conceptlight.dotcbm.interventions import intervention_curves
from conceptlight.dotcbm.localization import boxes
from conceptlight.dotcbm.report.figures import gallery_plot, intervention_plot
from conceptlight.dotcbm.report.pictures import ConceptExamples, GalleryImage, Sighting
from conceptlight.inference import Predictions
from conceptlight.io.files import write_text
from conceptlight.report import plots
from conceptlight.report.findings import Curve
from conceptlight.serving.examples import Examples
from conceptlight.serving.name_tables import CLASSES, CONCEPTS, PARTS
from conceptlight.serving.wording import Place
from conceptlight_pipelines.dotcbm.learner import Model
from conceptlight_pipelines.runner import Context
from datamodules.loaders.encoded import EncodedImages

_IMAGES = 6
_HEATMAPS, _WITHOUT_A_PLACE = 5, 4
_REPORTED_PERCENT = (10, 50, 100)
_COLUMNS = ["test image", "class", "predicted", "concept", "activation", "part", "place", "heatmap", "remedy"]


@dataclass(frozen=True)
class Report:
    """For rank 0 alone, with `model` on the CPU and in eval mode."""

    model: Model
    test: ConceptTest
    places: list[Place]
    data: EncodedImages
    context: Context

    @property
    def folder(self) -> Path:
        return self.context.run.figures

    @property
    def _class_names(self) -> list[str]:
        return CLASSES.shown(self.context.run.model, self.data.catalog.class_names)

    @cached_property
    def concept_names(self) -> list[str]:
        """The user's, as for the classes and the parts."""
        return CONCEPTS.shown(self.context.run.model, self.test.concepts.names)

    @cached_property
    def concept_parts(self) -> list[str | None]:
        names = PARTS.read(self.context.run.model, set(filter(None, self.test.concepts.parts)))
        return [part and names.get(part, part) for part in self.test.concepts.parts]

    @torch.no_grad()
    def interventions(self, answers: Predictions) -> tuple[dict[str, float], dict[str, Curve]]:
        """Concepts are set to the image's own values where it has them, and else to its class's."""
        truth, seed = torch.tensor(self.test.truth).float(), self.context.seed
        curves = intervention_curves(
            lambda each: self.model.head(each).logits, answers.features, truth, answers.labels, seed
        )
        plots.save(intervention_plot(curves), self.folder / "interventions.png")
        names, rows = ["corrected", *curves.accuracy], list(zip(curves.counts, *curves.accuracy.values(), strict=True))
        write_text(self.folder / "interventions.csv", "".join(",".join(map(str, row)) + "\n" for row in [names, *rows]))
        metrics = {
            f"dotcbm/corrected_{percent}_accuracy": curves.at("uncertain", percent / 100)
            for percent in _REPORTED_PERCENT
        }
        for step, row in enumerate(rows, start=1):
            self.context.log({f"interventions/{k}": v for k, v in zip(names, row, strict=True)}, step)
        return metrics, {order: Curve(np.array(curves.counts), np.array(y)) for order, y in curves.accuracy.items()}

    @torch.no_grad()
    def gallery(self) -> list[GalleryImage]:
        """Of test images at even steps through the split, so that they are not chosen for looking good."""
        samples, names, concepts = self.data.catalog.of("test"), self._class_names, self.test.concepts
        chosen = np.unique(np.linspace(0, len(samples) - 1, _IMAGES).round().astype(int)).tolist()
        gallery, output = [], self.model(self.data.tokens_of("test", chosen))
        for index, logits, activations, heatmaps in zip(chosen, *output, strict=True):
            image, maps = plots.thumbnail(samples[index].picture.open()), heatmaps.unflatten(1, self.test.grid)
            sightings = []
            for concept in self._worth_showing(activations):
                activation, picture = activations[concept].item(), None
                if self.places[concept].is_known:
                    box = tuple(boxes(maps[[concept]], self.test.settings)[0].tolist())
                    marked = [each for each in self.test.parts[index] if each.name == concepts.parts[concept]]
                    picture = plots.overlay(image, maps[concept].numpy(), activation, box, marked)
                sightings.append(Sighting(concept, activation, picture))
            gallery.append(
                GalleryImage(index, names[samples[index].label], names[int(logits.argmax())], image, sightings)
            )
        is_marked = any(self.test.parts[index] for index in chosen)
        plots.save(gallery_plot(gallery, self.concept_names, self.places, is_marked), self.folder / "heatmaps.png")
        if self.context.logger:
            rows = [
                (
                    *each[:3],
                    self.concept_names[concept],
                    activation,
                    self.concept_parts[concept] or "",
                    place.kind,
                    picture,
                    place.remedy,
                )
                for each in gallery
                for concept, activation, picture in each.sightings
                for place in [self.places[concept]]
            ]
            self.context.logger.log_rows("dotcbm/heatmaps", _COLUMNS, rows)
        return gallery

    def examples(self) -> list[ConceptExamples]:
        """For each concept, the training images that `explain` shows."""
        names = self.data.catalog.class_names
        stored = Examples(self.context.run.model, names, self._class_names)
        owners = (column.nonzero()[0].tolist() for column in self.test.concepts.present.T)
        return [ConceptExamples(stored.having(j, own), stored.lacking(j, own)) for j, own in enumerate(owners)]

    def _worth_showing(self, activations: Tensor) -> list[int]:
        """The most active concepts, with and without a known place. One for each part comes first."""
        ranking = activations.argsort(descending=True, stable=True).tolist()
        found = [concept for concept in ranking if activations[concept] >= PRESENT] or ranking[:1]
        placed, best_of_part = [each for each in found if self.places[each].is_known], dict[str | None, int]()
        for concept in placed:
            best_of_part.setdefault(self.test.concepts.parts[concept], concept)
        others = [each for each in found if each not in placed]
        return [*dict.fromkeys([*best_of_part.values(), *placed])][:_HEATMAPS] + others[:_WITHOUT_A_PLACE]
