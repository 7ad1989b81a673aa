"""Label tables as people save them, each against the same images in folders."""

import csv
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptlight import InputError
from datamodules import ImageFolderDataModule
from tests.support.awkward_names import names
from tests.support.catalogs import ROWS, SPLITS, contents, table
from tests.support.helpers import write_class_folders


@pytest.fixture
def images(tmp_path):
    for split in ("train", "val", "test"):
        write_class_folders(tmp_path / split, ["a, b", "café", "z"], 3)
    return tmp_path


class TestLabelTable:
    @pytest.mark.parametrize(
        "content",
        [
            table().encode(),
            table(delimiter=";", end="\r\n").encode("utf-8-sig"),
            table(delimiter="\t").encode("utf-16"),
            ("sep=;\nMy images, 2026;;\n;;\n" + table(delimiter=";", end="\n;;\n\n")).encode(),
            table([(*row, "Base") for row in ROWS], "path,label,partition,set").encode(),
            table().replace("/", "\\").encode(),
            unicodedata.normalize("NFD", table()).encode(),
            table(
                [(f" {s.upper()} ", "", f"./{p}", f"{c} ") for p, c, s in ROWS[::-1]], "Split,,File_Name,Class"
            ).encode(),
            (table(ROWS[:9]) + "\n" + table(ROWS[9:])).encode(),
        ],
    )
    def test_it_reads_like_the_folders(self, images, content):
        names, expected = contents(images)
        (images / "labels.csv").write_bytes(content)
        assert contents(images)[0] == names
        assert contents(images) == contents(images / "labels.csv") == contents(None, labels=images / "labels.csv")
        as_held_out = {"calibration": "test"}
        found, expected = (
            sorted((as_held_out.get(s, s), *rest) for s, *rest in each) for each in (contents(images)[1], expected)
        )
        assert found == expected

    def test_with_no_split_column_the_paths_folders_are_the_splits(self, images):
        (images / "labels.csv").write_text(table())
        expected = contents(images)
        (images / "labels.csv").write_text(table([row[:2] for row in ROWS], "path,label"))
        assert contents(images) == expected

    def test_the_order_of_the_rows_does_not_change_the_random_splits(self, images):
        results = []
        for rows in (ROWS, ROWS[::-1]):
            (images / "mine.csv").write_text(table([(*row[:2], "train") for row in rows]))
            results.append(contents(images, labels=images / "mine.csv"))
        assert results[0] == results[1]
        assert [sum(sample[0] == split for sample in results[0][1]) for split in SPLITS] == [18, 0, 3, 6]

    @pytest.mark.parametrize(
        ("content", "message"),
        [
            (table([*ROWS, ("x.png", "", "train")]), "line 29: label is empty"),
            (table([*ROWS, ("x.png", "z", "later")]), "line 29.*split.*'later'"),
            (table([*ROWS, ROWS[0]]), "lines 2 and 29.*twice"),
            (table() + "\nx.png,a, b,train", "line 29 .*more cells"),
            (table(header="path,label,label"), "two columns named 'label'"),
            ('path,label,notes\n1.png,a,"blurry\n2.png,a,\n3.png,b,', "a quote is opened"),
            (table([]), "lists no image"),
            (table(ROWS[18:]), "no training image"),
        ],
    )
    def test_a_mistake_is_named(self, images, content, message):
        (images / "labels.csv").write_text(content)
        with pytest.raises(InputError, match=message):
            contents(images)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@settings(max_examples=60)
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
    for row in rows:
        (folder / row["path"]).touch()
    catalog = ImageFolderDataModule(root=folder).listing.catalog
    assert catalog.class_names == sorted(set(labels.values()))
    found = {each.picture.path: (catalog.class_names[each.label], each.split != "held_out") for each in catalog.samples}
    assert found == {folder / row["path"]: (row["label"], row["split"] == "train") for row in rows}
