"""The description of one build, which the launching process makes and every worker is sent."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from cropfeed.errors import BadExample, Error
from cropfeed.pipelines.build.channels import usual_channels
from cropfeed.pipelines.build.recipes import Recipe, recipe_named
from cropfeed.pipelines.build.steps import TooSmall
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.side_files import SideFiles
from cropfeed.pipelines.sources import lists
from cropfeed.pipelines.sources.base import Source
from cropfeed.pipelines.sources.choose import SourceRequest
from cropfeed.pipelines.sources.tables import read_table
from cropfeed.records.index import ValueType
from cropfeed.records.output import Output
from cropfeed.results import Bad
from cropfeed.runners.processes import WorkerProcesses
from cropfeed.runners.worker_errors import WorkerErrors
from cropfeed.storage.addresses import Address
from cropfeed.storage.schemes import storage_at

PIXELS_VERSION = 2
"""Raise it whenever the same files and options would give other shard bytes, or other bad examples."""
TILES_FROM_BYTES = 4_000_000_000
"""The encoding `auto` stores fewer bytes of raw pixels than this as they are."""
_ENCODING_SETTINGS: dict[str, dict[str, Any]] = {
    "raw": {},
    "tiles": {"encoding": "tiles", "format_version": 2},
    "source": {"encoding": "source"},
}
"""What each encoding adds to a shard's fingerprint. A rerun must not reuse tiles of an earlier format."""


@dataclass(frozen=True)
class BuildJob:
    recipe: Recipe
    options: BuildOptions
    source: Source
    output: Output
    side_files: SideFiles
    errors: WorkerErrors
    is_watched: bool = True
    """A launching process will read its report. Otherwise the job itself must fail if it publishes nothing."""
    is_local: bool = False
    """The launching process runs all its steps."""
    processes: WorkerProcesses | None = None
    """If a local build is large, these read the headers and write the shards."""
    is_update: bool = False
    """OUT holds a dataset already."""
    has_lists: bool = False
    """Examples must be matched against lists, either this run's or what the earlier run excluded."""
    value_types: dict[str, ValueType] = field(default_factory=dict)
    """The names and types of each `Example.values`."""
    kept_channels: tuple[int, ...] = ()
    """If the build keeps channels, those of each image of an example. They are known once SOURCE has been searched."""

    def knowing_channels(self, counts: BuildCounts) -> "BuildJob":
        return replace(self, kept_channels=usual_channels(counts.channels))

    @property
    def channels(self) -> dict[str, int]:
        """The number of channels in each stored role. It is empty while `kept_channels` has yet to be found."""
        if self.source.decoding.keep_channels:
            return self.channels_from(self.kept_channels) if self.kept_channels else {}
        return self.channels_from((self.source.decoding.channels,) * (self.source.input_count + 1))

    def channels_from(self, of_images: tuple[int, ...]) -> dict[str, int]:
        inputs = self.stacked_inputs(of_images)
        return ({"input": sum(inputs)} if inputs else {}) | (
            {} if self.options.no_target else {"target": of_images[-1]}
        )

    def stacked_inputs(self, of_images: tuple[int, ...]) -> list[int]:
        """From the channels of the images that the source gives, to those of each image in a stored input."""
        given = of_images if self.options.no_target else of_images[:-1]
        count = self.recipe.stored_inputs(len(given), self.options)
        return [*given] if count == len(given) else [of_images[0]] * count

    def measure(self, example: Example) -> tuple[int, int, tuple[int, ...]] | Bad | None:
        """Reads an example's headers. Gives its `raw_bytes`, `shortest_side` and `channels`, or None to drop it."""
        try:
            given = self.source.sizes(example)
            images = self.recipe.apply(given, self.options)
        except TooSmall:
            return None
        except BadExample as error:
            return Bad(example.key, error.text)
        channels = given.channels
        kept = channels if self.source.decoding.keep_channels else ()
        return images.raw_bytes(self.channels_from(channels)), min(images.target.shape[:2]), kept

    def encoding_for(self, raw_bytes: int) -> str:
        """The encoding of the shards, if all the examples together have this many bytes of pixels."""
        if self.options.encoding != "auto":
            return self.options.encoding
        return "raw" if raw_bytes < TILES_FROM_BYTES else "tiles"

    def shard_settings(self, encoding: str) -> list[Any]:
        """Everything but the files that a shard's bytes depend on."""
        options = self.options.that_change("pixels") | _ENCODING_SETTINGS[encoding]
        return [PIXELS_VERSION, self.recipe.name, options, *self.value_types.items()]


def describe_job(
    recipe_name: str, source: Address, out: Address, scratch: Address, **given: Any
) -> tuple[BuildJob, dict[str, Any]]:
    """Checks a request and writes nothing. Returns the job, and the contents of the side files for its workers.

    A dry run writes its side files to `scratch`, so that OUT is not touched.
    """
    recipe = recipe_named(recipe_name)
    options = recipe.options(**given)
    if not os.fspath(out):
        raise Error("OUT cannot be ''. Give a new or empty folder.")
    output = Output(storage_at(out))
    output.check_ownership()
    side_files = SideFiles(storage_at(scratch) if options.dry_run else output.storage)
    files = lists.ListFiles(os.fsdecode(source), output.storage, side_files.storage)
    options = files.located(options)
    lines = {"list": lists.read_lines("list", options.list, files)} if options.list else {}
    if options.exclude_files:
        lines["exclude"] = [line for path in options.exclude_files for line in lists.read_lines("exclude", path, files)]
    table = read_table(files.text("pairs", options.pairs), options) if options.pairs else None
    pairs = table.paths if table else None
    found = recipe.source(SourceRequest(os.fsdecode(source), output.storage, options, pairs, side_files.file("pairs")))
    errors = WorkerErrors(side_files.file("error"))
    value_types = dict((table or found).value_types)
    job = BuildJob(recipe, options, found, output, side_files, errors, has_lists=bool(lines), value_types=value_types)
    return job, {"lists": lines, "pairs": table.rows() if table else None, "value_types": value_types}
