"""How many threads work, and how many steps each makes at a time. Neither changes a batch."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from cropfeed.loader.crop_kernel import OUTPUT_BYTES
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.options import LoaderOptions
from cropfeed.loader.outputs import ArraySpec
from cropfeed.transforms.threads import usable_cores

_THREADS_THAT_COPY = 4
"""More only wait for memory."""
_THREADS_THAT_COMPUTE = 32
_THREADS_THAT_WAIT = 12
"""For a network. Each asks for all the bytes of its coming batches at once."""
_FEWEST_THREADS = 2
_BYTES_IN_FLIGHT = 160_000_000
_RUNS_WAITING = 3
"""Beside those being made: one that is ready, one being served, and one that TensorFlow has yet to let go of."""
_SAMPLES_PER_RUN = {"raw": 2048, "tiles": 128, "source": 1}
"""By the work in a sample. A long run would delay the first batch, and the end of the process."""
_SLOW_SAMPLES_PER_RUN = 64
"""For those that are degraded, or fetched."""
_GUESSED_SIDE = 2048


class Pace(NamedTuple):
    threads: int
    run_length: int
    """Several steps are handed over at once, since a hand-over costs as much as a batch."""


def choose_pace(catalog: Mixture, options: LoaderOptions, specs: Iterable[ArraySpec], is_size_fixed: bool) -> Pace:
    values = sum(math.prod(size or _GUESSED_SIDE for size in spec.shape[1:]) for spec in specs)
    batch_bytes = values * OUTPUT_BYTES[options.dtype] * options.batch_size
    wanted = min(usable_cores(), _THREADS_THAT_COPY)
    if options.degrade or not catalog.is_raw:
        # One more than the cores covers the waits for a disk. Decoded pixels take room too.
        wanted = min(usable_cores() + (not catalog.is_raw), _THREADS_THAT_COMPUTE)
        batch_bytes += 2 * values * options.batch_size
    if catalog.is_remote:
        wanted = max(wanted, _THREADS_THAT_WAIT)
    batches = _BYTES_IN_FLIGHT // batch_bytes
    threads = options.threads or min(wanted, max(_FEWEST_THREADS, batches - _RUNS_WAITING))
    samples = min(_SAMPLES_PER_RUN[split.entry.encoding] for split in catalog.splits)
    samples = min(samples, _SLOW_SAMPLES_PER_RUN) if options.degrade or catalog.is_remote else samples
    longest = min(batches // (threads + _RUNS_WAITING), samples // options.batch_size)
    return Pace(threads, max(1, longest) if is_size_fixed else 1)
