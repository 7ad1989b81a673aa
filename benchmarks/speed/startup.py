"""How long the program takes to say something."""

from collections.abc import Iterator

from benchmarks.speed.measuring import PROGRAM, Row, measure_python


def rows() -> Iterator[Row]:
    def quickest(*arguments: str, status: int = 0) -> tuple[float, int]:
        return min(measure_python(*arguments, status=status)[1:] for _ in range(2))

    importing, _ = quickest("-c", "import lightning")
    for what, (seconds, peak) in {
        "`--help`": quickest(PROGRAM, "--help"),
        "A misspelt key": quickest(PROGRAM, "fit", "--config", "demo_qpm.yaml", "--dense.epoch", "3", status=2),
    }.items():
        yield Row(what, f"`import lightning`, {importing:.1f} s", f"{seconds / importing:.2f} times as long", peak)
