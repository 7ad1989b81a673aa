"""Which images and parts a person should mark for a DOT-CBM, asked before one is trained or of any run."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from conceptlight.dotcbm.concept_lists import read_list
from conceptlight.dotcbm.concept_set import ConceptSetSettings, parts_of
from conceptlight.dotcbm.locating import worth_marking
from conceptlight.dotcbm.method import TO_MARK
from conceptlight.errors import InputError
from conceptlight.io.tables import Table
from conceptlight.io.text import as_meant
from conceptlight.naming.sample import sample_of
from conceptlight.parts.choosing import object_of
from conceptlight.runs.run_state import RunState
from conceptlight_pipelines.config.settings import Settings
from conceptlight_pipelines.dotcbm.concept_inputs import class_table
from conceptlight_pipelines.dotcbm.finding_parts import N_TO_MARK, named_parts
from conceptlight_pipelines.dotcbm.stages import DOTCBMPipeline
from conceptlight_pipelines.launch.trainers import Trainers
from conceptlight_pipelines.methods import pipeline_of
from conceptlight_pipelines.pipeline import Pipeline
from conceptlight_pipelines.runner import Context
from conceptlight_pipelines.runs.run_folder import RunFolder
from datamodules.catalog import Catalog

_CANDIDATES = 96


class ToMark(NamedTuple):
    images: list[str]
    """Their paths from the data's root."""
    parts: list[str]
    """Empty if there is no concept table to tell."""


def to_mark(settings: Settings, run: Path | None) -> ToMark:
    """`settings.data` serves its split. A run that has asked for images already is taken at its word."""
    pipeline = pipeline_of(settings)
    own = named_parts(pipeline.learner.inputs.concepts.parts) if isinstance(pipeline, DOTCBMPipeline) else []
    parts = own or _parts_in(settings.data.catalog)  # Without grounding, a concept has no part until one is marked.
    if run and (run / TO_MARK).is_file():
        table = Table.read(run / TO_MARK, "that file", {"image": ()})
        return ToMark([*dict.fromkeys(as_meant(cells[table.columns[0]]) for _, cells in table.rows())], parts)
    return ToMark(_worth_marking(settings, pipeline), parts)


def _parts_in(catalog: Catalog) -> list[str]:
    path = catalog.concept_table if catalog.concept_table and catalog.concept_table.exists() else None
    with suppress(InputError):
        names = path and read_list(path, catalog.class_names)
        names = names or class_table(path, catalog, ConceptSetSettings())[0].concepts
        return named_parts(parts_of(names, catalog.parts, {}, finds_words=True))
    return []


def _worth_marking(settings: Settings, pipeline: Pipeline) -> list[str]:
    """Without a frozen encoder to choose by, they are any images of different classes."""
    data, training = settings.data, settings.data.catalog.of("train")
    rows = sample_of([each.picture.identity() for each in training], data.catalog.labels("train"), _CANDIDATES)
    samples = [training[row] for row in rows[:: max(len(rows) // _CANDIDATES, 1)]]
    if (encoding := pipeline.encoding) is None:
        return [data.path_of(each) for each in samples[:: max(len(samples) // N_TO_MARK, 1)][:N_TO_MARK]]
    context = Context(RunFolder(Path(), RunState({})), Trainers(settings.trainer), None, settings.seed_everything)
    tokens = encoding.of_others(context, samples).tokens_of("train", range(len(samples)))
    tokens, grid = tokens._replace(patches=tokens.patches[:, :, : tokens.cls.shape[1]]), encoding.encoder.blueprint.grid
    mask = object_of(tokens, torch.tensor([each.label for each in samples]), grid, context.seed)
    return [data.path_of(samples[row]) for row in worth_marking(tokens.patches, tokens.patches, mask, N_TO_MARK)]
