"""What `cropfeed convert` and `cropfeed copy` show."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

import cropfeed
from cropfeed.cli.display import ProgressBar, say
from cropfeed.messages import size_text


def convert_and_show(out: str, encoding: Any, beam_args: list[str]) -> None:
    with _resumable("Converting") as bar:
        report = cropfeed.convert(out, encoding=encoding, beam_args=beam_args, progress=bar.show)
    if not report.splits:
        say(f"{report.out} has the encoding {encoding} already.")
        return
    splits = ", ".join(f"{name} {count:,}" for name, count in report.splits.items())
    say(f"Converted {sum(report.splits.values()):,} examples ({splits}) to {encoding} in {report.seconds:.1f} s.")
    say(
        f"{size_text(report.stored_bytes)} in {report.out}, from {size_text(report.bytes_before)}: "
        f"{report.shards_written:,} shard(s) written, {report.shards_reused:,} reused."
    )
    _show_replaced(report.replaced_bytes)


def copy_and_show(source: str, out: str, overwrite: bool) -> None:
    with _resumable("Copying") as bar:
        report = cropfeed.copy(source, out, overwrite=overwrite, progress=bar.show)
    say(
        f"Copied {size_text(report.copied_bytes)} to {report.out} in {report.seconds:.1f} s: "
        f"{report.files_copied:,} file(s) copied, {report.files_reused:,} there already."
    )
    _show_replaced(report.replaced_bytes)


@contextmanager
def _resumable(first_words: str) -> Iterator[ProgressBar]:
    try:
        with ProgressBar(first_words) as bar:
            yield bar
    except KeyboardInterrupt:
        say("Interrupted. The same command goes on from the shards that are finished.", stream=sys.stderr)
        raise typer.Exit(130) from None


def _show_replaced(replaced_bytes: int) -> None:
    if replaced_bytes:
        say(
            f"Replaced files take {size_text(replaced_bytes)}. They are kept for a day, for programs that have the "
            "dataset open; `cropfeed clean OUT` removes them now."
        )
