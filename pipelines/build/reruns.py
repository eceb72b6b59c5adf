"""Decides what a build may replace in an OUT that already holds a dataset, and whether it has anything to do."""

import hashlib
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

from cropfeed import __version__
from cropfeed.errors import DamagedDataset, Error
from cropfeed.messages import option
from cropfeed.options import declared_options
from cropfeed.pipelines.build.job import PIXELS_VERSION, BuildJob
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.side_files import report_from_json
from cropfeed.records.manifest import MANIFEST, OWN_FOLDER, Manifest, Provenance, digest
from cropfeed.records.reader import SplitReader
from cropfeed.results import BuildReport
from cropfeed.storage.base import File, JsonFile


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


def with_encoding_of(job: BuildJob, old: Manifest | None) -> BuildOptions:
    """The job's options, in which `auto` has become the encoding of the dataset in OUT, if there is one."""
    if job.options.encoding != "auto" or old is None:
        return job.options
    earlier = earlier_run(job, old)
    # The splits may differ, and then those that this build replaces come first.
    names = [job.options.split, *(earlier.splits if earlier else ()), "train", *old.splits]
    stored: Any = next(old.splits[name].encoding for name in names if name in old.splits)
    # Tiles of an earlier format have another name, and can no longer be written.
    return replace(job.options, encoding=stored if stored in ("raw", "source") else "tiles")


def sources_to_keep(job: BuildJob, old: Manifest | None, splits: Collection[str]) -> list[Provenance]:
    """Lists what other commands built that stays beside this build's `splits`. Raises if anything else would go."""
    if old is None:
        return []
    options, out = job.options, job.output.storage.root
    before = {"recipe": old.recipe, "scale": old.scale, "channels": old.channels, option("warp"): old.is_warped}
    has_windows = bool(job.recipe.window_step(options))
    now = {"recipe": job.recipe.name, "scale": options.scale, option("warp"): has_windows}
    # Channels that the files decide are compared later, when they are known.
    now["channels"] = job.channels or old.channels
    kept = []
    for source in old.sources:
        others = [name for name in source.splits if name not in splits]
        is_replaced = others != source.splits or source.added_as == options.split
        if options.split and others and before != now:
            raise Error(
                f"{out} has {_differences(before, now)}, and {option('split')} leaves {', '.join(others)} as it is. "
                "Build this split with the same settings, or into another OUT."
            )
        if not options.overwrite and before != now:
            raise Error(
                f"{out} has {_differences(before, now)}. "
                f"Add {option('overwrite', True)} to replace it, or give another OUT."
            )
        if not options.overwrite and is_replaced:
            _check_is_same_command(job, source)
        if others and before == now and (options.split or source.added_as):
            kept.append(replace(source, splits=others))
    return kept


def _check_is_same_command(job: BuildJob, source: Provenance) -> None:
    def described(address: str, options: dict[str, Any]) -> dict[str, Any]:
        usual = declared_options(BuildOptions)
        changed = {name: value for name, value in options.items() if value != usual[name].default or name == "alpha"}
        return {"SOURCE": address} | {option(name): value for name, value in changed.items()}

    before = described(source.address, source.options | source.pairing)
    now = described(job.source.address, job.options.that_change("pixels", "roles"))
    if before != now:
        raise Error(
            f"{job.output.storage.root} has its {', '.join(source.splits)} built with {_differences(before, now)}. "
            f"Add {option('overwrite', True)} to replace that, or {option('split', 'NAME')} to add another split, "
            "or give another OUT."
        )


def _differences(before: dict[str, Any], now: dict[str, Any]) -> str:
    names = [name for name in before | now if before.get(name) != now.get(name)]
    return " and ".join(f"{name} {before.get(name, 'unset')} (now {now.get(name, 'unset')})" for name in names)


class LastBuild:
    """Skips the Beam job if SOURCE and the options have not changed. It would only reuse every shard."""

    def __init__(self, job: BuildJob, side_contents: dict[str, Any]) -> None:
        self._job, self._storage = job, job.output.storage
        self._file: JsonFile[dict[str, Any]] = JsonFile(self._storage, f"{OWN_FOLDER}/last-build.json")
        # `auto` becomes the dataset's encoding once there is a dataset, so the encoding is compared apart.
        options = replace(job.options, overwrite=False, encoding="auto")
        request = (PIXELS_VERSION, job.recipe.name, options, job.source.address, side_contents)
        state = hashlib.sha256(ascii((__version__, request)).encode())
        self.source_bytes = 0
        # This is taken before the job lists SOURCE, so a file that changes meanwhile makes the next run look again.
        for file in job.source.files_to_watch():
            state.update(ascii(file[:]).encode())
            self.source_bytes += file.size if isinstance(file, File) else 0
        self._state = state.hexdigest()

    def report_if_unchanged(self) -> BuildReport | None:
        try:
            last = self._file.read() if self._file.exists() else {}
            manifest = Manifest.read(self._storage) if last.get("state") == self._state else None
            if not manifest or last["manifest"] != digest(manifest.serialize()):
                return None
            report, options = report_from_json(last["report"]), self._job.options
            is_complete = manifest.file_names() <= {file.path for file in self._storage.files()}
            is_same_encoding = {manifest.splits[name].encoding for name in report.splits} == {options.encoding}
            if not (is_complete and is_same_encoding) or (report.bad and options.overwrite):
                return None
            shards = sum(len(SplitReader(self._storage, manifest, name).entry.shards) for name in report.splits)
        except (Error, ValueError, KeyError, TypeError, AttributeError):
            return None
        unchanged: dict[str, Any] = {"shards_written": 0, "shards_reused": shards, "added": 0, "removed": 0}
        return replace(
            report, **unchanged, out=self._storage.root, replaced_bytes=self._job.output.replaced.total_bytes()
        )

    def remember(self, report: BuildReport) -> None:
        manifest = digest(Manifest.read(self._storage).serialize())
        self._file.write({"state": self._state, "manifest": manifest, "report": asdict(report)})
