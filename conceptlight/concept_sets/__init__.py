"""Concept sets for DOT-CBM, written by a language model, in the six steps of its supplement's section C."""

from conceptlight.concept_sets.candidates import find_objects, propose_concepts
from conceptlight.concept_sets.captions import read_captions
from conceptlight.concept_sets.duplicates import merge_duplicates
from conceptlight.concept_sets.language_model import LanguageModel
from conceptlight.concept_sets.output import write_table
from conceptlight.concept_sets.questions import ask_captions, ask_classes
from conceptlight.concept_sets.ranking import clip_scorer, division_scores, mutual_information
from conceptlight.concept_sets.selection import select_concepts

__all__ = [
    "LanguageModel",
    "ask_captions",
    "ask_classes",
    "clip_scorer",
    "division_scores",
    "find_objects",
    "merge_duplicates",
    "mutual_information",
    "propose_concepts",
    "read_captions",
    "select_concepts",
    "write_table",
]
