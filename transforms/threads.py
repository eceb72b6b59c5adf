"""Uses several cores for a function that releases the GIL."""

import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from cropfeed.errors import Error

Item = TypeVar("Item")
Result = TypeVar("Result")

_BYTES_PER_TASK = 4_000_000
"""A task holds several small images, since handing one to a thread costs as much as decoding it."""
_BYTES_IN_FLIGHT = 2_000_000_000
_THREADS_PER_CORE_WHILE_WAITING = 8
_MOST_OF_A_TURN = 0.9
"""A thread that wants the GIL gets it only after a whole switch interval, if its holder is busy."""
_ROOT = Path("/")


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if a container's quota gives it the time of fewer."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, _cpu_quota(_ROOT)))


def usable_memory() -> int:
    """The machine's memory in bytes, or less if a container or a SLURM job has a limit."""
    return int(min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), _memory_limit(_ROOT)))


@cache
def _cpu_quota(root: Path) -> float:
    quotas = _cgroup_settings(root, "cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cpu.max")
    return min((quota / period for quota, period in quotas if quota > 0), default=math.inf)


@cache
def _memory_limit(root: Path) -> float:
    limits = _cgroup_settings(root, "memory", ("memory.limit_in_bytes",), "memory.max")
    return min((limit for (limit,) in limits), default=math.inf)


def _cgroup_settings(root: Path, controller: str, version_1: tuple[str, ...], version_2: str) -> list[list[int]]:
    """Reads the numbers in these files, for this process's cgroup and for each above it that sets them."""
    found = []
    with suppress(OSError, ValueError):
        for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            names = version_1 if controllers else (version_2,)
            # A container may have its own group mounted as the top one, and then the others are missing.
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):
                    found.append([int(word) for name in names for word in (mount / folder / name).read_text().split()])
    return found


def check_not_forked(process: int) -> None:
    """A fork copies no threads, so a child would wait for ever for those that `process` started."""
    if os.getpid() != process:
        raise Error(
            "This iterator was started before the process forked, and its threads stayed in the parent. "
            'Start a new iterator in the child, or start the child with the method "spawn".'
        )


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int | None = None, spare: int = 0
) -> Generator[Result, None, None]:
    """Like `map`, with at most `ahead` results made before they are asked for, so that memory is bounded.

    Beside a thread that is busy in Python, every worker waits for the GIL after each item. While the caller is kept
    waiting in that way, up to `spare` more threads fill the gaps, and each may add two results to `ahead`.
    """
    workers, ahead = _Workers(function, threads, spare), ahead or 2 * threads
    # The generator may be closed while the interpreter is ending, when `os` is already gone.
    process, current_process = os.getpid(), os.getpid
    try:
        for item in items:
            workers.put(item)
            while len(workers.results) > ahead + 2 * int(workers.added):
                yield workers.take()
                check_not_forked(process)
        while workers.results:
            yield workers.take()
            check_not_forked(process)
    finally:
        # In a forked child the pool's locks may never be released.
        if current_process() == process:
            workers.stop()


class _Workers(Generic[Item, Result]):
    """A thread goes from item to item until none is left. A `Future` for each would double the time under the GIL."""

    def __init__(self, function: Callable[[Item], Result], threads: int, spare: int) -> None:
        self._function, self._threads, self._spare = function, threads, spare
        self._pool, self._lock, self._working = ThreadPoolExecutor(threads + spare, "cropfeed"), threading.Lock(), 0
        self._is_stopped = False
        self._waiting: deque[tuple[Item, SimpleQueue[Any]]] = deque()
        self.results: deque[SimpleQueue[Any]] = deque()
        """Each of these gets the result of one item, its error, and the time at which it was done."""
        self.added = 0.0
        """The number of spare threads in use. It rises quickly and falls slowly."""

    def put(self, item: Item) -> None:
        self.results.append(SimpleQueue())
        with self._lock:
            self._waiting.append((item, self.results[-1]))
            starts = self._working < self._threads + int(self.added)
            self._working += starts
        if starts:
            self._pool.submit(self._work)

    def _work(self) -> None:
        while True:
            with self._lock:
                if self._is_stopped or not self._waiting or self._working > self._threads + self.added:
                    self._working -= 1
                    return
                item, result = self._waiting.popleft()
            try:
                result.put((self._function(item), None, time.perf_counter()))
            except BaseException as error:
                result.put((None, error, 0))

    def take(self) -> Result:
        waits = self.results[0].empty()
        result, error, done_at = self.results.popleft().get()
        if error is not None:
            try:
                raise error
            finally:
                # Its traceback refers to this frame, and a cycle would keep the results.
                del error
        if waits and self._spare:
            is_late = time.perf_counter() - done_at > _MOST_OF_A_TURN * sys.getswitchinterval()
            self.added = min(max(self.added + (0.5 if is_late else -0.1), 0), self._spare + 0.9)
        return result

    def stop(self) -> None:
        # It takes no lock, since garbage collection may call it in a thread that has the lock.
        self._is_stopped = True
        self._pool.shutdown(wait=False)


def chunked(items: Iterable[Item], length: int) -> Iterator[list[Item]]:
    """Divides the items into lists of this length, of which the last may be shorter."""
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, length)), [])


def interleaved(sequences: Iterable[Iterator[Item]], at_once: int) -> Iterator[Item]:
    """Takes items in turn from `at_once` of the sequences, and begins another whenever one ends.

    >>> "".join(interleaved(map(iter, ["ab", "1234", "x"]), 2))
    'a1b2x34'
    """
    waiting = iter(sequences)
    begun = deque(islice(waiting, at_once))
    while begun:
        for item in islice(begun[0], 1):
            yield item
            begun.rotate(-1)
            break
        else:
            begun.popleft()
            begun.extendleft(islice(waiting, 1))


class InOrder(Generic[Item]):
    """Uses the items that threads put, one at a time and by their numbers from 0 on, without a thread of its own.

    No thread waits for its turn. An early item is left for the thread that brings the missing one.
    """

    def __init__(self, use: Callable[[Item], None]) -> None:
        self._use, self._lock = use, threading.Lock()
        self._early: dict[int, Item] = {}
        self._next = 0

    def put(self, number: int, item: Item) -> None:
        with self._lock:
            if number != self._next:
                self._early[number] = item
                return
        while True:
            self._use(item)
            with self._lock:
                self._next += 1
                if self._next not in self._early:
                    return
                item = self._early.pop(self._next)


@dataclass(frozen=True)
class Threads:
    """How many threads work through some images, and how many images each takes at a time."""

    cores: int
    count: int
    images_per_task: int

    @classmethod
    def for_images(cls, images: int, largest_bytes: int, cores: int | None, waits: bool) -> "Threads":
        """Uses every core if `cores` is None. If the threads wait for a network, each core gets several."""
        cores = cores or usable_cores()
        count = cores * (_THREADS_PER_CORE_WHILE_WAITING if waits else 1)
        count = max(1, min(count, _BYTES_IN_FLIGHT // (3 * largest_bytes)))
        return cls(cores, count, max(1, min(_BYTES_PER_TASK // largest_bytes, images // (4 * count))))

    def map_chunks(self, function: Callable[[list[Item]], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map_in_order(function, chunked(items, self.images_per_task), self.count)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return chain.from_iterable(self.map_chunks(lambda chunk: [function(item) for item in chunk], items))
