import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules.custom.label_table import open_label_table, read_label_table
from tests.support.awkward_names import names


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@settings(max_examples=100)
@given(
    labels=st.dictionaries(names.filter(lambda name: not set(name) & set("/\\")), names, min_size=1, max_size=5),
    columns=st.permutations(["path", "label", "split", "notes"]),
    notes=names,
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_table_is_read_as_it_was_written(folder, labels, columns, notes, delimiter, quoting, encoding):
    rows = [
        {"path": f"{stem}.png", "label": label, "split": ("train", "test")[number % 2], "notes": notes}
        for number, (stem, label) in enumerate(labels.items())
    ]
    with (folder / "labels.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, columns, delimiter=delimiter, quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)
    catalog = read_label_table(open_label_table(folder / "labels.csv", "data.labels"), folder, None, {})
    assert catalog.class_names == sorted(set(labels.values()))
    found = {each.picture.path: (catalog.class_names[each.label], each.split == "train") for each in catalog.samples}
    assert found == {folder / row["path"]: (row["label"], row["split"] == "train") for row in rows}
