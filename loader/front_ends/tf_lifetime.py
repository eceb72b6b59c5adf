"""Ties a batch filler to the tf.data objects that use it: it is freed with them, and is not shared with a fork."""

import atexit
import ctypes
import gc
import os
import pickle
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TypeVar

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator

from cropfeed.loader.fill import BatchFiller
from cropfeed.loader.passes import Passes
from cropfeed.records.memory import BufferPool
from cropfeed.transforms.threads import check_not_forked

T = TypeVar("T")

_LONGEST_WAIT = 10
_QUIET_SECONDS = 0.05

_started: weakref.WeakSet[BatchFiller] = weakref.WeakSet()
"""The fillers that have begun a pass."""
_busy: set[int] = set()
"""The threads that TensorFlow has sent into Python. A forked child has none of them."""
os.register_at_fork(after_in_child=_busy.clear)
_closed = False
_last_call = 0.0


class WeakFiller:
    """What a function given to `tf.numpy_function` may hold, since TensorFlow keeps those until the process ends.

    The filler, with its buffers and files, belongs to the Python dataset and to the passes in progress. A graph can
    outlive both, as in a concrete function, and then the files are opened again.
    """

    def __init__(self, filler: BatchFiller) -> None:
        self._reference = weakref.ref(filler)
        self._mixture, self._settings = _shared(pickle.dumps(filler.mixture.without_degradations())), filler.settings

    def get(self) -> BatchFiller:
        if (filler := self._reference()) is None:
            filler = BatchFiller(pickle.loads(self._mixture), self._settings)
            self._reference = weakref.ref(filler)
        return filler


@cache
def _shared(content: bytes) -> bytes:
    """Returns one object for equal contents, so that opening a dataset every epoch keeps one copy of its manifest."""
    return content


def tie_to_dataset(filler: BatchFiller, passes: Passes, dataset: tf.data.Dataset) -> None:
    """Datasets that are derived from this one, and their iterators, refer to it and so keep the filler too."""
    dataset._cropfeed = filler, passes


def tie_to_pass(filler: BatchFiller, values: list[int]) -> np.ndarray:
    """Returns `values` in an array that TensorFlow adopts without a copy. The filler lives as long as that tensor."""
    array, _ = BufferPool().take((len(values),), np.dtype(np.int64))
    array[:] = values
    weakref.finalize(array.base, lambda _: None, filler)
    _started.add(filler)
    return array


def tied_to(dataset: tf.data.Dataset) -> Iterator[tuple[BatchFiller, Passes]]:
    """Finds the loaders that a dataset is derived from."""
    if hasattr(dataset, "_cropfeed"):
        yield dataset._cropfeed
    else:
        for source in dataset._inputs():
            yield from tied_to(source)


def _refuse_inherited_iterators() -> None:
    """In a forked child, makes the parent's iterators raise. They would wait inside TensorFlow, out of our reach."""
    # Every instance refers to its class.
    for iterator in gc.get_referrers(OwnedIterator) if _started else ():
        dataset = getattr(iterator, "_dataset", None) if isinstance(iterator, OwnedIterator) else None
        if dataset is not None and any(filler in _started for filler, _ in tied_to(dataset)):
            iterator._next_internal = partial(check_not_forked, os.getppid())
            # Freeing it would wait for the missing threads too, even at exit, so it is never freed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(iterator))


os.register_at_fork(after_in_child=_refuse_inherited_iterators)


def unless_exiting(make: Callable[[], T]) -> T:
    """Makes the exit of the interpreter wait for this call, and refuses calls once the exit has begun."""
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
