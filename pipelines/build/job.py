"""A build, fully described: what the launching process settles, and every worker is sent."""

import os
from dataclasses import dataclass
from typing import Any

from cropfeed.errors import Error
from cropfeed.pipelines.build.recipes import Recipe, recipe_named
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.side_files import Mailbox
from cropfeed.pipelines.sources import lists
from cropfeed.pipelines.sources.base import Source
from cropfeed.pipelines.sources.choose import choose_source
from cropfeed.pipelines.sources.selection import Line
from cropfeed.records.output import Output
from cropfeed.storage.base import Address, storage_at


@dataclass(frozen=True)
class BuildJob:
    recipe: Recipe
    options: BuildOptions
    source: Source
    output: Output
    mailbox: Mailbox
    is_watched: bool = True
    """A launching process will read its report. Otherwise the job itself must fail if it publishes nothing."""
    is_update: bool = False
    """OUT holds a dataset already."""
    excluded_before: bool = False
    """The earlier run of this command excluded something."""

    @property
    def has_lists(self) -> bool:
        return bool(self.options.list or self.options.exclude or self.excluded_before)

    def list_lines(self) -> dict[str, list[Line]]:
        return {flag: [Line(*line) for line in lines] for flag, lines in self.mailbox.letter("lists").read().items()}

    @property
    def channels(self) -> dict[str, int]:
        """By stored role."""
        each = self.options.decoding.channels
        inputs = 3 if self.warps_frames else self.source.input_count
        if not inputs and self.recipe.stores_input and (self.options.scale > 1 or not self.recipe.is_video):
            inputs = 1
        return ({"input": each * inputs} if inputs else {}) | {"target": each}

    @property
    def warps_frames(self) -> bool:
        return self.recipe.is_video and self.options.warp


def describe_job(
    recipe_name: str, source: Address, out: Address, given: dict[str, Any], scratch: Address
) -> tuple[BuildJob, dict[str, Any]]:
    """Checks a request and writes nothing. Returns the job, and the letters that its workers will need, by name.

    A dry run keeps its mail in `scratch`.
    """
    recipe = recipe_named(recipe_name)
    options = recipe.options(given)
    if not os.fspath(out):
        raise Error("OUT cannot be ''. Give a new or empty folder.")
    output = Output(storage_at(out))
    mailbox = Mailbox(storage_at(scratch) if options.dry_run else output.storage)
    files = {"--list": [options.list] if options.list else [], "--exclude": options.exclude}
    lines = {
        flag: [line for path in paths for line in lists.read_lines(flag, path)]
        for flag, paths in files.items()
        if paths
    }
    letters: dict[str, Any] = {"lists": lines}
    if options.pairs:
        letters["pairs"] = lists.read_pairs(options.pairs)
    found = choose_source(
        os.fsdecode(source), output.storage, recipe, options, mailbox.letter("pairs"), letters.get("pairs")
    )
    output.check_ownership()
    return BuildJob(recipe, options, found, output, mailbox), letters
