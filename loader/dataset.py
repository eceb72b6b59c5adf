"""`cropfeed.open`: a built dataset, without TensorFlow."""

import operator
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.loader.mixture import Addresses, Mixture, read_manifests, split_names
from cropfeed.loader.options import LoaderOptions, usual_crop
from cropfeed.loader.windows import WindowIndex
from cropfeed.messages import printable
from cropfeed.storage.base import Address
from cropfeed.transforms.image import Image

if TYPE_CHECKING:
    from cropfeed.loader.fill import BatchFiller
    from cropfeed.loader.numpy_batches import Batches


class UnknownKey(Error, KeyError):
    __str__ = Error.__str__


class Dataset:
    """The examples of one split. `data[0]` and `data[key]` give one as it is stored, by role."""

    def __init__(
        self, path: Addresses, split: str | None = None, cache: Address | None = None, cache_size: float | None = None
    ) -> None:
        self._datasets, self._split = read_manifests(path, cache, cache_size), split
        self.catalog = Mixture(self._datasets, split, "looking")

    def __repr__(self) -> str:
        places = ", ".join(f"{split.name} of {split.storage.root}" for split in self.catalog.splits)
        return f"<cropfeed.Dataset: {len(self):,} examples in {places}>"

    def __len__(self) -> int:
        return len(self.catalog)

    @property
    def keys(self) -> list[str]:
        return self.catalog.keys

    @property
    def scale(self) -> int:
        return self.catalog.manifest.scale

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
        split, number = self.catalog.locate(number % len(self))
        return {role: split.image(number, role) for role in self.catalog.manifest.channels}

    def __iter__(self) -> Iterator[dict[str, Image]]:
        return (self[number] for number in range(len(self)))

    def steps_per_epoch(
        self, batch_size: int, *, crop: int | tuple[int, int] | None = None, hosts: int = 1, frames: int | None = None
    ) -> int:
        """The steps that show every example or window once, rounded up. With `crop`, smaller images are not counted."""
        per_step = checks.whole_number("batch_size", batch_size, 1) * checks.whole_number("hosts", hosts, 1)
        options = LoaderOptions.checked(
            {"crop": crop, "frames": frames, "outputs": "target"}, self._datasets, training=False
        )
        return -(
            -sum(
                WindowIndex(split, options.crop, False, "skip", options.frames, False, training=True).count
                for split in self.catalog.splits
            )
            // per_step
        )

    def batches(self, **options: Any) -> "Batches":
        """The batches of `cropfeed.train_dataset`, with the same options, as NumPy arrays."""
        from cropfeed.loader.numpy_batches import Batches

        return Batches(self.filler(options, training=True))

    def eval_batches(self, **options: Any) -> "Batches":
        """The batches of `cropfeed.eval_dataset`, with the same options, as NumPy arrays."""
        from cropfeed.loader.numpy_batches import Batches

        return Batches(self.filler(options, training=False))

    def usual_options(self, scale: int | None = None) -> dict[str, Any]:
        """Training options that suit any dataset: for looking at it."""
        splits = self.catalog.splits
        shortest = min(
            int(split.index.rows[f"target/{side}"].min()) for split in splits for side in ("height", "width")
        )
        crop = usual_crop(shortest, checks.whole_number("scale", scale or self.scale, 1, 64))
        return {"crop": crop, "batch_size": 16, "small": "skip", "split": splits[0].name, "scale": scale}

    def _repr_png_(self) -> bytes:
        """A notebook shows what `cropfeed preview` does."""
        from cropfeed.loader.sheet import draw_sheet

        return draw_sheet(self, self.usual_options())

    def filler(self, options: dict[str, Any], training: bool) -> "BatchFiller":
        """What the front ends are built on."""
        checked = LoaderOptions.checked(options, self._datasets, training)
        split, purpose = options.get("split") or self._split, "training" if training else "evaluation"
        is_open = split_names(self._datasets, split, purpose) == [one.name for one in self.catalog.splits]
        catalog = self.catalog if is_open else Mixture(self._datasets, split, purpose)
        # Only now, since Numba takes a moment to import and looking at examples does not need it.
        from cropfeed.loader.fill import BatchFiller

        filler = BatchFiller(catalog, checked)
        for problem in filler.schedule.left_out if options.get("small") is None else ():
            warnings.warn(printable(f'{problem} They are left out; small="skip" silences this.'), stacklevel=3)
        return filler


def open(
    path: Addresses, split: str | None = None, *, cache: Address | None = None, cache_size: float | None = None
) -> Dataset:
    """Opens a split of the dataset at `path`; or of a list of paths, or a dict of paths and weights, as one.

    Without `split` it shows `train`, and `eval_batches` reads `val`, else `test`, else the only split. It never
    mixes `train` with other splits. `cache` is a local folder that keeps up to `cache_size` megabytes of a remote
    dataset.
    """
    return Dataset(path, split, cache, cache_size)
