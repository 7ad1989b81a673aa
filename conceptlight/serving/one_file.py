"""A module of ours as a program of one file, which holds the very source of all that it uses from the others."""

import ast
from collections.abc import Iterator
from importlib import resources
from typing import NamedTuple


class _Statement(NamedTuple):
    node: ast.stmt
    source: str

    @property
    def defines(self) -> set[str]:
        match self.node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                return {name}
        return set()


def as_one_file(module: str) -> str:
    """For a module, by its full name, whose imports of this package are `from conceptlight.a.module import name`."""
    docstring, *body = _statements(module)
    statements = [each for other in _imported_by(body, {module}) for each in _statements(other)[1:]] + body
    imports = [each.node for each in statements if isinstance(each.node, ast.Import | ast.ImportFrom)]
    code = [each for each in statements if each.node not in imports and not _is_text(each.node)]
    # A statement that defines no name, such as the call of `main`, is there for what it does.
    kept, used = [each for each in code if not each.defines], set[str]()
    for statement in kept:
        used |= (names := {node.id for node in ast.walk(statement.node) if isinstance(node, ast.Name)})
        kept += [each for each in code if each.defines & names and each not in kept]
    lines = {line for node in imports if not _ours(node) for line in _lines_for(node, used)}
    header = "\n".join(sorted(lines, key=lambda line: (line.startswith("from"), line.lower())))
    return f"{docstring.source}\n\n" + "\n\n\n".join([header, *(each.source for each in code if each in kept)]) + "\n"


def _statements(module: str) -> list[_Statement]:
    """Each with the comments above it."""
    package, _, name = module.rpartition(".")
    text = (resources.files(package) / f"{name}.py").read_text("utf-8")
    nodes, lines = ast.parse(text).body, text.splitlines()
    starts = [0, *(node.end_lineno for node in nodes)]
    return [
        _Statement(node, "\n".join(lines[start : node.end_lineno]).strip())
        for node, start in zip(nodes, starts, strict=False)
    ]


def _imported_by(statements: list[_Statement], seen: set[str]) -> Iterator[str]:
    """Each module after those that it imports."""
    for module in filter(None, (_ours(each.node) for each in statements)):
        if module not in seen:
            seen.add(module)
            yield from _imported_by(_statements(module), seen)
            yield module


def _ours(node: ast.stmt) -> str | None:
    module = node.module or "" if isinstance(node, ast.ImportFrom) else ""
    return module if module.startswith("conceptlight.") else None


def _is_text(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _lines_for(node: ast.Import | ast.ImportFrom, used: set[str]) -> Iterator[str]:
    start = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
    return (f"{start}import {ast.unparse(alias)}" for alias in node.names if (alias.asname or alias.name) in used)
