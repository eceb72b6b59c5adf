"""Runs a chain that has steps in Python, such as a user's function. The compiled steps between them run as always."""

from typing import Any

import numpy as np

from cropfeed.errors import Error
from cropfeed.transforms.degrade import program
from cropfeed.transforms.degrade.base import Degradation, StepContext, UserFunction
from cropfeed.transforms.degrade.chain import Chain, Draws
from cropfeed.transforms.degrade.program import CANVAS_HEIGHT, CANVAS_WIDTH, CHANNELS, HEIGHT, MARGIN, POSITION


class PendingFrame:
    """A frame on its way through a chain. `number` is its place in the draws."""

    def __init__(self, draws: Draws, number: int) -> None:
        self.number, self.state, self._draws = number, np.empty(program.STATE, np.int64), draws
        rows = slice(draws.bounds[number], draws.bounds[number + 1])
        self._program, self._seeds = draws.programs[rows], draws.seeds[rows]

    @property
    def is_at_last_step(self) -> bool:
        """Whether the step at which the frame waits is all that is left to do."""
        return bool(self.state[POSITION] == len(self._program) - 1 and not self.state[MARGIN])

    @property
    def seed(self) -> int:
        """The seed for the step at which the frame waits."""
        return int(self._seeds[self.state[POSITION]])

    def run(self, buffers: np.ndarray, keeps_target: bool = False) -> None:
        """Runs the compiled steps that come next, on the pixels in the first buffer."""
        arguments = (self.state, self._program, self._seeds, self._draws.scale, keeps_target)
        self.image: np.ndarray = program.run_program(buffers, *arguments).copy()

    def resume(self, image: np.ndarray, buffers: np.ndarray) -> None:
        """Goes on from the result of the step at which the frame waited."""
        if self.is_at_last_step:
            self.image = np.ascontiguousarray(image, np.float32)
            return
        self.state[HEIGHT : CHANNELS + 1] = image.shape
        canvas = self.state[CANVAS_HEIGHT : CANVAS_WIDTH + 1] * self._draws.largest_size
        shape = program.buffer_shape(np.maximum(canvas, image.shape[:2]), image.shape[2])
        buffers = buffers if shape[1] <= buffers.shape[1] else np.empty(shape, np.float32)
        buffers[0, : image.size].reshape(image.shape)[:] = image
        self.run(buffers)


def finish(chain: Chain, draws: Draws, frames: list[PendingFrame], buffers: np.ndarray) -> None:
    """Takes frames that have had their first `run` to the end. They are one window, unless the chain is pointwise."""
    for number in chain.python_steps:
        waiting = [frame for frame in frames if draws.applied[number, frame.number]]
        if not waiting:
            continue
        is_together = chain.steps[number].takes_window or chain.is_pointwise
        for group in [waiting] if is_together else [[frame] for frame in waiting]:
            for frame, result in zip(group, _applied(chain.steps[number], number, draws, group), strict=True):
                chain.check_channels(result.shape[2], draws.applied[:, frame.number], number + 1)
                frame.resume(result, buffers)


def _applied(step: Degradation, number: int, draws: Draws, group: list[PendingFrame]) -> np.ndarray:
    first, images = group[0], [frame.image for frame in group]
    before, after = draws.sizes[number : number + 2, first.number].tolist()
    canvas = first.state[CANVAS_HEIGHT : CANVAS_WIDTH + 1]
    size = (program.scaled(int(canvas[0]), after), program.scaled(int(canvas[1]), after))
    context = StepContext(np.array([frame.seed for frame in group]), size)
    given: Any = images if step.takes_window else np.stack(images) if len(images) > 1 else images[0][None]
    results = step.apply(given, draws.of(number, [frame.number for frame in group]), context)
    if results.shape[1:3] == size:
        return results
    if isinstance(step, UserFunction):
        if first.state[MARGIN] or after != draws.sizes[-1, first.number]:
            raise Error(f"{step.name} changes the size. Put it after every Blur and Resize, or use Resize.")
        canvas[:] = np.rint(np.array(results.shape[1:3]) / before)
    elif not first.is_at_last_step:
        raise Error(
            f"{type(step).__name__} returned the size {results.shape[1:3]}. It must return context.size, {size}."
        )
    return results
