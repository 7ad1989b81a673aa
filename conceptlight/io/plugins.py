"""Importing a class from a user's own file. This runs the file, so callers see to it that the name is trusted."""

import hashlib
import inspect
import re
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from conceptlight.errors import InputError, did_you_mean, first_line

CLASS_PATH = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")


def import_class(path: str, key: str, folders: Sequence[Path] = ()) -> Any:
    """What `path` names, from Python's own path, or else from the working folder or one of `folders`.

    Args:
        key: Where the name stands, for messages.
    """
    if not CLASS_PATH.fullmatch(path) or path.endswith(".py") or ".py." in path:
        raise InputError(f"{key} cannot be {path!r}. For the class Mine in my_file.py, write my_file.Mine.")
    module_name, _, name = path.rpartition(".")
    top = path.partition(".")[0]
    folders = list(dict.fromkeys(folder.resolve() for folder in (Path(), *folders)))
    home = next((folder for folder in folders if _holds(folder, module_name)), None)
    if not _is_importable(top) and home:
        # Last, so that the folder's other files hide no package. Spawned loader workers inherit `sys.path`.
        sys.path.append(str(home))
        invalidate_caches()
    try:
        module = import_module(module_name)
    except Exception as error:  # The file may raise anything.
        if not (isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")):
            raise InputError(f"{key}: importing {module_name} fails with {told(error)}. Mend it.") from error
        try:
            return resolve_name(path)  # A class within a class.
        except (ImportError, AttributeError):
            raise InputError(
                f"{key}: there is no {module_name.replace('.', '/')}.py for {path}. Put that file in "
                f"{' or '.join(map(str, folders))}, or its folder on PYTHONPATH."
            ) from error
    if hasattr(module, name):
        return getattr(module, name)
    found = Path(getattr(module, "__file__", None) or module_name)
    if home and not found.resolve().is_relative_to(home / top) and found.resolve() != home / f"{top}.py":
        raise InputError(f"{key}: the name {top} is taken by {found}, which hides yours in {home}. Rename yours.")
    classes = [each for each, value in vars(module).items() if inspect.isclass(value)]
    raise InputError(f"{key}: {found} has no class {name}.{did_you_mean(name, classes) or ' Check the name.'}")


def told(error: Exception) -> str:
    """An error of the user's code with its place, which stands in for the traceback."""
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg} ({error.filename}, line {error.lineno})"
    libraries = (str(Path(__file__).parents[1]), str(Path(inspect.__file__).parent), "<")
    places = [
        f" ({frame.filename}, line {frame.lineno})"
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(libraries) and not re.search("(site|dist)-packages", frame.filename)
    ]
    return f"{type(error).__name__}: {first_line(error).rstrip('.')}{''.join(places[-1:])}"


def source_digest(kind: Any) -> str:
    """Of the class's own text, so that work on another class of the same file does not count."""
    try:
        return hashlib.sha256(inspect.getsource(kind).encode()).hexdigest()[:12]
    except (OSError, TypeError):  # Python keeps no text of a class from a notebook.
        methods = [each.__code__ for each in vars(kind).values() if inspect.isfunction(each)]
        return hashlib.sha256(repr([*map(_compiled, methods)]).encode()).hexdigest()[:12]


def refuse_hidden_packages() -> None:
    """Four of our packages have names that a user's own file or folder may well have too."""
    home = Path(__file__).resolve().parents[2]
    for name in ("callbacks", "datamodules", "lightning_modules", "splitters"):
        spec = sys.modules[name].__spec__ if name in sys.modules else find_spec(name)
        places = [] if spec is None else [*(spec.submodule_search_locations or [str(spec.origin)])]
        if places and Path(places[0]).resolve() != home / name:
            raise InputError(
                f"{places[0]} hides conceptlight's own package {name}. Rename yours, or move it into a package."
            )


def _compiled(value: Any) -> Any:
    if inspect.iscode(value):
        return value.co_code, value.co_names, [*map(_compiled, value.co_consts)]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value  # A set's order varies between runs.


def _holds(folder: Path, module_name: str) -> bool:
    place = folder.joinpath(*module_name.split("."))
    return place.with_suffix(".py").is_file() or (place / "__init__.py").is_file()


def _is_importable(name: str) -> bool:
    return name in sys.modules or find_spec(name) is not None
