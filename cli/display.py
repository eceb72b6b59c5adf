"""Prints text that may hold users' file names, and shows how far a job is."""

import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TextIO

from cropfeed.messages import for_command, printable
from cropfeed.transforms.threads import usable_memory


def say(*lines: str, stream: TextIO | None = None) -> None:
    """Prints each argument as one line, whatever characters it holds."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    print(
        "\n".join(printable(for_command(line)) for line in lines).encode(encoding, "backslashreplace").decode(encoding),
        file=stream,
    )


def say_rows(rows: Iterable[Sequence[str]], most: int | None = None) -> None:
    """An indented table, of which only the first rows appear if there are more than `most`."""
    table = [[printable(for_command(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table[:most], strict=True)]
    for row in table[:most]:
        say("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    if most and len(table) > most:
        say(f"  and {len(table) - most:,} more")


_SECONDS_BETWEEN_LINES = 10


class ProgressBar:
    """A bar on a terminal, and otherwise a line now and then."""

    def __init__(self, first_words: str) -> None:
        self._start: tuple[float, int] | None = None
        self._last_line = time.monotonic()
        self._rate_text = ""
        self._done = 0
        self._bar: Any = None
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            text = TextColumn("{task.description}", markup=False)
            self._bar = Progress(BarColumn(), text, console=Console(stderr=True), transient=True, refresh_per_second=4)
            self._task = self._bar.add_task(first_words, total=None)

    def __enter__(self) -> "ProgressBar":
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def show(self, done: int, total: int) -> None:
        now = time.monotonic()
        # From the first look on, so that shards which were there already do not count as speed.
        since, done_then = self._start = self._start or (now, done)
        if done > max(done_then, self._done):
            rate = (done - done_then) / (now - since)
            self._rate_text = f", {rate:,.0f}/s, {timedelta(seconds=round((total - done) / rate))} left"
        self._done = done
        text = f"{done:,} of {total:,} examples{self._rate_text}"
        if self._bar:
            self._bar.update(self._task, completed=done, total=total, description=text)
        elif now > self._last_line + _SECONDS_BETWEEN_LINES:
            self._last_line = now
            print(text, file=sys.stderr)


def channels_text(channels: Mapping[str, int]) -> str:
    return ", ".join(f"{role} ({count} channel{'s' * (count > 1)})" for role, count in channels.items())


def values_text(types: Mapping[str, str]) -> str:
    """Lists named values with their types.

    >>> values_text({"ratio": "float32", "id": "text"})
    'id (text), ratio (float32)'
    """
    return ", ".join(f"{name} ({kind})" for name, kind in sorted(types.items()))


def fits_in_memory(size: int) -> bool:
    """Says whether so many bytes fit, with room left for the trainer."""
    return size < 0.75 * usable_memory()
