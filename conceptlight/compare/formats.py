"""A comparison as text, Markdown, LaTeX or CSV. Names and settings are users' text, and stay text in each."""

import csv
import io
import re
import shutil
import textwrap
from collections.abc import Callable, Iterator, Sequence

from tabulate import tabulate
from wcwidth import wcswidth

from conceptlight.compare.comparison import Comparison
from conceptlight.compare.tables import Table, document
from conceptlight.errors import InputError, did_you_mean, some_of
from conceptlight.io.text import no_formula, printable
from conceptlight.io.text_table import text_table

USUAL_METRICS = (
    *("accuracy", "concepts_per_feature", "concept_accuracy", "thr_fuzziness", "aps_fuzziness", "nll"),
    *("gt_concept_similarity", "dino_concept_similarity"),
)

_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|$&#~@]|:(?=\S)")
_LATEX_SIGNS = str.maketrans(
    {
        **{sign: "\\" + sign for sign in "&%$#_{}"},
        **{sign: "{" + sign + "}" for sign in "[]*"},  # After a row's end, they would be its options.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
    }
)


def render(comparison: Comparison, form: str, metrics: Sequence[str] | None = None) -> str:
    known = comparison.metrics
    if metrics is None:
        return FORMATS[form](comparison, known if form == "csv" else USUAL_METRICS)
    wanted = list(dict.fromkeys(name for each in metrics for name in each.split(",") if name))
    if wanted == ["all"]:
        return FORMATS[form](comparison, known)
    for name in wanted or [""]:
        if name not in known:
            hint = did_you_mean(name, known) or f" They have {some_of(known, 30)}."
            raise InputError(f"--metrics: none of these runs has {name!r}.{hint}")
    return FORMATS[form](comparison, wanted)


def as_text(comparison: Comparison, metrics: Sequence[str]) -> str:
    content, width = document(comparison, metrics), max(shutil.get_terminal_size((100, 0)).columns, 80)

    def paragraph(text: str) -> str:
        return textwrap.fill(printable(text), width, break_long_words=False, break_on_hyphens=False)

    blocks = [
        f"{paragraph(table.title)}\n{paragraph(table.subtitle)}\n\n" + "\n\n".join(_text_blocks(table, width))
        for table in content.tables
    ]
    return "\n\n".join([*blocks, "\n".join(map(paragraph, content.footnotes))]) + "\n"


def as_markdown(comparison: Comparison, metrics: Sequence[str]) -> str:
    content, blocks = document(comparison, metrics), []
    for table in content.tables:
        rows = [[re.sub("^  ", "&emsp;", _markdown(cell)) for cell in row] for row in (table.header, *table.rows)]
        text = tabulate(rows, "firstrow", "pipe", stralign="right", colalign=["left"], disable_numparse=True)
        blocks += [f"### {_markdown(table.title)}", _markdown(table.subtitle), text]
    return "\n\n".join([*blocks, *map(_markdown, content.footnotes)]) + "\n"


def as_latex(comparison: Comparison, metrics: Sequence[str]) -> str:
    """tabulate's booktabs format would leave `[`, `*` and `|` unescaped, and escape our own commands."""

    def line(cells: Sequence[str]) -> str:
        name, *numbers = map(_latex, cells)
        signed = [re.sub(r"^-(?=\d)", "$-$", number) for number in numbers]
        return " & ".join([re.sub("^  ", r"\\quad ", name), *signed]) + r" \\"

    content, blocks = document(comparison, metrics), [r"% Needs \usepackage{booktabs,graphicx}."]
    for table in content.tables:
        # Not floats, of which LaTeX holds too few for a large grid.
        lines = [
            r"\begin{center}\small",
            rf"\textbf{{{_latex(table.title)}}}\par\nopagebreak",
            rf"{_latex(table.subtitle)}\par\nopagebreak\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            *[r"\toprule", line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule"],
            r"\end{tabular}}",
            r"\end{center}",
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join([*blocks, *(rf"{{\small\noindent {_latex(note)}\par}}" for note in content.footnotes)]) + "\n"


def as_csv(comparison: Comparison, metrics: Sequence[str]) -> str:
    """A row for each group, model and metric, with the numbers unrounded."""
    keys = sorted({key for group in comparison.groups for key in group.label})
    names = "model command metric n mean std baseline difference difference_std relative_change runs"
    rows: list[list[object]] = [["group", *keys, *names.split()]]
    for number, group in enumerate(comparison.groups, start=1):
        settings, runs = [group.label.get(key) for key in keys], "; ".join(run.name for run in group.runs)
        for row in group.rows:
            for metric in filter(row.scores.__contains__, metrics):
                score = row.scores[metric]
                value, difference = score.value, score.difference
                change = [group.baseline, difference.mean, difference.std] if difference else [None] * 3
                numbers = [value.n, value.mean, value.std, *change, score.relative_change]
                rows.append([number, *settings, row.model, row.command, metric, *numbers, runs])
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        [no_formula(printable(cell)) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


FORMATS: dict[str, Callable[[Comparison, Sequence[str]], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "csv": as_csv,
    "latex": as_latex,
}
SUFFIXES = {".txt": "text", ".md": "markdown", ".csv": "csv", ".tex": "latex"}


def _text_blocks(table: Table, width: int) -> Iterator[str]:
    """Columns that do not fit beside the others go under them, with the rows' names again."""
    start, n_columns = table.n_names, len(table.header)

    def block(stop: int) -> str:
        return text_table([[*row[: table.n_names], *row[start:stop]] for row in (table.header, *table.rows)], gap=2)

    for column in range(start + 1, n_columns):
        if max(map(wcswidth, block(column + 1).splitlines())) > width:
            yield block(column)
            start = column
    yield block(n_columns)


def _markdown(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX_SIGNS))
