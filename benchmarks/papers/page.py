"""Reads the commands and calls of docs/papers.md, so that what is timed is what the manual shows."""

import re
import shlex
from dataclasses import dataclass
from typing import Any

import cropfeed
from benchmarks.children import PROJECT

PAGE = PROJECT / "docs" / "papers.md"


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
    (entry,) = (entry for entry in PAGE.read_text().split("\n## ") if f"\n{name} = " in entry)
    return "".join(re.findall(rf"(?ms)^```{language}\n(.*?)^```$", entry))
