"""What `cropfeed inspect` shows."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from cropfeed.cli.display import channels_text, say, say_rows, values_text
from cropfeed.cli.loading import CONVERT_TO_TILES
from cropfeed.loader.mixture import read_manifests
from cropfeed.messages import command_arguments, size_text
from cropfeed.pipelines.build.recipes import recipe_named
from cropfeed.pipelines.options import BuildOptions
from cropfeed.records.manifest import Provenance
from cropfeed.records.reader import SplitReader


def show_dataset(out: str, as_json: bool) -> None:
    (dataset,) = read_manifests(out)
    manifest = dataset.manifest
    splits = {name: _describe(SplitReader(dataset.storage, manifest, name)) for name in manifest.splits}
    if as_json:
        print(json.dumps(asdict(manifest) | {"splits": splits}, indent=2))
        return
    roles = channels_text(manifest.channels)
    say(f"{dataset.storage.root}: recipe {manifest.recipe}, scale {manifest.scale}; stores {roles}")
    role = manifest.main_role
    header = ("split", "examples", "size", "shards", "encoding", "bits", f"{role} width", f"{role} height")
    say_rows([header, *(_row(name, split) for name, split in splits.items())])
    if any(split.has_old_tiles for split in manifest.splits.values()):
        say(f"Tiles of format version 1 are slow to read. Run {CONVERT_TO_TILES}.")
    for name, split in splits.items() if manifest.is_video else ():
        windows = ", ".join(f"{count:,} of {frames}" for frames, count in split["windows"].items())
        counts = ", ".join(f"{split[f'{kind}s']:,} {kind}(s)" for kind in ("clip", "cut", "gap"))
        say(f"{name}: {counts}; windows: {windows} frames")
    for name, split in splits.items():
        if split["values"]:
            say(f"{name} has the named values {values_text(split['values'])}")
    for source in manifest.sources:
        say(f"{', '.join(source.splits)} from {shlex.join(_arguments_of(manifest.recipe, source))}")
        if source.dropped_small:
            say(f"  {source.dropped_small:,} image(s) smaller than --min-size were dropped")
        say_rows([f"left out {bad['key']}: {bad['reason']}"] for bad in source.left_out)


def _arguments_of(recipe: str, source: Provenance) -> Iterator[str]:
    """Yields SOURCE and the options, as `cropfeed build` takes them."""
    yield source.address
    selection = {name: getattr(source.selection, name) for name in ("list", "exclude", "val_fraction")}
    given: dict[str, Any] = source.pairing | selection | source.options | {"split": source.added_as}
    used = asdict(BuildOptions(**{name: value for name, value in given.items() if value}))
    usual = asdict(BuildOptions(**recipe_named(recipe).defaults))
    for name, value in used.items():
        if value != usual[name] or name in recipe_named(recipe).required:
            yield from command_arguments(name, value)


def _describe(split: SplitReader) -> dict[str, Any]:
    entry, role = split.entry, split.manifest.main_role
    sides = {side: np.percentile(split.index.rows[f"{role}/{side}"], [0, 50, 100]) for side in ("width", "height")}
    return (_describe_video(split) if split.manifest.is_video else {}) | {
        "examples": entry.examples,
        "bytes": entry.bytes,
        "shards": len(entry.shards),
        "encoding": entry.encoding,
        "values": split.value_types,
        "bits": sorted(8 * size for size in split.itemsizes),
        **{side: dict(zip(("min", "median", "max"), map(int, found), strict=True)) for side, found in sides.items()},
    }


def _describe_video(split: SplitReader) -> dict[str, Any]:
    firsts, lengths = split.runs(lambda *_: True)
    later, earlier = split.index.rows[firsts[1:]], split.index.rows[firsts[1:] - 1]
    in_one_clip = later["clip"] == earlier["clip"]
    cuts = int((in_one_clip & (earlier["ends_scene"] > 0)).sum())
    windows = {frames: int(np.maximum(lengths - frames + 1, 0).sum()) for frames in (3, 5, 7)}
    return {
        "clips": 1 + int((~in_one_clip).sum()),
        "cuts": cuts,
        "gaps": int(in_one_clip.sum()) - cuts,
        "windows": windows,
    }


def _row(name: str, split: dict[str, Any]) -> list[str]:
    sides = (f"{split[side]['min']} to {split[side]['max']}" for side in ("width", "height"))
    counts = [f"{split['examples']:,}", size_text(split["bytes"]), f"{split['shards']:,}"]
    return [name, *counts, split["encoding"], " and ".join(map(str, split["bits"])), *sides]
