"""Checks that a Dask worker has the launcher's code and sees its files. Workers that join later are checked too."""

import os
import pickle
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module, metadata
from itertools import islice
from typing import Any

from cropfeed.errors import Error, explain_os_errors
from cropfeed.runners.shipping import code_version
from cropfeed.storage.base import JsonFile, Storage
from cropfeed.storage.schemes import storage_at

# Threads that import Beam at the same time can see its modules half made.
_loading = threading.Lock()
_passed_runs: set[str] = set()


def _versions() -> dict[str, str]:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"Python": python, "Beam": metadata.version("apache-beam"), "cropfeed": code_version()[:8]}


@dataclass(frozen=True)
class WorkerCheck:
    run: str
    versions: dict[str, str]
    landmarks: dict[str, tuple[Storage, str]]
    """For each place, by the user's name for it, a path that the launcher sees there."""

    def call(self, function: bytes, argument: bytes) -> Any:
        """Calls a pickled function, if this worker is fit for it."""
        with _loading:
            if self.run not in _passed_runs:
                self._require()
                _passed_runs.add(self.run)
            loaded = pickle.loads(function)
        return loaded(argument)

    def _require(self) -> None:
        worker = f"A Dask worker on {socket.gethostname()}"
        for name, version in _versions().items():
            if version != self.versions[name]:
                raise Error(
                    f"{worker} has {name} {version}, and this machine has {name} {self.versions[name]}. "
                    "Start the workers from the same Python environment, and again after each update."
                )
        for name, (storage, path) in self.landmarks.items():
            try:
                reason = "" if storage.stat(path) else f"it does not find {path} there"
            except OSError as error:
                reason = error.strerror or str(error)
            if reason:
                remedy = "Give every worker access to it" if storage.is_remote else "Mount it there on every worker"
                raise Error(f"{worker} cannot see {name} {storage.root}: {reason}. {remedy}.")
        import_module("cropfeed.runners.dask.bundles")


@contextmanager
def worker_check(addresses: dict[str, str], beside: JsonFile[Any]) -> Iterator[WorkerCheck]:
    """`beside` is a file of this run in OUT. A new file next to it proves that a worker's OUT is the same folder."""
    run = os.urandom(6).hex()
    marker = f"{beside.path}.{run}"
    with explain_os_errors():
        # A web server cannot be listed, and a worker that fails to read from one says so itself.
        others = {name: address for name, address in addresses.items() if not address.startswith("http")}
        landmarks = {name: _landmark(storage_at(address)) for name, address in others.items() if name != "OUT"}
        beside.storage.write(marker, b"")
    try:
        yield WorkerCheck(run, _versions(), landmarks | {"OUT": (beside.storage, marker)})
    finally:
        with suppress(OSError):
            beside.storage.remove([marker])


def _landmark(storage: Storage) -> tuple[Storage, str]:
    """The folder itself proves nothing, since it may be an empty mount point. Hidden files come and go."""
    paths = (entry.path for entry in islice(storage.entries(), 100))
    return storage, next((path for path in paths if not path.startswith(".")), "")


def is_working_for(run: str, dask_worker: Any) -> bool:
    """Dask gives the second argument."""
    return any(run in str(key) for key in dask_worker.active_keys)
