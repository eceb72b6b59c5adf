"""The small files through which a build's workers and its launching process talk, in the same way on every runner."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from cropfeed.errors import Error
from cropfeed.pipelines.options import Progress
from cropfeed.records.manifest import OWN_FOLDER
from cropfeed.results import Bad, BuildReport
from cropfeed.storage.base import JsonFile, Storage

_FOLDER = f"{OWN_FOLDER}/side"
_SHORTEST_PAUSE = 0.2


@dataclass(frozen=True)
class SideFiles:
    """The names of the files start with a random number, which is another for each run."""

    storage: Storage
    run: str = field(default_factory=lambda: os.urandom(6).hex())

    def file(self, name: str) -> JsonFile[Any]:
        return JsonFile(self.storage, f"{_FOLDER}/{self.run}.{name}.json")

    def begin(self, contents: dict[str, Any]) -> None:
        """Writes what the workers will need. Lists go this way, since the size of a job's graph is limited."""
        self.clear()
        for name, content in (contents | {"started": True}).items():
            self.file(name).write(content)

    def require_current(self) -> None:
        """A job can outlive its launcher, and so its lock. It must not publish once another build has started."""
        if not self.file("started").exists():
            raise Error(f"Another build of {self.storage.root} has started since this one, so this one has stopped.")

    def clear(self) -> None:
        self.storage.remove([file.path for file in self.storage.files(_FOLDER)])

    def read_report(self, name: str) -> BuildReport | None:
        return report_from_json(self.file(name).read()) if self.file(name).exists() else None

    def mark_done(self, fingerprint: str, examples: int) -> None:
        """A retried shard leaves the same mark, so it counts once."""
        self.storage.write(f"{_FOLDER}/{self.run}.done.{fingerprint}-{examples}", b"")

    def examples_done(self) -> int:
        marks = (file.path for file in self.storage.files(_FOLDER) if f"/{self.run}.done." in file.path)
        return sum(int(count) for mark in marks if (count := mark.rpartition("-")[2]).isdigit())

    @contextmanager
    def reporting_progress(self, progress: Progress) -> Iterator[None]:
        ended = threading.Event()

        def poll() -> None:
            found, pause = None, _SHORTEST_PAUSE
            while not ended.wait(pause):
                start = time.monotonic()
                # A failed look at the files is no reason to disturb the job.
                with suppress(OSError, Error):
                    if found := found or self.read_report("found"):
                        progress(self.examples_done(), found)
                pause = max(_SHORTEST_PAUSE, 20 * (time.monotonic() - start))

        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


def report_from_json(content: dict[str, Any]) -> BuildReport:
    return replace(BuildReport(**content), bad=[Bad(*bad) for bad in content["bad"]])
