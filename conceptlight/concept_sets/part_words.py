"""The words that features are named with: what a language model calls the classes' object and its parts."""

from collections.abc import Sequence
from functools import partial

from conceptlight.concept_sets.class_names import spoken
from conceptlight.concept_sets.language_model import LanguageModel, Question
from conceptlight.concept_sets.messages import Request
from conceptlight.concept_sets.prompts import KIND_EXAMPLES, PART_EXAMPLES, TEMPLATES, list_chat
from conceptlight.concept_sets.replies import read_list
from conceptlight.errors import InputError

_MOST_CLASSES = 12
_TOKENS_AN_ITEM = 16


def find_kind(model: LanguageModel, classes: Sequence[str]) -> str:
    """What all the classes are kinds of, such as "bird"."""
    spread = classes[:: -(-len(classes) // _MOST_CLASSES)]
    subject = ", ".join(map(spoken, spread))
    return _ask(model, "kind", subject, 1, "Name the object yourself, as in --kind bird.")[0]


def find_parts(model: LanguageModel, kind: str, count: int) -> list[str]:
    """Up to `count` of its visible parts, without the object's own name, which the prompts add."""
    words = _ask(model, "parts", kind, count, "Choose another llm.model, or pass --naming.parts to fit yourself.")
    return list(dict.fromkeys(word.removeprefix(f"{kind.lower()} ") for word in words))


def _ask(model: LanguageModel, template: str, subject: str, most: int, remedy: str) -> list[str]:
    examples = KIND_EXAMPLES if template == "kind" else PART_EXAMPLES
    request = Request(list_chat(template, subject, examples, most), _TOKENS_AN_ITEM * (most + 2))
    about = f"the {template} of {subject!r}"
    [words] = model.ask([Question(about, request, partial(read_list, most=most), TEMPLATES["list_again"])], template)
    if not words:
        raise InputError(f"The language model gave no list for {about}. {remedy}")
    return [word.lower() for word in words]
