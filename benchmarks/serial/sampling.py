"""Samples which share of the processor time is spent under the GIL by threads other than the main one.

The profiling timer interrupts only a thread that is running. A sampler outside the process would take a core for
itself, and would also count a thread that has the GIL while it waits for a core.
"""

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numba import carray, cfunc, types

from cropfeed.transforms.degrade.native import pointer_to

_SECONDS_APART = 0.001
"""The kernel rounds this up to its tick."""
_has_gil = types.ExternalFunction("PyGILState_Check", types.intc())
_this_thread = types.ExternalFunction("pthread_self", types.uint64())


@contextmanager
def gil_samples() -> Iterator[np.ndarray]:
    """Gives the number of samples, and of those in which a worker thread has the GIL."""
    counts, main = np.zeros(2, np.int64), np.uint64(threading.get_ident())
    address = counts.ctypes.data

    # Python's own handlers run later, and in the main thread.
    @cfunc(types.void(types.intc))
    def count(_signal: int) -> None:
        found = carray(pointer_to(address), 2, np.int64)
        found[0] += 1
        found[1] += _has_gil() != 0 and _this_thread() != main

    ctypes.CDLL(None).signal(signal.SIGPROF, ctypes.c_void_p(count.address))
    signal.setitimer(signal.ITIMER_PROF, _SECONDS_APART, _SECONDS_APART)
    try:
        yield counts
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, signal.SIG_IGN)
