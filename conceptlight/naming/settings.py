"""The settings of features that are born with names."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any, TypeAlias

from conceptlight.errors import InputError, require_at_least, require_share
from conceptlight.settings import neutral

COLOURS = ("black", "white", "grey", "brown", "beige", "red", "orange", "yellow", "green", "blue", "purple", "pink")
PATTERNS = ("striped", "speckled")
_MOST_WORDS, _LONGEST_WORD = 64, 80
_EXAMPLE = '--naming.object bird --naming.parts "head, wing, tail, breast"'
_SEPARATOR = re.compile("[,;\n\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}]")
_LEAD_IN = re.compile(r"(?i)^(and )?((an?|the) )?")

Typed: TypeAlias = list[Any] | str
"""Words as a config has them. YAML reads 737 as a number, and a blank item as null."""


@dataclass(frozen=True)
class NamingSettings:
    """Features that are born with a name, "<look> <part>". Words are given as a list, or with commas between them.

    Args:
        model: The SigLIP that compares the parts with the words. By default, features get no names.
        object: What the images show, such as "bird".
        parts: Words for its parts. Each names the discovered part that it fits, if there is one.
        looks: Words for how a part may look. By default, twelve colours, striped and speckled.
        images: How many training images the model sees. By default 8 a class, and at least 240.
        anchor: The weight of the loss that keeps a feature what it was born as.
        min_correlation: A name is shown only if its feature correlates so well with the model's score for it.
    """

    model: str | None = None
    object: str | int | None = None
    parts: Typed | None = None
    looks: Typed | None = None
    images: int | None = None
    anchor: float = neutral(1.0)
    min_correlation: float = neutral(0.5)

    def __post_init__(self) -> None:
        require_at_least(1, {"naming.images": self.images})
        require_at_least(0, {"naming.anchor": self.anchor})
        require_share({"naming.min_correlation": self.min_correlation})
        if (self.object_word, self.part_words, self.looks) != ("", [], None) and not self.model:
            raise InputError("naming.model is not set, so no feature would be named. Start from folder_named_qpm.yaml.")
        if len(self.look_words) < 2:
            raise InputError("naming.looks needs two words or more, since each is scored against the others.")

    def require_words(self) -> None:
        """Only `fit` needs them, and `prepare` does not."""
        if missing := [key for key, own in (("object", self.object_word), ("parts", self.part_words)) if not own]:
            raise InputError(
                f"Naming features takes {' and '.join(f'naming.{key}' for key in missing)}, as in {_EXAMPLE}. "
                "Or have a language model write the words with `conceptlight concepts --naming`."
            )
        if isinstance(self.parts, str) and not _SEPARATOR.search(self.parts) and len(self.parts.split()) > 2:
            raise InputError(f"naming.parts: {self.parts!r} would be the name of one part. Put a comma after each.")

    @property
    def object_word(self) -> str:
        return _word("naming.object", self.object)

    @property
    def part_words(self) -> list[str]:
        return _words("naming.parts", self.parts or [])

    @property
    def look_words(self) -> list[str]:
        return [*COLOURS, *PATTERNS] if self.looks is None else _words("naming.looks", self.looks)

    def n_images(self, n_classes: int) -> int:
        return self.images or max(8 * n_classes, 240)


def _words(key: str, given: Typed) -> list[str]:
    """Each once, as it was first spelt.

    >>> _words("naming.parts", "Head,  tail fin; head, and the wing.")
    ['Head', 'tail fin', 'wing']
    """
    if isinstance(given, str):  # In brackets, it is a list that YAML could not read, such as one with a blank item.
        given = [re.sub(r"(?s)^\[(.*)]$", r"\1", given.strip()).removesuffix(".")]
    words: dict[str, str] = {}
    for item in given:
        for each in _SEPARATOR.split(item) if isinstance(item, str) else [item]:
            words.setdefault((word := _word(key, each)).casefold(), word)
    if len(found := list(filter(None, words.values()))) > _MOST_WORDS:
        raise InputError(f"{key} has {len(found)} words. Keep at most {_MOST_WORDS}.")
    return found


def _word(key: str, given: object) -> str:
    """Without an article, which the prompts have already."""
    if given is not None and type(given) not in (str, int):
        raise InputError(f"{key}: one of its words was read as {given!r:.80}, and not as text. Put it in quotes.")
    word = " ".join(unicodedata.normalize("NFC", "" if given is None else str(given)).split())
    if len(word) > _LONGEST_WORD or not word.isprintable():
        raise InputError(f"{key}: {word[:_LONGEST_WORD]!r} must be at most {_LONGEST_WORD} printable characters.")
    return _LEAD_IN.sub("", word)
