"""Divides the samples of a pass among steps and hosts.

The samples of a pass form one stream. Each step takes the next range of it, and gives each host one part as its batch.
So the number of samples taken says where a run is, whatever its batch size and its number of hosts.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

Remainder = Literal["serve", "drop_batch", "drop_step", "share"]
"""What becomes of the last samples of a pass, if they do not fill every host's batch.

- `serve`: the first hosts take them, and the others have one step fewer.
- `drop_batch`: the same, without the batch that would be short.
- `drop_step`: they are left out, so that all hosts have equally many full batches.
- `share`: every host takes some, so that all have equally many batches and nothing is left out.
"""


@dataclass(frozen=True)
class Steps:
    """One host's steps, counted from 0 at `first_sample` of a pass.

    >>> steps = Steps(0, 0, pass_size=7, batch_size=2, shard=(1, 2), remainder="share")
    >>> [positions.tolist() for positions in steps.batches(0, steps.count)[1:]]
    [[2, 5], [4, 7]]
    """

    pass_number: int
    first_sample: int
    pass_size: int | None
    """It is None if the pass is endless."""
    batch_size: int
    shard: tuple[int, int]
    remainder: Remainder
    goes_on: bool = False
    """The steps of the following passes come after those of this one."""

    @property
    def step_size(self) -> int:
        """The number of samples in a full step of all hosts."""
        return self.batch_size * self.shard[1]

    @cached_property
    def end(self) -> int | None:
        """The position after the last sample that is served in this pass."""
        if self.pass_size is None:
            return None
        left = max(self.pass_size - self.first_sample, 0)
        unit = {"drop_batch": self.batch_size, "drop_step": self.step_size}.get(self.remainder, 1)
        if self.remainder == "share" and (self.batch_size == 1 or left < self.shard[1]):
            # Some host would have an empty batch.
            unit = self.step_size
        return self.first_sample + left // unit * unit

    @cached_property
    def count(self) -> int | None:
        """The number of this host's steps in this pass."""
        if self.end is None:
            return None
        others_first = 0 if self.remainder == "share" else self.shard[0] * self.batch_size
        return len(range(self.first_sample + others_first, self.end, self.step_size))

    @property
    def has_short_batch(self) -> bool:
        return self.end is not None and (self.end - self.first_sample) % self.batch_size > 0

    def next_pass(self) -> "Steps":
        return replace(self, pass_number=self.pass_number + 1, first_sample=0)

    def locate(self, step: int) -> tuple[int, "Steps", int]:
        """Returns the number of a step's stage, the steps of that stage, and the step's number among them."""
        return 0, self, step

    def starts(self, steps: np.ndarray) -> np.ndarray:
        """Returns how many samples of the pass all the hosts together have taken before each of these steps."""
        starts = self.first_sample + steps * self.step_size
        if self.end is None:
            return starts
        rest = (self.end - self.first_sample) % self.step_size
        if self.remainder == "share" and 0 < rest < self.shard[1]:
            # The last step has too few samples to give each host one, so it takes some from the step before it.
            starts = np.where(starts == self.end - rest, self.end - (self.step_size + rest) // 2, starts)
        return np.minimum(starts, self.end)

    def batches(self, first_step: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the pass, the first position and the end of each of this host's batches, as far as they go."""
        steps = np.arange(first_step, first_step + count)
        own = steps if self.count is None else steps[steps < self.count]
        batches = np.stack([np.full_like(own, self.pass_number), *self._parts(own)])
        if self.goes_on and len(own) < count:
            whole = self.next_pass()
            assert whole.count and self.count is not None
            passes, later = np.divmod(steps[len(own) :] - self.count, whole.count)
            batches = np.hstack([batches, [whole.pass_number + passes, *whole._parts(later)]])
        return batches[0], batches[1], batches[2]

    def _parts(self, steps: np.ndarray) -> list[np.ndarray]:
        (index, hosts), start, end = self.shard, self.starts(steps), self.starts(steps + 1)
        if self.remainder == "share":
            return [start + (end - start) * host // hosts for host in (index, index + 1)]
        return [np.minimum(start + host * self.batch_size, end) for host in (index, index + 1)]


@dataclass(frozen=True)
class ScheduledSteps(Steps):
    """Steps whose batch size changes. Each stage goes on from the sample at which the one before it ended.

    >>> steps = ScheduledSteps(0, 0, None, 4, (0, 1), "serve", schedule=((0, 4), (2, 3)))
    >>> steps.starts(np.arange(5)).tolist()
    [0, 4, 8, 11, 14]
    """

    schedule: tuple[tuple[int, int], ...] = ()
    """The first step and the batch size of each stage, in a pass that starts at its first sample."""

    @cached_property
    def stages(self) -> list[tuple[int, int, Steps]]:
        """For each stage that is yet to come, its number, how many of these steps come before it, and its own steps."""
        stages, sample, boundary, before = [], self.first_sample, 0, 0
        for number, (first_step, batch_size) in enumerate(self.schedule):
            rest = Steps(self.pass_number, sample, self.pass_size, batch_size, self.shard, self.remainder)
            if number + 1 < len(self.schedule):
                boundary += (self.schedule[number + 1][0] - first_step) * rest.step_size
                # A run that resumes on other hosts may be between two steps. Its stage then ends a little later.
                count = len(range(sample, boundary, rest.step_size))
                if not count:
                    continue
                end = sample + count * rest.step_size
                if self.pass_size is None or end < self.pass_size:
                    stages.append((number, before, replace(rest, pass_size=end)))
                    sample, before = end, before + count
                    continue
            stages.append((number, before, rest))
            break
        return stages

    @cached_property
    def end(self) -> int | None:
        return self.stages[-1][2].end

    @cached_property
    def count(self) -> int | None:
        _, before, last = self.stages[-1]
        return None if last.count is None else before + last.count

    def locate(self, step: int) -> tuple[int, Steps, int]:
        if self.goes_on and self.count is not None and step >= self.count:
            whole = self.next_pass()
            assert whole.count
            passes, step = divmod(step - self.count, whole.count)
            return replace(whole, pass_number=whole.pass_number + passes).locate(step)
        number, before, steps = next(stage for stage in reversed(self.stages) if stage[1] <= step)
        return number, steps, step - before

    def starts(self, steps: np.ndarray) -> np.ndarray:
        latest_first = self.stages[::-1]
        return np.select(
            [steps >= before for _, before, _ in latest_first],
            [own.starts(steps - before) for _, before, own in latest_first],
        )
