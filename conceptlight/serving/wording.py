"""What concepts and parts are called, and the sentence that an explanation opens with."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

_MOST_LISTED = 5


class Part(NamedTuple):
    """Of the object. Several concepts may read it."""

    number: int
    name: str | None = None
    model_labelled_by: str | None = None

    @property
    def title(self) -> str:
        return self.name or f"part {self.number}"


class Place(NamedTuple):
    """How far a concept's heatmap can be taken for the part that its name speaks of.

    Attributes:
        confidence: From 0 to 1, if the part was looked for by its name.
        remedy: Why the place is unknown, and what would make it known.
    """

    kind: Literal["marked", "from its name", "unknown"]
    confidence: float | None = None
    remedy: str = ""

    @property
    def is_known(self) -> bool:
        return self.kind != "unknown"

    @property
    def title(self) -> str:
        return self.kind + (f", confidence {self.confidence:.2f}" if self.is_known and self.confidence else "")


class Wording(NamedTuple):
    """How a concept came by its name.

    Attributes:
        stem: With `letter`, the name before it was made unique. Empty if it is the concept's name itself.
        letter: Which of its feature's concepts it is, if only a number names it.
        tag: What `concept_names.csv` calls it.
        look: If the name is "<look> <part>".
        model_labelled_by: The model that gave some of the name's words.
        correlation: Of the feature with that model's score for the look, on images that did not give the name.
        place: If the name makes a claim about the heatmap, as a DOT-CBM's do.
    """

    stem: str = ""
    letter: str = ""
    tag: str = ""
    part: Part | None = None
    look: str | None = None
    model_labelled_by: str | None = None
    correlation: float | None = None
    place: Place | None = None


class Concept(NamedTuple):
    name: str
    """No two are the same."""
    feature: int
    """Whose map it has."""
    classes: list[int]
    """Those that have it."""
    wording: Wording = Wording()

    @property
    def stem(self) -> str:
        return self.wording.stem or self.name


def phrase(concepts: Sequence[Concept]) -> str:
    """For one class's concepts of one feature, which count together.

    >>> phrase([Concept(letter, 3, [], Wording("tail, look 2", letter)) for letter in "ab"])
    'tail, look 2a/b'
    """
    letters = dict[str, list[str]]()
    for each in concepts:
        letters.setdefault(each.stem, []).append(each.wording.letter)
    return " / ".join(stem + "/".join(filter(None, own)) for stem, own in letters.items())


def as_one_kind(concept: Concept) -> Concept:
    """To say that an image lacks the concept, though it has another one of the same name."""
    return concept._replace(wording=concept.wording._replace(stem=f"kind of {concept.stem}", look=None))


def origin(model_labelled_by: str | None, correlation: float | None) -> str:
    """What must stand beside a name wherever it is shown.

    >>> origin("siglip", 0.734), origin("siglip", None), origin(None, None)
    ('model-labelled, correlation 0.73', 'model-labelled', '')
    """
    checked = "" if correlation is None else f", correlation {correlation:.2f}"
    return f"model-labelled{checked}" if model_labelled_by else ""


Owned = Sequence[Concept]
"""A class's concepts of one feature."""


def sentence(
    label: str, shown: Sequence[Owned], other: str, missing: Sequence[Owned], unshared: Sequence[Owned], is_out: bool
) -> str:
    """Each of its claims is one that the model makes.

    Args:
        shown: The label's concepts that the image has, the weightiest first.
        missing: The `other` class's concepts that the image lacks, likewise.
        unshared: Those of `shown` whose feature the other class does not have.
        is_out: Whether the prediction set leaves the other class out.
    """
    # Two concepts may have one name, and the image cannot be said both to have and to lack it.
    seen = {each.stem + each.wording.letter for owned in shown for each in owned}
    absent = [owned for owned in missing if seen.isdisjoint(each.stem + each.wording.letter for each in owned)]
    listed, said = shown[:_MOST_LISTED], (absent or unshared or missing)[:1]
    phrases = list(dict.fromkeys(map(phrase, listed)))
    joined = ("; " if any("," in each for each in phrases) else ", ").join(phrases)
    first = f"{label}: {joined}." if listed else f"{label}, though the image shows none of its concepts clearly."
    if absent:
        why = _lacking(absent[0])
    elif unshared:
        why = f", which does not count {phrase(unshared[0])} among its concepts"
    else:
        why = f", which has another kind of {phrase(missing[0])}" if missing else ", which scores lower"
    is_labelled = any(each.wording.model_labelled_by for owned in (*listed, *said) for each in owned)
    return f"{first} {'Not' if is_out else 'Less likely'} {other}{why}." + " (Model-labelled names.)" * is_labelled


def _lacking(owned: Owned) -> str:
    look, part = owned[0].wording.look, owned[0].wording.part
    if not (look and part):
        return f": the image lacks its {phrase(owned)}"
    is_plural = part.title.endswith(("s", "feet", "teeth")) and not part.title.endswith(("ss", "us", "is"))
    return f", whose {part.title} {'are' if is_plural else 'is'} {look}"
