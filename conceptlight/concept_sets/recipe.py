"""The six steps in order, and the number of requests that they will take."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np

from conceptlight.arrays import Array
from conceptlight.concept_sets import candidates
from conceptlight.concept_sets.captions import Caption
from conceptlight.concept_sets.class_names import spoken
from conceptlight.concept_sets.duplicates import Embed, check_similarity, merge_duplicates
from conceptlight.concept_sets.language_model import LanguageModel
from conceptlight.concept_sets.questions import Grid, caption_grid, class_grid, relative_answers
from conceptlight.concept_sets.ranking import IMAGES_A_SIDE, Scorer, division_scores, mutual_information, opened
from conceptlight.concept_sets.selection import identical_classes, select_concepts
from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.dotcbm.table_files import loosely
from conceptlight.errors import InputError, require_at_least

log = logging.getLogger("conceptlight")

Ranking = Literal["captioned images", "training images", "division of the classes"]


@dataclass(frozen=True)
class RecipeSettings:
    """The concept set.

    Args:
        size: How many concepts. By default twice the number of classes.
        kind: What the classes are, such as "bird", so that the model does not mistake a name.
        per_object: Candidates to ask for, for each class or object.
        duplicates_above: Candidates whose texts have a higher cosine are one.
        questions_per_request: Ask about so many concepts at once, such as 25. 1 is the paper's question.
        relative: For a local model, count as yes what it finds likelier than usual. By default, only if its plain
            answers leave most classes identical.
        seed: Decides which captions and images are drawn.
    """

    size: int | None = None
    kind: str | None = None
    per_object: int = 8
    duplicates_above: float = 0.9
    questions_per_request: int = 1
    relative: bool | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(1, {key: getattr(self, key) for key in ("size", "per_object", "questions_per_request")})
        check_similarity(self.duplicates_above)
        if not 0 <= self.seed < 2**32:
            raise InputError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}.")


class Candidates(NamedTuple):
    """`proposed_for` gives each concept's objects, and `merged` each dropped concept's stand-in."""

    proposed_for: dict[str, set[str]]
    merged: dict[str, str]

    @property
    def names(self) -> list[str]:
        return list(self.proposed_for)


@dataclass(frozen=True, eq=False)
class Outcome:
    """`answers` is [C, K], `scores` has every candidate, and `is_relative` says how the answers were read."""

    concepts: list[str]
    answers: Array
    objects: list[str]
    candidates: Candidates
    scores: Array
    is_relative: bool


class Count(NamedTuple):
    step: str
    requests: int
    is_exact: bool


@dataclass(frozen=True, eq=False)
class Recipe:
    """Everything but the scorer, which counting does not need.

    Attributes:
        training_images: For each class, its pictures in the training split.
        most_objects: How many of the captions' objects get candidates, the commonest first.
    """

    model: LanguageModel
    classes: Sequence[str]
    settings: RecipeSettings
    embed: Embed
    examples: candidates.Examples | None = None
    captions: Sequence[Caption] = ()
    most_objects: int = 200
    training_images: Sequence[Sequence[Any]] = ()
    uses_images: bool = True

    @property
    def ranking(self) -> Ranking:
        if self.uses_images and self._pictured():
            return "captioned images"
        return "training images" if self.uses_images and any(self.training_images) else "division of the classes"

    @property
    def size(self) -> int:
        return self.settings.size or 2 * len(self.classes)

    @property
    def spoken_classes(self) -> list[str]:
        return [spoken(name, self.settings.kind) for name in self.classes]

    def run(self, scorer: Scorer | None) -> Outcome:
        """`scorer` may be None if the ranking is by division."""
        mentions = candidates.find_objects(self.model, self._texts())
        objects = self._objects(mentions)
        found = self._candidates(objects)
        names = found.names
        log.info("%d objects gave %d candidates. Duplicates left out: %d.", len(objects), len(names), len(found.merged))
        if self.ranking != "division of the classes":
            assert scorer is not None
            # If it cannot tell two candidates apart, it says so before the many questions about them.
            images = [self.captions[row].image for row in self._pictured()] or self.drawn_images()[0]
            scorer([opened(images[0])], names)
        if self.ranking == "captioned images":
            assert scorer is not None
            relevance = self._caption_grid(found, mentions).ask(self.model)
            images = [self.captions[row].image for row in self._pictured()]
            scores = mutual_information(images, names, relevance, scorer, self.settings.seed)
            asked, (answers, is_relative) = self._ask_until_covered(names, scores)
        else:
            asked, (answers, is_relative) = np.arange(len(names)), self._class_answers(names)
            if self.ranking == "training images":
                assert scorer is not None
                images, labels = self.drawn_images()
                scores = mutual_information(images, names, answers[labels], scorer, self.settings.seed)
            else:
                scores = division_scores(answers)
        if is_relative and self.settings.relative is None:
            log.warning(
                "The model's own yes and no leave most classes identical. So a 1 in the table says only that it finds "
                "yes likelier than usual, which is little better than a guess. Use a larger model. "
                "--relative false keeps its own answers."
            )
        if not scores.any():
            log.warning("Every candidate scores 0, so they are taken in the order in which they were proposed.")
        chosen = select_concepts(self.classes, scores[asked], answers, self.size)
        return Outcome([names[j] for j in asked[chosen]], answers[:, chosen], objects, found, scores, is_relative)

    def count(self) -> list[Count]:
        """The requests still to send, before any is repeated. Exact as far as the cache holds the steps before."""
        model, settings, counts = self.model, self.settings, list[Count]()
        n_objects, found = len(self.classes) + self.most_objects, None
        if self.captions:
            counts.append(Count("objects", model.count_missing(candidates.object_questions(self._texts())), True))
        if counts and counts[0].requests:
            counts.append(Count("candidates", n_objects, False))
        else:
            objects = self._objects(mentions := candidates.find_objects(model, self._texts()))
            questions = candidates.concept_questions(objects, self.examples, settings.per_object)
            counts.append(Count("candidates", model.count_missing(questions), True))
            n_objects, found = len(objects), None if counts[-1].requests else self._candidates(objects)
        n_candidates = len(found.names) if found else n_objects * settings.per_object
        step = settings.questions_per_request
        for_classes = Count("class questions", len(self.classes) * math.ceil(n_candidates / step), False)
        if self.ranking == "captioned images":
            if found:
                counts.append(
                    Count("caption questions", self._caption_grid(found, mentions).count_missing(model), True)
                )
            else:
                n_captions = len(self._pictured())
                n_pairs = n_candidates * min(2 * IMAGES_A_SIDE, n_captions)
                counts.append(Count("caption questions", min(n_pairs, n_pairs // step + n_captions), False))
        elif found:
            missing = class_grid(self.spoken_classes, found.names, step).count_missing(model)
            for_classes = Count("class questions", missing, True)
        return [*counts, for_classes]

    def drawn_images(self) -> tuple[list[Any], list[int]]:
        """Up to 30 random training images a class, and their labels."""
        rng, images, labels = np.random.default_rng(self.settings.seed), [], []
        for label, own in enumerate(self.training_images):
            for index in rng.permutation(len(own))[:IMAGES_A_SIDE]:
                images.append(own[index])
                labels.append(label)
        return images, labels

    def _texts(self) -> list[str]:
        return [caption.text for caption in self.captions]

    def _pictured(self) -> list[int]:
        return [row for row, caption in enumerate(self.captions) if caption.image]

    def _objects(self, mentions: Sequence[Sequence[str]]) -> list[str]:
        """The classes are always among them: captions about other things could leave a class without a concept."""
        counts = Counter(name for own in mentions for name in own)
        if len(counts) > self.most_objects:
            log.info(
                "Using the %d commonest of %d objects. captions.objects sets how many.", self.most_objects, len(counts)
            )
        first: dict[str, str] = {}
        for name in [*self.spoken_classes, *(name for name, _ in counts.most_common(self.most_objects))]:
            first.setdefault(loosely(name), name)
        return list(first.values())

    def _candidates(self, objects: Sequence[str]) -> Candidates:
        proposed = candidates.propose_concepts(self.model, objects, self.examples, self.settings.per_object)
        # Each object's first concept, then each one's second: so a tie does not favour the first objects.
        in_turn = [concept for turn in zip_longest(*proposed.values()) for concept in turn if concept]
        if not in_turn:
            raise InputError("The model proposed no concept. Raise llm.max_tokens, or choose another llm.model.")
        counts = Counter(in_turn)
        in_turn.sort(key=lambda concept: -counts[concept])  # Of near-duplicates, the usual wording stays.
        stands_for = merge_duplicates(in_turn, self.embed, self.settings.duplicates_above)
        proposed_for = {kept: set[str]() for kept in stands_for.values()}
        for name, own in proposed.items():
            for concept in own:
                proposed_for[stands_for[concept]].add(name)
        return Candidates(proposed_for, {concept: kept for concept, kept in stands_for.items() if concept != kept})

    def _caption_grid(self, found: Candidates, mentions: Sequence[Sequence[str]]) -> Grid:
        """For each concept, up to 30 captions with an object that it was proposed for, and others to make 60."""
        rows, rng = self._pictured(), np.random.default_rng(self.settings.seed)
        showing = defaultdict(list)
        for place, row in enumerate(rows):
            for name in mentions[row]:
                showing[loosely(name)].append(place)
        which = np.zeros((len(rows), len(found.names)), bool)
        for column, objects in enumerate(found.proposed_for.values()):
            is_likely = np.zeros(len(rows), bool)
            is_likely[[place for name in objects for place in showing[loosely(name)]]] = True
            likely, others = (rng.permutation(np.flatnonzero(side)) for side in (is_likely, ~is_likely))
            order = np.concatenate([likely[:IMAGES_A_SIDE], others, likely[IMAGES_A_SIDE:]])
            which[order[: 2 * IMAGES_A_SIDE], column] = True
        texts = [self.captions[row].text for row in rows]
        return caption_grid(texts, found.names, which, self.settings.questions_per_request)

    def _class_answers(self, concepts: Sequence[str]) -> tuple[Array, bool]:
        """[C, M], and whether they are relative."""
        answers = class_grid(self.spoken_classes, concepts, self.settings.questions_per_request).ask(self.model)
        is_relative = self.settings.relative
        if is_relative is None:
            has_probabilities = bool(((answers > 0) & (answers < 1)).any())
            n_identical = sum(map(len, identical_classes(self.classes, answers)))
            is_relative = has_probabilities and 2 * n_identical > len(self.classes)
        return relative_answers(answers) if is_relative else answers, is_relative

    def _ask_until_covered(self, names: Sequence[str], scores: Array) -> tuple[Array, tuple[Array, bool]]:
        """The classes are asked about the best K, and about the next K for as long as one of them has none."""
        order, step = np.argsort(-scores, kind="stable"), self.settings.questions_per_request
        block = math.ceil(self.size / step) * step  # In whole batches, which the next round finds in the cache.
        for end in range(block, len(order) + block, block):
            answers, is_relative = self._class_answers([names[j] for j in order[:end]])
            if (answers >= PRESENT).any(axis=1).all():
                break
        return order[:end], (answers, is_relative)
