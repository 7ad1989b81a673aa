"""Processor time to read long label tables, to refuse input beyond each limit, and to decode a large JPEG. Linux.

python -m benchmarks.tables [--rows 10000 100000 1000000] [--parts rows limits jpeg]

Each is measured in a process of its own, forked after the imports. A refusal has 4 GB of address space, as under
`ulimit -v 4000000`.
"""

import argparse
import logging
import multiprocessing
import resource
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from PIL import Image

import conceptlight_cli.commands.check_data  # noqa: F401 (a command's imports take most of the address space)
from conceptlight.dotcbm.table_files import read_table
from conceptlight.errors import InputError
from conceptlight.io import limits
from conceptlight.io.images import open_image
from conceptlight.io.pixel_ranges import PixelRanges
from datamodules import ImageFolderDataModule

_PER_FOLDER = 1000
_ADDRESS_SPACE = 4_000_000 * 1024


def measured(work: Callable[[], object], *, capped: bool = False) -> tuple[float, float, str]:
    """Seconds, added megabytes, and the refusal if there is one."""

    def run() -> None:
        if capped:
            resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
        before, refusal = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, ""
        try:
            work()
        except (InputError, MemoryError) as error:
            refusal = str(error) or repr(error)
        results.put((time.process_time(), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3, refusal))

    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    (process := context.Process(target=run)).start()
    process.join()
    return results.get() if process.exitcode == 0 else (0, 0, f"crashed with status {process.exitcode}")


def listed(root: Path) -> int:
    return len(ImageFolderDataModule(root=root).listing.catalog.samples)


def write_rows(root: Path, n_rows: int, label: Callable[[int], object], prefix: str = "") -> Path:
    """The images are empty, and their folders are links to one."""
    (one := root / ".one").mkdir(parents=True)
    for number in range(_PER_FOLDER):
        (one / f"{number}.jpg").touch()
    for folder in range(-(-n_rows // _PER_FOLDER)):
        (root / f"batch{folder}").symlink_to(one)
    rows = (f"{prefix}batch{n // _PER_FOLDER}/{n % _PER_FOLDER}.jpg,{label(n)}\n" for n in range(n_rows))
    (root / "labels.csv").write_text("path,label\n" + "".join(rows))
    return root


def report_rows(folder: Path, sizes: Sequence[int]) -> None:
    print("| Paths | Rows | Time | Time a row, relative to the first | Memory |\n" + "|---" * 5 + "|")
    for name, prefix in {"From the root": "", "With a server's prefix": "/srv/uploads/"}.items():
        first = None
        for n_rows in sizes:
            root = write_rows(folder / f"{len(prefix)}-{n_rows}", n_rows, lambda n: f"c{n % 100}", prefix)
            seconds, megabytes, refusal = measured(partial(listed, root))
            first = first or seconds / n_rows
            cells = name, f"{n_rows:,}", f"{seconds:.1f} s", f"{seconds / n_rows / first:.2f}", f"{megabytes:.0f} MB"
            print("", *cells, refusal, sep=" | ", flush=True)


def excesses(folder: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    def root_with(name: str) -> Path:
        (root := Path(tempfile.mkdtemp(dir=folder)) / "images").mkdir()
        (root / "1.jpg").touch()
        return root / name

    def sparse(path: Path, size: int) -> Path:
        with path.open("wb") as file:
            file.truncate(size)
        return path

    yield "A label table of over 1 GB", partial(listed, sparse(root_with("train.csv"), limits.LARGE + 1).parent)
    yield "JSON of over 250 MB", partial(listed, sparse(root_with("all.json"), limits.MOST_PARSED_BYTES + 1).parent)
    with zipfile.ZipFile(book := root_with("all.xlsx"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(limits.MOST_PARSED_BYTES + 1))
    yield "A workbook that unpacks to over 250 MB", partial(listed, book.parent)
    (concepts := root_with("concepts.csv")).write_text("class,a\n" + "oak,1\n" * 17_000_000)
    yield "A concept table of 100 MB", partial(read_table, concepts, ["oak"])
    (concepts := root_with("concepts.csv")).write_text("class,a\n" + "oak,1\n" * 8_000_000)
    yield "A concept table of 8 million rows", partial(read_table, concepts, ["oak"])
    (concepts := root_with("concepts.csv")).write_text("class" + ",a" * 6_000_000 + "\noak" + ",1" * 6_000_000)
    yield "A concept table of 6 million columns", partial(read_table, concepts, ["oak"])
    (deep := root_with("deep.json")).write_text("[" * 10_000_000)
    yield "JSON 10 million levels deep", partial(listed, deep.parent)
    (bottom := root_with("oak").joinpath(*"d" * 500)).mkdir(parents=True)
    (bottom / "1.jpg").touch()
    yield "Folders 500 levels deep", partial(listed, bottom.parents[500])
    many = root_with("")
    for number in range(limits.MOST_CLASSES + 1):
        (many / str(number)).mkdir()
    yield "50,001 class folders", partial(listed, many)
    yield "A label table of a million classes", partial(listed, write_rows(folder / "classes", 1_000_000, str))
    (found := root_with("train.csv")).write_text("id,kind\n" + "".join(f"{n}.jpg,k{n // 3}\n" for n in range(600_000)))
    yield "A table of 200,000 classes under another heading", partial(listed, found.parent)


def report_limits(folder: Path) -> None:
    print("| Input | Refused in | Message |\n|---|---|---|")
    for name, work in excesses(folder):
        seconds, _, refusal = measured(work, capped=True)
        print(
            "", name, f"{seconds:.1f} s", refusal.replace(str(folder), "") or "NOT REFUSED", "", sep=" | ", flush=True
        )


def report_jpeg(folder: Path) -> None:
    path = folder / "large.jpg"
    measured(lambda: Image.effect_noise((510, 383), 60).convert("RGB").resize((16_320, 12_240), 0).save(path))
    for name, ranges in {"whole": PixelRanges(), "reduced": PixelRanges(least_side=1024)}.items():
        seconds, megabytes, _ = measured(partial(open_image, path, ranges=ranges))
        print(f"A JPEG of 200 megapixels, {name}: {seconds:.1f} s, {megabytes:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--parts", nargs="+", default=["rows", "limits", "jpeg"], choices=["rows", "limits", "jpeg"])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    parts = {"rows": partial(report_rows, sizes=arguments.rows), "limits": report_limits, "jpeg": report_jpeg}
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder))  # type: ignore[operator]


if __name__ == "__main__":
    main()
