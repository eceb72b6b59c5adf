"""The NumPy front end."""

import itertools
import operator
import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from cropfeed.errors import Error
from cropfeed.loader.fill import BatchFiller
from cropfeed.loader.schedule import Passes
from cropfeed.transforms.threads import check_not_forked, map_in_order


class Batches:
    """Batches as NumPy arrays, arranged as the option `outputs` says. They equal those of tf.data.

    Each iteration is the next pass, and threads work ahead of it. `batches[step]` makes one step of the first pass in
    the calling thread, and `batches[pass, step]` one of any pass. Steps count from 0, whatever `start_step` is.
    """

    def __init__(self, filler: BatchFiller) -> None:
        self._filler = filler
        self._passes = Passes(filler.settings)

    def __len__(self) -> int:
        """The number of batches that the next iteration yields. Endless batches have none."""
        return _finite(self._filler.schedule.steps) - self._passes.next_first_step

    def __bool__(self) -> bool:
        return self._filler.schedule.steps != self._passes.next_first_step

    def sampler(self) -> "Sampler":
        """Makes each epoch of a `DataLoader(batches, batch_size=None, sampler=batches.sampler())` a new pass."""
        return Sampler(self._passes, self._filler.schedule.steps)

    def __getitem__(self, which: int | tuple[int, int]) -> Any:
        settings = self._filler.settings
        # Nothing but the caller tells a DataLoader, which asks for the same steps in every epoch, from a user.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        needs_sampler = settings.training or settings.start_step
        if needs_sampler and not isinstance(which, tuple) and caller.startswith("torch.utils.data"):
            raise Error(
                "A DataLoader that asks for batches[step] would begin the same pass at step 0 in every epoch. Use "
                "DataLoader(batches, batch_size=None, sampler=batches.sampler()), or iterate over the batches."
            )
        pass_number, step = which if isinstance(which, tuple) else (settings.start_pass or 0, which)
        step, steps = operator.index(step), self._filler.schedule.steps
        if not (step >= 0 if steps is None else -steps <= step < steps):
            raise IndexError(f"There is no step {step}: the steps go from 0" + f" to below {steps}." * bool(steps))
        return settings.outputs.arrange(self._filler.fill(pass_number, step % steps if steps else step))

    def __iter__(self) -> Iterator[Any]:
        return self._batches(*self._passes.begin())

    def _batches(self, pass_number: int, first_step: int) -> Iterator[Any]:
        filler, settings, process = self._filler, self._filler.settings, os.getpid()
        fill = partial(filler.fill_run, pass_number, first_step)
        for run in map_in_order(fill, filler.runs_from(first_step), filler.threads, ahead=filler.threads + 1):
            for start in range(0, len(next(iter(run.values()))), settings.batch_size):
                yield settings.outputs.arrange({name: run[name][start : start + settings.batch_size] for name in run})
                check_not_forked(process)


class Sampler:
    """Yields (pass, step). It stays in the training process, and counts the passes there for all the workers."""

    def __init__(self, passes: Passes, steps: int | None) -> None:
        self._passes, self._steps = passes, steps

    def __len__(self) -> int:
        # Frameworks ask once, so the length of a resumed pass would cut every later one short.
        return _finite(self._steps) - self._passes.later_first_step

    def __iter__(self) -> Iterator[tuple[int, int]]:
        # This is a generator, so that an iterator which a DataLoader makes and never uses takes no pass.
        pass_number, first = self._passes.begin()
        for step in itertools.count(first) if self._steps is None else range(first, self._steps):
            yield pass_number, step


def _finite(steps: int | None) -> int:
    if steps is None:
        raise TypeError("These batches are endless. Set epochs to give them a length, or use their sampler().")
    return steps
