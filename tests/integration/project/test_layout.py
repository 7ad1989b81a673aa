"""The tests mirror the source, and share code only through tests/support/ and tests/fixtures/."""

import re
from pathlib import Path

TESTS = Path(__file__).parents[2]
_TEST_MODULE = re.compile(
    r"\btests(?:\.\w+)*\.(test_\w+)"  # An import, a class path, or code for a child process.
    r"|^\s*from (?:tests[\w.]*|\.[\w.]*) import (?:\([^)]*?|[^\n]*?)\b(test_\w+)"
    r"|^\s*(?:from|import) \.*(?:\w+\.)*(test_\w+)",
    re.MULTILINE,
)


def named_test_modules(source):
    return {name for names in _TEST_MODULE.findall(source) for name in names if name}


def test_no_file_imports_another_test_file():
    found = {
        str(file.relative_to(TESTS)): others
        for file in TESTS.rglob("*.py")
        if file != Path(__file__) and (others := named_test_modules(file.read_text("utf-8")) - {file.stem})
    }
    assert found == {}


def test_each_way_to_import_a_test_file_is_seen():
    ways = [
        "import tests.unit.test_a",
        "from tests.unit.test_a import helper",
        "from tests.unit import (\n    other,\n    test_a,\n)",
        "    from . import test_a",
        "from ..test_a import helper",
        "fit('--trainer.callbacks=tests.unit.test_a.Callback')",
    ]
    assert [named_test_modules(way) for way in ways] == [{"test_a"}] * len(ways)
    assert named_test_modules("from tests.support.helpers import fit\n\ndef test_a(): ...") == set()


def test_each_folder_of_unit_tests_is_a_package_of_the_source():
    folders = {file.parent.relative_to(TESTS / "unit") for file in (TESTS / "unit").rglob("test_*.py")}
    assert len(folders) > 1
    assert [folder for folder in folders if not (TESTS.parent / folder / "__init__.py").is_file()] == []
