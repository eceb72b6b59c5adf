"""Reads, degrades and writes a whole batch in one call without the GIL. Each frame stays in the cache meanwhile."""

from typing import Any, NamedTuple

import numpy as np

from cropfeed.loader.crop_kernel import (
    ADDRESS,
    COLUMNS,
    FLIPS,
    HFLIP,
    ITEMSIZE,
    ROW_BYTES,
    TRANSPOSE,
    VFLIP,
    call_crop_kernel,
    decode_pending,
    room_for_canvases,
)
from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade import program
from cropfeed.transforms.degrade.program import TARGET_BUFFER, call_program
from cropfeed.transforms.native_calls import keep_alive

DONE, DAMAGED, WRONG_SIZE = range(3)
"""How a batch can end."""


class FrameSource(NamedTuple):
    """The stored pixels of some samples, and the crop kernels that turn them into floats."""

    table: np.ndarray  # (samples, frames, columns)
    loaded: np.ndarray
    """The boxes that the table points to. They hold each crop with as much of its margin as the image has."""
    boxes: np.ndarray
    kernels: np.ndarray
    factors: np.ndarray
    channels: int


class BatchSink(NamedTuple):
    """A batch, and the crop kernel that writes floats into it. Its samples have a window's `frames` from `first` on."""

    address: int
    sample_bytes: int
    height: int
    width: int
    kernel: int
    factors: np.ndarray
    first: int
    frames: int
    window: np.ndarray
    """Room for a sample's frames, if there are several."""


class DegradedInput(NamedTuple):
    """The parts of a `Draws` that make one input, from the batch's first sample on, and where that input goes."""

    margins: np.ndarray
    bounds: np.ndarray
    programs: np.ndarray
    seeds: np.ndarray
    sink: BatchSink


class StoredSink(NamedTuple):
    """A batch, and the crop kernels that write the stored crops into it, with a window's `frames` from `first` on."""

    address: int
    sample_bytes: int
    kernels: np.ndarray
    factors: np.ndarray
    first: int
    frames: int


@kernel(error_model="numpy")
def write_stored(sink: Any, source: Any, sample: int) -> None:
    """Writes a sample as it is stored. `read_frame` has just brought it into the cache."""
    crops, box, loaded = np.empty((sink.frames, COLUMNS), np.int64), source.boxes[sample], source.loaded[sample]
    for frame in range(sink.frames):
        for column in range(COLUMNS):
            crops[frame, column] = source.table[sample, sink.first + frame, column]
        across = (box[1] - loaded[1]) * source.channels * crops[frame, ITEMSIZE]
        crops[frame, ADDRESS] += (box[0] - loaded[0]) * crops[frame, ROW_BYTES] + across
    height, width = (box[3], box[2]) if source.table[sample, 0, FLIPS] & TRANSPOSE else (box[2], box[3])
    for number in range(len(sink.kernels)):
        to = sink.address + sample * sink.sample_bytes
        call_crop_kernel(sink.kernels[number], (to, height, width, crops, sink.factors[number]))


@kernel(error_model="numpy")
def read_frame(source: Any, sample: int, frame: int, margin: int, buffers: Any, state: Any) -> None:
    """Puts an augmented crop with its margin into the first buffer, and sets the state for its program."""
    (samples, frames, _), channels = source.table.shape, source.channels
    crops, around = np.empty((2, COLUMNS), np.int64), np.empty((2, 3), np.int64)
    # The second crop is the next one. With no itemsize it is not written, but fetched into the cache.
    ahead = min(sample * frames + frame + 1, samples * frames - 1)
    for column in range(COLUMNS):
        crops[0, column] = source.table[sample, frame, column]
        crops[1, column] = source.table[ahead // frames, ahead % frames, column]
    crops[1, ITEMSIZE], flips = 0, crops[0, FLIPS]
    for axis in range(2):
        box, loaded = source.boxes[sample], source.loaded[sample]
        start, end = box[axis] - margin, box[axis] + box[2 + axis] + margin
        first, last = max(start, loaded[axis]), min(end, loaded[axis] + loaded[2 + axis])
        crops[0, ADDRESS] += (first - loaded[axis]) * (channels * crops[0, ITEMSIZE] if axis else crops[0, ROW_BYTES])
        served = 1 - axis if flips & TRANSPOSE else axis
        before = end - last if flips & (HFLIP if axis else VFLIP) else first - start
        around[served, 0], around[served, 1], around[served, 2] = before, last - first, end - start
    (top, rows, height), (left, columns, width) = around[0], around[1]
    is_whole = (rows, columns) == (height, width)
    for number in range(len(source.kernels)):
        to = np.int64(buffers[0 if is_whole else 1].ctypes.data)
        call_crop_kernel(source.kernels[number], (to, rows, columns, crops, source.factors[number]))
    if not is_whole:
        _mirror(buffers[1], buffers[0], (top, rows, height), (left, columns, width), channels)
    state[program.POSITION], state[program.CHANNELS], state[program.MARGIN] = -1, channels, margin
    state[program.HEIGHT] = state[program.CANVAS_HEIGHT] = height
    state[program.WIDTH] = state[program.CANVAS_WIDTH] = width
    state[program.IS_TRANSPOSED], state[program.ITEMSIZE] = flips & TRANSPOSE, crops[0, ITEMSIZE]


@kernel(error_model="numpy")
def _mirror(source: Any, result: Any, down: tuple[int, int, int], across: tuple[int, int, int], channels: int) -> None:
    """Mirrors what the image lacks of the margin. Each axis has a start, a length that is there, and a whole length."""
    (top, rows, height), (left, columns, width) = down, across
    start, size = left * channels, columns * channels
    places = np.empty(width * channels, np.uint64)
    for x in range(width):
        column = (x - left) % (2 * columns)
        for channel in range(channels):
            places[x * channels + channel] = min(column, 2 * columns - 1 - column) * channels + channel
    for y in range(height):
        row = (y - top) % (2 * rows)
        line, to = source[min(row, 2 * rows - 1 - row) * size :], result[y * len(places) :]
        for i in range(np.uint64(start)):
            to[i] = line[places[i]]
        for i in range(np.uint64(size)):
            to[np.uint64(start) + i] = line[i]
        for i in range(np.uint64(start + size), np.uint64(len(places))):
            to[i] = line[places[i]]


@kernel(error_model="numpy")
def write_frame(sink: Any, sample: int, frame: int, values: Any) -> None:
    """Takes a sample's frames in order, and writes them into the batch when it has them all."""
    if not sink.first <= frame < sink.first + sink.frames:
        return
    if sink.frames > 1:
        kept = sink.window[(frame - sink.first) * len(values) :]
        for i in range(np.uint64(len(values))):
            kept[i] = values[i]
    if frame == sink.first + sink.frames - 1:
        crops = np.zeros((sink.frames, COLUMNS), np.int64)
        start = np.int64(sink.window.ctypes.data if sink.frames > 1 else values.ctypes.data)
        for number in range(sink.frames):
            crops[number, ADDRESS] = start + 4 * number * len(values)
            crops[number, ROW_BYTES], crops[number, ITEMSIZE] = 4 * len(values) // sink.height, 4
        to = sink.address + sample * sink.sample_bytes
        call_crop_kernel(sink.kernel, (to, sink.height, sink.width, crops, sink.factors))


@kernel(error_model="numpy")
def write_target(sink: Any, sample: int, frame: int, buffers: Any, channels: int) -> None:
    write_frame(sink, sample, frame, buffers[TARGET_BUFFER, : sink.height * sink.width * channels])


@kernel(error_model="numpy")
def degrade_batch(given: Any, runner: int, scale: int, buffers: Any, inputs: Any, targets: Any, stored: Any) -> int:
    """`runner` is the address of `run_program`. `inputs` is a tuple of `DegradedInput`. The first makes `targets`."""
    (samples, frames, _), state = given.table.shape, np.empty(program.STATE, np.int64)
    source = FrameSource(given.table.copy(), given.loaded, given.boxes, given.kernels, given.factors, given.channels)
    room = room_for_canvases(source.table.reshape(-1, COLUMNS), frames)
    for sample in range(samples):
        if not decode_pending(source.table[sample], room, source.table[sample]):
            return DAMAGED
        for number, (margins, bounds, programs, seeds, sink) in enumerate(inputs):
            for frame in range(frames):
                read_frame(source, sample, frame, margins[sample], buffers, state)
                start, end = bounds[sample * frames + frame], bounds[sample * frames + frame + 1]
                keeps_target = number == 0 and targets.first <= frame < targets.first + targets.frames
                steps = (programs[start:end], seeds[start:end], scale, keeps_target)
                image = call_program(runner, (buffers, state, *steps))
                if image.shape[:2] != (sink.height, sink.width):
                    return WRONG_SIZE
                write_frame(sink, sample, frame, image.reshape(-1))
                if keeps_target:
                    write_target(targets, sample, frame, buffers, source.channels)
        write_stored(stored, source, sample)
    keep_alive(room)
    return DONE
