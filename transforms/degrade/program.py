"""Runs the compiled steps of a chain on one frame, without the GIL.

A frame's program has a row of numbers for each step that is applied to it. The frame moves between two buffers, and
loses its margin as soon as no later step needs it.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numba import types

from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade.native import IMAGE
from cropfeed.transforms.native_calls import address_of, caller

KERNEL, SIZE_AFTER, MARGIN_AFTER, IS_FOR_TARGET, ARGUMENTS = range(5)
"""The columns of a program. KERNEL is an address, or 0 for a step in Python. The step's own numbers come last."""

STATE = 9
POSITION, HEIGHT, WIDTH, CHANNELS, CANVAS_HEIGHT, CANVAS_WIDTH, MARGIN, IS_TRANSPOSED, ITEMSIZE = range(STATE)
"""A frame's state. The canvas is what the frame shows, in target pixels. The last two are about the stored image."""

BUFFERS = 5
TARGET_BUFFER = 4
"""The frame starts in the first buffer. The third and the fourth are a step's scratch memory."""
_PADDING = 48

STEP_SIGNATURE = types.boolean(
    IMAGE, IMAGE, types.float32[:, ::1], types.float64[::1], types.int64, types.int64, types.int64[::1]
)
"""A step's kernel takes (image, result, scratch, arguments, seed, trim, state), and says whether it filled `result`.

If not, it has changed the image in place. `result` lacks `trim` pixels of the step's whole result on every side.
"""
_call_step = caller(STEP_SIGNATURE)

_SIGNATURE = IMAGE(
    types.float32[:, ::1], types.int64[::1], types.float64[:, ::1], types.int64[::1], types.int64, types.boolean
)
call_program = caller(_SIGNATURE)


def program_address() -> int:
    """Returns the address with which `call_program` reaches `run_program`."""
    return address_of(run_program, _SIGNATURE)


def buffer_shape(size: Iterable[float], channels: int) -> tuple[int, int]:
    """Returns the shape of buffers for frames up to this size. Kernels may run a little beyond a frame."""
    values = math.prod(math.ceil(side) + _PADDING for side in size) * channels
    return BUFFERS, values // 16 * 16


@kernel(error_model="numpy")
def scaled(side: int, size: float) -> int:
    return max(1, int(np.rint(side * size)))


@kernel()
def _view(buffer: Any, height: int, width: int, channels: int) -> Any:
    return buffer[: height * width * channels].reshape((height, width, channels))


@kernel(error_model="numpy")
def _copy_centre(image: Any, result: Any) -> None:
    trim, size = (len(image) - len(result)) // 2, result.shape[1] * result.shape[2]
    source, to = image.reshape(-1), result.reshape(-1)
    for row in range(len(result)):
        start, end = np.uint64(((row + trim) * image.shape[1] + trim) * image.shape[2]), np.uint64(row * size)
        for i in range(np.uint64(size)):
            to[end + i] = source[start + i]


@kernel(error_model="numpy")
def run_program(buffers: Any, state: Any, program: Any, seeds: Any, scale: int, keeps_target: bool) -> Any:
    """Runs up to the end or the next step in Python, and returns the frame, which lies in one of the buffers.

    POSITION is -1 at first, and then the row at which it stopped. The next call takes that row's step as done.
    """
    channels, done, current, scratch = state[CHANNELS], state[POSITION], 0, buffers[2:4]
    image, margin = _view(buffers[0], state[HEIGHT], state[WIDTH], channels), state[MARGIN]
    target, keeps_target = image, keeps_target and done < 0
    if keeps_target:
        target = _view(buffers[TARGET_BUFFER], len(image) - 2 * margin, image.shape[1] - 2 * margin, channels)
        chosen = len(program) - 1
        while chosen >= 0 and not program[chosen, IS_FOR_TARGET]:
            chosen -= 1
        if chosen < 0:
            _copy_centre(image, target)
        elif chosen > 0:
            row = program[chosen]
            _call_step(np.int64(row[KERNEL]), (image, target, scratch, row[ARGUMENTS:], seeds[chosen], margin, state))
        # If the target's step comes first, one result serves both.
        keeps_target = chosen == 0
    for position in range(max(done, 0), len(program)):
        row, state[POSITION] = program[position], position
        if not row[KERNEL] and position != done:
            return image
        size, spare, trim = row[SIZE_AFTER], state[MARGIN] - np.int64(row[MARGIN_AFTER]), 0
        # Only at these sizes does the margin end on a whole pixel.
        if abs(size - 1) < 1e-6:
            trim = spare
        elif abs(size * scale - 1) < 1e-6:
            trim = spare // scale
        height, width = scaled(state[CANVAS_HEIGHT], size), scaled(state[CANVAS_WIDTH], size)
        result = _view(buffers[1 - current], height - 2 * trim, width - 2 * trim, channels)
        arguments = (image, result, scratch, row[ARGUMENTS:], seeds[position], trim, state)
        is_filled = position != done and _call_step(np.int64(row[KERNEL]), arguments)
        if trim and not is_filled:
            result = _view(buffers[1 - current], len(image) - 2 * trim, image.shape[1] - 2 * trim, channels)
            _copy_centre(image, result)
        if trim or is_filled:
            image, current = result, 1 - current
        if trim:
            state[CANVAS_HEIGHT] -= 2 * spare
            state[CANVAS_WIDTH] -= 2 * spare
            state[MARGIN] -= spare
        if keeps_target and position == 0:
            _copy_centre(image, target)
    state[POSITION] = len(program)
    return image
