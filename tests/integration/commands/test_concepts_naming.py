"""`concepts --naming` against a mock server."""

from pathlib import Path

import pytest
import yaml

from conceptlight_cli import main
from tests.support.llm_server import CLASSES, Response, serving

WORDS = {"naming": {"object": "bird", "parts": ["wing", "tail", "beak"]}}


@pytest.fixture(autouse=True)
def _ready(in_an_empty_folder):
    Path("classes.txt").write_text("\n".join(CLASSES))


def ask(server, *more):
    return main(["concepts", "--naming", "--out", "out", "--llm.base_url", server.url, "--llm.model", "mock", *more])


def test_the_model_names_the_object_and_its_parts_and_an_edit_is_kept(capsys):
    path = Path("out/naming.yaml")
    with serving() as server:
        assert ask(server, "--classes", "classes.txt", "--size", "3") == 0
        assert yaml.safe_load(path.read_text()) == WORDS
        assert "Black footed Albatross, Mallard" in server.seen[0].question
        assert ask(server, "--kind", "bird", "--size", "3") == 0
        assert len(server.seen) == 2
        path.write_text(edited := path.read_text().replace("beak", "bill"))
        assert ask(server, "--kind", "bird") != 0
    assert "naming.yaml was edited" in capsys.readouterr().err
    assert path.read_text() == edited


@pytest.mark.parametrize(
    ("more", "named"), [(["--dry_run"], "--dry_run"), (["--classes", "classes.txt"], "--kind"), ([], "--classes")]
)
def test_without_words_nothing_is_written(capsys, more, named):
    with serving(lambda question, before, right: Response("Who can say?")) as server:
        assert ask(server, *more) != 0
    assert named in capsys.readouterr().err
    assert not Path("out/naming.yaml").exists()
