"""A language model writes the words that `folder_named_qpm.yaml` needs, as a config to lay over it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import yaml

from conceptlight.concept_sets import LanguageModel
from conceptlight.concept_sets.output import OutFolder
from conceptlight.concept_sets.part_words import find_kind, find_parts
from conceptlight.concept_sets.replies import one_line
from conceptlight.concept_sets.settings import ModelSettings
from conceptlight.io.files import write_text
from conceptlight.io.own_files import OwnFiles

log = logging.getLogger("conceptlight")

N_PARTS = 8
_FILE = "naming.yaml"


def write_words(
    out: Path, llm: ModelSettings, kind: str | None, n_parts: int, read_classes: Callable[[], Sequence[str]]
) -> None:
    """The classes are read only if `kind` does not say what they are."""
    folder, own = OutFolder(out), OwnFiles(out, "naming", [_FILE], "or change --out")
    own.refuse_to_lose()
    classes, model = [] if kind else read_classes(), LanguageModel(cache=folder.cache, **asdict(llm))
    with folder.locked(), own.guarding():
        kind = kind or find_kind(model, classes)
        parts = find_parts(model, kind, n_parts)
        words = yaml.safe_dump({"naming": {"object": kind, "parts": parts}}, allow_unicode=True)
        write_text(out / _FILE, f"# Model-labelled, by {one_line(str(llm.model))}.\n{words}")
    log.info("Wrote %s, model-labelled: the parts of %r are %s.", out / _FILE, kind, ", ".join(parts))
    log.info("Mend what is wrong. Then pass --config folder_named_qpm.yaml --config %s to fit.", out / _FILE)
