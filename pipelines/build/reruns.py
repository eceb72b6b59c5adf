"""What a build may replace in an OUT that already holds a dataset, and what it must leave."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from cropfeed.errors import DamagedDataset, Error
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.options import flag_name
from cropfeed.records.manifest import MANIFEST, Manifest, Provenance


def published_manifest(job: BuildJob) -> Manifest | None:
    if job.output.storage.size(MANIFEST) is None:
        return None
    try:
        return Manifest.read(job.output.storage)
    except DamagedDataset:
        if job.options.overwrite:
            return None
        raise


def earlier_run(job: BuildJob, old: Manifest | None) -> Provenance | None:
    """What the manifest says of the command that this build runs again."""
    return next((source for source in old.sources if source.added_as == job.options.split), None) if old else None


def sources_to_keep(job: BuildJob, old: Manifest | None, splits: Collection[str]) -> list[Provenance]:
    """The shares of other commands that stay beside this build's `splits`. Raises if anything else would be lost."""
    if old is None:
        return []
    options, out = job.options, job.output.storage.root
    before = {"recipe": old.recipe, "scale": old.scale, "channels": old.channels, "--warp": old.is_warped}
    now = {"recipe": job.recipe.name, "scale": options.scale, "channels": job.channels, "--warp": job.warps_frames}
    kept = []
    for source in old.sources:
        others = [name for name in source.splits if name not in splits]
        is_replaced = others != source.splits or source.added_as == options.split
        if options.split and others and before != now:
            raise Error(
                f"{out} has {_changes(before, now)}, and --split leaves {', '.join(others)} as it is. "
                "Build this split with the same settings, or into another OUT."
            )
        if not options.overwrite and before != now:
            raise Error(f"{out} has {_changes(before, now)}. Add --overwrite to replace it, or give another OUT.")
        if not options.overwrite and is_replaced:
            _check_is_same_command(job, source)
        if others and before == now and (options.split or source.added_as):
            kept.append(replace(source, splits=others))
    return kept


def _check_is_same_command(job: BuildJob, source: Provenance) -> None:
    before = {"SOURCE": source.address} | _as_flags(source.options | source.pairing)
    now = {"SOURCE": job.source.address} | _as_flags(job.options.that_change_pixels() | job.options.that_assign_roles())
    if before != now:
        raise Error(
            f"{job.output.storage.root} has its {', '.join(source.splits)} built with {_changes(before, now)}. "
            "Add --overwrite to replace that, or --split NAME to add another split, or give another OUT."
        )


def _as_flags(options: dict[str, Any]) -> dict[str, Any]:
    return {flag_name(name): value for name, value in options.items()}


def _changes(before: dict[str, Any], now: dict[str, Any]) -> str:
    names = [name for name in before | now if before.get(name) != now.get(name)]
    return " and ".join(f"{name} {before.get(name, 'unset')} (now {now.get(name, 'unset')})" for name in names)
