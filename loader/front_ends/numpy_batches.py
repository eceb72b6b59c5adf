"""The NumPy front end, on which that of PyTorch builds."""

import itertools
import operator
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.fill import BatchFiller
from cropfeed.loader.front_ends.sampler import Sampler, length_of, make_sampler
from cropfeed.loader.passes import LoaderState, Passes
from cropfeed.loader.steps import Steps
from cropfeed.transforms.threads import check_not_forked, map_in_order


class _Ahead(NamedTuple):
    """Batches that are being made for the next pass, so that it starts without a wait."""

    steps: Steps
    process: int
    batches: Iterator[dict[str, Any]]


class Batches:
    """Batches as NumPy arrays, arranged as the option `outputs` says. They equal those of tf.data.

    Each iteration is the next pass, and threads work ahead of it. `batches[step]` makes one step of the first pass in
    the calling thread, and `batches[pass, step]` one of any pass. Steps count from 0, wherever the iterations start.
    """

    def __init__(self, filler: BatchFiller) -> None:
        self._filler = filler
        self._passes = Passes(filler.settings, filler.stream.epoch_size)
        self._ahead: _Ahead | None = None
        self._followed: object = None
        """Stands for the open iteration whose place the state has."""
        self._sampler: Sampler | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ahead": None, "_followed": None}

    def __len__(self) -> int:
        """The number of batches that the next iteration yields. Endless batches have none."""
        return length_of(self._passes.upcoming())

    def __bool__(self) -> bool:
        return self._passes.upcoming().count != 0

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration the pass of this number. A run that is resuming in that pass keeps its place."""
        self._passes.set_epoch(epoch)

    def state_dict(self) -> LoaderState:
        """Says what has been taken so far. Save it with the model. It is the same on every host."""
        if self._sampler is not None and self._sampler.has_begun:
            raise Error(
                "A DataLoader takes batches ahead of the training loop, so these batches cannot tell what was used. "
                "Use cropfeed.torch.train_loader, or count the samples and resume with start_pass and start_sample."
            )
        return self._passes.state(self._filler.stream.fingerprint)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on after the last sample that was taken.

        The batch size, the crop and the number of hosts may have changed. If the examples have, a new pass begins.
        """
        self._passes.load_state(state, self._filler.stream.fingerprint)

    def sampler(self) -> Sampler:
        """Makes each epoch of a `DataLoader(batches, batch_size=None, sampler=batches.sampler())` a new pass."""
        self._sampler = make_sampler(self._passes)
        return self._sampler

    def _repr_png_(self) -> bytes | None:
        """A notebook shows the batch with which the next iteration starts. That does not move the place."""
        from cropfeed.loader.preview import draw_first_step

        return draw_first_step(self._filler, self._passes.upcoming())

    def __getitem__(self, which: int | tuple[int | Steps, int]) -> Any:
        settings = self._filler.settings
        if not isinstance(which, tuple):
            if (settings.training or settings.start_step or settings.start_sample) and _is_in_data_loader():
                raise Error(
                    "A DataLoader that asks for batches[step] would begin the same pass at step 0 in every epoch. "
                    "Use cropfeed.torch.train_loader in its place. Or, without Accelerate, use "
                    "DataLoader(batches, batch_size=None, sampler=batches.sampler())."
                )
            which = settings.start_pass or 0, which
        steps = which[0] if isinstance(which[0], Steps) else self._passes.steps(operator.index(which[0]))
        step, count = operator.index(which[1]), steps.count
        if not (step >= 0 if count is None else -count <= step < count):
            raise IndexError(f"There is no step {step}: the steps go from 0" + f" to below {count}." * bool(count))
        return settings.outputs.arrange(self._filler.fill(steps, step % count if count else step))

    def __iter__(self) -> Iterator[Any]:
        # This is a generator, so that an iterator takes its pass only when it is used. Frameworks make them early.
        self._refuse_data_loader_workers()
        passes, this, process = self._passes, object(), os.getpid()
        steps = passes.begin(may_be_look=True)
        batches = self._batches_of(steps)
        try:
            for taken in itertools.count(1) if steps.count is None else range(1, steps.count + 1):
                batch = next(batches)
                # A look at one batch in the middle of another iteration does not move the state.
                if taken > 1 or not self._followed:
                    self._followed, passes.taken = this, (steps, taken)
                # A consumer that knows the length stops here, so nothing may be left for later.
                if taken == steps.count and passes.settings.training:
                    self._ahead = _Ahead(steps.next_pass(), process, batches)
                yield passes.settings.outputs.arrange(batch)
                check_not_forked(process)
                if taken == 1:
                    passes.confirm(steps)
            if self._followed in (this, None):
                passes.taken = None
            if not steps.count:
                passes.confirm(steps)
        finally:
            self._followed = None if self._followed is this else self._followed

    def _batches_of(self, steps: Steps) -> Iterator[dict[str, Any]]:
        ahead, self._ahead = self._ahead, None
        if ahead and ahead[:2] == (steps, os.getpid()):
            return ahead.batches
        return self._make(replace(steps, goes_on=self._filler.settings.training))

    def _make(self, steps: Steps) -> Iterator[dict[str, Any]]:
        """The result must not refer to `self`, which keeps it: a cycle would delay the freeing of buffers."""
        return make_ahead(self._filler, steps, lambda batch: batch)

    def _refuse_data_loader_workers(self) -> None:
        data, settings = sys.modules.get("torch.utils.data"), self._filler.settings
        if not (worker := data and data.get_worker_info()):
            return
        is_doubled = worker.num_workers > 1 and (settings.shard or (0, 1))[1] < worker.num_workers
        if is_doubled or (settings.training and settings.start_pass is None):
            raise Error(
                "Each worker of a DataLoader would serve the same batches, in every epoch. Use "
                "cropfeed.torch.train_loader or eval_loader with no DataLoader around it. Or give each worker its own "
                "shard, and in training each epoch its own start_pass."
            )


def make_ahead(
    filler: BatchFiller, steps: Steps, finish: Callable[[dict[str, np.ndarray]], dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Makes batches on threads, which also call `finish` on each."""
    threads, spare_threads, run_length, *_ = filler.parallelism

    def make_run(step: int) -> list[dict[str, Any]]:
        return [finish(batch) for batch in filler.fill_run(steps, step, run_length)]

    runs = map_in_order(make_run, filler.runs(steps), threads, threads + 1, spare_threads)
    return itertools.chain.from_iterable(runs)


def passes_of(batches: Batches) -> Passes:
    """Gives cropfeed's other front ends the place of some batches."""
    return batches._passes


def _is_in_data_loader() -> bool:
    """Nothing but the callers tells a DataLoader from a user. A user's own Dataset may stand between."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(name.startswith("torch.utils.data") for name in modules)
