"""Measures the steady rate of an endless iterator."""

import time
from collections.abc import Iterator


def samples_per_second(batches: Iterator[object], batch_size: int, seconds: float, warm_up_share: float = 0.4) -> float:
    """Pulls batches for `seconds`, after a warm-up in which caches fill, queues drain and autotuning settles."""
    next(batches)
    _batches_per_second(batches, seconds * warm_up_share)
    return _batches_per_second(batches, seconds) * batch_size


def _batches_per_second(batches: Iterator[object], seconds: float) -> float:
    count, elapsed, start = 0, 0.0, time.perf_counter()
    while elapsed < seconds:
        next(batches)
        count, elapsed = count + 1, time.perf_counter() - start
    return count / elapsed
