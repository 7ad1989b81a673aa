"""The options of the `concepts` command."""

from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jsonargparse import ArgumentError, ArgumentParser, Namespace

from conceptlight.concept_sets.ranking import DEFAULT_SCORER
from conceptlight.concept_sets.recipe import RecipeSettings
from conceptlight.concept_sets.settings import ModelSettings
from conceptlight.encoders.choice import TextEncoderSettings
from conceptlight.errors import InputError
from conceptlight_pipelines.config.mistakes import keys_of, refuse_what_slips_through, retold
from conceptlight_pipelines.dotcbm.writing_concepts import CaptionSettings, Request

if TYPE_CHECKING:
    from conceptlight_pipelines.dotcbm.concepts_data import TrainingData

_OF_FIT = ("--data", "--config", "-c", "--seed_everything", "--trust_config")
_OF_NAMING = ("naming", "classes", "out", "kind", "size", "llm")
_REMEDIES = {
    "llm.api_key": "Put the key in $OPENAI_API_KEY, so that it stays out of the shell's history.",
    "run_dir": "Use --out.",
}


def parse_request(args: Sequence[str]) -> Request:
    own, of_fit = _apart(args)
    parser = _make_parser()
    try:
        values = parser.parse_args(own)
    except ArgumentError as error:
        keys = dict.fromkeys(parser.get_defaults().keys(), Any) | keys_of(RecipeSettings)
        keys |= keys_of(ModelSettings, "llm.") | keys_of(CaptionSettings, "captions.")
        raise retold(error, [], own, keys, _REMEDIES, "concepts") from None
    refuse_what_slips_through(values, parser.get_defaults(), {})
    if values.naming:
        _refuse_keys_of_the_table(values, parser.get_defaults())
    if values.classes is None and not of_fit and not (values.naming and values.kind):
        raise InputError("No classes were given. Pass --classes FILE, with a name on each line, or --data.root DIR.")
    if values.out is None:
        raise InputError("Name the folder for the table: --out DIR.")
    recipe, llm = _built(RecipeSettings, values), _built(ModelSettings, values.llm)
    if recipe.relative and (llm.base_url or recipe.questions_per_request > 1):
        raise InputError("--relative needs the probabilities that a local model gives to single questions.")
    return Request(
        values.out.expanduser(),
        values.classes and values.classes.expanduser(),
        values.examples and values.examples.expanduser(),
        None if values.scorer.lower() == "none" else values.scorer,
        values.dry_run,
        recipe,
        llm,
        _built(CaptionSettings, values.captions),
        TextEncoderSettings(values.text_encoder.name),
        of_fit,
        partial(_training_data, of_fit) if of_fit else None,
        values.naming,
    )


def _refuse_keys_of_the_table(values: Namespace, defaults: Namespace) -> None:
    for key, value in values.items():
        if key.partition(".")[0] not in _OF_NAMING and value != defaults.get(key):
            raise InputError(f"--{key} is for DOT-CBM's table, and has no effect with --naming. Leave it out.")


def _training_data(of_fit: Sequence[str], classes: list[str] | None) -> "TrainingData":
    from conceptlight_cli.options.config import parse_config  # It imports Lightning, which takes seconds.
    from conceptlight_pipelines.dotcbm.concepts_data import TrainingData

    return TrainingData.read(parse_config(of_fit, "concepts")[0].settings, classes)


def _built(kind: Any, values: Namespace) -> Any:
    return kind(**{each.name: values[each.name] for each in fields(kind)})


def _apart(args: Sequence[str]) -> tuple[list[str], list[str]]:
    own, of_fit, is_of_fit = list[str](), list[str](), False
    for arg in args:
        if arg.startswith("-"):
            is_of_fit = arg.partition("=")[0].partition(".")[0] in _OF_FIT
        (of_fit if is_of_fit else own).append(arg)
    return own, of_fit


def _make_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="conceptlight concepts",
        usage="%(prog)s (--classes FILE | --data.root DIR) --out DIR [--llm.base_url URL] --llm.model NAME [...]",
        description="Have a language model write DIR/concepts.csv, the table of classes and concepts that DOT-CBM "
        "needs. Answers are kept in DIR, so the same command goes on after an interruption.",
        epilog="--data.root, the other --data.* keys, --config and --seed_everything name the data as they do for fit. "
        "Its classes are used, and its training images rank the concepts.",
        exit_on_error=False,
        allow_abbrev=False,
    )
    parser.add_argument("--classes", type=Path | None, help="A text file with a class's name on each line.")
    parser.add_argument("--out", type=Path | None, help="The folder for the table, its record and the answers.")
    parser.add_argument(
        "--naming",
        action="store_true",
        help="Write DIR/naming.yaml instead: the object (--kind) and its parts (--size), for folder_named_qpm.yaml.",
    )
    parser.add_argument("--dry_run", action="store_true", help="Count the requests, and send none.")
    parser.add_argument(
        "--examples", type=Path | None, help="A concept set, JSON or CSV, to show the model in place of our examples."
    )
    parser.add_argument(
        "--scorer",
        type=str,
        default=DEFAULT_SCORER,
        help="The open_clip or SigLIP model that compares images and concepts, or none.",
    )
    parser.add_argument(
        "--text_encoder.name",
        type=str,
        default=TextEncoderSettings.name,
        help="Finds duplicates: a Hugging Face sentence encoder, an open_clip model, or words, with no download.",
    )
    parser.add_class_arguments(RecipeSettings)
    parser.add_class_arguments(ModelSettings, "llm")
    parser.add_class_arguments(CaptionSettings, "captions")
    return parser
