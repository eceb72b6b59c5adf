"""Finds and decodes a workload's examples for the peers, before any timing."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.building.pair import make_pair, read_rgb
from benchmarks.corpus import list_images
from benchmarks.loading.workloads import Job, Workload
from benchmarks.machine import CORES


def list_examples(job: Job) -> list[list[Path]]:
    """Each example's input files, then its target. Only the noise workloads keep images smaller than the crop."""
    workload = job.workload
    marker = workload.target_marker
    return [
        [*(target.with_name(target.name.replace(marker, other)) for other in workload.input_markers), target]
        for target in list_images(job.source)
        if marker in target.name and (workload.noise or _shorter_side(target) >= workload.crop)
    ]


def list_files(job: Job) -> list[list[Path]]:
    """The files of each example that is large enough to crop, or of each window of frames."""
    paths, frames = list_examples(replace(job, workload=replace(job.workload, noise=None))), job.workload.frames
    if frames == 1:
        return paths
    return [[path for (path,) in paths[first : first + frames]] for first in range(len(paths) - frames + 1)]


def decode_examples(job: Job) -> Iterator[tuple[np.ndarray, ...]]:
    """Each example's stored images, as uint8 in the workload's layout."""
    if job.decoded is not None:
        kind = job.workload.is_stored_planar
        if kind not in job.decoded:
            job.decoded[kind] = list(
                decode_examples(replace(job, workload=replace(job.workload, crop=256), decoded=None))
            )
        yield from job.decoded[kind]
        return
    with ThreadPool(CORES) as pool:
        for images in pool.imap(partial(_decode, job.workload), list_examples(job)):
            yield (
                tuple(image.transpose(2, 0, 1).copy() for image in images) if job.workload.is_stored_planar else images
            )


def _shorter_side(path: Path) -> int:
    with Image.open(path) as image:
        return min(image.size)


def _decode(workload: Workload, paths: list[Path]) -> tuple[np.ndarray, ...]:
    *inputs, target = map(read_rgb, paths)
    if inputs:
        return np.dstack([np.asarray(image) for image in inputs]), np.asarray(target)
    if workload.scale > 1:
        return tuple(map(np.asarray, make_pair(target, workload.scale)))
    if min(target.size) < workload.crop:
        target = target.resize((workload.crop, workload.crop), Image.Resampling.BICUBIC)
    return (np.asarray(target),)
