"""Decodes the examples of planned shards, applies the recipe and writes the records, on all of a worker's cores.

A thread takes a few examples from their files to the shard's file, while the pixels are still in its cache. File
systems let one thread at a time write to a file, so the threads take turns among several shards. A large local
build divides its shards and its threads among worker processes, which must not import Beam.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import metadata
from itertools import chain, islice, tee
from operator import call
from typing import Any, NamedTuple

from cropfeed.errors import BadExample
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.example import Example, ExampleImages
from cropfeed.records.index import Index
from cropfeed.records.output import Receipt
from cropfeed.records.writer import FramePlace, Record, ShardWriter, make_record
from cropfeed.results import Bad
from cropfeed.transforms.threads import InOrder, Threads, chunked, interleaved, map_in_order, usable_cores

_THREADS_PER_PROCESS = 4
"""A thread that decodes small images holds the GIL for a tenth of its time, so this many seldom wait for it."""
_SOURCE_BYTES_PER_PROCESS = 32_000_000
"""Decoding this much takes about as long as starting a worker process."""
_MOST_OPEN_SHARDS = 32
_LIBRARIES = (
    "apache-beam cropfeed imagecodecs numba numpy opencv-python-headless openexr pillow pillow-heif rawpy simplejpeg "
    "tifffile"
)

WrittenShard = tuple[Receipt, Index]


@dataclass(frozen=True)
class ShardPlan:
    split: str
    encoding: str
    examples: list[Example]
    before: list[Example]
    after: list[Example]
    """The examples on either side, if the recipe has a step that needs them."""
    fingerprint: str
    """A hash of everything that the shard's bytes depend on."""

    @property
    def raw_bytes(self) -> int:
        return sum(example.raw_bytes for example in self.examples)


_Work = list[tuple[ShardPlan, Threads]]
"""Shards that allow the same number of threads."""


def write_shards(plans: list[ShardPlan], job: BuildJob, cores: int | None) -> Generator[WrittenShard, None, None]:
    """Gives each shard as soon as its file is whole. If anything fails, the unfinished files are deleted."""
    # Huge images allow few threads, and that must not hold up the other shards.
    groups = defaultdict(list)
    for plan in plans:
        threads = _threads_for(plan, job, cores)
        groups[threads.count, _shards_at_once(plan, job, threads)].append((plan, threads))
    for work in groups.values():
        if job.processes:
            yield from job.processes.stream([partial(_write, part, job) for part in _divide(work, job.processes.count)])
        else:
            yield from _write(work, job)


def processes_for(source_bytes: int, cores: int | None) -> int:
    """How many worker processes a local build starts. Even one pays, since it loads Numba while Beam is imported."""
    cores = cores or usable_cores()
    return min(math.ceil(cores / _THREADS_PER_PROCESS), source_bytes // _SOURCE_BYTES_PER_PROCESS) if cores > 1 else 0


def warm_up(libraries: tuple[str, ...]) -> None:
    """Does what a worker process can do while the launching one imports Beam."""
    from cropfeed.transforms.compiling import start_numba

    start_numba()
    _library_versions(libraries)


def _divide(work: _Work, processes: int) -> list[_Work]:
    """Makes parts of about equal size. Each gets its share of the threads, so that they all end at about one time."""
    _, threads = work[0]
    count = min(processes, len(work), math.ceil(threads.count / _THREADS_PER_PROCESS))
    parts, sizes = [_Work() for _ in range(count)], [0] * count
    # The small shards come last, to even out the parts.
    for plan, own in sorted(work, key=lambda one: -one[0].raw_bytes):
        least = sizes.index(min(sizes))
        parts[least].append((plan, own))
        sizes[least] += plan.raw_bytes

    def share(threads: Threads, size: int) -> Threads:
        cores, count = (max(1, round(whole * size / sum(sizes))) for whole in (threads.cores, threads.count))
        return replace(threads, cores=cores, count=count)

    return [[(plan, share(own, size)) for plan, own in part] for part, size in zip(parts, sizes, strict=True)]


def _write(work: _Work, job: BuildJob) -> Generator[WrittenShard, None, None]:
    first, usual = work[0]
    with ExitStack() as files:
        shards = (_OpenShard(plan, job, files.enter_context(ExitStack())).tasks(threads) for plan, threads in work)
        tasks = interleaved(shards, _shards_at_once(first, job, usual))
        with closing(map_in_order(call, tasks, usual.count)) as results:
            # Results come in order, so a shard's last task is seen only when all its other tasks have ended.
            yield from (shard.finish() for shard in results if shard)


def _threads_for(plan: ShardPlan, job: BuildJob, cores: int | None) -> Threads:
    largest = max(example.raw_bytes for example in plan.examples)
    return Threads.for_images(len(plan.examples), largest, cores, waits=job.source.storage.is_remote)


def _shards_at_once(plan: ShardPlan, job: BuildJob, threads: Threads) -> int:
    """An open shard may hold a spooled upload, a window of frames, or a reader of a video or of a container."""
    is_costly = job.output.storage.is_remote or job.recipe.window_step(job.options)
    if is_costly or any(example.shares_its_file for example in plan.examples):
        return 1
    return min(threads.cores, threads.count, _MOST_OPEN_SHARDS)


class _Encoded(NamedTuple):
    record: Record
    has_several_frames: bool
    was_composited: bool


class _OpenShard:
    def __init__(self, plan: ShardPlan, job: BuildJob, closer: ExitStack) -> None:
        """The file is closed with `closer`, unless `finish` comes first."""
        self._plan, self._job, self._closer = plan, replace(job, kept_channels=plan.examples[0].channels), closer
        file = closer.enter_context(job.output.storage.create(job.output.work_path(plan.fingerprint)))
        self._writer = ShardWriter(file, list(self._job.channels), job.recipe.has_frames, job.value_types)
        self._bad: dict[Bad, None] = {}
        self._several_frames = self._composited = 0

    def tasks(self, threads: Threads) -> Iterator[Callable[[], "_OpenShard | None"]]:
        """Gives functions that threads may call at once. Only the last has a result, which is this shard."""
        encode, items = _encoding_work(self._plan, self._job, threads)
        in_order = InOrder(self._add)

        def encode_and_write(number: int, chunk: list[Any]) -> None:
            in_order.put(number, [encode(item) for item in chunk])

        for number, chunk in enumerate(chunked(items, threads.images_per_task)):
            yield partial(encode_and_write, number, chunk)
        yield lambda: self

    def _add(self, results: list[_Encoded | Bad]) -> None:
        self._bad |= {result: None for result in results if isinstance(result, Bad)}
        sound = [result for result in results if isinstance(result, _Encoded)]
        self._several_frames += sum(result.has_several_frames for result in sound)
        self._composited += sum(result.was_composited for result in sound)
        self._writer.add(*(result.record for result in sound))

    def finish(self) -> WrittenShard:
        self._closer.close()
        plan, libraries = self._plan, _library_versions(self._job.recipe.libraries)
        shard, index = self._writer.finish(plan.split)
        counts = (self._several_frames, self._composited)
        receipt = Receipt(
            plan.fingerprint, plan.split, shard, plan.examples[0].order, list(self._bad), *counts, libraries
        )
        return receipt, index


@cache
def _library_versions(more: tuple[str, ...]) -> dict[str, str]:
    names = [*_LIBRARIES.split(), *more]
    return {name: found.version for name in names for found in islice(metadata.distributions(name=name), 1)}


def _encoding_work(
    plan: ShardPlan, job: BuildJob, threads: Threads
) -> tuple[Callable[[Any], _Encoded | Bad], Iterable[Any]]:
    """Returns a function that any thread may call, and its argument for each example."""
    loaders = job.source.loaders([*plan.before, *plan.examples, *plan.after], threads.cores)
    window_step = job.recipe.window_step(job.options)
    if not window_step:
        return lambda loader: _encode(job, plan.encoding, _prepare(job, loader)), loaders

    def encode_middle(window: tuple[Any, ...]) -> _Encoded | Bad:
        before, middle, after = (one if isinstance(one, ExampleImages) else None for one in window)
        return _encode(job, plan.encoding, window_step(before, middle, after, job.options) if middle else window[1])

    prepared = chain(
        [None] * (not plan.before), threads.map(partial(_prepare, job), loaders), [None] * (not plan.after)
    )
    windows = zip(*(islice(copy, start, None) for start, copy in enumerate(tee(prepared, 3))), strict=False)
    return encode_middle, windows


def _prepare(job: BuildJob, loader: tuple[Example, Callable[[], ExampleImages]]) -> ExampleImages | Bad:
    example, load = loader
    try:
        images = load()
        if example.channels and images.channels != example.channels:
            raise BadExample(f"has {images.channels} channels, and its headers said {example.channels}")
        return job.recipe.apply(images, job.options)
    except BadExample as error:
        return Bad(example.key, error.text)


def _encode(job: BuildJob, encoding: str, images: ExampleImages | Bad) -> _Encoded | Bad:
    if isinstance(images, Bad):
        return images
    key, frame = images.example.key, images.example.frame
    files = {"input": images.input_file, "target": images.target_file}
    place = FramePlace(frame.full_clip, frame.number, images.ends_scene) if frame else None
    values = dict(zip(job.value_types, images.example.values, strict=False))
    record = make_record(key, images.by_role(), files, encoding, job.source.decoding, place, values)
    return _Encoded(record, images.has_several_frames, images.was_composited)
