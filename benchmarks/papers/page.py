"""Reads the commands and calls of docs/papers.md, so that what is timed and tested is what the manual shows."""

import re
import shlex
from dataclasses import dataclass
from typing import Any

import cropfeed
from benchmarks.children import PROJECT

PAGE = (PROJECT / "docs" / "papers.md").read_text()
# The text of an entry, by each name to which it assigns a loader.
ENTRIES = {
    name: entry for entry in PAGE.split("\n## ") for name in re.findall(r"(?m)^(\w+) = cropfeed\.\w+_dataset\(", entry)
}


@dataclass(frozen=True)
class Call:
    is_training: bool
    path: Any
    options: dict[str, Any]


class _Recorder:
    """Stands in for cropfeed in the page's code, and returns a loader's arguments in place of the loader."""

    def train_dataset(self, path: Any, **options: Any) -> Call:
        return Call(True, path, options)

    def eval_dataset(self, path: Any, **options: Any) -> Call:
        return Call(False, path, options)

    def __getattr__(self, name: str) -> Any:
        return getattr(cropfeed, name)


def build_commands(name: str) -> list[list[str]]:
    """The arguments of each command in the entry that assigns `name`."""
    return [shlex.split(line)[1:] for line in _block(name, "sh").replace("\\\n", "").splitlines()]


def loader_call(name: str) -> Call:
    """The call whose result the page assigns to `name`. Its datasets must be in the current folder."""
    names = {"cropfeed": _Recorder()}
    exec(_block(name, "python"), names)
    return names[name]


def _block(name: str, language: str) -> str:
    return "".join(re.findall(rf"(?ms)^```{language}\n(.*?)^```$", ENTRIES[name]))
