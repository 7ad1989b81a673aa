"""From a file that a user saved to rows of text: CSV, TSV, a workbook, JSON, JSON Lines or CVAT's XML."""

import csv
import json
import math
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import charset_normalizer

from conceptlight.errors import InputError, first_line
from conceptlight.io.limits import LARGE, MOST_NESTING, MOST_PARSED_BYTES, MOST_ROW_CHARACTERS, SMALL, require_size

Row = tuple[int, list[str]]
"""The number of a line, and its cells."""

Fit = Callable[[list[Row]], tuple[float, ...]]
"""How well some first rows show the table that is wanted. The first number is 0 if they do not show it at all."""

SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".xml")
FIRST_ROWS = 200

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BLANKS = "\u200b\ufeff"
_NOT_BLANK = re.compile(r"\S")


@dataclass(frozen=True)
class Rows:
    """The rows that hold something, with no space around their cells. They can be gone through more than once."""

    path: Path
    separator: str
    """Empty if the file is not CSV or TSV."""
    _lines: Callable[[], Iterable[Row]]

    def __iter__(self) -> Iterator[Row]:
        for line, cells in self._lines():
            if any(cells := [cell.strip().strip(_BLANKS) for cell in cells]):
                yield line, cells

    def first(self) -> list[Row]:
        """As far as they can be read, since they may be split at the wrong separator."""
        rows = list[Row]()
        with suppress(InputError):
            rows.extend(islice(self, FIRST_ROWS))
        return rows


def read_rows(
    path: Path, key: str, fit: Fit, *, most_bytes: int = SMALL, separators: str = ",;\t", prose: bool = False
) -> Rows:
    """The file that the setting `key` names, under the separator or on the sheet with the best `fit`.

    Args:
        prose: The cells are sentences. In TSV a quote is then a letter like any other, and in CSV it must be in place.
    """
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a kind of workbook that is not read. Save it as .xlsx or as CSV.")
    if suffix in (".xlsx", ".xlsm"):
        sheets = {name: Rows(path, "", rows.__iter__) for name, rows in _sheets(path, key, most_bytes).items()}
        if len(found := [name for name, rows in sheets.items() if fit(rows.first())[0]]) > 1:
            raise InputError(f"{path} has such a table on the sheets {found[0]!r} and {found[1]!r}. Keep one sheet.")
        return sheets[found[0]] if found else next(iter(sheets.values()), Rows(path, "", list))
    if suffix in (".json", ".jsonl", ".ndjson"):
        return Rows(path, "", _json_rows(path, read_json(path, key, most_bytes)).__iter__)
    if suffix == ".xml":
        return Rows(path, "", _cvat_rows(path, read_text(path, key, min(most_bytes, MOST_PARSED_BYTES))).__iter__)
    text = read_text(path, key, most_bytes)
    if re.search(rf"(?m)^[^\r\n]{{{MOST_ROW_CHARACTERS + 1}}}", text):
        raise InputError(
            f"{path} has a row of over {MOST_ROW_CHARACTERS:,} characters, which is the limit. Shorten it."
        )
    readings = (Rows(path, each, partial(_text_rows, path, text, each, prose)) for each in separators)
    return max(readings, key=lambda rows: fit(rows.first()))


def read_text(path: Path, key: str, most_bytes: int = SMALL) -> str:
    try:
        require_size(path, path.stat().st_size, most_bytes)
        # With no threshold, since a short UTF-8 file may look less orderly than its bytes do as Windows-1252.
        matches = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf)
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). Check {key}.") from error
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Keep only the rows and columns that are needed.") from None
    match = min(matches, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    # No Western word has four accented letters in a row: those are the bytes of another script.
    if not match or "\0" in str(match) or (match.encoding == "cp1252" and re.search(r"[^\0-\x7f]{4}", str(match))):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.")
    return str(match)


def read_json(path: Path, key: str, most_bytes: int = SMALL) -> Any:
    """JSON Lines give a list. A key that stands twice in an object is refused, since one value would be lost."""

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(content := dict(pairs)) < len(pairs):
            twice = next(name for name, value in pairs if content.pop(name, content) is content)
            raise InputError(f"{path} lists {twice!r} twice. Keep one.")
        return content

    text = read_text(path, key, min(most_bytes, MOST_PARSED_BYTES))
    decoder, values, end = json.JSONDecoder(object_pairs_hook=once_each), [], 0
    try:
        while start := _NOT_BLANK.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except RecursionError:
        raise _too_deep(path) from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({first_line(error)}). Mend it.") from error
    is_whole = len(values) == 1 and (path.suffix.lower() == ".json" or isinstance(values[0], list))
    return values[0] if is_whole else values


def _too_deep(path: Path) -> InputError:
    return InputError(f"{path} is nested more than {MOST_NESTING} levels deep, which is the limit. Save it as a table.")


def _text_rows(path: Path, text: str, separator: str, prose: bool) -> Iterator[Row]:
    lines = map(re.Match.group, re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))  # StringIO would copy it fourfold.
    are_plain = prose and separator == "\t"
    quoting = csv.QUOTE_NONE if are_plain else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=prose, quoting=quoting)  # type: ignore[arg-type]
    try:
        for cells in reader:
            yield reader.line_num, list(map(unquoted, cells)) if are_plain else cells
    except csv.Error as error:
        raise InputError(f"{path}, by line {reader.line_num}: a quote is out of place ({error}). Mend it.") from error


def unquoted(cell: str) -> str:
    """Without the quotes that a spreadsheet puts around a whole cell."""
    return cell[1:-1].replace('""', '"') if cell[:1] == '"' and re.fullmatch(r'"(?:[^"]|"")*"', cell) else cell


def _sheets(path: Path, key: str, most_bytes: int) -> dict[str, list[Row]]:
    import openpyxl  # Here, since it is slow to import and few tables need it.

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # They are about styles.
            size = sum(part.file_size for part in zipfile.ZipFile(file).infolist() if part.filename.endswith(".xml"))
            require_size(path, size, min(most_bytes, MOST_PARSED_BYTES), " unpacked")
            sheets = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs state wrong ones.
                rows = enumerate(sheet.iter_rows(values_only=True), 1)
                sheets[sheet.title] = [
                    (line, list(map(_text, row))) for line, row in rows if row.count(None) < len(row)
                ]
            return sheets
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror or first_line(error)}). Check {key}.") from error
    except Exception as error:  # openpyxl has no error of its own for a damaged file.
        raise InputError(f"{path} is not a workbook that can be read ({first_line(error)}). Save it again.") from error


def _cvat_rows(path: Path, text: str) -> list[Row]:
    """Of "CVAT for images", whose tags are the labels."""
    try:
        images = ElementTree.fromstring(text).findall("image")
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML ({error}). Export it again.") from error
    labels = ("|".join(dict.fromkeys(tag.get("label", "") for tag in each.findall("tag"))) for each in images)
    rows = ([each.get("name", ""), label, each.get("subset", "")] for each, label in zip(images, labels, strict=True))
    return list(enumerate([["image", "label", "subset"], *rows]))


def _json_rows(path: Path, content: Any) -> list[Row]:
    """Objects become rows under a header, which counts as line 0."""
    if isinstance(content, dict):
        if {"images", "annotations", "categories"} <= content.keys():
            raise InputError(
                f"{path} is in COCO's format, which is not read. Write a table with each image's file name and class."
            )
        content = _records(content)
    if not isinstance(content, list) or not all(isinstance(each, dict) for each in content):
        rows = (each if isinstance(each, list) else [each] for each in (content if isinstance(content, list) else []))
        return [(line, [_joined(path, cell) for cell in row]) for line, row in enumerate(rows, 1)]
    records = []
    for each in content:
        texts = defaultdict(list)
        for name, text in _leaves(path, each):
            texts[name].append(text)
        records.append({name: "|".join(dict.fromkeys(own)) for name, own in texts.items()})
    header = list(dict.fromkeys(name for record in records for name in record))
    require_size(path, 8 * len(header) * len(records), LARGE, " as a table")
    return list(enumerate([header, *([record.get(name, "") for name in header] for record in records)]))


def _records(content: dict[str, Any]) -> list[Any]:
    """Of the ways to put a table in one object."""
    values = list(content.values())
    lists = [each for each in values if isinstance(each, list) and each and isinstance(each[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if isinstance(content.get("columns"), list) and isinstance(content.get("data"), list):
        return [content["columns"], *content["data"]]
    if all(isinstance(each, list | dict) and len(each) == len(values[0]) > len(values) for each in values) and values:
        columns = (each.values() if isinstance(each, dict) else each for each in values)
        return [dict(zip(content, row, strict=True)) for row in zip(*columns, strict=True)]
    return [{"key": name, **(each if isinstance(each, dict) else {"value": each})} for name, each in content.items()]


def _leaves(path: Path, value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each text under its keys, joined by dots."""
    if depth > MOST_NESTING:
        raise _too_deep(path)
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(path, each, f"{name}.{key}" if name else key, depth + 1)
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(path, each, name, depth + 1)
    else:
        yield name, _text(value)


def _joined(path: Path, value: Any) -> str:
    return "|".join(text for _, text in _leaves(path, value))


def _text(value: Any) -> str:
    return "" if value is None else str(value)
