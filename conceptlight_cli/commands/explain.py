"""The `explain` command: for each image a picture and a JSON file, and the gist on the terminal."""

import json
import logging
import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conceptlight.errors import some_of
from conceptlight.io.own_files import OwnFiles
from conceptlight.io.private_paths import shortened
from conceptlight.io.text import file_stem, printable
from conceptlight.runs.run_state import config_of
from conceptlight_cli.options import stored_model as model_options
from conceptlight_pipelines.launch.signals import Signals

if TYPE_CHECKING:
    from conceptlight import Explanation

log = logging.getLogger("conceptlight")

_MOST_CONCEPTS, _MOST_DIFFERENCES = 5, 3


def run(args: Sequence[str], signals: Signals) -> int:
    description = "Show why each image gets its label, and why not the runner-up."
    parser = model_options.answering_parser("explain", description, '[--out DIR] [--set "CONCEPT=0"] [--json]')
    parser.add_argument("--out", type=Path, default=Path("explanations"), metavar="DIR", help="Default explanations.")
    parser.add_argument("--versus", metavar="CLASS", help="The class to compare with, in place of the runner-up.")
    parser.add_argument("--json", action="store_true", help="Print the explanations as JSON Lines.")
    options = parser.parse_intermixed_args(args)
    corrections, model = model_options.corrections(options), model_options.load(options)

    from conceptlight.io.files import write_json
    from conceptlight.io.images import UnreadableImageError
    from conceptlight.runs.data_folders import refuse_inside_data
    from conceptlight.serving.model_folder import fetch_model, run_around

    folder = options.out.expanduser()
    refuse_inside_data(
        config_of(run_around(fetch_model(options.run_dir.expanduser()))), [folder], str(folder), "an --out"
    )
    # Listings pass over recorded pictures, so the next `explain` of a folder does not explain these.
    own = OwnFiles(folder, "explanation", ["*.png"], "or pass another --out")
    keys = ("alpha", "score", "class_conditional", "clustered", "versus", "unfamiliar_rate")
    chosen = {key: vars(options)[key] for key in keys}
    status, paths = 0, model_options.image_files(options.paths)
    with own.guarding(), model_options.telling_of_too_few_images():
        for path, short_path in zip(paths, shortened([*map(Path, paths)]), strict=True):
            try:
                explanation = model.explain(path, corrections=corrections, **chosen)
            except UnreadableImageError as error:
                status, row = model_options.SOME_IMAGES_FAILED, {"path": path, "error": error.reason}
                print(json.dumps(row) if options.json else printable(f"{path}: error: {error.reason}"))
                continue
            explanation.save(picture := _free_name(folder, path))
            content = {"path": path, "picture": str(picture), **explanation.to_dict()}
            write_json(picture.with_suffix(".json"), _to_send_on(content, short_path))
            lines = [json.dumps(content)] if options.json else map(printable, _gist(path, explanation, picture))
            print(*lines, sep="\n", flush=True)
    return status


def _free_name(folder: Path, image: str) -> Path:
    """Nothing is replaced: images of two folders may share a name, and `folder` may hold the images themselves."""
    stem = file_stem(Path(image).stem)
    names = (folder / f"{stem}{f'-{number}' if number > 1 else ''}.png" for number in count(1))
    return next(name for name in names if not any(map(os.path.lexists, (name, name.with_suffix(".json")))))


def _to_send_on(content: dict[str, Any], image: Path) -> dict[str, Any]:
    """With no path of this machine. What is printed keeps them, for the program that reads it."""

    def short(path: str, least: int = 1) -> str:
        return str(shortened([Path(path)], least)[0])

    concepts = [
        concept
        | {
            key: [each | {"file": short(each["file"], least=2)} for each in concept[key]]
            for key in ("examples", "counterexamples")
        }
        for concept in content["concepts"]
    ]
    return content | {"path": str(image), "picture": short(content["picture"]), "concepts": concepts}


def _gist(path: str, explanation: "Explanation", picture: Path) -> list[str]:
    shown, lead = explanation.display_names, explanation.logit - explanation.runner_up_logit
    terms = [f"{each.statement} {each.share:+.2f}" for each in explanation.concepts[:_MOST_CONCEPTS]]
    gaps = [f"{each.statement} {each.lead:+.2f}" for each in explanation.differences[:_MOST_DIFFERENCES]]
    before, unplaced = explanation.label_before, dict[str, list[str]]()
    for each in explanation.concepts:
        if each.is_own and each.place and not each.place.is_known:
            unplaced.setdefault(each.place.remedy, []).append(each.name)
    return [
        f"{path}: {explanation.sentence}",
        *([f"  {model_options.UNFAMILIAR}"] if explanation.unfamiliar else []),
        *([] if before is None else [f"  without the corrections: {shown[before]}"]),
        f"  prediction set: {', '.join(shown[name] for name in explanation.prediction_set)}",
        *(f"  {line}" for line in (explanation.hierarchy.lines() if explanation.hierarchy else ())),
        f"  logit {explanation.logit:.2f}: {'; '.join(terms)}",
        f"  {lead:.2f} ahead of {shown[explanation.runner_up]}: {'; '.join(gaps)}",
        *(f"  place unknown, so no heatmap: {some_of(names, 3)}. {remedy}" for remedy, names in unplaced.items()),
        *([f"  not checked for being unfamiliar. {why}"] if (why := explanation.unfamiliar_reason) else []),
        f"  picture: {picture}",
    ]
