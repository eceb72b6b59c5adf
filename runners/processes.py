"""Worker processes for a local job, since the threads of one process take turns at the GIL.

Each is a new interpreter that imports only cropfeed. So a script needs no main guard, and no thread of the program is
forked. A worker ends as soon as its standard input closes, which happens however the launching process ends.
"""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar

from cropfeed.errors import Error

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECONDS_TO_CLEAN_UP = 5
_ENVIRONMENT = {
    # OpenBLAS would start a thread for each core in each process.
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would return the memory of each few images to the system, and fetch it again page by page.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        descriptor, environment = theirs.fileno(), _ENVIRONMENT | os.environ
        command = [sys.executable, f"-Xutf8={sys.flags.utf8_mode}", "-c", _PROGRAM, *map(str, [descriptor, *sys.path])]
        # The worker inherits this mask, so that Ctrl-C reaches only the launching process.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[descriptor], env=environment)
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def send(self, message: Any) -> None:
        with self._explaining_its_end():
            self.connection.send(message)

    def receive(self) -> tuple[str, Any]:
        with self._explaining_its_end():
            kind, content = self.connection.recv()
        if kind == "error":
            raise content
        return kind, content

    @contextmanager
    def _explaining_its_end(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            self.ask_to_end()
            status = self.process.wait()
            how = f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"
            raise Error(
                f"A worker process {how}. If memory ran out, lower the Beam option --direct_num_workers; "
                "with 1, no process is started. A rerun keeps the finished shards."
            ) from None

    def ask_to_end(self) -> None:
        if self.process.stdin:
            self.process.stdin.close()

    def close(self) -> None:
        with self.connection:
            self.ask_to_end()
            self.process.wait()


_workers: dict[str, list[_Worker]] = {}
"""By the name of their `WorkerProcesses`, since Beam gives each step a copy of the job."""


@dataclass(frozen=True)
class WorkerProcesses:
    """Serves one call at a time, and none after one has failed. Functions and their arguments are pickled."""

    name: str
    count: int

    def stream(self, calls: Sequence[Callable[[], Generator[Result, None, None]]]) -> Iterator[Result]:
        """Starts each generator in a process of its own, and gives what they yield as it comes."""
        busy = _workers[self.name][: len(calls)]
        for worker, call in zip(busy, calls, strict=True):
            worker.send(call)
        return _results(busy)

    def map(self, function: Callable[[Item], Result], items: list[Item]) -> list[Result]:
        """This process takes a share too, since it would only wait."""
        length = len(items) // (self.count + 1) + 1
        own, others = items[:length], [items[start : start + length] for start in range(length, len(items), length)]
        numbered = self.stream([partial(_map, number, function, part) for number, part in enumerate(others)])
        results = [function(item) for item in own]
        return results + [result for _, part in sorted(numbered) for result in part]


def _results(busy: list[_Worker]) -> Iterator[Any]:
    while busy:
        ready = wait([worker.connection for worker in busy])
        for worker in [worker for worker in busy if worker.connection in ready]:
            kind, content = worker.receive()
            if kind == "end":
                busy.remove(worker)
            else:
                yield content


def _map(
    number: int, function: Callable[[Item], Result], items: list[Item]
) -> Generator[tuple[int, list[Result]], None, None]:
    yield number, [function(item) for item in items]


@contextmanager
def worker_processes(count: int, warm_up: Callable[[], None]) -> Iterator[WorkerProcesses | None]:
    """Each process calls `warm_up` while the block begins. It gives None if `count` is 0, or Python cannot be run."""
    if not (count and sys.executable) or getattr(sys, "frozen", False):
        yield None
        return
    name = os.urandom(6).hex()
    with ExitStack() as stack:
        workers = _workers[name] = []
        stack.callback(_workers.pop, name)
        for _ in range(count):
            workers.append(stack.enter_context(closing(_Worker())))
        for worker in workers:
            # All are asked before any is awaited.
            stack.callback(worker.ask_to_end)
            worker.send(warm_up)
        yield WorkerProcesses(name, count)


def serve(descriptor: int) -> None:
    """The program of a worker process."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    threading.Thread(target=_end_with_the_launcher, daemon=True).start()
    connection = Connection(descriptor)
    try:
        # Imports make many objects and no garbage.
        gc.disable()
        connection.recv()()
        gc.freeze()
        gc.enable()
        while True:
            _answer(connection, connection.recv())
    except (SystemExit, EOFError, ConnectionError):
        # An ordinary exit would wait for the threads that still decode.
        os._exit(128 + signal.SIGTERM)


def _answer(connection: Connection, call: Callable[[], Generator[Any, None, None]]) -> None:
    try:
        with closing(call()) as results:
            for result in results:
                connection.send(("result", result))
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        connection.send(("error", error))
    else:
        connection.send(("end", None))


def _end_with_the_launcher() -> None:
    """The signal interrupts the main thread, which then deletes its unfinished files."""
    os.read(0, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    time.sleep(_SECONDS_TO_CLEAN_UP)
    os._exit(1)
