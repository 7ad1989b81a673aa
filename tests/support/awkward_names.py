"""Hypothesis's names for tables: those that a reader might take for a number, a heading, a formula or two cells."""

import unicodedata

from hypothesis import strategies as st

_TRAPS = [
    *("007", "1e3", "1", "0", "0,5", "50%", "-1", "nan", "inf", "NA", "yes", "no", "TRUE", "None"),
    *("class", "label", "name", "path", "split", "train", "test", "sep=;"),
    *("=1+1", "+ve", "@home", "'tis", "'=x", '"', '"a"', "a, b", "a;b", "1;0", "a;1;0", "#1", "café", "鳥", "עוף"),
]
_LETTERS = st.sampled_from("ab01 ,;.\"'=-+%_\\é") | st.characters(categories=["L", "N", "P", "S"])


def _tidied(name):
    """Readers compose accents and join spaces on purpose."""
    return " ".join(unicodedata.normalize("NFC", name).split())


names = st.sampled_from(_TRAPS) | st.text(_LETTERS, min_size=1, max_size=6).map(_tidied).filter(bool)
