from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conceptlight.corrections.rounds import Round, as_text, read_rounds
from conceptlight.errors import InputError

TYPED = """\
# The tag is no part of the bird.
run: my_run
banned_parts: 5  # a yellow tag
class_names: {no: Nein, 007: Bond, 1e3: "a # b"}
relabel:
  crow/1.jpg: 1.0
exclude:
keypoints: {crow/2.jpg: {beak: [12, 4.5]}}
---
run: my_run-refit1
test_images_seen: No
concept_names: {3b: "  red   wing "}
"""


def read(tmp_path, text, encoding="utf-8"):
    (file := tmp_path / "corrections.yaml").write_bytes(text.encode(encoding))
    return read_rounds(file)


@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_everything_but_a_keypoint_stays_text(tmp_path, ending, encoding):
    assert read(tmp_path, TYPED.replace("\n", ending), encoding) == [
        Round(
            tmp_path / "my_run",
            banned_parts=["5"],
            class_names={"no": "Nein", "007": "Bond", "1e3": "a # b"},
            relabel={"crow/1.jpg": "1.0"},
            keypoints={"crow/2.jpg": {"beak": (12, 4.5)}},
        ),
        Round(tmp_path / "my_run-refit1", test_images_seen=False, concept_names={"3b": "red wing"}),
    ]


def test_a_run_is_found_from_the_files_folder_and_an_empty_round_is_kept(tmp_path):
    assert [each.run for each in read(tmp_path, "{}\n---\nrun: a/b\n---\n")] == [None, tmp_path / "a/b"]


def test_writing_it_again_loses_no_comment(tmp_path):
    rounds = read(tmp_path, TYPED)
    text = as_text(rounds, tmp_path, TYPED)
    comments = [line for line in text.splitlines() if line.startswith("#")][1:]
    assert comments == ["# The tag is no part of the bird.", "# a yellow tag (at banned_parts: 5)"]
    assert (read(tmp_path, text), as_text(rounds, tmp_path, text)) == (rounds, text)


WORDS = st.text(st.characters(categories=["L", "N", "P", "S"], max_codepoint=0x2FF), min_size=1, max_size=8)


@given(st.dictionaries(WORDS, WORDS, max_size=3), st.lists(WORDS, max_size=3, unique=True))
def test_any_name_is_read_as_it_was_written(tmp_path_factory, names, items):
    folder = tmp_path_factory.getbasetemp()
    rounds = [Round(folder / "007", "1e345678", True, class_names=names, relabel=names, exclude=items)]
    assert read(folder, as_text(rounds, folder)) == rounds


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("baned_parts: [1]", "line 1.*'banned_parts'"),
        ("exclude: [a]\nexclude: [b]", "line 2.*twice"),
        ("relabel:\n  a: b\n  a: c", "line 3.*twice"),
        ("relabel:\n\ta: b", "line 2 is not valid YAML"),
        ("relabel:\n  a.jpg:b", "line 2.*space after the colon"),
        ("keypoints: {a: {beak: [1]}}", r"\[x, y\]"),
        ("keypoints: {a: {beak: [nan, 1]}}", r"\[x, y\]"),
        ("test_images_seen: maybe", "true or false"),
        ("exclude: &a [x]\nbanned_parts: *a", "alias"),
        ("exclude: " + "[" * 5000, "too deeply"),
        (f"part_names: {{1: {'x' * 201}}}", "200 characters"),
        ("- a list", "key: value"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, words):
    with pytest.raises(InputError, match=f"corrections.yaml.*{words}"):
        read(tmp_path, text)


def test_a_missing_file_is_named():
    with pytest.raises(InputError, match=r"nowhere\.yaml.*--corrections"):
        read_rounds(Path("nowhere.yaml"))
