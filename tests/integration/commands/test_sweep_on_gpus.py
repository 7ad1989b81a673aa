"""`sweep` gives each GPU a run. The GPUs are pretended, and a short script stands in for each fit."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from conceptlight_cli import main
from conceptlight_pipelines.runs import sweep_folder, sweep_queue, sweeping
from conceptlight_pipelines.runs.sweep_folder import Cell, SweepFolder
from conceptlight_pipelines.runs.sweep_processes import visible_gpus
from conceptlight_pipelines.runs.sweep_queue import SweepQueue
from tests.support.helpers import SMALL_DEMO
from tests.support.jobs import needs_linux, wait_until
from tests.support.pretend_gpu import pretend

pytestmark = [needs_linux, pytest.mark.usefixtures("in_an_empty_folder")]

# It finishes the stages that the test names in the file `go/<run>`, and ends on the word "end" or "fail".
FIT = """
import json, os, pathlib, sys, time
options = dict(arg[2:].split("=", 1) for arg in sys.argv[1:] if "=" in arg)
run, words = pathlib.Path(options.pop("run_dir")), []
settings = {key: int(value) if value.isdigit() else value for key, value in options.items()}
print("on", os.environ.get("CUDA_VISIBLE_DEVICES"), flush=True)
while not {"end", "fail"} & {*words}:
    time.sleep(0.01)
    if (go := pathlib.Path("go", run.name)).exists() and (words := go.read_text().split()) not in ([], ["fail"]):
        run.mkdir(exist_ok=True)
        state = {"format_version": 2, "settings": settings, "stages": dict.fromkeys(words)}
        (run / "new").write_text(json.dumps(state))
        (run / "new").replace(run / "state.json")
sys.exit("it went wrong" if "fail" in words else 0)
"""


class Fits(dict):
    """Each one that was started, by its run's name."""

    def start(self, args, environment, **streams):
        name = Path(next(arg for arg in args if arg.startswith("--run_dir="))).name
        process = subprocess.Popen([sys.executable, "-S", "-c", FIT, *args], env=environment, **streams)
        process.gpu = environment.get("CUDA_VISIBLE_DEVICES")
        self[name] = process
        return process

    def let(self, name, words):
        Path("go", name).write_text(words)

    def come_to(self, *names):
        wait_until(lambda: len(self) >= len(names))
        threading.Event().wait(0.1)  # Five polls, in which one too many would start.
        assert set(self) == set(names)


@pytest.fixture
def fits(monkeypatch):
    Path("go").mkdir()
    monkeypatch.setattr(sweep_folder, "start_fit", (started := Fits()).start)
    for module in (sweep_folder, sweep_queue):
        monkeypatch.setattr(module, "POLL_SECONDS", 0.02)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    yield started
    for process in started.values():
        process.kill()


def in_the_background(work):
    result = []
    (thread := threading.Thread(target=lambda: result.append(work()), daemon=True)).start()
    return lambda: thread.join(20) or result[0]


def queue_of(cells, **options):
    return SweepQueue(SweepFolder(Path("out"), [], gpus=visible_gpus(3), runs_at_once=True), cells, **options)


def test_dense_models_start_first_and_no_gpu_waits_for_one(fits, capsys):
    a, b, c, d = cells = [Cell(seed, (k, 3)) for seed in (0, 1) for k in (6, 7)]
    failed = in_the_background(queue_of(cells).complete)
    fits.come_to(a.name)
    fits.let(a.name, "begun")
    fits.come_to(a.name, c.name)
    fits.let(a.name, "dense")
    fits.come_to(a.name, c.name, b.name)
    assert f"--dense.from_run=out/{a.name}" in fits[b.name].args
    fits.let(c.name, "dense")
    fits.come_to(a.name, c.name, b.name)  # All GPUs are taken.
    fits.let(b.name, "dense fail")
    fits.come_to(*(cell.name for cell in cells))
    for cell in (a, c, d):
        fits.let(cell.name, "dense end")
    assert failed() == [b]
    assert [fits[cell.name].gpu for cell in (a, c, b, d)] == ["4", "6", "7", "7"]
    said = capsys.readouterr()
    assert f"{c.name}: on 6\n" in said.out
    assert said.err == f"{b.name}: it went wrong\n"


def test_one_run_fills_the_feature_cache_for_all(fits):
    failed = in_the_background(queue_of([Cell(0), Cell(1)], fills_cache=True).complete)
    fits.let("seed0", "begun")
    wait_until(Path("out/seed0/state.json").exists)
    fits.come_to("seed0")
    fits.let("seed0", "encode")
    fits.come_to("seed0", "seed1")
    for name in fits:
        fits.let(name, "encode end")
    assert failed() == []


def test_a_mistake_is_met_by_one_run_alone(fits):
    fits.let("seed0", "fail")
    assert queue_of(cells := [Cell(0), Cell(1), Cell(2)]).complete() == cells
    assert list(fits) == ["seed0"]


def test_a_signal_ends_every_fit(fits, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    fits.let("seed0", "begun")
    in_the_background(lambda: (wait_until(lambda: len(fits) == 3), os.kill(os.getpid(), signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        queue_of([Cell(seed) for seed in range(5)]).complete()
    assert [each.returncode for each in fits.values()] == 3 * [-signal.SIGTERM]


def test_jobs_on_one_machine_take_different_gpus(fits):
    for seed in range(4):
        in_the_background(lambda seed=seed: SweepFolder(Path("out"), [], gpus=visible_gpus(3)).complete(Cell(seed)))
    wait_until(lambda: len(fits) == 3)
    fits.come_to(*list(fits)[:3])
    for seed in range(4):
        fits.let(f"seed{seed}", "end")
    wait_until(lambda: len(fits) == 4 and all(each.poll() == 0 for each in fits.values()))
    assert sorted(each.gpu for each in list(fits.values())[:3]) == ["4", "6", "7"]


@pytest.mark.parametrize(
    ("options", "is_an_agent", "gpus"),
    [
        (["--seeds", "0", "1"], False, {"4", "6", "7"}),
        (["--seeds", "0"], True, {"4"}),
        (["--seeds", "0"], False, {"4,6,7"}),
        (["--seeds", "0", "1", "--trainer.devices=2"], False, {"4,6,7"}),
        (["--seeds", "0", "1", "--config=many_gpus.yaml"], False, {"4,6,7"}),
    ],
)
def test_the_command_shares_out_gpus_unless_the_settings_choose(fits, monkeypatch, options, is_an_agent, gpus):
    monkeypatch.setattr(sweeping, "id_from_sweep_agent", lambda: "run" if is_an_agent else None)
    for seed in (0, 1):
        fits.let(f"seed{seed}-k6-m3", "end")
    with pretend("cuda", 3):
        assert main(["sweep", *SMALL_DEMO, "--trainer.accelerator=auto", *options]) == 0
    assert fits
    assert {each.gpu for each in fits.values()} <= gpus
