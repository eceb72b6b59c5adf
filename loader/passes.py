"""Keeps a loader's place: where its next iteration starts, and what its consumer has taken.

Each iteration is the next pass, so that none replays another.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.loader.ranks import current_shard
from cropfeed.loader.steps import ScheduledSteps, Steps

if TYPE_CHECKING:
    from cropfeed.loader.settings import LoaderSettings

_MOST_LOOKS = 3
"""A program that calls `next(iter(batches))` for every batch must not get the same one for ever."""


class LoaderState(TypedDict):
    """What the consumer of a loader has taken. It is the same on every host, and JSON can hold it."""

    pass_number: int
    sample: int
    """How many samples of that pass all the hosts together have taken."""
    next_pass: int
    epoch_offset: int
    """`set_epoch` adds this to an epoch, to get its pass."""
    examples: str
    """A hash of the keys that are served."""


class _Start(NamedTuple):
    pass_number: int
    sample: int = 0
    step: int = 0
    """Steps become samples only when the number of hosts is known."""


class Passes:
    """It holds no files or buffers, so TensorFlow may keep it for ever."""

    def __init__(self, settings: "LoaderSettings", epoch_size: int) -> None:
        self.settings, self.epoch_size = settings, epoch_size
        self._next = _Start(settings.start_pass or 0, settings.start_sample or 0, settings.start_step or 0)
        self._pass_after_next = self._next.pass_number + settings.training
        # Without start_pass, an endless dataset is taken to be one long pass. A framework may take some batches before
        # it trains, so the next iteration must not go back to samples that the earlier run has had.
        is_one_pass = not settings.training or (settings.epochs is None and settings.start_pass is None)
        self._later = self._next if is_one_pass else _Start(0)
        self._epoch_offset = 0
        self.is_resuming = settings.start_pass is not None
        """The user or a state has named the pass of the next iteration."""
        starts = (settings.start_pass, settings.start_sample, settings.start_step)
        self._looks_left = 0 if starts == (None, None, None) else _MOST_LOOKS
        self.taken: tuple[Steps, int] | None = None
        """The iteration in progress, and how many of its steps the consumer has taken."""
        self._check_start()

    def _check_start(self) -> None:
        whole, (_, sample, step) = self.steps(0), self._next
        if whole.count is not None and step > whole.count:
            raise Error(f"start_step={step} is past the end: there are {whole.count} steps. Lower it, or raise epochs.")
        if whole.pass_size is not None and sample > whole.pass_size:
            raise Error(
                f"start_sample={sample} is past the end: a pass has {whole.pass_size} samples. "
                "Count it from the start of start_pass, or raise epochs."
            )

    def steps(self, pass_number: int, sample: int = 0, step: int = 0) -> Steps:
        """Returns this process's steps from a place in a pass."""
        settings = self.settings
        shard = settings.shard or current_shard()
        size = None if settings.epochs is None else self.epoch_size * settings.epochs
        remainder = settings.remainder(shard[1])
        whole = Steps(pass_number, 0, size, settings.stages[0].batch_size, shard, remainder)
        if whole.end == 0:
            raise Error(
                f"{size:,} samples do not fill one batch of batch_size={whole.batch_size} on {shard[1]} host(s). "
                "Use a smaller batch_size" + (", or more epochs." if settings.training else ".")
            )
        if len(settings.stages) == 1:
            return replace(whole, first_sample=sample + step * whole.step_size)
        schedule = tuple((stage.step, stage.batch_size) for stage in settings.stages)
        whole = ScheduledSteps(pass_number, 0, size, whole.batch_size, shard, remainder, schedule=schedule)
        if len(whole.stages) < len(schedule):
            raise Error(
                f"schedule goes on to step {schedule[-1][0]:,}, but a pass has only {whole.count:,} steps, and each "
                "pass counts from 0. Raise epochs, or give epochs=None."
            )
        return replace(whole, first_sample=sample + int(whole.starts(np.array(step))))

    def upcoming(self) -> Steps:
        """Returns the steps of the next iteration."""
        return self.steps(*self._next)

    def usual(self) -> Steps:
        """Returns the steps of an iteration that does not resume. Frameworks ask once for a length, and get theirs."""
        return self.steps(*self._later)

    def begin(self, may_be_look: bool = False) -> Steps:
        """Starts an iteration.

        A look is an iteration that takes one batch. It must not use up the place that a run is to resume from, so an
        iteration that `may_be_look` calls `confirm` when it is asked for a second batch.
        """
        steps = self.upcoming()
        if may_be_look and self._looks_left:
            self._looks_left -= 1
        else:
            self._move_on()
        return steps

    def confirm(self, steps: Steps) -> None:
        if steps == self.upcoming():
            self._move_on()

    def _move_on(self) -> None:
        self._next = self._later._replace(pass_number=self._pass_after_next)
        self._pass_after_next += self.settings.training
        self.is_resuming, self._looks_left = False, 0

    def set_epoch(self, epoch: int) -> None:
        wanted = checks.whole_number("The epoch", epoch) + self._epoch_offset
        if not self.settings.training:
            return
        if self.is_resuming and wanted < self._next.pass_number:
            # The caller counts from 0 again, or new examples have begun a new pass. Going back would replay.
            self._epoch_offset += self._next.pass_number - wanted
        elif self.is_resuming and wanted > self._next.pass_number:
            self._next = _Start(wanted)
        else:
            self._next = self._next._replace(pass_number=wanted)
        self._pass_after_next, self.taken = self._next.pass_number + 1, None

    def resume(self, pass_number: int, sample: int) -> None:
        """Makes the next iteration start here."""
        self._next, self._pass_after_next = _Start(pass_number, sample), pass_number + self.settings.training
        self._later = _Start(0) if self.settings.training else self._later
        self.is_resuming, self._looks_left, self.taken = True, _MOST_LOOKS, None

    def state(self, examples: str) -> LoaderState:
        steps, taken = self.taken or (self.upcoming(), 0)
        is_next = steps.pass_number == self._next.pass_number
        return LoaderState(
            pass_number=steps.pass_number,
            sample=int(steps.starts(np.array(taken))) if taken else steps.first_sample,
            next_pass=self._pass_after_next if is_next else self._next.pass_number,
            epoch_offset=self._epoch_offset,
            examples=examples,
        )

    def load_state(self, state: Mapping[str, Any], examples: str) -> None:
        if not is_state(state):
            raise Error("This is not the state of a cropfeed loader. Give what state_dict() returned.")
        number, sample, next_pass, offset = (
            checks.whole_number(f"In the state, {name}", state[name])
            for name in ("pass_number", "sample", "next_pass", "epoch_offset")
        )
        if state["examples"] != examples:
            warnings.warn("The examples have changed since this state was saved, so a new pass begins.", stacklevel=3)
            number, sample, next_pass = (next_pass if sample else number), 0, 0
        self.resume(number if self.settings.training else 0, sample)
        if self.settings.training:
            self._pass_after_next, self._epoch_offset = max(next_pass, number + 1), offset


def is_state(value: object) -> bool:
    return isinstance(value, Mapping) and value.keys() == LoaderState.__required_keys__
