"""Reading a model's replies. Each reader returns None for a reply that it cannot be sure of."""

import re
import unicodedata

from conceptlight.concept_sets.messages import Reply

_THOUGHTS = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)
_DECORATION = re.compile(r"[*_`\"'\u201c\u201d]")
# Something other than a word must follow, or "No idea" would be a no.
_VERDICT = re.compile(r"(?:(?:the )?answer(?: is)?:?\s*)?(yes|no)(?= *(?:[.,;:!(\n\u2013\u2014]|- |\Z))")
_DOUBTS = re.compile(
    r"\b(?:but|however|although|unless|depends|maybe|perhaps|wait|actually|unsure|sure|know|varies|information"
    r"|determined?|unable|i (?:cannot|can\u2019?t))\b"
)
_ITEM = re.compile(r"\s*(?:[-*+\u2022\u2013]|\d+[.)])\s+(.*)")
_NUMBERED = re.compile(r"\s*(?:- )?(\d+)\s*[.):-]\s*(.*)")
_NOT_NAMES = ("yes", "y", "no", "n", "true", "false", "none", "n/a", "inf", "infinity")


def one_line(text: str) -> str:
    r"""Without line breaks and control codes.

    >>> one_line(" long\n\x1btail ")
    'long tail'
    """
    return " ".join("".join(" " if unicodedata.category(each) in ("Cc", "Cs") else each for each in text).split())


def read_yes_or_no(reply: Reply) -> float | None:
    """The probability of yes, which for a written answer is 1 or 0.

    >>> [read_yes_or_no(Reply(text)) for text in ("**Yes.**", "No, it is brown.", "No idea.", "Yes, and no.")]
    [1.0, 0.0, None, None]
    """
    if reply.probability is not None:
        return reply.probability
    text = _DECORATION.sub("", _THOUGHTS.sub("", reply.text)).strip().casefold()
    if not (verdict := _VERDICT.match(text)):
        return None
    is_yes, rest = verdict[1] == "yes", text[verdict.end() :]
    if reply.is_cut_off and not rest:  # It may be the start of "Normally".
        return None
    if _DOUBTS.search(rest) or re.search(r"\b(?:no|not|never|doesnt)\b" if is_yes else r"\byes\b", rest):
        return None
    return float(is_yes)


def read_numbered_answers(reply: Reply, count: int) -> list[float] | None:
    """Each number from 1 to `count` must stand once, so that no answer can slip to its neighbour's place."""
    lines = [_NUMBERED.fullmatch(_DECORATION.sub("", line)) for line in _whole_lines(reply)]
    numbered = sorted((int(line[1]), line[2]) for line in lines if line and len(line[1]) < 6)
    if [number for number, _ in numbered] != list(range(1, count + 1)):
        return None
    answers = [_after_the_concept(text) for _, text in numbered]
    known = [answer for answer in answers if answer is not None]
    return known if len(known) == count else None


def read_list(reply: Reply, most: int, *, may_be_empty: bool = False) -> list[str] | None:
    r"""The first `most` items. A list that is cut off before them is no answer.

    >>> read_list(Reply("Gladly:\n1. **Long tail**.\n2. red wings\nAnything else?"), 5)
    ['Long tail', 'red wings']
    """
    lines = _whole_lines(reply)
    items = [_as_name(item[1]) for line in lines if (item := _ITEM.fullmatch(line))]
    if reply.is_cut_off and len(items) < most:
        return None
    names = [item for item in items if any(map(str.isalpha, item)) and item.casefold() not in _NOT_NAMES]
    says_none = any(each.casefold() == "none" for each in (*items, _as_name("".join(lines))))
    return list(dict.fromkeys(names))[:most] if names or (may_be_empty and says_none) else None


def _after_the_concept(line: str) -> float | None:
    """Models like to repeat the concept first, as in "long tail: yes". What they put there may also be a hedge."""
    *before, last = re.split(r": | - ", line)
    is_hedged = any(
        _DOUBTS.search(each) or re.search(r"\byes\b|\bno\b *(?:[,.;]|$)", each) for each in map(str.casefold, before)
    )
    return None if is_hedged else read_yes_or_no(Reply(last))


def _whole_lines(reply: Reply) -> list[str]:
    lines = _THOUGHTS.sub("", reply.text).replace("\r", "").split("\n")
    return lines[:-1] if reply.is_cut_off else lines


def _as_name(item: str) -> str:
    # Where spreadsheets part cells at semicolons, one would start a new cell, and that could be a formula.
    return one_line(re.sub(r"\*\*|`", "", item)).replace(";", ",").strip(" .,:")
