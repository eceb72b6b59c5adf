"""Writes one planned shard. This is the only place in a build where pixels exist."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib import metadata
from itertools import chain, islice, tee
from typing import NamedTuple

from cropfeed.errors import BadExample
from cropfeed.messages import size_text
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.plan import ShardPlan, expected_bytes
from cropfeed.pipelines.build.steps import Pictures, warp_neighbours
from cropfeed.pipelines.counts import Tally
from cropfeed.pipelines.example import Bad, Example, in_lists
from cropfeed.records.output import Receipt
from cropfeed.records.writer import FramePlace, Record, ShardWriter, make_record
from cropfeed.transforms.threads import map_in_order

_BYTES_PER_TASK = 4_000_000
"""Small images go several to a task, since handing one to a thread costs as much as decoding it."""
_THREADS_PER_CORE_WHILE_WAITING = 8
_BYTES_IN_FLIGHT = 2_000_000_000
_LEAST_FRAMING = 200
"""The bytes that an example takes beside its pixels, in its record and in the indexes."""
_LIBRARIES = (
    "apache-beam",
    "cropfeed",
    "imagecodecs",
    "numba",
    "numpy",
    "opencv-python-headless",
    "pillow",
    "simplejpeg",
    "tifffile",
    "zstandard",
)

_Prepared = tuple[Example, Pictures] | Bad


def _finished(plan: ShardPlan, job: BuildJob) -> Receipt | None:
    receipt = job.output.finished(plan.split, plan.fingerprint)
    return None if receipt and receipt.bad and job.options.overwrite else receipt


class Need(NamedTuple):
    """The room that one planned shard still needs."""

    fingerprint: str
    least_bytes: int
    likely_bytes: int


def need_of(plan: ShardPlan, job: BuildJob) -> Iterator[Need]:
    examples, encoding = [] if _finished(plan, job) else plan.examples, job.options.encoding
    framing, pixels = _LEAST_FRAMING * len(examples), sum(expected_bytes(example, encoding) for example in examples)
    # Only the size of raw pixels is known before they are written.
    yield Need(plan.fingerprint, framing + pixels * (encoding == "raw"), framing + pixels)


def check_room(_: None, needs: Iterable[Need], job: BuildJob) -> Iterator[str | None]:
    """Makes room for the shards if that is necessary, and gives the reason to refuse if it is not possible."""
    fingerprints, least, likely = zip(Need("", 0, 0), *needs, strict=True)
    free = job.output.make_room(sum(likely), fingerprints)
    yield (
        f"This build needs {size_text(sum(likely))} in {job.output.storage.root}, and {size_text(free)} is free. "
        "Make room, give another OUT, or choose a smaller --encoding."
        if sum(least) > free
        else None
    )


def write_shard(plan: ShardPlan, job: BuildJob, threads: int) -> tuple[Receipt, Tally]:
    """Skips the work if an earlier run, or an earlier try, has done it."""
    tally = Tally()
    receipt = _finished(plan, job)
    tally.count("shards", "reused" if receipt else "written")
    receipt = receipt or _write(plan, job, threads)
    for bad in receipt.bad:
        tally.note("bad", Bad(*bad))
    tally.count("stored", plan.split, receipt.shard.examples)
    tally.count("several_frames", amount=receipt.several_frames)
    tally.count("composited", amount=receipt.composited)
    job.mailbox.mark_done(plan.fingerprint, len(plan.examples))
    return receipt, tally


class _Encoded(NamedTuple):
    record: Record
    has_several_frames: bool
    was_composited: bool


def _write(plan: ShardPlan, job: BuildJob, threads: int) -> Receipt:
    bad: dict[tuple[str, str], None] = {}
    several_frames = composited = 0
    with job.output.storage.create(job.output.work_path(plan.fingerprint)) as file:
        writer = ShardWriter(file, list(job.channels), job.recipe.is_video)
        for result in _records(plan, job, threads):
            if isinstance(result, Bad):
                bad[result] = None
            else:
                writer.add(result.record)
                several_frames += result.has_several_frames
                composited += result.was_composited
    shard, index = writer.finish(plan.split)
    libraries = _library_versions(job.recipe.is_video)
    receipt = Receipt(plan.fingerprint, plan.split, shard, list(bad), several_frames, composited, libraries)
    job.output.save_receipt(receipt, index)
    return receipt


@cache
def _library_versions(is_video: bool) -> dict[str, str]:
    names = [*_LIBRARIES, "av"] if is_video else _LIBRARIES
    return {name: found.version for name in names for found in islice(metadata.distributions(name=name), 1)}


def _records(plan: ShardPlan, job: BuildJob, cores: int) -> Iterator[_Encoded | Bad]:
    largest = max(example.raw_bytes for example in plan.examples)
    threads = cores * (_THREADS_PER_CORE_WHILE_WAITING if job.source.storage.is_remote else 1)
    threads = max(1, min(threads, _BYTES_IN_FLIGHT // (3 * largest)))
    per_task = max(1, min(_BYTES_PER_TASK // largest, len(plan.examples) // (4 * threads)))

    def in_threads(function: Callable, items: Iterable[tuple]) -> Iterator:
        tasks = in_lists(items, per_task)
        return chain.from_iterable(map_in_order(lambda task: [function(*item) for item in task], tasks, threads))

    loaders = job.source.loaders([*plan.before, *plan.examples, *plan.after], cores)
    if not job.warps_frames:
        return in_threads(lambda example, load: _record(job, _prepare(job, example, load)), loaders)
    frames = chain([None] * (not plan.before), in_threads(partial(_prepare, job), loaders), [None] * (not plan.after))
    windows = zip(*(islice(copy, start, None) for start, copy in enumerate(tee(frames, 3))), strict=False)
    return in_threads(lambda *window: _record(job, _warped(job, *window)), windows)


def _prepare(job: BuildJob, example: Example, load: Callable[[], Pictures]) -> _Prepared:
    try:
        return example, job.recipe.apply(load(), job.options)
    except BadExample as error:
        return Bad(example.key, str(error))


def _warped(job: BuildJob, before: _Prepared | None, middle: _Prepared, after: _Prepared | None) -> _Prepared:
    """A frame with its two neighbours warped onto it. Where one is missing, the other stands in, as in a mirror."""
    if isinstance(middle, Bad):
        return middle
    example, pictures = middle
    pairs = ((before, (before, middle)), (after, (middle, after)))
    near = [other[1] for other, pair in pairs if other and not isinstance(other, Bad) and _continues(job, *pair)]
    earlier, later = (near[0], near[-1]) if near else (pictures, pictures)
    inputs = [(one.inputs or [one.target])[0] for one in (earlier, pictures, later)]
    return example, warp_neighbours(replace(pictures, inputs=inputs), job.options)


def _continues(job: BuildJob, earlier: _Prepared | None, later: _Prepared | None) -> bool:
    if not earlier or not later or isinstance(earlier, Bad) or isinstance(later, Bad):
        return False
    (first, old), (second, new) = earlier, later
    is_alike = (old.target.shape, old.target.dtype) == (new.target.shape, new.target.dtype)
    return is_alike and not old.ends_scene and first.comes_just_before(second, job.options.every)


def _record(job: BuildJob, prepared: _Prepared) -> _Encoded | Bad:
    if isinstance(prepared, Bad):
        return prepared
    example, pictures = prepared
    images = pictures.by_role()
    files = {role: file for role, image in images.items() if (file := pictures.file_of(image))}
    place = FramePlace(example.frame.full_clip, example.frame.number, pictures.ends_scene) if example.frame else None
    record = make_record(example.key, images, files, job.options.encoding, job.options.decoding, place)
    originals = pictures.originals
    return _Encoded(record, any(one.frames > 1 for one in originals), any(one.was_composited for one in originals))
