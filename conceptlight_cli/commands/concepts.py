"""The `concepts` command."""

from collections.abc import Sequence

from conceptlight_cli.options.concepts import parse_request
from conceptlight_pipelines.dotcbm.writing_concepts import write_concepts
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.qpm.writing_words import N_PARTS, write_words


def run(args: Sequence[str], signals: Signals) -> None:
    if (request := parse_request(args)).naming:
        write_words(request.out, request.llm, request.recipe.kind, request.recipe.size or N_PARTS, request.class_names)
    else:
        write_concepts(request)
