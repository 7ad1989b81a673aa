"""How long the loop takes with a warm cache: a refit from the page and from the command line, and an explanation.

python -m benchmarks.refitting OUT --config CONFIG [OPTIONS OF fit]

Each refit has a ban, a relabelled image and an excluded one. Each bans another part, whose pastings are not cached.
"""

import argparse
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx2

from conceptlight.corrections.rounds import as_text, read_rounds
from conceptlight_app import server
from conceptlight_cli.commands import inspect
from datamodules.catalog import file_of

_LOOKING_SECONDS = 15  # A person looks for longer than the refit's process needs for its imports.


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def fit(*options: str) -> None:
    command = [sys.executable, "-m", "conceptlight_cli", "fit", *options]
    subprocess.run(command, check=True, stdout=sys.stderr)


def on_the_page(run: Path) -> tuple[dict[str, float], list[str]]:
    """With the parts that are left to ban."""
    session = inspect.opened(*inspect.parser().parse_known_args([f"--run_dir={run}"]))
    shown, running = session.shown(), server.server_of(session, "token")
    training, (part, *others) = shown.images.data.catalog.of("train"), reversed(shown.model.part_keys().values())
    first, second = shown.images.names(training[:2])
    edits = [("banned_parts", part, True), ("relabel", first, shown.model.class_names[-1]), ("exclude", second, True)]
    with server.listening(0) as listener:
        (serving := threading.Thread(target=running.run, args=[[listener]], daemon=True)).start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = httpx2.Client(base_url=address, params={"token": "token"}, trust_env=False, timeout=None)
        photos = [file.path.read_bytes() for file in map(file_of, training[:9]) if file]
        explaining = [seconds(partial(client.post, "/api/explain/pictured", content=each)) for each in photos]
        for key, item, value in edits:
            client.post("/api/edits", json={"model": shown.id, "key": key, "item": item, "value": value})
        time.sleep(_LOOKING_SECONDS)

        def refit() -> None:
            client.post("/api/refit")
            while (state := client.get("/api/state").json()["refit"])["state"] == "running":
                time.sleep(0.3)
            if state["state"] != "done":
                sys.exit(state["notes"][-1])

        found = {"A refit from the page, until the new model is in use": seconds(refit)}
        found["The first explanation on the page, with its pictures"] = explaining[0]
        found["A later one"] = statistics.median(explaining[1:])
        running.should_exit = True
        serving.join()
    for process in session.refits.close():
        process.wait()
    return found, others


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("out", type=Path, help="a new folder for the runs")
    chosen, options = parser.parse_known_args()
    run, options = chosen.out.absolute() / "run", [*options, "--wandb.mode=disabled"]
    fit(*options, f"--run_dir={run}")
    found, parts = on_the_page(run)
    made = read_rounds(run.with_name("run.corrections.yaml"))[0]
    for part, draws in zip(parts, (False, True), strict=False):
        (file := run.with_name("typed.yaml")).write_text(as_text([replace(made, banned_parts=[part])], run.parent))
        title = f"`fit --corrections`, {'with' if draws else 'without'} the report"
        found[title] = seconds(partial(fit, f"--corrections={file}", f"--report.draw={draws}"))
    anew = seconds(partial(fit, *options, f"--run_dir={run}-anew"))
    print("| | Seconds | Of a `fit` from the start |\n|---|---|---|")
    for title, own in (found | {"A `fit` from the start, with a warm cache": anew}).items():
        print(f"| {title} | {own:.2f} | {own / anew:.1%} |")


if __name__ == "__main__":
    main()
