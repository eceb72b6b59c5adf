"""A Flink session cluster, through its REST interface."""

import ipaddress
import json
import re
import socket
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from cropfeed.errors import Error
from cropfeed.runners.worker_errors import root_cause

_ENDED = ("FINISHED", "FAILED", "CANCELED")
_POLL_SECONDS = 0.5
_ANSWER_SECONDS = 30
_SUBMIT_SECONDS = 600
_CANCEL_SECONDS = 60
_FAILOVER_SECONDS = 300
"""How long a JobManager may be away, while a standby takes over."""


class Unanswered(Error):
    """The cluster could not be reached, or refused a request."""


def is_this_machine(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", socket.gethostname())


@dataclass(frozen=True)
class TaskManager:
    host: str
    cores: int
    slots: int
    free_slots: int


class Cluster:
    """Making one asks the cluster what it is."""

    def __init__(self, master: str) -> None:
        self.url = (master if "://" in master else f"http://{master}").rstrip("/")
        try:
            address = urlsplit(self.url)
            if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
                raise ValueError
        except ValueError:
            raise Error(f"--flink_master cannot be {master!r}. Give the JobManager's HOST:PORT.") from None
        self._master_is_here = is_this_machine(address.hostname)
        self._opener = build_opener(ProxyHandler({} if self._master_is_here else None))
        try:
            config = self.ask("config")
            self.version = ".".join(config["flink-version"].split(".")[:2])
            self.takes_jars = config["features"]["web-submit"]
            self.task_managers = [_task_manager(entry) for entry in self.ask("taskmanagers")["taskmanagers"]]
        except (Unanswered, KeyError, TypeError) as error:
            reason = error if isinstance(error, Unanswered) else f"What answers at {self.url} is not Flink."
            raise Error(f"{reason} Give --flink_master the address of Flink's web page, often on port 8081.") from None

    @property
    def is_on_this_machine(self) -> bool:
        """A JobManager at localhost may be a forwarded port, and by default TaskManagers call themselves localhost."""
        return self._master_is_here and {is_this_machine(manager.host) for manager in self.task_managers} == {True}

    @property
    def cores_per_slot(self) -> int:
        slots: Counter[str] = Counter()
        for manager in self.task_managers:
            slots[manager.host] += manager.slots
        return max(1, min((manager.cores // slots[manager.host] for manager in self.task_managers), default=1))

    def ask(self, path: str, method: str = "GET", body: bytes | None = None, kind: str = "application/json") -> Any:
        request = Request(f"{self.url}/v1/{path}", body, {"Content-Type": kind}, method=method)
        try:
            with self._opener.open(request, timeout=_SUBMIT_SECONDS if body else _ANSWER_SECONDS) as response:
                return json.load(response)
        except HTTPError as error:
            reason = str(error)
            with error, suppress(ValueError, LookupError, TypeError):
                reason = root_cause(json.load(error)["errors"][-1])
            raise Unanswered(f"{self.url} refused a request: {reason.rstrip('.')}.") from None
        except (OSError, HTTPException, ValueError) as error:
            raise Unanswered(f"No Flink cluster answers at {self.url} ({getattr(error, 'reason', error)}).") from None

    def run(self, jar: Path, entry_class: str, worker_error: Callable[[], Error | None]) -> None:
        """Waits for the job's end. Whatever else ends the wait, such as Ctrl-C, cancels the job."""
        # Chosen here, so that a job can be cancelled even if its submission is interrupted.
        job = uuid.uuid4().hex
        try:
            with self._uploaded(jar) as path:
                self.ask(f"{path}/run", "POST", json.dumps({"entryClass": entry_class, "jobId": job}).encode())
            self._follow(job, worker_error)
        except BaseException:
            self._cancel(job)
            raise

    @contextmanager
    def _uploaded(self, jar: Path) -> Iterator[str]:
        boundary = uuid.uuid4().hex
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="jarfile"; filename="cropfeed.jar"\r\n\r\n'
        body = b"".join([head.encode(), jar.read_bytes(), f"\r\n--{boundary}--\r\n".encode()])
        stored = self.ask("jars/upload", "POST", body, f"multipart/form-data; boundary={boundary}")["filename"]
        path = f"jars/{stored.rpartition('/')[2]}"
        try:
            yield path
        finally:
            with suppress(Unanswered):
                self.ask(path, "DELETE")

    def _state(self, job: str) -> str:
        return self.ask(f"jobs/{job}/status")["status"]

    def _follow(self, job: str, worker_error: Callable[[], Error | None]) -> None:
        state, traces, last_heard = "", [], time.monotonic()
        while state not in _ENDED:
            time.sleep(_POLL_SECONDS)
            try:
                state, history = self._state(job), self.ask(f"jobs/{job}/exceptions")["exceptionHistory"]
            except Unanswered as silence:
                if time.monotonic() - last_heard > _FAILOVER_SECONDS:
                    raise Error(f"{silence} Its job {job} may still run: cancel it, then run again.") from None
                continue
            traces, last_heard = [entry["stacktrace"] for entry in history["entries"]], time.monotonic()
            # Restarts are for lost machines. A worker has already retried whatever it reports.
            if state != "FINISHED" and traces and (error := worker_error() or _lasting_fault(traces[0])):
                raise error
        if state != "FINISHED":
            # The history starts with the newest failure.
            fate = f"failed: {root_cause(traces[0])}" if state == "FAILED" and traces else f"ended as {state}"
            raise Error(f"The Flink job {job} at {self.url} {fate.rstrip('.')}. A rerun keeps the finished shards.")

    def _cancel(self, job: str) -> None:
        """Waits too, so that the job has stopped when OUT is unlocked."""
        deadline = time.monotonic() + _CANCEL_SECONDS
        with suppress(Unanswered):
            self.ask(f"jobs/{job}?mode=cancel", "PATCH")
            while self._state(job) not in _ENDED and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)


def _lasting_fault(trace: str) -> Error | None:
    """These happen outside our steps, so no worker can report them. Flink tells them only by its text."""
    if "Insufficient number of network buffers" in trace:
        return Error(
            "Flink has too few network buffers for this job. "
            "Raise taskmanager.memory.network.fraction on the cluster, or lower --parallelism."
        )
    if missing := re.search(r"^(ModuleNotFound|Import)Error: .*", trace, re.MULTILINE):
        return Error(f"Flink's Python workers cannot load the job ({missing[0]}). Install this cropfeed for them.")
    return None


def _task_manager(entry: dict[str, Any]) -> TaskManager:
    # The path is like pekko.tcp://flink@HOST:PORT/user/rpc/taskmanager_0.
    found = re.search(r"@\[?([^/\]]+)]?:\d+/", entry["path"])
    host = found[1] if found else entry["path"]
    return TaskManager(host, entry["hardware"]["cpuCores"], entry["slotsNumber"], entry["freeSlots"])
