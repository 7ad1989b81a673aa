"""The `predict` command: a label and a prediction set for each file, as they come."""

import csv
import json
import logging
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from wcwidth import ljust, wcswidth

from conceptlight.io.text import no_formula, printable
from conceptlight_cli.options import stored_model as model_options
from conceptlight_pipelines.launch.signals import Signals

if TYPE_CHECKING:
    from PIL import Image

    from conceptlight import Prediction
    from conceptlight.io.pixel_ranges import PixelRanges

log = logging.getLogger("conceptlight")

Row = dict[str, Any]

_WIDEST_COLUMN = 60


def run(args: Sequence[str], signals: Signals) -> int:
    description = "Give each image a label, and a set of classes that holds the true one with probability 1 - alpha."
    parser = model_options.answering_parser("predict", description, "[--alpha A] [--json | --csv]")
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="JSON Lines, with probabilities, p-values and concepts.")
    forms.add_argument(
        "--csv", action="store_true", help="CSV: path, label, prediction_set, set_size, error, unfamiliar."
    )
    parser.add_argument("--allow_empty", action="store_true", help="Do not add the label to an empty set.")
    parser.add_argument("--batch_size", type=int, default=16)
    options = parser.parse_intermixed_args(args)
    corrections, model = model_options.corrections(options), model_options.load(options)
    paths = model_options.image_files(options.paths)

    from conceptlight.progress import progress_bar

    keys = ("alpha", "score", "class_conditional", "clustered", "allow_empty", "unfamiliar_rate", "batch_size")
    chosen = {key: vars(options)[key] for key in keys}
    with model_options.telling_of_too_few_images():
        rows = _rows(paths, model.pixel_ranges, lambda images: model.stream(images, corrections=corrections, **chosen))
    write = _as_json if options.json else _as_csv() if options.csv else _as_table(paths, model.display_names)
    n_failed, why_unchecked = 0, None
    for row in progress_bar("images", rows, total=len(paths), show=not sys.stdout.isatty(), unit="image"):
        n_failed += "error" in row
        why_unchecked = why_unchecked or row.get("unfamiliar_reason")
        write(row)
    sys.stdout.flush()
    if why_unchecked:
        log.warning("No image was checked for being unfamiliar. %s", why_unchecked)
    if n_failed:
        log.warning("%d of %d images could not be read. Their rows say why.", n_failed, len(paths))
    return model_options.SOME_IMAGES_FAILED if n_failed else 0


def _rows(
    paths: Sequence[str], ranges: "PixelRanges", stream: Callable[[Iterator["Image.Image"]], Iterator["Prediction"]]
) -> Iterator[Row]:
    """In the order of `paths`, with an unreadable file's row in its place."""
    from conceptlight.io.images import UnreadableImageError, open_image

    waiting = deque[Row]()

    def readable() -> Iterator["Image.Image"]:
        for path in paths:
            waiting.append(row := {"path": path})
            try:
                yield open_image(path, ranges=ranges)
            except UnreadableImageError as error:
                row["error"] = error.reason

    def rows(answers: Iterator["Prediction"]) -> Iterator[Row]:
        for answer in answers:
            while "error" in waiting[0]:
                yield waiting.popleft()
            yield waiting.popleft() | asdict(answer)
        yield from waiting

    return rows(stream(readable()))


def _as_json(row: Row) -> None:
    print(json.dumps(row))


def _as_csv() -> Callable[[Row], object]:
    """A set is a JSON list, since a name may hold any separator."""
    columns = ["path", "label", "prediction_set", "set_size", "error", "unfamiliar"]
    writer = csv.DictWriter(sys.stdout, columns, lineterminator="\n")
    writer.writeheader()

    def write(row: Row) -> None:
        cells: Row = {key: no_formula(printable(row[key])) for key in ("path", "label", "error") if key in row}
        if (members := row.get("prediction_set")) is not None:
            cells |= {"prediction_set": json.dumps(members, ensure_ascii=False), "set_size": len(members)}
        if (unfamiliar := row.get("unfamiliar")) is not None:
            cells["unfamiliar"] = json.dumps(unfamiliar)
        writer.writerow(cells)

    return write


def _as_table(paths: Sequence[str], shown: Mapping[str, str]) -> Callable[[Row], object]:
    """Each row is printed as it comes, so the columns' widths are fixed before the first."""
    first, second = (
        min(max(5, *(wcswidth(printable(text)) for text in each)), _WIDEST_COLUMN) for each in (paths, shown.values())
    )

    def line(path: str, label: str, rest: str) -> None:
        print(f"{ljust(printable(path), first)}  {ljust(printable(label), second)}  {printable(rest)}".rstrip())

    def write(row: Row) -> None:
        if "error" in row:
            line(row["path"], "", f"error: {row['error']}")
        else:
            doubt = f"  ({model_options.UNFAMILIAR})" * bool(row["unfamiliar"])
            members = ", ".join(shown[name] for name in row["prediction_set"])
            line(row["path"], shown[row["label"]], (members or "(empty)") + doubt)

    line("path", "label", "prediction set")
    return write
