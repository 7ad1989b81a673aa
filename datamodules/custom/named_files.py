"""Finding the file that a table's cell names: with or without its extension, its folder or a server's prefix."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from conceptlight.io.images import has_image_name, starts_like_an_image
from conceptlight.io.walking import entries, images_under
from datamodules.custom.masks import is_flat, is_named_like_a_mask
from datamodules.custom.words import folded, split_named

# Paths stay strings, which is several times as fast.
# ruff: noqa: PTH110, PTH113, PTH118, PTH120

Locate = Callable[[str, str, str], str]
"""From a cell, with its row's split and label, to a path. If there is no such file, the path at which it is missed."""


class NamedFiles:
    """The images under `root`. It is gone through only if a table does not give their paths."""

    def __init__(self, root: Path) -> None:
        self.root = os.path.normpath(root)
        self._names_in = cache(_names_in)
        self._groups = dict[tuple[int, int], dict[str, list[str]]]()

    def walk(self) -> Iterator[str]:
        return (os.path.normpath(path) for entry in entries(self.root) for path in images_under(entry))

    @cached_property
    def images(self) -> list[str]:
        return list(self.walk())

    def others_than(self, listed: Collection[str]) -> list[str]:
        """Unless it has been gone through anyway, a root that holds far more than the listed images is not, whole."""
        images = vars(self).get("images") or islice(self.walk(), 10 * len(listed) + 20_000)
        others = [path for path in images if path not in listed]
        if others and os.path.isabs(self.root) != os.path.isabs(next(iter(listed), self.root)):  # noqa: PTH117
            return [path for path in others if os.path.abspath(path) not in listed]  # noqa: PTH100
        return others

    def at(self, folder: str, cell: str) -> str:
        """The cell as a path from `folder`, although Windows wrote its slashes or macOS stored its accents."""
        path = os.path.normpath(os.path.join(folder, cell.replace("\\", "/")))
        return path if os.path.exists(path) else self._respelt(path)

    def is_at(self, folder: str, cell: str) -> bool:
        path = self.at(folder, cell)
        return os.path.isfile(path) and (has_image_name(path) or starts_like_an_image(path))

    def named(self, cell: str) -> tuple[int, list[str]]:
        """The images of that name which share the most folders with the cell, and how many they share."""
        name = (parts := _parts(cell) or [""]).pop()
        paths = self._by_name.get(_key(name)) or self._by_name.get(_key(re.sub(r"^[0-9a-f]{8}-", "", name)), [])
        paths = self._narrowed(paths, 0).get(name, paths) if len(paths) > 1 else paths
        for shared, folder in enumerate(reversed(parts)):
            if not (fewer := self._narrowed(paths, shared + 1).get(folder)):
                return shared, paths
            paths = fewer
        return len(parts), paths

    def locator(self, folders: Sequence[str], sample: Sequence[str]) -> Locate:
        """For a column with these cells. One way serves them all, so a missing file is not taken from elsewhere."""
        direct = {folder: sum(self.is_at(folder, cell) for cell in sample) for folder in folders}
        start = max(direct, key=direct.__getitem__)
        found = map(self.named, sample if 10 * direct[start] < 9 * len(sample) else ())
        depths = Counter(shared for shared, paths in found if paths)
        if depths.total() <= direct[start]:
            return lambda cell, split, label: self.at(start, cell)
        ((usual, _),) = depths.most_common(1)

        @cache
        def fit(folder: str, split: str, label: str) -> tuple[bool, ...]:
            """Whether it lies under the table, and is named after the row's split or label."""
            names = Path(os.path.relpath(folder or ".", self.root)).parts
            splits = {split_named(name, loosely=True) for name in names}
            is_under = f"{folder}{os.sep}".startswith(folders[0] + os.sep)
            return is_under, split in splits, "test" not in splits, folded(label) in map(folded, names)

        def locate(cell: str, split: str, label: str) -> str:
            shared, paths = self.named(cell)
            if not paths or shared < min(usual, len(_parts(cell)) - 1):
                return self.at(start, cell)
            if len(paths) > 1:
                ranks = [fit(os.path.dirname(path), split, label) for path in paths]
                best = max(ranks)
                paths = [path for path, rank in zip(paths, ranks, strict=True) if rank == best]
                paths = [path for path in paths if not is_named_like_a_mask(path.removeprefix(self.root))] or paths
            if len(paths) > 1 and len(paths := [path for path in paths if not is_flat(path)] or paths) > 1:
                raise LookupError(f"{cell} may be {paths[0]} or {paths[1]}")
            return paths[0]

        return locate

    def _narrowed(self, paths: list[str], height: int) -> dict[str, list[str]]:
        """By the folder that many steps above the file. It is kept for long lists, as of each patient's left.jpg."""
        if (known := self._groups.get((id(paths), height))) is None:
            known = defaultdict(list)
            for path in paths:
                if len(parts := path.split(os.sep)) > height:  # noqa: PTH206
                    known[folded(parts[-1 - height])].append(path)
            if len(paths) > 4:
                self._groups[id(paths), height] = known
        return known

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.images:
            found[_key(folded(path.rpartition(os.sep)[2]))].append(path)
        return found

    def _respelt(self, path: str) -> str:
        folder, name = os.path.split(path)
        if not name:
            return path
        folder = folder if not folder or os.path.exists(folder) else self._respelt(folder)
        return os.path.join(folder, self._names_in(folder).get(folded(name), name))


def _names_in(folder: str) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return {folded(name): name for name in sorted(os.listdir(folder or "."))}  # noqa: PTH208
    return {}


def _parts(cell: str) -> list[str]:
    if "://" in cell or "?" in cell or "%" in cell:  # Label Studio also has /data/local-files/?d=photos/1.jpg.
        address, _, query = cell.partition("?")
        cell = unquote(query if query.startswith("d=") else address).removeprefix("d=")
    return [part for part in folded(cell).replace("\\", "/").split("/") if part not in ("", ".")]


def _key(name: str) -> str:
    """Without the extension, and a number as a spreadsheet leaves it: 007.png, 7 and 7.0 are one."""
    stem = name.rpartition(".")[0] if has_image_name(name) else name
    number = stem.removesuffix(".0")
    return (number.lstrip("0") or "0") if number.isdigit() else stem
