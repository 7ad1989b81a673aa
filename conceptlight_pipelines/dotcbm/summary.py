"""What is printed at the end of a DOT-CBM's run."""

import textwrap
from collections.abc import Mapping

from conceptlight.dotcbm.report import tables, verdict
from conceptlight.io.text_table import text_table
from conceptlight_pipelines.reporting.summary import of_models


def of_dotcbm(metrics: Mapping[str, float], alpha: float, labelled_by: str | None) -> str:
    said = (f"{each.lead} {each.detail}" for each in verdict.statements(metrics, labelled_by))
    lines = [
        of_models(metrics, alpha),
        *(textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False) for text in said),
    ]
    if (table := tables.localization(metrics)).rows:
        kinds = [column.title.partition(", ")[::2] for column in table.columns]
        rows = [["", *(kind if name == "Pointing" else "" for name, kind in kinds)], ["", *(name for name, _ in kinds)]]
        rows += [[name, *(cell.text for cell in cells)] for name, cells in table.rows]
        lines += ["", f"{table.title}, beside a baseline that ignores the concept:", text_table(rows)]
    return "\n".join(lines)
