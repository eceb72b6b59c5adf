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
from cropfeed.loader.passes import Passes
from cropfeed.transforms.threads import check_not_forked, map_in_order


class Batches:
    """The batches of tf.data, as NumPy arrays.

    `batches[step]` makes that step of pass `start_pass` in the calling thread, and `batches[pass, step]` of any
    other. Each iteration is the next pass, from
    `start_step`, made ahead by threads. Only a finite one has a `len`.
    """

    def __init__(self, filler: BatchFiller) -> None:
        self._filler = filler
        self._passes = Passes(filler.options)

    def __len__(self) -> int:
        return len(self.sampler())

    def __bool__(self) -> bool:
        return self._filler.schedule.steps != 0

    def sampler(self) -> "Sampler":
        """For PyTorch's `DataLoader(batches, batch_size=None, sampler=batches.sampler())`: a new pass each epoch."""
        return Sampler(self._passes, self._filler.schedule.steps)

    def __getitem__(self, which: int | tuple[int, int]) -> Any:
        options = self._filler.options
        # Nothing but the caller tells a DataLoader, which asks for the same steps in every epoch, from a user.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if options.training and not isinstance(which, tuple) and caller.startswith("torch.utils.data"):
            raise Error(
                "A DataLoader that asks for batches[step] would get the same batches in every epoch. Use "
                "DataLoader(batches, batch_size=None, sampler=batches.sampler()), or iterate over the batches."
            )
        pass_number, step = which if isinstance(which, tuple) else (options.start_pass or 0, which)
        step, steps = operator.index(step), self._filler.schedule.steps
        if not (step >= 0 if steps is None else -steps <= step < steps):
            raise IndexError(f"There is no step {step}: the steps go from 0" + f" to below {steps}." * bool(steps))
        return options.outputs.arrange(self._filler.fill(pass_number, step % steps if steps else step))

    def __iter__(self) -> Iterator[Any]:
        return self._batches(*self._passes.begin())

    def _batches(self, pass_number: int, first_step: int) -> Iterator[Any]:
        filler, options, process = self._filler, self._filler.options, os.getpid()
        fill = partial(filler.fill_run, pass_number, first_step)
        for run in map_in_order(fill, filler.runs_from(first_step), filler.threads, ahead=filler.threads + 1):
            for start in range(0, len(next(iter(run.values()))), options.batch_size):
                yield options.outputs.arrange({name: run[name][start : start + options.batch_size] for name in run})
                check_not_forked(process)


class Sampler:
    """Yields (pass, step). It stays in the training process, which so counts the passes for all its workers."""

    def __init__(self, passes: Passes, steps: int | None) -> None:
        self._passes, self._steps = passes, steps

    def __len__(self) -> int:
        if self._steps is None:
            raise TypeError("These batches are endless. Set epochs to give them a length, or use their sampler().")
        return self._steps

    def __iter__(self) -> Iterator[tuple[int, int]]:
        # A generator, so that an iterator which a DataLoader makes and never uses takes no pass.
        pass_number, first = self._passes.begin()
        for step in itertools.count(first) if self._steps is None else range(first, self._steps):
            yield pass_number, step
