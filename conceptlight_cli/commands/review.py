"""The `review` command: the images to look at, by name and worst first."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from conceptlight.errors import require_at_least
from conceptlight.io.text import printable
from conceptlight.review.rows import KINDS, Row
from conceptlight_cli.options.finished_run import run_parser
from conceptlight_pipelines.launch import console
from conceptlight_pipelines.launch.signals import Signals
from conceptlight_pipelines.runs.opened_run import OpenedRun

log = logging.getLogger("conceptlight")

_USUAL_ROWS = 10


def run(args: Sequence[str], signals: Signals) -> None:
    description = "List training images with suspect labels, unfamiliar ones and copies, and the test images' mistakes."
    parser = run_parser("review", description, "[--json] [--rows N] [--training_only] [--data.root DIR]")
    parser.add_argument("--json", action="store_true", help="One JSON object, with a list of rows for each kind.")
    parser.add_argument(
        "--rows", type=int, metavar="N", help=f"Of each kind. By default {_USUAL_ROWS}, or in JSON all."
    )
    parser.add_argument("--training_only", action="store_true", help="Show no test image, so that none guides you.")
    chosen, options = parser.parse_known_args(args)
    require_at_least(1, {"--rows": chosen.rows})
    opened = OpenedRun(chosen.run_dir.expanduser(), options, chosen.trust_config)

    from conceptlight_pipelines.reviewing import Reviewer  # Lightning takes seconds, which --help should not pay.

    with console.silently() if chosen.json else nullcontext():
        review = (reviewer := Reviewer.of(opened)).review()
    if review.n_unreviewed:
        log.warning("%s training images lie beyond the limit, and were not reviewed.", f"{review.n_unreviewed:,}")
    kinds = [kind for kind in KINDS if not (chosen.training_only and kind == "mistakes")]
    if "mistakes" in kinds and review.mistakes:
        opened.note_that_test_images_were_seen()
    if chosen.json:
        names = reviewer.model.class_names
        print(json.dumps({kind: [row.to_dict(names) for row in review.of(kind)[: chosen.rows]] for kind in kinds}))
        return
    for kind in kinds:
        lines = _lines(kind, review.of(kind), chosen.rows or _USUAL_ROWS, reviewer.model.display_names)
        print(*map(printable, lines), "", sep="\n")
    print(f"To see and correct them: conceptlight inspect --run_dir {printable(str(chosen.run_dir))}")


def _lines(kind: str, rows: Sequence[Row], most: int, names: Sequence[str]) -> Iterator[str]:
    yield f"{KINDS[kind].title}: {len(rows) or 'none'}. {KINDS[kind].about * bool(rows)}".rstrip()
    for row in rows[:most]:
        yield f"  {row.name} (labelled {names[row.label]})"
        yield f"    {'Taken for ' * (kind == 'mistakes')}{row.reason}"
    if len(rows) > most:
        yield f"  and {len(rows) - most:,} more: pass --rows {len(rows)}"
