"""Chooses how many threads make batches, and how many steps each makes at a time. No choice changes a batch.

A run costs about the same Python whatever its length, and Python cannot use several cores. So runs are long.
"""

import math
from typing import NamedTuple

from cropfeed.loader.crop_kernel import OUTPUT_BYTES
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.outputs import ArraySpec
from cropfeed.loader.settings import LoaderSettings
from cropfeed.records.manifest import OLD_TILES
from cropfeed.transforms.degrade.chain import count_steps
from cropfeed.transforms.threads import usable_cores, usable_memory

_THREADS_THAT_COPY = 4
"""More threads would only wait for memory."""
_THREADS_THAT_UNPACK = 6
"""Tiles take about half as long again as a copy, so this many threads write as much."""
_THREADS_THAT_COMPUTE = 32
_THREADS_THAT_WAIT = 12
"""These wait for a network. Each asks for all the bytes of its coming batches at once."""
_FEWEST_THREADS = 2

_BYTES_PER_RUN = 64_000_000
"""A long chain of degradations gets fewer, since it takes as long with those."""
_FETCHED_BYTES_PER_RUN = 10_000_000
"""The first batch waits for its whole run, while all the threads share the network."""
_SHARE_OF_MEMORY = 1 / 32
"""All the runs in flight take at most this much. A host may have a loader for each of eight GPUs."""
_RUNS_WAITING = 3
"""Beside the runs being made, one is ready, one is being served, and TensorFlow has yet to let go of one."""
_SAMPLES_PER_RUN = {"raw": 2048, "tiles": 1024, OLD_TILES: 32, "source": 16}
"""Runs are shorter where a sample takes more work, since a long run would delay the first batch and the exit."""
_COMPUTED_SAMPLES_PER_RUN = 512
_SLOW_SAMPLES_PER_RUN = 64
"""This holds for samples that are transformed or fetched."""
_SEPARATE_BATCHES_PER_RUN = 8
"""Batches that differ in shape each become tensors of their own in tf.data's graph."""

_RUNS_PER_BLOCK = 64
_FRAMES_PER_BLOCK = 8192
_DEGRADED_FRAMES_PER_BLOCK = 2048
"""Their draws take more room."""
_GUESSED_FRAMES = 100


class Parallelism(NamedTuple):
    threads: int
    spare_threads: int
    """These may be added beside a thread that keeps the GIL."""
    run_length: int
    """The number of steps that a thread makes at a time."""
    block_length: int
    """The number of steps that are planned together. It is a multiple of `run_length`."""


def choose_parallelism(
    mixture: Mixture, settings: LoaderSettings, stages: list[dict[str, ArraySpec]], are_alike: bool, epoch_size: int
) -> Parallelism:
    """`stages` has the outputs of each stage. `are_alike` says that all the samples have the same shapes."""
    resizes = settings.rescale or settings.scale_range or settings.scale != mixture.manifest.scale
    computes = settings.degrades or settings.transform or resizes or settings.mixup or settings.points
    encodings = {split.entry.encoding for split in mixture.splits}
    decodes_slowly = bool(encodings - {"raw", "tiles"})
    wanted = min(usable_cores(), _THREADS_THAT_COPY if mixture.is_raw else _THREADS_THAT_UNPACK)
    value_bytes = OUTPUT_BYTES[settings.formats["target"].dtype]
    if computes or decodes_slowly:
        # One more than the cores covers the waits for a disk. The work grows with the values, whatever their type.
        wanted, value_bytes = min(usable_cores() + decodes_slowly, _THREADS_THAT_COMPUTE), 4
    if mixture.is_remote:
        wanted = max(wanted, _THREADS_THAT_WAIT)
    batch_bytes = value_bytes * max(
        _values_in(specs, stage.crop or _largest_size(mixture), settings.scale) * stage.batch_size
        for specs, stage in zip(stages, settings.stages, strict=True)
    )
    in_flight = int(usable_memory() * _SHARE_OF_MEMORY) // batch_bytes
    threads = settings.threads or min(wanted, max(_FEWEST_THREADS, in_flight - _RUNS_WAITING))

    samples = min(_SAMPLES_PER_RUN[encoding] for encoding in encodings)
    samples = min(samples, _COMPUTED_SAMPLES_PER_RUN) if computes else samples
    samples = min(samples, _SLOW_SAMPLES_PER_RUN) if settings.transform or mixture.is_remote else samples
    steps = max(count_steps(degrade or ()) for degrade in (settings.degrade, *settings.task_degrades))
    run_bytes = _FETCHED_BYTES_PER_RUN if mixture.is_remote else _BYTES_PER_RUN // max(1, steps // 2)
    limits = [run_bytes // batch_bytes, in_flight // (threads + _RUNS_WAITING), samples // settings.batch_size]
    if not are_alike:
        limits.append(_SEPARATE_BATCHES_PER_RUN)
    if not settings.training:
        # A short pass should still give every thread some runs.
        limits.append(epoch_size // (2 * threads * settings.batch_size))
    run_length = max(1, min(limits)) if settings.frames or settings.batch_size > 1 else 1

    frames = _DEGRADED_FRAMES_PER_BLOCK if settings.degrades else _FRAMES_PER_BLOCK
    runs = frames // (run_length * settings.batch_size * (settings.frames or _GUESSED_FRAMES))
    spare = 0 if settings.threads else min(threads + 1, (in_flight // run_length - threads - _RUNS_WAITING) // 2)
    return Parallelism(threads, max(spare, 0), run_length, run_length * min(max(1, runs), _RUNS_PER_BLOCK))


def _largest_size(mixture: Mixture) -> tuple[int, int]:
    return max((split.largest_size for split in mixture.splits), key=math.prod)


def _values_in(specs: dict[str, ArraySpec], size: tuple[int, int], scale: int) -> int:
    """Estimates how many values a sample has, if its target has this size."""
    total = 0
    for name, spec in specs.items():
        shape, side = spec.shape[1:], math.isqrt(math.prod(size)) // (scale if name.startswith("input") else 1) + 1
        total += math.prod(
            one or (_GUESSED_FRAMES if axis < len(shape) - 3 else side) for axis, one in enumerate(shape)
        )
    return total
