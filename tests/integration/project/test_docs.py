import importlib
import re

import pytest

from tests.support.helpers import CHECKOUT

API_PAGE = (CHECKOUT / "docs/reference/python.md").read_text()


def test_the_api_pages_examples_run():
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", API_PAGE, re.DOTALL)), names)
    assert 0.8 < names["result"].coverage < 1


@pytest.mark.parametrize(
    "package",
    [
        "conceptlight",
        "conceptlight.concept_sets",
        "conceptlight.qp",
        "conceptlight.conformal",
        "conceptlight.transport",
        "splitters",
        "datamodules",
        "lightning_modules",
        "callbacks",
        "conceptlight_cli",
    ],
)
def test_every_public_name_is_documented(package):
    assert [
        name for name in importlib.import_module(package).__all__ if not re.search(rf"[`.]{name}\b", API_PAGE)
    ] == []
