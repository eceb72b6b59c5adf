"""Prints text that holds users' file names, as text."""

import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from cropfeed.errors import printable


def say(*lines: str, stream: TextIO | None = None) -> None:
    """Prints each argument as one line, whatever characters it holds."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    print("\n".join(map(printable, lines)).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say_rows(rows: Iterable[Sequence[str]], most: int | None = None) -> None:
    """An indented table, of which only the first rows appear if there are more than `most`."""
    table = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table[:most], strict=True)]
    for row in table[:most]:
        say("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    if most and len(table) > most:
        say(f"  and {len(table) - most:,} more")
