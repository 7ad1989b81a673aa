"""A table of classes and concepts is read as it was written, whatever their names are."""

import csv
import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from conceptlight.concept_sets import write_table
from conceptlight.dotcbm.table_files import loosely, read_table
from tests.support.awkward_names import names


@st.composite
def tables(draw):
    classes, concepts = (
        draw(st.lists(names.filter(loosely), min_size=least, max_size=4, unique_by=loosely)) for least in (2, 1)
    )
    return classes, concepts, draw(arrays(bool, (len(classes), len(concepts))))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


def assert_reads_as(path, classes, concepts, values):
    table = read_table(path, classes)
    assert (table.classes, table.concepts, table.values.tolist()) == (classes, concepts, values.tolist())


@settings(max_examples=100)
@given(tables())
@example((["'=x", "=x"], ["''-1"], np.array([[True], [False]])))
@example((["a;1;0", "b"], ["c;1;0"], np.array([[True], [False]])))
def test_our_own_table_round_trips(folder, table):
    write_table(folder / "ours.csv", *table)
    assert_reads_as(folder / "ours.csv", *table)


@settings(max_examples=100)
@given(tables(), st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_our_table_survives_a_spreadsheet(folder, table, delimiter, encoding):
    write_table(path := folder / "saved.csv", *table)
    rows = list(csv.reader(path.read_text("utf-8-sig").splitlines()))
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    assert_reads_as(path, *table)


@given(tables())
def test_lists_in_json_round_trip(folder, table):
    classes, concepts, values = table
    values[0] = True  # It fixes the order, and the format has no place for a concept that no class has.
    lists = {name: [concepts[j] for j in np.flatnonzero(row)] for name, row in zip(classes, values, strict=True)}
    (folder / "lists.json").write_text(json.dumps(lists))
    assert_reads_as(folder / "lists.json", classes, concepts, values)
