"""Label tables as people have them are read right, or stop with the cause."""

import json
import re

import numpy as np
import pytest
import yaml

from conceptlight import InputError
from conceptlight.io import limits
from datamodules import Columns, ImageFolderDataModule
from tests.support.datasets import ITEMS, in_two, of, put, put_with_masks, read, touch, unsplit, write

CLASSES = ("ash", "fir", "yew")


def hot(item, kind=int):
    return [kind(item.label == name) for name in CLASSES]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    put(root := tmp_path_factory.mktemp("flat"), "photos/{name}.png")
    return root


@pytest.fixture
def table(images):
    """Reads the images by a table that has to be found."""

    def read_with(header, row, **settings):
        write(images / "survey.csv", header, row)
        return read(images, **settings)[0]

    return read_with


@pytest.mark.parametrize(
    "cell",
    [
        *["photos/{}.png", "{}.png", "{}", "photos/{}", "{}.PNG", "{}.jpg", r"C:\Users\me\photos\{}.png"],
        *["../input/trees/photos/{}.png", "/data/upload/3/1a2b3c4d-{}.png", "/data/local-files/?d=mine%2F{}.png"],
        "http://localhost/bucket/{}.png?token=a/b",
    ],
)
def test_the_path_column_is_the_one_that_names_the_files(table, cell):
    assert table("nr,Baumart,Aufnahme", lambda i: [i.number, i.label, cell.format(i.name)]) == unsplit()


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (None, lambda i: [i.file, i.label]),
        ("img01,class01", lambda i: [i.name, i.label]),
        ("image,category,disease", lambda i: [i.name, "leaf", i.label]),
        (",tree", lambda i: [i.name, i.label]),
        ("class id,filepaths,labels", lambda i: [CLASSES.index(i.label), i.file, i.label]),
        ("file,code,tree", lambda i: [i.file, CLASSES.index(i.label), i.label]),
        ("id,target,site,tree", lambda i: [i.name, CLASSES.index(i.label), i.number % 2, i.label]),
        (
            "image,tree,age,day,note",
            lambda i: [i.file, i.label, 0.5 + i.number % 2, f"2026-01-0{i.number % 2 + 1}", ""],
        ),
        ("annotator,id,image,lead_time,tree", lambda i: [i.number % 2, i.number, i.file, i.number / 7, i.label]),
        ("image,labels", lambda i: [i.file, [i.label]]),
        ("image,ash,fir,yew", lambda i: [i.file, *hot(i, float)]),
        ("filename, ash, fir, yew, Unlabeled", lambda i: [i.file, *(f" {n}" for n in hot(i)), " 0"]),
        ("image,ash,fir,yew", lambda i: [i.file, *hot(i, bool)]),
        ("image,ash,fir,yew", lambda i: [i.file, *("x" * n for n in hot(i))]),
    ],
)
def test_the_label_column_is_found(table, header, row):
    assert table(header, row) == unsplit()


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("data set", lambda i: [i.split.replace("val", "valid")], ITEMS),
        ("Teil", lambda i: [i.split.replace("val", "dev").upper()], ITEMS),
        ("Usage", lambda i: [{"train": "Training", "val": "validation", "test": "PrivateTest"}[i.split]], ITEMS),
        ("source", lambda i: [f"trees_{i.split}"], ITEMS),
        ("status", lambda i: ["valid"], unsplit()),
        ("notes", lambda i: [["TR", "DE", "essai", "tuning", *"abcd"][i.number % 8]], unsplit()),
        ("used for training", lambda i: ["FT"[i.split != "test"]], in_two()),
        ("is_train", lambda i: [int(i.split != "test")], in_two()),
        ("is_training_image", lambda i: [float(i.split != "test")], in_two()),
        ("is_valid", lambda i: [i.split == "test"], in_two()),
        ("holdout", lambda i: ["yes" * (i.split == "test")], in_two()),
        ("train,val,test", lambda i: [int(i.split == each) for each in ("train", "val", "test")], ITEMS),
    ],
)
def test_a_column_is_a_split_if_its_values_say_so(table, header, cells, expected):
    assert table(f"image,tree,{header}", lambda i: [i.file, i.label, *cells(i)]) == expected
    assert table(f"image,ash,fir,yew,{header}", lambda i: [i.file, *hot(i), *cells(i)]) == expected


def test_a_class_may_be_called_train_or_date(table):
    expected = unsplit([item._replace(label=item.label.replace("ash", "train")) for item in ITEMS])
    assert table("image,train,fir,yew", lambda i: [i.file, *hot(i)]) == expected
    dates = unsplit([item._replace(label=item.label.replace("ash", "date")) for item in ITEMS])
    assert table("image,date,fir,yew", lambda i: [i.file, *hot(i)]) == dates
    assert table("image,vehicle", lambda i: [i.file, i.label.replace("ash", "train")]) == expected


def test_a_number_is_one_class_however_it_is_spelt(table):
    found = table(
        "image,label", lambda i: [i.file, ["{}", "{}.0", "{},00", "{:.18e}"][i.number // 6].format(i.number % 3)]
    )
    assert found == unsplit([item._replace(label=str(item.number % 3)) for item in ITEMS])


def but(number, cell, otherwise):
    return lambda i: [i.file, *(cell if i.number == number else otherwise(i))]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("image,tree,set", but(7, ["fir", ""], lambda i: i[1:]), "line 9: set is empty for img_007"),
        ("image,tree,Teil", but(7, ["fir", "later"], lambda i: i[1:]), r"img_007.*'later'.*data\.splits"),
        ("image,tree,is_test", but(7, ["fir", ""], lambda i: [i.label, int(i.split == "test")]), "is_test is empty"),
        ("image,tree,is_train", but(7, ["fir", ""], lambda i: [i.label, i.split != "test"]), "is_train is empty"),
        ("image,tree,is_train", but(7, ["fir", "NA"], lambda i: [i.label, i.number % 2]), "line 9: is_train must be"),
        ("image,tree,lot", lambda i: [i.file, i.label, i.split.replace("train", "essai")], r"'essai'.*data\.splits"),
        ("image,tree,partition", lambda i: [i.file, i.label, i.number % 2], r"'partition'.*data\.splits"),
        ("image,class,species", lambda i: [i.file, "AB"[i.number % 2], i.label], "(?s)'class'.*'species'"),
        ("image,Art,Ort", lambda i: [i.file, f"sp{i.number % 15}", "AB"[i.number % 2]], "(?s)'Art'.*'Ort'"),
        ("image,label", but(7, [""], lambda i: [i.label]), "line 9: label is empty"),
        *[("image,tree", but(7, [na], lambda i: [i.label]), "no label") for na in ("NA", "#N/A", "?", "NaN", "None")],
        *[
            ("image,label", but(7, [both], lambda i: [i.label]), "several labels.*not supported")
            for both in (
                "ash|fir",
                "ash;elm",
                "ash,elm",
                "ash fir",
                "('ash', 'fir')",
                "2 14",
                '{"choices": ["ash", "fir"]}',
            )
        ],
        ("image,label", but(7, ["Fir"], lambda i: [i.label]), "'Fir' and 'fir'"),
        ("image,ash,fir,yew", but(7, [1, 1, 0], hot), r"several labels.*'ash\|fir'"),
        ("image,ash,fir,yew", but(7, [0, "NA", 0], hot), "line 9: fir must be 1 or 0, not 'NA'"),
        ("image,ash,fir,yew", but(7, [0.5, 0.5, 0], hot), "line 9: ash must be 1 or 0, not '0.5'"),
        ("image,tags", lambda i: [i.file, f"{i.label} sun" + ["", " road"][i.number % 2]], "several labels"),
        ("image,ash,fir,yew", but(7, [0, 0, 0], hot), "one-hot label is empty for img_007"),
        ("image,big,old", lambda i: [i.file, i.number % 2, i.number // 12], "Several labels"),
        ("image,label", lambda i: [ITEMS[i.number // 2].file, i.label], "twice. Several labels"),
        ("image,weight", lambda i: [i.file, i.number / 7], r"none of its columns.*data\.columns\.label"),
        ("image,label,valid", lambda i: [i.file, i.label, int(i.number > 1)], r"data\.columns\.split false"),
        ("image,label,one,two", lambda i: [*(i.file, *i[1:]), ITEMS[-i.number].split], r"'one', 'two'.*columns\.split"),
        ("left,right,label", lambda i: [i.file, ITEMS[-i.number].file, i.label], r"'left', 'right'.*columns\.path"),
    ],
)
def test_a_table_stops_with_the_cause(table, header, row, message):
    with pytest.raises(InputError, match=message):
        table(header, row)


def test_two_readings_are_shown_and_a_key_settles_them(table):
    arguments = "image,species,health,fold", lambda i: [i.file, i.label, ["good", "poor"][i.number % 2], i.number // 18]
    with pytest.raises(InputError, match=r"(?s)'ash'.*columns\.label 'species'.*'good'.*columns\.label 'health'"):
        table(*arguments)
    assert table(*arguments, columns=Columns(label="species")) == unsplit()
    assert table(*arguments, columns=Columns("image", "species", "fold"), splits={0: "train", 1: "test"}) == in_two()
    with pytest.raises(InputError, match=r"no column 'specie'\. Did you mean 'species'"):
        table(*arguments, columns=Columns(label="specie"))
    flagged = "image,ash,fir,yew,blurred", lambda i: [i.file, *hot(i), i.number % 2]
    assert table(*flagged, columns=Columns(label=[*CLASSES])) == unsplit()


def test_too_many_classes_are_refused(table, monkeypatch):
    monkeypatch.setattr(limits, "MOST_CLASSES", 20)
    with pytest.raises(InputError, match="more than 20 classes"):
        table("image,label", lambda i: [i.file, i.number])


@pytest.mark.parametrize("name", ["train.csv", "labels.csv", "trainLabels.xlsx"])
def test_a_competition_whose_test_images_have_the_same_numbers(tmp_path, name):
    numbered = [item._replace(name=str(item.number)) for item in ITEMS]
    put(tmp_path, "train/train/{name}.png", numbered)
    put(tmp_path, "test/test/{name}.png", numbered[:9])
    write(tmp_path / name, ",id,label", lambda i: [23 - i.number, float(i.name), i.label], numbered[::-1])
    write(tmp_path / "test.csv", "id,site", lambda i: [i.name, i.number % 2], numbered[:9])
    write(tmp_path / "sample_submission.csv", "id,label", lambda i: [i.name, CLASSES[i.number % 2]], numbered[:9])
    items, catalog = read(tmp_path)
    assert (items, len(catalog.unlabelled)) == (unsplit(numbered), 9)
    assert all("train" in file.path.parts for file in catalog.files())


@pytest.mark.parametrize("placeholder", ["", "ash"])
def test_a_test_table_with_no_labels_is_left_out(tmp_path, placeholder):
    put(tmp_path, "images/{name}.png")
    write(tmp_path / "train.csv", "id,label", lambda i: [i.name, i.label], ITEMS[:18])
    write(tmp_path / "test.csv", "id,label", lambda i: [i.name, placeholder], ITEMS[18:])
    items, catalog = read(tmp_path)
    assert (items, len(catalog.unlabelled)) == (unsplit(ITEMS[:18]), 6)


def test_two_tables_must_agree(tmp_path):
    put(tmp_path, "{name}.png")
    write(tmp_path / "a.csv", "id,label", lambda i: [i.name, i.label])
    write(tmp_path / "b.json", "id,label", lambda i: [i.name, i.label])
    assert read(tmp_path)[0] == unsplit()
    write(tmp_path / "b.json", "id,label", lambda i: [i.name, CLASSES[i.number % 2]])
    with pytest.raises(InputError, match=r"a\.csv and .*b\.json .*data\.labels"):
        read(tmp_path)
    assert read(tmp_path, labels=tmp_path / "a.csv")[0] == unsplit()


def test_a_name_that_two_files_have_is_not_guessed(tmp_path):
    put(tmp_path, "day/{name}.png")
    put(tmp_path, "night/{name}.png")
    write(tmp_path / "labels.csv", "id,label", lambda i: [i.name, i.label])
    with pytest.raises(InputError, match=r"line 2: img_000 may be .*day.* or .*night"):
        read(tmp_path)


def test_a_missing_file_is_not_taken_from_another_folder(tmp_path):
    put(tmp_path, "photos/{label}/{name}.png", ITEMS[1:])
    touch(tmp_path / "photos/yew/img_000.png")
    write(tmp_path / "labels.csv", "path,label", lambda i: [f"/home/me/{i.label}/{i.file}", i.label])
    found = [file.path for file in ImageFolderDataModule(root=tmp_path).listing.catalog.files()]
    assert [path.parts[-2:] for path in found if not path.exists()] == [("ash", "img_000.png")]


def test_a_column_of_masks_is_not_the_paths(tmp_path):
    put_with_masks(tmp_path, "a/{name}.jpg", "b/{name}.png", ITEMS[:9])
    for header, row in {"y,x": lambda i: [f"b/{i.file}", f"a/{i.name}.jpg"], "id": lambda i: [i.name]}.items():
        write(tmp_path / "all.csv", f"{header},label", lambda i, row=row: [*row(i), i.label], ITEMS[:9])
        assert {file.path.suffix for file in read(tmp_path)[1].files()} == {".jpg"}


def test_label_studios_whole_export(tmp_path):
    def result(label):
        return [{"id": "r", "type": "choices", "from_name": "tree", "value": {"choices": [label]}}]

    put(tmp_path, "{name}.png")
    tasks = [
        {
            "id": item.number,
            "predictions": [{"result": result(CLASSES[item.number % 2])}],
            "annotations": [{"completed_by": by, "result": result(item.label)} for by in range(1 + item.number % 2)],
            "file_upload": f"0a1b2c3d-{item.file}",
            "data": {"image": f"/data/upload/1/0a1b2c3d-{item.file}"},
        }
        for item in ITEMS
    ]
    (tmp_path / "project-1.json").write_text(json.dumps(tasks))
    assert read(tmp_path)[0] == unsplit()


@pytest.mark.parametrize(
    ("folder", "header", "row", "outcome"),
    [
        ("{label}", "path,colour,size", lambda i: [["red", "blue"][i.number % 2], "SL"[i.number // 12]], "folders"),
        ("{label}", "path,category", lambda i: ["conifer", "broadleaf"][i.label == "ash"], "two ways"),
        ("{place}", "path,Baum", lambda i: i.label, "two ways"),
        ("{label}", "path,left", lambda i: i.number / 30, "folders"),
        ("{label}", "path,label", lambda i: "tree", "folders"),
        ("{label}", "path,label", lambda i: CLASSES.index(i.label), "folders"),
        ("{label}", "path,label", lambda i: "fir" if i.number == 0 else i.label, "two ways"),
        ("batch_{n}", "path,tree", lambda i: i.label, "table"),
        ("scans_images_part_{n}", "path,dx", lambda i: i.label, "table"),
        ("{place}", "path,label", lambda i: i.label, "table"),
        ("site{n}", "path,species", lambda i: i.label, "table"),
        ("{place}", "path,species", lambda i: i.label, "two ways"),
        ("site{n}", "path,Baum", lambda i: i.label, "two ways"),
    ],
)
def test_a_table_is_the_labels_unless_the_folders_plainly_are(tmp_path, folder, header, row, outcome):
    def place(i):
        return folder.format(label=i.label, n=i.number // 12, place=["north", "south"][i.number // 12]) + f"/{i.file}"

    put(tmp_path, place)
    write(tmp_path / "metadata.csv", header, lambda i: [place(i), *np.atleast_1d(row(i))])
    if outcome == "two ways":
        with pytest.raises(InputError, match=r"(?s)two ways.*data\.labels false.*data\.columns\.label"):
            read(tmp_path)
        assert "folders" in read(tmp_path, labels=False)[1].reading
        assert "metadata.csv" in read(tmp_path, columns=Columns(label=header[5:]))[1].reading
    else:
        items, catalog = read(tmp_path)
        assert (items, "metadata.csv" in catalog.reading) == (unsplit(), outcome == "table")


def test_a_table_of_one_folders_images_is_not_passed_over(tmp_path):
    put(tmp_path, "lernen/{name}.png", ITEMS[:9])
    put(tmp_path, "raten/{name}.png", ITEMS[9:])
    write(tmp_path / "train.csv", "Foto,Baum", lambda i: [i.name, i.label], ITEMS[:9])
    with pytest.raises(InputError, match="two ways"):
        read(tmp_path)
    assert read(tmp_path, columns=Columns(label="Baum"))[0] == ITEMS[:9]


def test_tables_and_columns_that_are_not_used_are_named(tmp_path):
    put(tmp_path, "{label}/{name}.png")
    write(tmp_path / "old.csv", "id,label,site", lambda i: [f"old_{i.file}", i.label, 1])
    assert read(tmp_path)[1].unused_tables == [f"{tmp_path / 'old.csv'} names few of the images."]
    touch(tmp_path / "labels.csv")
    assert "labels.csv names the images" in read(tmp_path)[1].unused_tables[1]
    write(tmp_path / "labels.csv", "id,label,site", lambda i: [i.file, i.label, 1])
    assert "Not used: 'site'." in read(tmp_path)[1].reading


def test_the_first_row_is_no_header_just_because_its_file_is_missing(tmp_path):
    put(tmp_path, "{name}.png", ITEMS[1:])
    write(tmp_path / "trees.csv", "Foto,Baum", lambda i: [i.name if i.number else "lost", i.label])
    assert "lost" in [file.path.name for file in ImageFolderDataModule(root=tmp_path).listing.catalog.files()]


@pytest.mark.parametrize("has_one_table", [True, False])
def test_beside_a_test_split_the_others_must_be_named(tmp_path, has_one_table):
    folders = {"train": "learn", "val": "tune", "test": "test"}
    put(tmp_path, lambda i: f"{folders[i.split]}/{i.file}")
    for split, folder in {None: ""}.items() if has_one_table else folders.items():
        write(tmp_path / folder / "all.csv", "id,label", lambda i: [i.name, i.label], of(split) or ITEMS)
    with pytest.raises(InputError, match=r"learn.*data\.splits"):
        read(tmp_path)
    assert read(tmp_path, splits={"learn": "train", "tune": "val"})[0] == ITEMS


@pytest.mark.parametrize("folder", ["{label}", "images"])
def test_the_splits_may_be_in_a_table_of_their_own(tmp_path, folder):
    put(tmp_path, folder + "/{name}.png")
    write(tmp_path / "truth.csv", "id,label", lambda i: [i.name, i.label])
    write(tmp_path / "parts.csv", "id,part", lambda i: [i.name, i.split])
    assert read(tmp_path)[0] == ITEMS


def test_class_folders_take_their_patients_from_a_table(tmp_path):
    put(tmp_path, "{label}/{name}.png")
    write(tmp_path / "visits.csv", "image,patient", lambda i: [i.file, f"P{i.number // 4}"])
    subjects = {each.picture.path.name: each.subject for each in read(tmp_path)[1].samples}
    assert subjects == {item.file: f"p{item.number // 4}" for item in ITEMS}


def test_a_table_labels_the_test_images_that_lie_in_no_class_folder(tmp_path):
    put(tmp_path, "Train/{label}/{name}.png", ITEMS[:18])
    put(tmp_path, "Test/{name}.png", ITEMS[18:])
    put(tmp_path, "Meta/{label}.png", ITEMS[:3])
    write(tmp_path / "Train.csv", "ClassId,Path", lambda i: [i.label, f"Train/{i.label}/{i.file}"], ITEMS[:18])
    write(tmp_path / "Test.csv", "ClassId,Path", lambda i: [i.label, f"Test/{i.file}"], ITEMS[18:])
    write(tmp_path / "Meta.csv", "ClassId,Path", lambda i: [i.label, f"Meta/{i.label}.png"], ITEMS[:3])
    assert read(tmp_path)[0] == in_two()


@pytest.mark.parametrize(
    ("cell", "beside", "cause"),
    [
        ("photos/{}.png", None, "holds no image"),
        ("{}", "mine/photos.zip", r"photos\.zip. Unpack"),
        ("{}.png", "mine/other.png", "other names"),
        ("http://localhost/{}.png", None, "web addresses"),
        ("{}.png", "photos/img_000.png", r"lie in .*photos: pass that as --data\.root"),
    ],
)
def test_if_every_file_is_missing_the_likely_cause_is_given_once(tmp_path, cell, beside, cause):
    write(tmp_path / "set/mine/labels.csv", "image,label", lambda i: [cell.format(i.name), i.label])
    if beside:
        touch(tmp_path / "set" / beside)
    with pytest.raises(InputError, match=f"None of the 24 .*{cause}") as error:
        read(tmp_path / "set/mine", skip_unreadable=True)
    assert (str(error.value).count("img_"), "skip" in str(error.value)) == (1, False)


def test_a_split_that_two_tables_share_an_image_of_is_refused(tmp_path):
    put(tmp_path, "{name}.png")
    write(tmp_path / "train.csv", "id,label", lambda i: [i.name, i.label], ITEMS[:19])
    write(tmp_path / "test.csv", "id,label", lambda i: [i.name, i.label], of("test"))
    with pytest.raises(InputError, match=r"train\.csv, line 20 and .*test\.csv, line 2: img_018 stands twice"):
        read(tmp_path)


@pytest.mark.parametrize("names", [("entrenamiento", "validación", "prueba"), ("Training", "Validierung", "Test")])
@pytest.mark.parametrize("layout", ["column", "tables", "paths", "metadata", "in classes"])
def test_splits_in_another_language_stop_with_the_setting_that_reads_them(tmp_path, layout, names):
    called = dict(zip(("train", "val", "test"), names, strict=True))
    folder = {"paths": "{0}", "metadata": "{0}", "in classes": "{1}/{0}"}.get(layout, "photos")
    put(tmp_path, lambda i: f"{folder.format(called[i.split], i.label)}/{i.file}")
    if layout in ("column", "paths"):
        write(tmp_path / "all.csv", "id,label,x", lambda i: [i.name, i.label, called[i.split] * (layout == "column")])
    for split, name in called.items() if layout in ("tables", "metadata") else ():
        file = f"{name}.csv" if layout == "tables" else f"{name}/metadata.csv"
        write(tmp_path / file, "id,label", lambda i: [i.name, i.label], of(split))
    with pytest.raises(InputError, match=r"data\.splits") as error:
        read(tmp_path)
    assert read(tmp_path, splits=yaml.safe_load(re.search(r"splits '(.*?)'", str(error.value))[1]))[0] == ITEMS
    assert read(tmp_path, columns=Columns(split=False), trust_classes=True)[1].class_names == [*CLASSES]


@pytest.mark.parametrize(("file", "header"), [("{}.csv", "image"), ("meta/{}.txt", None)])
def test_class_folders_take_their_splits_from_lists_of_images(tmp_path, file, header):
    put(tmp_path, "images/{label}/{name}.png")
    for split in ("train", "val", "test"):
        write(tmp_path / file.format(split), header, lambda i: [f"{i.label}/{i.name}"], of(split))
    write(tmp_path / file.format("trainval"), header, lambda i: [f"{i.label}/{i.name}"], ITEMS[:18])
    assert read(tmp_path)[0] == ITEMS
    write(tmp_path / file.format("test2"), header, lambda i: [f"{i.label}/{i.name}"], ITEMS[:9])
    with pytest.raises(InputError, match=r"two splits.*columns\.split false"):
        read(tmp_path)
    assert read(tmp_path, columns=Columns(split=False))[0] == unsplit()


def test_a_table_takes_its_splits_from_lists_of_images(tmp_path):
    put(tmp_path, "images/{name}.png")
    write(tmp_path / "truth.csv", "id,label", lambda i: [i.name, i.label])
    for split in ("train", "val", "test"):
        write(tmp_path / f"{split}.txt", None, lambda i: [i.name], of(split))
    assert read(tmp_path)[0] == ITEMS


@pytest.mark.parametrize(("file", "delimiter"), [("labels.txt", " "), ("Train.txt", "\t"), ("labels.csv", "|")])
def test_a_text_file_of_labels_is_not_passed_over_for_the_folders(tmp_path, file, delimiter):
    put(tmp_path, lambda i: f"{['north', 'south'][i.number % 2]}/{i.file}")
    write(tmp_path / "labels.xls", "image,label", lambda i: [i.file, i.label])
    assert "Save it as .xlsx" in read(tmp_path)[1].unused_tables[0]
    write(tmp_path / file, "image,label", lambda i: [i.file, i.label], delimiter=delimiter)
    assert read(tmp_path)[0] == unsplit()


def test_a_test_table_may_head_the_same_classes_otherwise(tmp_path):
    put(tmp_path, "{name}.png")
    write(tmp_path / "train.csv", "id,label", lambda i: [i.name, i.label], ITEMS[:18])
    write(tmp_path / "test.csv", "id,Expected", lambda i: [i.name, i.label], ITEMS[18:])
    assert read(tmp_path)[0] == in_two()


def test_a_coco_file_is_named_as_one(tmp_path):
    put(tmp_path, "{name}.png")
    images = [{"id": item.number, "file_name": item.file} for item in ITEMS]
    (tmp_path / "all.json").write_text(json.dumps({"images": images, "annotations": [], "categories": []}))
    with pytest.raises(InputError, match=r"all\.json is in COCO's format.*Write a table"):
        read(tmp_path)
