"""One table, in each of the forms that people save, and the files that are refused."""

import json
import zipfile

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from conceptlight import InputError
from conceptlight.dotcbm.table_files import read_table
from conceptlight.io import limits
from conceptlight.io.table_rows import read_text
from conceptlight.io.tables import Table
from tests.support.catalogs import write_workbook

ROWS = [["1a", "chêne, 5 µm"], ["2b", "€5"], ["3", "orme"]]
RECORDS = [{"concept": concept, "name": name} for concept, name in ROWS]
CSV = 'concept,name\n1a,"chêne, 5 µm"\n2b,€5\n3,orme\n'


def read(path, content=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = Table.read(path, "the.key", {"concept": ["tag"], "name": ()})
    return [[cells[column] for column in table.columns] for _, cells in table.rows()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *[("t.csv", CSV.encode(encoding)) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")],
        *[("t.csv", CSV.replace("\n", end)) for end in ("\r\n", "\r", "\n\n", ",,\n")],
        ("t.csv", "sep=;\nNames, 2026;\n\nName;Tag\nchêne, 5 µm;1a\n€5 ; 2b\nName;Tag\norme;3".encode("cp1252")),
        ("t.tsv", "concept\tname\tnote\n1a\tchêne, 5 µm\n2b\t€5\ta, b; c\n3\torme"),
        *[(name, json.dumps(RECORDS)) for name in ("t.json", "t.jsonl")],
        ("t.json", json.dumps({"version": 1, "names": RECORDS}).encode("utf-16")),
        ("t.json", json.dumps([["concept", "name"], *ROWS])),
        ("t.json", json.dumps({"columns": ["concept", "name"], "data": ROWS})),
        ("t.json", json.dumps({key: [each[key] for each in RECORDS] for key in RECORDS[0]})),
        ("t.json", json.dumps({key: dict(enumerate(each[key] for each in RECORDS)) for key in RECORDS[0]})),
        ("t.json", "\n".join(map(json.dumps, RECORDS))),
        ("t.JSONL", "\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in RECORDS).encode("utf-8-sig")),
    ],
)
def test_each_form_reads_like_the_clean_file(tmp_path, name, content):
    assert read(tmp_path / name, content) == ROWS


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(tmp_path):
    table = [["Names"], [], [None, "concept", "name"], *([None, *row] for row in ROWS[:2]), [None, 3, "orme"]]
    assert read(write_workbook(tmp_path / "t.xlsx", notes=[["Read me"]], names=table)) == ROWS
    with pytest.raises(InputError, match="sheets 'old' and 'new'"):
        read(write_workbook(tmp_path / "t.xlsx", old=table, new=table))


def test_a_file_that_holds_nothing_has_no_rows(tmp_path):
    assert read(tmp_path / "t.csv", "") == read(tmp_path / "t.csv", "\ufeff\r\n") == []


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "t.txt"


@settings(max_examples=60)
@given(st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=8), st.sampled_from(["utf-8", "utf-16"]))
@example("Ü\n20°C", "utf-8")
def test_unicode_is_never_taken_for_another_encoding(file, text, encoding):
    file.write_bytes(text.encode(encoding))
    assert read_text(file, "the.key") == text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.csv", None, "Cannot read .*absent.csv.*the.key"),
        ("t.csv", "a,b\n1,2", "header with the columns concept, name"),
        ("t.csv", "concept,name,Name\n", "two columns named 'name'"),
        ("t.csv", "concept,name\n1a,red, blue", "line 2 has more cells"),
        ("t.csv", 'concept,name\n1a,"red\n2a,blue', "a quote is opened"),
        ("t.csv", "concept,name\n1a,берёза".encode("cp1251"), "Save it as CSV UTF-8"),
        ("t.csv", CSV.encode("utf-16-le"), "Save it as CSV UTF-8"),
        ("t.xlsx", CSV, "not a workbook"),
        ("t.ods", CSV, "Save it as .xlsx"),
        ("t.json", '[{"concept": 1', "not valid JSON"),
        ("t.jsonl", '{"concept": 1, "name": "a"}\n{"concept" 2}', "not valid JSON.*line 2"),
        ("t.json", '[{"name": "a", "concept": 1, "name": "a"}]', "'name' twice"),
        pytest.param("t.json", "[" * 100_000, "50 levels", id="deeper than Python goes"),
        pytest.param("t.json", "[" * 60 + "]" * 60, "50 levels", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, content)


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(2 * limits.SMALL)
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/worksheets/sheet1.xml", bytes(limits.SMALL + 1))
    for name in ("t.csv", "t.xlsx"):
        with pytest.raises(InputError, match=r"limit .* is 50 MB"):
            read(tmp_path / name)


def test_a_row_of_units_does_not_name_the_concepts(tmp_path):
    (path := tmp_path / "concepts.csv").write_text("class,lobed,red\n-,yes/no,share\noak,1,0.5\nelm,0,0\n")
    with pytest.raises(InputError, match="line 2 is a second header"):
        read_table(path, ["oak", "elm"])


def test_an_endless_row_is_refused(tmp_path):
    (path := tmp_path / "concepts.csv").write_text("class,a\noak" + ",1" * (limits.MOST_ROW_CHARACTERS // 2))
    with pytest.raises(InputError, match="a row of over 10,000,000 characters"):
        read_table(path, ["oak"])
