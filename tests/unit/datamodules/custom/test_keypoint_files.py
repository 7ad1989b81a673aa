"""The numbers of a keypoints file, as people type them and as spreadsheets save them."""

import pytest

from conceptlight import InputError
from datamodules.custom.folder_labels import read_keypoints


@pytest.fixture
def read(tmp_path):
    def read(*rows, header="x;y"):
        start = "a.png;beak;" if ";" in header else "a.png,beak,"
        lines = [f"image;part;{header}" if ";" in header else f"image,part,{header}", *(start + row for row in rows)]
        (tmp_path / "keypoints.csv").write_text("\n".join(lines), encoding="utf-8")
        return [
            number for _, point in read_keypoints(tmp_path / "keypoints.csv", ["a.png"])["a.png"] for number in point
        ]

    return read


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1,355;240.5", [1355, 240.5]),
        ("1.355;240,5", [1355, 240.5]),
        ("1.355;240.5", [1.355, 240.5]),
        ("1,355;240,5", [1.355, 240.5]),
        ("1,355;2,400.25", [1355, 2400.25]),
        ("1.355;2.400,25", [1355, 2400.25]),
        ("12.125;240.125", [12.125, 240.125]),  # No image is 240,125 pixels high.
        ("12,125;0,125", [12.125, 0.125]),
        ("1 355;1\u00a0240,5", [1355, 1240.5]),
        ("1\u202f355;1\u2019240.5", [1355, 1240.5]),
        ("1'355;+240", [1355, 240]),
        ("1.355E+03;2,4e2", [1355, 240]),
        ("\uff11\uff13\uff15\uff15;.5", [1355, 0.5]),
        ("1.3550;240", [1.355, 240]),
    ],
)
def test_a_number_is_read_as_the_files_other_numbers_show(read, row, expected):
    assert read("7;8", row) == [7, 8, *expected]


@pytest.mark.parametrize("typed", ["1,355", "1.355"])
@pytest.mark.parametrize("others", ["212;148", "212.5;148,5"])
def test_a_number_that_they_do_not_settle_is_refused(read, typed, others):
    with pytest.raises(InputError, match=rf"line 3: '{typed}'.*1355.*1\.355,.*1\.3550"):
        read(others, f"{typed};240")


@pytest.mark.parametrize("typed", ["1,35,5", "13 55", "1.355.5", "1,355,5", "nan", "inf", "1e999", "12 px", "-", "."])
def test_what_is_no_number_is_quoted(read, typed):
    with pytest.raises(InputError, match=f"line 2: '{typed}' is not"):
        read(f"{typed};240")


def test_a_comma_between_thousands_without_quotes_does_not_shift_the_row(read):
    assert read('"1,355",240.5', header="x,y") == [1355, 240.5]
    with pytest.raises(InputError, match=r"line 2 .*more cells"):
        read("1,355,240", header="x,y")
    for row in ("1,355,240,", "240,1,355"):
        with pytest.raises(InputError, match=r"line 3: '1,355'.*write 1355\."):
            read("212,148,checked", row, header="x,y,note")
    assert read("212,148,1", "1,355,2", header="x,y,visible") == [212, 148, 1, 355]


def test_a_part_is_one_however_it_is_typed_and_an_empty_file_is_refused(tmp_path):
    rows = "".join(f"a.png,{part},7,8\n" for part in ("bec \u00e9", "Bec  e\u0301.", "\uff42ec \u00e9"))
    (path := tmp_path / "keypoints.csv").write_text(f"image,part,x,y\n{rows}", encoding="utf-8")
    assert {part for part, _ in read_keypoints(path, ["a.png"])["a.png"]} == {"bec \u00e9"}
    path.write_text("")
    with pytest.raises(InputError, match="no keypoint"):
        read_keypoints(path, ["a.png"])
