"""Opens a built dataset. Numba is imported only once batches are asked for, and TensorFlow only for tf.data."""

import operator
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cropfeed import checks
from cropfeed.errors import Error, needs_extra
from cropfeed.loader.mixture import Addresses, Mixture, read_manifests
from cropfeed.loader.options import CachedEvalOptions, CachedTrainOptions, EvalOptions, TrainOptions
from cropfeed.loader.settings.resolve import resolve
from cropfeed.options import takes_options
from cropfeed.storage.addresses import Address
from cropfeed.transforms.image import Image

if TYPE_CHECKING:
    import tensorflow as tf

    from cropfeed.loader.front_ends.numpy_batches import Batches


class UnknownKey(Error, KeyError):
    __str__ = Error.__str__


class Dataset:
    """The examples of one split, from `cropfeed.open`. `data[0]` and `data[key]` give the stored images by role."""

    def __init__(
        self, path: Addresses, split: str | None = None, cache: Address | None = None, cache_size: float | None = None
    ) -> None:
        self._mixture = Mixture(read_manifests(path, cache, cache_size), split, "looking")

    def __repr__(self) -> str:
        places = ", ".join(f"{split.name} of {split.storage.root}" for split in self._mixture.splits)
        return f"<cropfeed.Dataset: {len(self):,} examples in {places}>"

    def __len__(self) -> int:
        return len(self._mixture)

    @property
    def keys(self) -> list[str]:
        """The names of the examples, in their order."""
        return self._mixture.keys

    @property
    def scale(self) -> int:
        """How many times as wide a target is as its input."""
        return self._mixture.manifest.scale

    @property
    def tasks(self) -> list[str]:
        """The names of the tasks, if it was opened from some. The output `"task"` is a place in this list."""
        return [one.task for one in self._mixture.datasets if one.task is not None]

    @cached_property
    def _numbers_by_key(self) -> dict[str, int | None]:
        numbers: dict[str, int | None] = {}
        for number, key in enumerate(self.keys):
            numbers[key] = None if key in numbers else number
        return numbers

    def __contains__(self, key: object) -> bool:
        return key in self._numbers_by_key

    def __getitem__(self, which: int | str) -> dict[str, Image]:
        if isinstance(which, str):
            number = self._numbers_by_key.get(which)
            if number is None:
                problem = (
                    "in several of these datasets; open one" if which in self else f"not here; one is {self.keys[0]!r}"
                )
                raise UnknownKey(f"The key {which!r} is {problem}.")
        elif not -len(self) <= (number := operator.index(which)) < len(self):
            raise IndexError(f"There is no example {number}: the dataset has {len(self):,}.")
        split, number = self._mixture.locate(number % len(self))
        return {role: split.image(number, role) for role in split.manifest.channels}

    def __iter__(self) -> Iterator[dict[str, Image]]:
        return (self[number] for number in range(len(self)))

    def steps_per_epoch(
        self, batch_size: int, *, crop: int | tuple[int, int] | None = None, hosts: int = 1, frames: int | None = None
    ) -> int:
        """Counts the steps that show each example or window once, rounded up. Images under `crop` do not count."""
        from cropfeed.loader.sampling.windows import WindowIndex

        per_step = checks.whole_number("batch_size", batch_size, 1) * checks.whole_number("hosts", hosts, 1)
        options = TrainOptions(crop=crop, batch_size=1, frames=frames, outputs="target", small="skip", augment=())
        settings = resolve(options, self._mixture.datasets)
        windows = sum(WindowIndex(split, settings, number).count for number, split in enumerate(self._mixture.splits))
        return -(-windows // per_step)

    @takes_options(TrainOptions)
    def batches(self, **options: Any) -> "Batches":
        """Serves the batches of `cropfeed.train_dataset` as NumPy arrays."""
        from cropfeed.loader.fill import make_filler
        from cropfeed.loader.front_ends.numpy_batches import Batches

        return Batches(make_filler(self._mixture, TrainOptions(**options)))

    @takes_options(EvalOptions)
    def eval_batches(self, **options: Any) -> "Batches":
        """Serves the batches of `cropfeed.eval_dataset` as NumPy arrays."""
        from cropfeed.loader.fill import make_filler
        from cropfeed.loader.front_ends.numpy_batches import Batches

        return Batches(make_filler(self._mixture, EvalOptions(**options)))

    def _repr_png_(self) -> bytes:
        """A notebook shows what `cropfeed preview` does."""
        from cropfeed.loader.preview import draw_preview, usual_options

        return draw_preview(self._mixture, usual_options(self._mixture))


def mixture_of(data: Dataset) -> Mixture:
    """Gives cropfeed's own commands what lies behind a dataset."""
    return data._mixture


def open(
    path: Addresses, split: str | None = None, *, cache: Address | None = None, cache_size: float | None = None
) -> Dataset:
    """Opens a split of the dataset at `path`. A list of paths, or a dict of weights or of tasks, is opened as one.

    Without `split` it shows `train`, and `eval_batches` reads `val`, else `test`, else the only split.
    It does not read `train` in place of a `val` that `val_fraction` left empty.
    `cache` is a local folder that keeps up to `cache_size` megabytes of a remote dataset.
    """
    return Dataset(path, split, cache, cache_size)


@takes_options(CachedTrainOptions)
def train_dataset(path: Addresses, **options: Any) -> "tf.data.Dataset":
    """Serves random, aligned crops. By default they are an endless, shuffled stream of `(input, target)` on 0..1.

        train = cropfeed.train_dataset("data/x4", crop=192, batch_size=16)

    `path` is a dataset, a list of them, a dict of datasets and weights, or a dict of names and `Task`s.
    Each iteration is a new pass.
    """
    from cropfeed.loader.fill import make_filler

    with needs_extra("tensorflow", "train_dataset"):
        from cropfeed.loader.front_ends.tf_data import as_tf_data

    checked = CachedTrainOptions(**options)
    # The rank is not looked for, since tf.distribute divides a dataset among the hosts itself.
    return as_tf_data(make_filler(open_for(path, checked), checked, shard=checked.shard or (0, 1)))


@takes_options(CachedEvalOptions)
def eval_dataset(path: Addresses, **options: Any) -> "tf.data.Dataset":
    """Serves whole images or centre crops, once and in the order of their keys. Every iteration is the same."""
    from cropfeed.loader.fill import make_filler

    with needs_extra("tensorflow", "eval_dataset"):
        from cropfeed.loader.front_ends.tf_data import as_tf_data

    checked = CachedEvalOptions(**options)
    return as_tf_data(make_filler(open_for(path, checked), checked))


def open_for(path: Addresses, options: CachedTrainOptions | CachedEvalOptions) -> Mixture:
    datasets = read_manifests(path, options.cache, options.cache_size)
    return Mixture(datasets, options.split, "training" if isinstance(options, TrainOptions) else "evaluation")
