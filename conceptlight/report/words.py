"""Words that the figures, the page and the verdict share."""


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "class"), counted(1200, "class"), counted(2, "image")
    ('1 class', '1,200 classes', '2 images')
    """
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def score_title(score: str) -> str:
    """
    >>> score_title("thr"), score_title("hierarchical")
    ('THR', 'hierarchical')
    """
    return score.upper() if len(score) <= 4 else score
