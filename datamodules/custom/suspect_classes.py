"""Names that a folder or a table gives as classes, and that probably are none."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

from conceptlight.errors import some_of
from datamodules.custom.words import is_storage, says_no_label, split_named


def doubts_about(names: Sequence[str], key: str) -> Iterator[str]:
    meant = f"If these are meant as classes, pass --{key}.trust_classes true."
    away = f"Move those images or rows away, or leave them out with {key}.classes."
    spellings = defaultdict(list)
    for name in names:
        spellings[_spelling(name)].append(name)
    if found := [name for name in names if _is_a_split(name, spellings)]:
        yield (
            f"These look like splits or folders of any images, and would be learnt as classes: {_quoted(found)}. "
            f"Lay the images out as train/<class>/ and test/<class>/, or add a table of their labels. {meant}"
        )
    marks_none = "0" in spellings and sum(name.startswith("-") for name in names) == 1
    if found := [name for name in names if says_no_label(name) or (name == "-1" and marks_none)]:
        yield f"These say that an image has no label, and would be learnt as classes: {_quoted(found)}. {away} {meant}"
    if found := [name for name in names if _joins_labels(name, spellings)]:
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
    return " ".join(re.sub(r"[.\u3002](?!\d)|[\u200b\ufeff]", "", text).replace("_", " ").split())


def _is_a_split(name: str, others: dict[str, list[str]]) -> bool:
    """A "train" is a class beside "bus", and "valid" is one beside "invalid"."""
    is_a_word = _spelling(name) == "train" or (_spelling(name) == "valid" and "invalid" in others)
    return is_storage(name) or (split_named(name) is not None and not is_a_word)


def _joins_labels(name: str, others: dict[str, list[str]]) -> bool:
    if re.search(r"\w\s*\|\s*\w", name):
        return True
    readings = (re.split(joint, name) for joint in (r"[,;+&/]| and ", " "))
    return any(len(parts) > 1 and all(part and _spelling(part) in others for part in parts) for parts in readings)


def _quoted(names: Sequence[str]) -> str:
    return some_of([repr(name[:60]) for name in names])
