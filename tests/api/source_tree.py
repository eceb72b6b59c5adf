"""Finds cropfeed's modules in the repository, by the names under which they are installed."""

import ast
import tomllib
from functools import cache

from making import ROOT

FOLDERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
"""The folder of each top-level package."""

MODULES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]).removesuffix(".__init__"): path
    for package, folder in FOLDERS.items()
    for path in sorted((ROOT / folder).rglob("*.py"))
}


@cache
def nodes(path):
    return list(ast.walk(ast.parse(path.read_text())))


def imported_by(path):
    """Gives the full name of all that a file imports, also inside functions and for type checkers alone."""
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
