"""Lets the process exit while TensorFlow's threads are still asking for batches.

A thread that waits for the GIL of an interpreter that is ending waits for ever, and TensorFlow then waits for it.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_LONGEST_WAIT = 10
_QUIET_SECONDS = 0.05

_busy: set[int] = set()
_closed = False
_last_call = 0.0
# A forked child has none of the busy threads.
os.register_at_fork(after_in_child=_busy.clear)


def unless_exiting(make: Callable[[], T]) -> T:
    global _last_call
    thread = threading.get_ident()
    _busy.add(thread)
    try:
        if _closed:
            # tf.data takes this for the end of the data, and stops asking.
            raise StopIteration
        return make()
    finally:
        _last_call = time.monotonic()
        _busy.discard(thread)


@atexit.register
def _wait_until_quiet() -> None:
    global _closed
    _closed = True
    start = time.monotonic()
    while (now := time.monotonic()) < start + _LONGEST_WAIT and (
        _busy or now < max(start, _last_call) + _QUIET_SECONDS
    ):
        time.sleep(0.005)
