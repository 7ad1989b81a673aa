"""The stage `places` of a grounded DOT-CBM: its parts are found by their marks, or else by their names."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlight import distributed
from conceptlight.dotcbm.concept_set import ConceptSet
from conceptlight.dotcbm.grounded import MOST_PARTS, last_block
from conceptlight.dotcbm.locating import TRUSTED, Guess, from_marks, from_words, word_maps, worth_marking
from conceptlight.dotcbm.locator import PartLocator, part_scores
from conceptlight.dotcbm.method import TO_MARK
from conceptlight.errors import some_of
from conceptlight.folds import even_sample
from conceptlight.io.files import for_a_spreadsheet, write_bytes
from conceptlight.io.text import no_formula
from conceptlight.parts.choosing import object_of
from conceptlight_pipelines.dotcbm.learner import Learner
from conceptlight_pipelines.runner import Context
from datamodules import ImageFolderDataModule

log = logging.getLogger("conceptlight")

_PATCHES_SEARCHED = 50_000
N_TO_MARK = 3


def named_parts(of_concepts: Sequence[str | None]) -> list[str]:
    """All that some concept is about, the commonest first."""
    return [name for name, _ in Counter(filter(None, of_concepts)).most_common()]


@dataclass(frozen=True, eq=False)
class PartSearch:
    """Every rank runs it. Rank 0 does the fitting, and all share the encoding."""

    learner: Learner
    context: Context
    concepts: ConceptSet

    def run(self) -> dict[str, Tensor]:
        """The locator's weights, and for its parts their places in `named_parts`, `is_marked` and `confidence`."""
        learner, every = self.learner, named_parts(self.concepts.parts)
        n_patches = learner.grid[0] * learner.grid[1]
        rows: list[int] = even_sample(self._labels, _PATCHES_SEARCHED // n_patches).tolist()
        rows = rows[:: -(-len(rows) * n_patches // (2 * _PATCHES_SEARCHED))]  # Very many classes do not each get one.
        data = learner.encoding.tokens(self.context)
        sample = data.tokens_of("train", rows) if distributed.rank() == 0 else None

        def first_look() -> tuple[Tensor, list[int]]:
            assert sample is not None
            mask = object_of(
                sample._replace(patches=last_block(sample.patches)), self._labels[rows], *self._grid_and_seed
            )
            marked = list(learner.inputs.keypoints)
            if len(marked) > (count := learner.inputs.n_marked):
                marked = [
                    marked[each]
                    for each in worth_marking(self._tokens(marked), last_block(sample.patches), mask, count)
                ]
            return mask, marked

        mask, images = distributed.on_first_rank(first_look)
        seen = {part.name for image in images for part in learner.inputs.keypoints[image]}
        marked = [name for name in every if name in seen]
        worded = [name for name in learner.parts_to_find() if name not in seen][: max(MOST_PARTS - len(marked), 0)]
        weight, confidence = self._by_words(worded, mask)

        def fit() -> dict[str, Tensor]:
            assert sample is not None
            patches, names = last_block(sample.patches), [*marked, *worded]
            guesses = [Guess.of_points(part_scores(weight, patches).softmax(dim=2))]
            if marked:
                marks = [learner.inputs.keypoints[image] for image in images]
                guesses.insert(0, from_marks(marked, self._tokens(images), marks, patches, mask, learner.grid))
            chances, reach, most = zip(*guesses, strict=True)
            locator = PartLocator.fitted(
                learner.grid, mask, patches, torch.cat(chances, dim=1), torch.cat(reach), torch.cat(most)
            )
            self._say(marked, len(images), dict(zip(worded, confidence.tolist(), strict=True)))
            if len(marked) < len(every):
                self._suggest([rows[each] for each in worth_marking(patches, patches, mask, N_TO_MARK)], every)
            return {f"locator.{key}": value for key, value in locator.state_dict().items()} | {
                "parts": torch.tensor([*map(every.index, names)], dtype=torch.long),
                "is_marked": torch.arange(len(names)) < len(marked),
                "confidence": torch.cat([torch.ones(len(marked)), confidence]),
            }

        return distributed.on_first_rank(fit)

    @property
    def _labels(self) -> Tensor:
        return torch.tensor(self.learner.data.catalog.labels("train"))

    @property
    def _grid_and_seed(self) -> tuple[tuple[int, int], int]:
        return self.learner.grid, self.context.seed

    def _tokens(self, rows: Sequence[int]) -> Tensor:
        return last_block(self.learner.encoding.tokens(self.context).tokens_of("train", rows).patches)

    def _by_words(self, names: list[str], mask: Tensor) -> tuple[Tensor, Tensor]:
        if not names:
            return torch.zeros(0, len(mask) - 1), torch.zeros(0)
        learner, teacher, size = self.learner, self.learner.teacher, self.learner.settings.grounding.images
        rows, training = learner.sample(size), learner.data.catalog.of("train")
        rows = rows[:: max(len(rows) // size, 1)]  # Many classes do not need two images each.
        seen = learner.encoding.of_others(self.context, [training[row] for row in rows], teacher.encoder)

        def fit() -> tuple[Tensor, Tensor]:
            assert teacher.rivals is not None
            words = torch.cat([torch.stack([teacher.parts[name] for name in names]), teacher.rivals])
            embeddings = seen.tokens_of("train", range(len(rows))).patches
            maps = word_maps(embeddings, teacher.encoder.blueprint.grid, words, learner.grid)
            return from_words(maps, len(names), self._tokens(rows), mask, *self._grid_and_seed)

        return distributed.on_first_rank(fit)

    def _say(self, marked: list[str], n_images: int, confidences: dict[str, float]) -> None:
        worded = sorted(confidences, key=lambda name: -confidences[name])
        sure, unsure = (
            [f"{name} {confidences[name]:.2f}" for name in worded if (confidences[name] >= TRUSTED) == is_sure]
            for is_sure in (True, False)
        )
        groups = {
            f"marked in {n_images} training images": marked,
            "found by name, with the confidence": sure,
            "not found for sure, so no heatmap is shown": unsure,
            "not looked for": [name for name in named_parts(self.concepts.parts) if name not in (*marked, *worded)],
        }
        for title, names in groups.items():
            if names:
                log.info("  %s: %s", title, some_of(names, MOST_PARTS))

    def _suggest(self, rows: list[int], names: list[str]) -> None:
        """A table for the user to fill in. Only a folder of one's own images takes one."""
        if not isinstance(data := self.learner.data, ImageFolderDataModule):
            return
        training = data.catalog.of("train")
        images = [no_formula(data.path_of(training[row])) for row in rows]
        lines = [[image, no_formula(name), "", ""] for image in images for name in names[:MOST_PARTS]]
        write_bytes(path := self.context.run.path / TO_MARK, for_a_spreadsheet([["image", "part", "x", "y"], *lines]))
        log.info("  the images that are most worth marking: %s. Their table is %s", ", ".join(images), path)
