"""Uses several cores for a function that releases the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

from cropfeed.errors import Error

Item = TypeVar("Item")
Result = TypeVar("Result")

_BYTES_PER_TASK = 4_000_000
"""A task holds several small images, since handing one to a thread costs as much as decoding it."""
_BYTES_IN_FLIGHT = 2_000_000_000
_THREADS_PER_CORE_WHILE_WAITING = 8


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_not_forked(process: int) -> None:
    """A fork copies no threads, so a child would wait for ever for those that `process` started."""
    if os.getpid() != process:
        raise Error(
            "This iterator was started before the process forked, and its threads stayed in the parent. "
            'Start a new iterator in the child, or start the child with the method "spawn".'
        )


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int | None = None
) -> Iterator[Result]:
    """Like `map`, with at most `ahead` results made before they are asked for, so that memory is bounded."""
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads, "cropfeed")
    # The generator may be closed while the interpreter is ending, when `os` is already gone.
    process, current_process = os.getpid(), os.getpid
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (ahead or 2 * threads):
                yield pending.popleft().result()
                check_not_forked(process)
        while pending:
            yield pending.popleft().result()
            check_not_forked(process)
    finally:
        # In a forked child the futures' locks may never be released.
        if current_process() == process:
            # Not `cancel_futures`, which fails if this runs while the interpreter is ending.
            for future in pending:
                future.cancel()
            pool.shutdown(wait=False)


def chunked(items: Iterable[Item], length: int) -> Iterator[list[Item]]:
    """Divides the items into lists of this length, of which the last may be shorter."""
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, length)), [])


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
