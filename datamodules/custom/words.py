"""What the name of a folder, a file or a column says about its role."""

import re
import unicodedata
from functools import lru_cache

from conceptlight.io.text import tidy_name

_SPLIT = re.compile(
    r"\b(?:(?P<train>trn|train(?:ing)?(?: ?(?:and )?val(?:id|idation)?)?)"
    r"|(?P<val>val(?:id|idate|idation)?|dev(?:elopment)?|eval(?:uation)?)"
    r"|(?P<test>tst|test(?:ing)?|h[oe]ld ?out))(?:set|data|images)?\b"
)
# These only raise the question, since a word for "test" may also mean "proof", and "tr" may be a country.
_FOREIGN_SPLITS = {
    "train": "tr|learn(ing)?|lern(en|daten)|trainings(daten|satz)|entrena(r|miento)|entra[iî]nement|apprentissage"
    "|trein(o|amento)|addestramento|tr[eä]ning(owy)?|eğitim|обучение|обучающая|训练|訓練|学習|학습|훈련",
    "val": "va|tun(e|ing)|validierung(sdaten)?|valida(ci[oó]n|[cç][aã]o|zione|tie)|walidac(ja|yjny)|валидация"
    "|验证|驗證|検証|검증",
    "test": "te|test(e|en|daten|satz|owy)|pr(ü|ue)f(en|ung)|pruebas?|essai|тест|тестовая|测试|測試|テスト|評価|테스트",
}
_OF_STORAGE = r"images?|imgs?|data|dataset|batch|folder|jpe?gs?|png"
_BESIDE_A_SPLIT = re.compile(
    rf"{_OF_STORAGE}|set|split|part|files|photos|pictures|is|in|for|used?|public|private|final|[a-z]"
)
_NO_LABEL = re.compile(
    r"(n ?a|k a|nan|nat|null|nil|none|missing|tbd|to ?do|not available|no data|te?mp|inference"
    r"|unseen|duplicates|thumbnails|un(sortiert|bekannt)|desconocido|inconnu|未分[类類]|未标注"
    r"|(ohne|kein|sin|sans|sem|senza) (label|klasse|class?e|etiqueta|[eé]tiquette|etichetta|r[oó]tulo)s?"
    r"|un(known|defined|sorted|assigned|classified|identified|categori[sz]ed)|(single |to )?pred(ict(ions?)?)?"
    r"|(un|no|not|non|without|missing|needs?|to ?be|to) ?(label(s|l?ed|l?ing)?|class|sort(ed)?|annotat(e|ed|ions?)))"
    r"( (images?|imgs?|photos|pictures|data|yet|\d+))*"
)


def as_name(cell: str) -> str:
    return " ".join(tidy_name(cell).split())


def folded(name: str) -> str:
    return tidy_name(name).casefold()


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


def foreign_split(name: str) -> str | None:
    """
    >>> [foreign_split(name) for name in ("Entrenamiento", "验证集", "2_Prüfung", "test", "tree")]
    ['train', 'val', 'test', None, None]
    """
    word = words_of(name).strip("0123456789 ").removesuffix("集")
    return next((split for split, words in _FOREIGN_SPLITS.items() if re.fullmatch(words, word)), None)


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
