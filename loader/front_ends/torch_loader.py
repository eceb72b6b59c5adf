"""The PyTorch front end: a DataLoader that makes its batches on threads, and that frameworks leave as it is."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, NoReturn

from cropfeed.errors import Error, needs_extra
from cropfeed.loader.dataset import open_for
from cropfeed.loader.fill import BatchFiller, make_filler
from cropfeed.loader.front_ends.numpy_batches import Batches, make_ahead, passes_of
from cropfeed.loader.mixture import Addresses
from cropfeed.loader.options import CachedEvalOptions, CachedTrainOptions, Epochs, Layout
from cropfeed.loader.passes import LoaderState
from cropfeed.loader.steps import Steps
from cropfeed.options import Option, takes_options

with needs_extra("torch", "cropfeed.torch"):
    import torch
    from torch.utils.data import DataLoader

    from cropfeed.loader.front_ends.torch_device import Sender, as_tensors, checked_device

_Device = Annotated[
    str | int | torch.device | None,
    Option("Where the tensors are served. They are sent there ahead of the step that uses them.", checked_device),
]


@dataclass(frozen=True, kw_only=True)
class TorchTrainOptions(CachedTrainOptions):
    epochs: Epochs = 1
    layout: Layout = "NCHW"
    device: _Device = None


@dataclass(frozen=True, kw_only=True)
class TorchEvalOptions(CachedEvalOptions):
    layout: Layout = "NCHW"
    device: _Device = None


@takes_options(TorchTrainOptions)
def train_loader(path: Addresses, **options: Any) -> "Loader":
    """Serves random, aligned crops. By default they are `(input, target)` on 0..1, in the layout NCHW.

        train = cropfeed.torch.train_loader("data/x4", crop=192, batch_size=16)

    Each iteration is a new epoch, of which each rank gets its own part. With `epochs=None` it is endless,
    which is the default with a `schedule`.
    """
    if options.get("schedule"):
        options.setdefault("epochs", None)
    checked = TorchTrainOptions(**options)
    filler = make_filler(open_for(path, checked), checked, shares_remainder=True, converts_later=bool(checked.device))
    return Loader(_Examples(_Tensors(filler, checked.device)))


@takes_options(TorchEvalOptions)
def eval_loader(path: Addresses, **options: Any) -> "Loader":
    """Serves whole images or centre crops, in the order of their keys. Every rank gets all, unless `shard` is given."""
    checked = TorchEvalOptions(**options)
    filler = make_filler(open_for(path, checked), checked, converts_later=bool(checked.device))
    return Loader(_Examples(_Tensors(filler, checked.device)))


class _Tensors(Batches):
    def __init__(self, filler: BatchFiller, device: torch.device | None) -> None:
        super().__init__(filler)
        self.device = device

    def send_to(self, device: torch.device) -> None:
        self._filler = BatchFiller(self._filler.mixture, replace(self._filler.settings, converts_later=True))
        self.device, self._ahead = device, None

    def _make(self, steps: Steps) -> Iterator[dict[str, Any]]:
        if steps.remainder == "share" and steps.pass_size and steps.end and steps.end < steps.pass_size:
            warnings.warn(
                f"The last {steps.pass_size - steps.end} sample(s) of an epoch cannot give each of {steps.shard[1]} "
                "ranks a batch, and are left out. drop_remainder=True silences this.",
                stacklevel=4,
            )
        if self.device is None:
            return make_ahead(self._filler, steps, as_tensors)
        sender = Sender(self._filler, self.device)
        return sender.send_ahead(make_ahead(self._filler, steps, sender.pin))


class _Examples:
    """Is a loader's `dataset`, of which programs ask only the length."""

    def __init__(self, batches: _Tensors) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return passes_of(self.batches).epoch_size

    def __getitem__(self, which: Any) -> NoReturn:
        raise Error(
            "cropfeed's loader is a DataLoader already. Iterate over it, and put no other around it. "
            "Its load_state_dict or Accelerate's load_state resumes it, with no call of skip_first_batches."
        )


class Loader(DataLoader):
    """What `train_loader` and `eval_loader` return. It has no worker processes, since threads make its batches."""

    def __init__(self, dataset: _Examples, **_: Any) -> None:
        # To predict, Lightning makes the loader again from its dataset and a DataLoader's other arguments.
        self._batches, settings = dataset.batches, passes_of(dataset.batches).settings
        super().__init__(dataset, batch_size=None, sampler=self._batches.sampler())
        # A DataLoader refuses to have these set. Lightning would advise more workers if it saw fewer than two.
        self.__dict__.update(batch_size=settings.batch_size, num_workers=2, persistent_workers=True)
        self.use_stateful_dataloader = settings.training
        """Makes Accelerate save and load the state."""

    def __iter__(self) -> Iterator[Any]:
        return iter(self._batches)

    def __len__(self) -> int:
        """The number of this rank's batches in a whole iteration. An endless loader has none."""
        return len(self.sampler)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, which: Any) -> Any:
        return self.dataset[which]

    def _repr_png_(self) -> bytes | None:
        return self._batches._repr_png_()

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration this epoch. It is optional, since the loader counts its iterations."""
        self._batches.set_epoch(epoch)

    def state_dict(self) -> LoaderState:
        """Says what has been taken so far. Save it with the model. It is the same on every rank."""
        return self._batches.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration the rest of the epoch, even with another batch size, crop or number of ranks."""
        self._batches.load_state_dict(state)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate's `prepare` asks this, and then leaves the loader as it is. So the loader places the batches."""
        accelerate = sys.modules.get("accelerate")
        if accelerate and self._batches.device is None and (device := accelerate.PartialState().device).type != "cpu":
            self._batches.send_to(checked_device("device", device))
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass
