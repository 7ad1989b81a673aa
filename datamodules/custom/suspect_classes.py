"""Names that a folder or a table gives as classes, and that probably are none."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from conceptlight.errors import some_of
from datamodules.custom.words import foreign_split, is_storage, says_no_label, split_named, without_split


def doubts_about(names: Sequence[str], key: str) -> Iterator[str]:
    meant = f"If these are meant as classes, pass --{key}.trust_classes true."
    away = f"Move those images or rows away, or leave them out with {key}.classes."
    spellings = defaultdict(list)
    for name in names:
        spellings[_spelling(name)].append(name)
    rests = {name: without_split(name) for name in names if split_named(name, loosely=True)}
    counts = Counter(rests.values())  # As oak_train and oak_test.
    if found := [name for name in names if _is_a_split(name, spellings) or counts[rests.get(name, name)] > 1]:
        yield (
            f"These look like splits or folders of any images, and would be learnt as classes: {_quoted(found)}. "
            f"Lay the images out as train/<class>/ and test/<class>/, or add a table of their labels. {meant}"
        )
    marks_none = len(names) > 2 and sum(name.startswith("-") for name in names) == 1
    if found := [name for name in names if says_no_label(name) or (name == "-1" and marks_none)]:
        yield f"These say that an image has no label, and would be learnt as classes: {_quoted(found)}. {away} {meant}"
    if found := [name for name in names if _joins_labels(name, spellings)] or _lists_of_words(names, spellings):
        yield (
            f"These look like several labels of one image, which is not supported: {_quoted(found)}. "
            f"Give each image one label. {meant}"
        )
    if alike := [" and ".join(map(repr, own)) for own in spellings.values() if len(own) > 1]:
        yield f"These would count as different classes: {some_of(alike)}. If they are one, spell them alike. {meant}"


def _spelling(name: str) -> str:
    """Without letter case, width, underscores, full stops and a number's idle zeros."""
    text = unicodedata.normalize("NFKC", name).casefold()
    if re.fullmatch(r"\d{1,15}(\.\d{1,15})?", text):
        return f"{float(text):.15g}"
    return " ".join(re.sub(r"[.\u3002](?!\d)|\?$|[\u200b\ufeff]", "", text).replace("_", " ").split())


def _is_a_split(name: str, others: dict[str, list[str]]) -> bool:
    """A "train" is a class beside "bus", and "valid" is one beside "invalid"."""
    is_a_word = _spelling(name) == "train" or (_spelling(name) == "valid" and "invalid" in others)
    is_foreign = foreign_split(name) == "test" and _spelling(name) != "te"
    return is_storage(name) or is_foreign or (split_named(name) is not None and not is_a_word)


def _joins_labels(name: str, others: dict[str, list[str]]) -> bool:
    text = re.sub(r"""[][(){}"']""", "", unicodedata.normalize("NFKC", name))
    if re.search(r"\w\s*[|;]\s*\w|^\d\d?( \d\d?)+$", text):
        return True
    listed = re.split(r"(?<!\d),|,(?!\d)|\u3001", text)
    begins_a_list = len(listed) > 1 and ", " not in text and any(_spelling(each) in others for each in listed)
    return begins_a_list or _are_classes(re.split(r"[,+&/\u3001]| and | or ", text), others)


def _lists_of_words(names: Sequence[str], others: dict[str, list[str]]) -> list[str]:
    """As "elm oak" beside "elm" and "oak", or as few tags in many combinations: "sun road" and "sun road water"."""
    are_tags = len(names) > len({word for name in names for word in name.split()})
    longer = {name for name in names if are_tags and " " in (start := name.rpartition(" ")[0]) and start in others}
    found = [name for name in names if name in longer or _are_classes(name.split(), others)]
    return found if 50 * len(found) >= len(names) else []  # Among a thousand classes, "ski mask" is one of its own.


def _are_classes(parts: Sequence[str], others: dict[str, list[str]]) -> bool:
    return len(parts) > 1 and all(part and _spelling(part) in others for part in parts)


def _quoted(names: Sequence[str]) -> str:
    return some_of([repr(name[:60]) for name in names])
