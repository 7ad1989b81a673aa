"""DOT-CBM's last stage: the intervention curve and a gallery of heatmaps, in the run folder and in W&B."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptlight.dotcbm.concept_set import PRESENT, ConceptSet
from conceptlight.dotcbm.interventions import intervention_curves
from conceptlight.dotcbm.localization import LocalizationSettings, boxes
from conceptlight.dotcbm.model import DOTCBM
from conceptlight.dotcbm.report.figures import intervention_plot
from conceptlight.inference import Predictions
from conceptlight.io.files import write_text
from conceptlight.parts.marks import Part
from conceptlight.report import plots
from conceptlight.report.findings import Curve
from conceptlight.serving.name_tables import CLASSES
from conceptlight_pipelines.runner import Context
from datamodules.loaders.encoded import EncodedImages

_IMAGES = 6
_CONCEPTS = 5
_REPORTED_PERCENT = (10, 50, 100)
_COLUMNS = ["test image", "class", "predicted", "concept", "activation", "part", "heatmap"]


@dataclass(frozen=True)
class Report:
    """For rank 0 alone, with `model` on the CPU and in eval mode."""

    model: DOTCBM
    concepts: ConceptSet
    data: EncodedImages
    context: Context

    @property
    def folder(self) -> Path:
        return self.context.run.figures

    @torch.no_grad()
    def interventions(self, test: Predictions, seed: int) -> tuple[dict[str, float], dict[str, Curve]]:
        """Concepts are set to the values that the true class has in the table."""
        truth = self.model.class_concepts[test.labels]
        curves = intervention_curves(lambda each: self.model.head(each).logits, test.features, truth, test.labels, seed)
        plots.save(intervention_plot(curves), self.folder / "interventions.png")
        names, rows = ["corrected", *curves.accuracy], list(zip(curves.counts, *curves.accuracy.values(), strict=True))
        write_text(self.folder / "interventions.csv", "".join(",".join(map(str, row)) + "\n" for row in [names, *rows]))
        metrics = {
            f"dotcbm/corrected_{percent}_accuracy": curves.at("uncertain", percent / 100)
            for percent in _REPORTED_PERCENT
        }
        for step, row in enumerate(rows, start=1):
            self.context.log({f"interventions/{k}": v for k, v in zip(names, row, strict=True)}, step)
        self.context.log(metrics)
        return metrics, {order: Curve(np.array(curves.counts), np.array(y)) for order, y in curves.accuracy.items()}

    @torch.no_grad()
    def heatmaps(self, parts: Sequence[Sequence[Part]], settings: LocalizationSettings) -> list[Any]:
        """Of test images at even steps through the split, so that they are not chosen for looking good."""
        samples = self.data.catalog.of("test")
        class_names = CLASSES.shown(self.context.run.model, self.data.catalog.class_names)
        chosen = np.unique(np.linspace(0, len(samples) - 1, _IMAGES).round().astype(int)).tolist()
        tokens, grid = self.data.tokens_of("test", chosen), self.data.encoder.blueprint.grid
        output, baselines = self.model(tokens), self.model.baseline_heatmap(tokens).unflatten(1, grid)
        gallery, table = [], list[Any]()
        for row, index in enumerate(chosen):
            image, maps = plots.thumbnail(samples[index].picture.open()), output.maps[row].unflatten(1, grid)
            truth, predicted = class_names[samples[index].label], class_names[int(output.logits[row].argmax())]
            panels = [
                plots.Panel(truth if predicted == truth else f"{truth}\ntaken for {predicted}", image),
                plots.Panel("baseline: ignores the concept", plots.overlay(image, baselines[row].numpy(), 1)),
            ]
            for concept in self._worth_showing(output.features[row]):
                name, part = self.concepts.names[concept], self.concepts.parts[concept]
                activation, box = output.features[row, concept].item(), boxes(maps[[concept]], settings)[0]
                marked = [each for each in parts[index] if each.name == part]
                picture = plots.overlay(image, maps[concept].numpy(), activation, tuple(box.tolist()), marked)
                panels.append(plots.Panel(f"{name}\n{activation:.2f}", picture))
                table.append((index, truth, predicted, name, activation, part or "", picture))
            gallery.append(panels)
        caption = "Each image's most active concepts. A glow is as strong as the activation; its box is white."
        caption += " The part's true place is cyan." * any(parts[index] for index in chosen)
        plots.save(plots.panel_grid(gallery, caption), self.folder / "heatmaps.png")
        if self.context.logger:
            self.context.logger.log_rows("dotcbm/heatmaps", _COLUMNS, table)
        return table

    def _worth_showing(self, activations: Tensor) -> list[int]:
        """The most active concepts. Of those that are found, one for each part comes first."""
        ranking = activations.argsort(descending=True, stable=True).tolist()
        found = [concept for concept in ranking if activations[concept] >= PRESENT] or ranking[:1]
        best_of_part: dict[str, int] = {}
        for concept in found:
            if part := self.concepts.parts[concept]:
                best_of_part.setdefault(part, concept)
        return list(dict.fromkeys([*best_of_part.values(), *found]))[:_CONCEPTS]
