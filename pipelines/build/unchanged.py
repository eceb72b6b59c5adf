"""Spares a rerun that would change nothing its Beam job, which costs far more than one look at the files."""

import hashlib
from dataclasses import replace
from typing import Any

from cropfeed import __version__
from cropfeed.errors import Error
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.plan import PIXELS_VERSION
from cropfeed.pipelines.build.report import BuildReport
from cropfeed.records.manifest import OWN_FOLDER, Manifest, digest
from cropfeed.records.reader import SplitReader
from cropfeed.storage.base import JsonFile


class LastBuild:
    """What the latest finished build saw and made. It is only a short cut: without it the job finds the same."""

    def __init__(self, job: BuildJob, letters: dict[str, Any]) -> None:
        self._storage, self._job = job.output.storage, job
        self._note: JsonFile[dict[str, Any]] = JsonFile(self._storage, f"{OWN_FOLDER}/last-build.json")
        request = (job.recipe.name, replace(job.options, overwrite=False), job.source.address, letters)
        state = hashlib.sha256(ascii((__version__, PIXELS_VERSION, request)).encode())
        # Taken before the job looks, so a file that changes meanwhile makes the next run look again.
        for file in job.source.files_to_watch():
            state.update(ascii(file[:]).encode())
        self._state = state.hexdigest()

    def report_if_unchanged(self) -> BuildReport | None:
        try:
            note = self._note.read() if self._note.exists() else {}
            manifest = Manifest.read(self._storage) if note.get("state") == self._state else None
            if not manifest or note["manifest"] != digest(manifest.serialize()):
                return None
            report = BuildReport.from_json(note["report"])
            is_complete = manifest.file_names() <= {file.path for file in self._storage.files()}
            if not is_complete or (report.bad and self._job.options.overwrite):
                return None
            shards = sum(len(SplitReader(self._storage, manifest, name).entry.shards) for name in report.splits)
        except (Error, ValueError, KeyError, TypeError, AttributeError):
            return None
        return replace(
            report,
            out=self._storage.root,
            shards_written=0,
            shards_reused=shards,
            added=0,
            removed=0,
            replaced_bytes=self._job.output.replaced.total_bytes(),
        )

    def forget(self) -> None:
        self._storage.remove([self._note.path])

    def remember(self, report: BuildReport) -> None:
        manifest = digest(Manifest.read(self._storage).serialize())
        self._note.write({"state": self._state, "manifest": manifest, "report": report.to_json()})
