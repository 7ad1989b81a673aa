"""What the name of a folder, a file or a column says about its role."""

import re
import unicodedata
from functools import lru_cache

_SPLIT = re.compile(
    r"\b(?:(?P<train>trn|train(?:ing)?(?: ?(?:and )?val(?:id|idation)?)?)"
    r"|(?P<val>val(?:id|idate|idation)?|dev(?:elopment)?|eval(?:uation)?)"
    r"|(?P<test>tst|test(?:ing)?|h[oe]ld ?out))(?:set|data|images)?\b"
)
_OF_STORAGE = r"images?|imgs?|data|dataset|batch|folder|jpe?gs?|png"
_BESIDE_A_SPLIT = re.compile(
    rf"{_OF_STORAGE}|set|split|part|files|photos|pictures|is|in|for|used?|public|private|final|[a-z]"
)
_NO_LABEL = re.compile(
    r"(n ?a|k a|nan|nat|null|nil|none|missing|tbd|to ?do|not available|no data|te?mp|inference"
    r"|un(known|defined|sorted|assigned|classified|identified|categori[sz]ed)|(single |to )?pred(ict(ions?)?)?"
    r"|(un|no|not|non|without|missing|needs?|to ?be|to) ?(label(s|l?ed|l?ing)?|class|sort(ed)?|annotat(e|ed|ions?)))"
    r"( (images?|imgs?|photos|pictures|data|yet|\d+))*"
)


@lru_cache(maxsize=4096)
def words_of(name: str) -> str:
    """
    >>> words_of("AnonPatientID"), words_of("train2017_images")
    ('anon patient id', 'train 2017 images')
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return " ".join(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


@lru_cache(maxsize=4096)
def split_named(name: str, *, loosely: bool = False) -> str | None:
    """The split "train", "val" or "test". Unless `loosely`, the other words must say nothing of what an image shows.

    >>> [split_named(name) for name in ("TrainVal", "dev", "test_images", "test tube")]
    ['train', 'val', 'test', None]
    """
    if not (match := _SPLIT.search(words := words_of(name))):
        return None
    others = f"{words[: match.start()]} {words[match.end() :]}".split()
    return match.lastgroup if loosely or all(w.isdigit() or _BESIDE_A_SPLIT.fullmatch(w) for w in others) else None


def without_split(name: str) -> str:
    """
    >>> without_split("Oak_train")
    'oak'
    """
    return " ".join(_SPLIT.sub("", words_of(name)).split())


def is_storage(name: str) -> bool:
    """Whether it only says that files are kept there.

    >>> [is_storage(name) for name in ("images_001", "Batch B", "New folder (2)", "data centre")]
    [True, True, True, False]
    """
    words = [word for word in words_of(name).split() if not re.fullmatch(r"\d+|[a-z]|new|all|raw|part", word)]
    return bool(words) and all(re.fullmatch(_OF_STORAGE, word) for word in words)


def says_no_label(name: str) -> bool:
    """
    >>> [says_no_label(name) for name in ("#N/A", "no_label", "Unlabelled", "?", "NaN", "no tumour")]
    [True, True, True, True, True, False]
    """
    marks = re.fullmatch(r"[-\u2013\u2014.]+|\?+|#[A-Z/0]+[!?]|#N/?[A-Z]|\\N|\(blank\)", name)
    return bool(marks or _NO_LABEL.fullmatch(words_of(name.casefold())))
