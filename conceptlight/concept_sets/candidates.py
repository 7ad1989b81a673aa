"""Steps 1 and 2: the objects in captions, and the concepts that a model proposes for objects."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from conceptlight.concept_sets.class_names import spoken
from conceptlight.concept_sets.language_model import LanguageModel, Question
from conceptlight.concept_sets.messages import Request
from conceptlight.concept_sets.prompts import CAPTION_EXAMPLES, CONCEPT_EXAMPLES, TEMPLATES, list_chat
from conceptlight.concept_sets.replies import read_list
from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.dotcbm.table_files import read_table
from conceptlight.errors import InputError, require_at_least, some_of

log = logging.getLogger("conceptlight")

Examples = Mapping[str, Sequence[str]]

_MOST_OBJECTS = 10
_MOST_EXAMPLES = 8
_TOKENS_AN_ITEM = 16


def find_objects(model: LanguageModel, captions: Sequence[str]) -> list[list[str]]:
    """Step 1: for each caption, the things that it mentions, in lower case."""
    answers = model.ask(object_questions(captions), "objects")
    return [list(dict.fromkeys(name.lower() for name in names or ())) for names in answers]


def propose_concepts(
    model: LanguageModel, objects: Sequence[str], examples: Examples | None = None, per_object: int = 8
) -> dict[str, list[str]]:
    """Step 2: for each object, the visible features that the model lists once it has seen `examples`."""
    answers = model.ask(concept_questions(objects, examples, per_object), "candidates")
    return {name: concepts or [] for name, concepts in zip(objects, answers, strict=True)}


def object_questions(captions: Sequence[str]) -> list[Question[list[str]]]:
    return _list_questions("objects", require_texts("captions", captions), CAPTION_EXAMPLES, _MOST_OBJECTS)


def concept_questions(objects: Sequence[str], examples: Examples | None, count: int) -> list[Question[list[str]]]:
    require_at_least(1, {"per_object": count})
    examples = CONCEPT_EXAMPLES if examples is None else examples
    shown = {spoken(name): require_texts(f"The example {name!r}", own) for name, own in examples.items()}
    return _list_questions("concepts", [spoken(name) for name in require_texts("objects", objects)], shown, count)


def require_texts(name: str, texts: Sequence[str]) -> Sequence[str]:
    """A lone string would be asked about letter by letter."""
    if isinstance(texts, str) or not all(isinstance(text, str) and text.strip() for text in texts):
        raise InputError(f"{name} must be a list of strings, none of them empty.")
    return texts


def read_examples(path: Path) -> dict[str, list[str]]:
    """From a concept set in either format that `fit` reads."""
    table = read_table(path, [], "--examples")
    rows = [[table.concepts[j] for j in np.flatnonzero(row >= PRESENT)] for row in table.values]
    examples = dict(list(zip(table.classes, rows, strict=True))[:_MOST_EXAMPLES])
    unfit = [repr(name) for name, own in examples.items() if not own or not any(map(str.isalpha, name))]
    if unfit or not examples:
        lack = f"{some_of(unfit)} is no object with concepts" if unfit else "there is no example"
        raise InputError(f'{path}: {lack}. An example looks like {{"fox": ["bushy tail"]}}.')
    if len(rows) > _MOST_EXAMPLES:
        log.info("%s: the first %d of its %d examples are shown to the model.", path, _MOST_EXAMPLES, len(rows))
    return examples


def _list_questions(template: str, subjects: Sequence[str], examples: Examples, most: int) -> list[Question[list[str]]]:
    read = partial(read_list, most=most, may_be_empty=template == "objects")
    return [
        Question(
            f"the {template} of {subject!r}",
            Request(list_chat(template, subject, examples, most), _TOKENS_AN_ITEM * (most + 2)),
            read,
            TEMPLATES["list_again"],
        )
        for subject in subjects
    ]
