"""`make test-gpu`, as far as it goes without a GPU."""

import sys

import pytest

from benchmarks.machine import __main__ as machine
from tests.support.helpers import CHECKOUT, run_program

RESULTS = """<testsuites><testsuite>
<testcase name="good"/><testcase name="needs_two"><skipped/></testcase>
<testcase name="bad[bf16]"><failure/></testcase><testcase name="broken"><error/></testcase>
</testsuite></testsuites>"""


def test_failed_tests_are_named(tmp_path):
    (tmp_path / "tests.xml").write_text(RESULTS)
    lines = machine.summary_of(tmp_path / "tests.xml").splitlines()
    assert lines == ["Tests: 1 passed, 1 skipped, 2 failed.", "- bad[bf16]", "- broken"]


def test_a_failed_timing_gets_its_row_and_fails_the_command(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["machine", "--cpu=3", "--no-tests"])
    monkeypatch.setattr(machine, "write_photos", lambda *_: None)
    monkeypatch.setattr(machine, "_succeeds", lambda *_: False)
    with pytest.raises(SystemExit, match="not proved"):
        machine.main()
    rows = [line.split(" | ")[:2] for line in capsys.readouterr().out.splitlines() if "failed" in line]
    assert rows == [["| cub_qpm", n] for n in "123"] + [["| cub_qpm + many_gpus", n] for n in "23"]


@pytest.mark.slow
def test_it_times_one_and_two_processes():
    small = ["--images=128", "--data.image_size=32", "--backbone.name=resnet10t"]
    output = run_program([sys.executable, "-m", "benchmarks.machine", "--cpu=2", "--no-tests", *small], cwd=CHECKOUT)
    rows = [line.strip("| ").split(" | ") for line in output.stdout.splitlines() if line.startswith("| cub")]
    assert [row[1:3] for row in rows] == [["1", "16"], ["2", "16"], ["2", "32"]]
    assert float(rows[2][4]) == pytest.approx(float(rows[2][3]) / float(rows[0][3]), abs=0.02)
    assert str(CHECKOUT) not in output.stdout.partition("from here on")[2]
