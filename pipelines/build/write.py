"""The third stage of a build, and the only one in which pixels exist. It decodes and writes each planned shard."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib import metadata
from itertools import chain, islice, tee
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton, PCollection, TaggedOutput

from cropfeed.errors import BadExample
from cropfeed.messages import option, size_text
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.plan import ShardPlan, expected_bytes
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.dofns import JobTransform, count_metric, step
from cropfeed.pipelines.example import Example, ExampleImages
from cropfeed.records.output import Receipt
from cropfeed.records.writer import FramePlace, Record, ShardWriter, make_record
from cropfeed.results import Bad
from cropfeed.storage.base import JsonFile
from cropfeed.transforms.threads import Threads

_LEAST_FRAMING = 200
"""The bytes that an example takes beside its pixels, in its record and in the indexes."""
_LIBRARIES = (
    "apache-beam cropfeed imagecodecs numba numpy opencv-python-headless openexr pillow pillow-heif rawpy simplejpeg "
    "tifffile"
)

_log = logging.getLogger("cropfeed")


class WriteShards(JobTransform[BuildJob]):
    """Takes `ShardPlan`s, and writes each without publishing it. Gives the `Receipt`s and the `BuildCounts`."""

    def expand(self, plans: PCollection) -> tuple[PCollection, PCollection]:
        no_room = None
        if not self.job.output.storage.is_remote:
            needs = AsIter(plans | step(_room_needed, self.job))
            no_room = AsSingleton(plans.pipeline | beam.Impulse() | step(_make_room, self.job, needs))
        # Without the reshuffle, the runner would write all the shards of a range on the worker that planned them.
        written = plans | beam.Reshuffle() | step(_write_shard, self.job, self.threads, no_room, tags=("counts",))
        return written.main, written.counts


def _finished(plan: ShardPlan, job: BuildJob) -> Receipt | None:
    """Finds the receipt of a shard that an earlier run, or an earlier try of this one, has written."""
    receipt = job.output.finished(plan.split, plan.fingerprint)
    return None if receipt and receipt.bad and job.options.overwrite else receipt


def _written_mark(plan: ShardPlan, job: BuildJob) -> JsonFile[Any]:
    """Tells a retry that this run wrote the shard, on a worker that was lost before its result was taken."""
    return job.side_files.file(f"written.{plan.fingerprint}")


class _Need(NamedTuple):
    """The room that one planned shard still needs. Only the size of raw pixels is known before they are written."""

    fingerprint: str
    least_bytes: int
    likely_bytes: int


def _room_needed(plan: ShardPlan, job: BuildJob) -> Iterator[_Need]:
    examples, encoding = [] if _finished(plan, job) else plan.examples, plan.encoding
    framing, pixels = _LEAST_FRAMING * len(examples), sum(expected_bytes(example, encoding) for example in examples)
    yield _Need(plan.fingerprint, framing + (pixels if encoding == "raw" else 0), framing + pixels)


def _make_room(_: Any, needs: Iterable[_Need], job: BuildJob) -> Iterator[str | None]:
    """Gives the reason to refuse the build, if the shards cannot fit."""
    fingerprints, least, likely = zip(_Need("", 0, 0), *needs, strict=True)
    free = job.output.make_room(sum(likely), fingerprints)
    refusal = (
        f"This build needs {size_text(sum(likely))} in {job.output.storage.root}, and {size_text(free)} is free. "
        f"Make room, give another OUT, or choose a smaller {option('encoding')}."
    )
    yield refusal if sum(least) > free else None


def _write_shard(plan: ShardPlan, threads: int | None, no_room: str | None, job: BuildJob) -> Iterator[Any]:
    counts = BuildCounts()
    if no_room:
        counts.no_room.add(no_room)
    else:
        finished = _finished(plan, job)
        reused = bool(finished) and not _written_mark(plan, job).exists()
        receipt = finished or _write(plan, job, threads)
        counts.shards_reused, counts.shards_written = (1, 0) if reused else (0, 1)
        counts.stored[plan.split] = receipt.shard.examples
        counts.several_frames, counts.composited = receipt.several_frames, receipt.composited
        for bad in receipt.bad:
            counts.bad.add(bad)
        job.side_files.mark_done(plan.fingerprint, len(plan.examples))
        _log.info(
            "%s %s with %d examples.", "Reused" if reused else "Wrote", receipt.shard.name, receipt.shard.examples
        )
        count_metric("shards_reused" if reused else "shards_written", 1)
        count_metric("examples_stored", receipt.shard.examples)
        count_metric("bad_examples", len(receipt.bad))
        yield receipt
        if job.is_update:
            # `Commit` compares an update's shards with the dataset, and this saves it a side input.
            yield TaggedOutput("counts", receipt)
    yield TaggedOutput("counts", counts)


class _Encoded(NamedTuple):
    record: Record
    has_several_frames: bool
    was_composited: bool


def _write(plan: ShardPlan, job: BuildJob, threads: int | None) -> Receipt:
    job = replace(job, kept_channels=plan.examples[0].channels)
    bad: dict[Bad, None] = {}
    several_frames = composited = 0
    with job.output.storage.create(job.output.work_path(plan.fingerprint)) as file:
        writer = ShardWriter(file, list(job.channels), job.recipe.has_frames, job.value_types)
        for result in _encode_all(plan, job, threads):
            if isinstance(result, Bad):
                bad[result] = None
            else:
                writer.add(result.record)
                several_frames += result.has_several_frames
                composited += result.was_composited
    shard, index = writer.finish(plan.split)
    libraries = _library_versions(job.recipe.libraries)
    receipt = Receipt(
        plan.fingerprint, plan.split, shard, plan.examples[0].order, list(bad), several_frames, composited, libraries
    )
    _written_mark(plan, job).write(True)
    job.output.save_receipt(receipt, index)
    return receipt


@cache
def _library_versions(more: tuple[str, ...]) -> dict[str, str]:
    names = [*_LIBRARIES.split(), *more]
    return {name: found.version for name in names for found in islice(metadata.distributions(name=name), 1)}


def _encode_all(plan: ShardPlan, job: BuildJob, cores: int | None) -> Iterator[_Encoded | Bad]:
    largest = max(example.raw_bytes for example in plan.examples)
    threads = Threads.for_images(len(plan.examples), largest, cores, waits=job.source.storage.is_remote)
    loaders = job.source.loaders([*plan.before, *plan.examples, *plan.after], threads.cores)
    window_step = job.recipe.window_step(job.options)
    if not window_step:
        return threads.map(lambda loader: _encode(job, plan.encoding, _prepare(job, loader)), loaders)

    def encode_middle(window: tuple[Any, ...]) -> _Encoded | Bad:
        before, middle, after = (one if isinstance(one, ExampleImages) else None for one in window)
        return _encode(job, plan.encoding, window_step(before, middle, after, job.options) if middle else window[1])

    prepared = chain(
        [None] * (not plan.before), threads.map(partial(_prepare, job), loaders), [None] * (not plan.after)
    )
    windows = zip(*(islice(copy, start, None) for start, copy in enumerate(tee(prepared, 3))), strict=False)
    return threads.map(encode_middle, windows)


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
