"""Models that were stored in any format version still open, and answer as they did."""

import json
from pathlib import Path

import pytest

from conceptlight.serving.model_folder import FORMAT_VERSION
from tests.fixtures.make import answers_of


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_models_answer_as_they_did(version):
    folder = Path(__file__).parents[2] / "fixtures" / f"format{version}"
    found, expected = answers_of(folder), json.loads((folder / "answers.json").read_text())
    assert found.keys() == expected.keys()
    for question, answers in expected.items():
        for now, then in zip(found[question], answers, strict=True):
            close = {key: pytest.approx(value, abs=1e-3) for key, value in then.items() if isinstance(value, dict)}
            assert {key: now[key] for key in then} == then | close, question
