"""The yes-or-no questions: about classes for step 6, and about captions for step 4."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import logit

from conceptlight.arrays import Array, ArrayOrTensor, checked
from conceptlight.concept_sets.candidates import require_texts
from conceptlight.concept_sets.class_names import spoken
from conceptlight.concept_sets.language_model import LanguageModel, Question
from conceptlight.concept_sets.messages import Request
from conceptlight.concept_sets.prompts import TEMPLATES, batch_question, single_question
from conceptlight.concept_sets.replies import read_numbered_answers, read_yes_or_no
from conceptlight.errors import require_at_least

log = logging.getLogger("conceptlight")

_TOKENS_AN_ANSWER = 16


@dataclass(frozen=True, eq=False)
class Grid:
    """Questions about N subjects and M concepts. `which`, bool [N, M], marks those to ask."""

    template: str
    subjects: Sequence[str]
    concepts: Sequence[str]
    which: Array
    per_request: int

    def ask(self, model: LanguageModel) -> Array:
        """[N, M], the probability of yes. NaN where there is no answer."""
        answers = np.full(self.which.shape, np.nan)
        if groups := self._groups():
            replies = model.ask([self._batch(*group) for group in groups], f"{self.template} questions", report=False)
            for (row, columns), reply in zip(groups, replies, strict=True):
                answers[row, columns] = np.nan if reply is None else reply
            if failed := replies.count(None):
                log.warning("%d batches got no usable reply, so their questions are asked one by one.", failed)
        cells = np.argwhere(self.which & np.isnan(answers))
        questions, proven = [self._single(row, column) for row, column in cells], not np.isnan(answers).all()
        singles = model.ask(questions, f"{self.template} questions", proven=proven)
        answers[tuple(cells.T)] = np.array(singles, float)
        return answers

    def count_missing(self, model: LanguageModel) -> int:
        if groups := self._groups():
            return model.count_missing([self._batch(*group) for group in groups])
        return model.count_missing([self._single(row, column) for row, column in np.argwhere(self.which)])

    def _groups(self) -> list[tuple[int, Array]]:
        require_at_least(1, {"questions_per_request": self.per_request})
        if self.per_request == 1:
            return []
        rows = enumerate(map(np.flatnonzero, self.which))
        step = self.per_request
        return [(row, own[start : start + step]) for row, own in rows for start in range(0, len(own), step)]

    def _single(self, row: int, column: int) -> Question[float]:
        subject, concept = self.subjects[row], self.concepts[column]
        request = Request((single_question(self.template, subject, concept),), _TOKENS_AN_ANSWER, is_yes_or_no=True)
        return Question(f"{concept!r} for {subject!r}", request, read_yes_or_no, TEMPLATES["yes_or_no_again"])

    def _batch(self, row: int, columns: Array) -> Question[list[float]]:
        subject, concepts = self.subjects[row], [self.concepts[column] for column in columns]
        request = Request((batch_question(self.template, subject, concepts),), _TOKENS_AN_ANSWER * (len(concepts) + 2))
        read = partial(read_numbered_answers, count=len(concepts))
        return Question(f"{concepts!r} for {subject!r}", request, read, TEMPLATES["batch_again"])


def class_grid(classes: Sequence[str], concepts: Sequence[str], per_request: int) -> Grid:
    names = [spoken(name) for name in require_texts("classes", classes)]
    which = np.ones((len(classes), len(concepts)), bool)
    return Grid("class", names, require_texts("concepts", concepts), which, per_request)


def caption_grid(
    captions: Sequence[str], concepts: Sequence[str], which: ArrayOrTensor | None, per_request: int
) -> Grid:
    shape = (len(require_texts("captions", captions)), len(require_texts("concepts", concepts)))
    marks = np.ones(shape, bool) if which is None else checked("which", which, shape, bool)
    return Grid("caption", captions, concepts, marks, per_request)


def ask_classes(
    model: LanguageModel, classes: Sequence[str], concepts: Sequence[str], questions_per_request: int = 1
) -> Array:
    """Step 6: [C, M], the probability that each class has each concept. A server's is 0 or 1. NaN is no answer."""
    return class_grid(classes, concepts, questions_per_request).ask(model)


def ask_captions(
    model: LanguageModel,
    captions: Sequence[str],
    concepts: Sequence[str],
    questions_per_request: int = 1,
    *,
    which: ArrayOrTensor | None = None,
) -> Array:
    """For step 4: [N, M], like `ask_classes`. `which`, bool [N, M], marks the pairs to ask about."""
    return caption_grid(captions, concepts, which, questions_per_request).ask(model)


def relative_answers(probabilities: Array) -> Array:
    """1 where yes is likelier than the model's leaning for that class and that concept would make it, else 0."""
    odds = np.ma.masked_invalid(logit(probabilities.clip(1e-9, 1 - 1e-9)))
    odds = odds - odds.mean(axis=1, keepdims=True)
    return (odds > odds.mean(axis=0, keepdims=True) + 1e-9).astype(float).filled(np.nan)
