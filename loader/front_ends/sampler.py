"""The sampler that PyTorch's DataLoader needs, to make each epoch a new pass. Importing this needs no PyTorch."""

import itertools
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NoReturn

from cropfeed.errors import Error
from cropfeed.loader.passes import Passes
from cropfeed.loader.steps import Steps


class Sampler:
    """Names the batches of this rank. It stays in the training process, and counts the passes for all the workers."""

    def __init__(self, passes: Passes) -> None:
        self.passes, self.has_begun = passes, False

    def __reduce__(self) -> tuple[Callable[[Passes], "Sampler"], tuple[Passes]]:
        return make_sampler, (self.passes,)

    def __len__(self) -> int:
        return length_of(self.passes.usual())

    def __iter__(self) -> Iterator[tuple[Steps, int]]:
        # This is a generator, so that an iterator which a DataLoader makes and never uses takes no pass.
        steps, self.has_begun = self.passes.begin(), True
        for step in itertools.count() if steps.count is None else range(steps.count):
            yield steps, step

    def set_epoch(self, epoch: int) -> None:
        self.passes.set_epoch(epoch)

    @property
    def sampler(self) -> NoReturn:
        """Accelerate asks a batch sampler for this before it divides the batches again, or skips some."""
        raise Error(
            "Accelerate must not divide or skip these batches. Use cropfeed.torch.train_loader, and give it to "
            "accelerator.prepare. Then accelerator.load_state resumes it, with no call of skip_first_batches."
        )


def make_sampler(passes: Passes) -> Sampler:
    return (_torch_sampler() if "torch" in sys.modules else Sampler)(passes)


@cache
def _torch_sampler() -> Any:
    """Lightning divides the indices of any sampler among the ranks, unless it is a `DistributedSampler`."""
    from torch.utils.data import BatchSampler, DistributedSampler

    return type("Sampler", (Sampler, DistributedSampler, BatchSampler), {"__module__": __name__})


def length_of(steps: Steps) -> int:
    if steps.count is None:
        raise TypeError("These batches are endless. Set epochs to give them a length.")
    return steps.count
