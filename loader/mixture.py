"""The examples that a loader draws from: one split of one dataset, or of several."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error, explain_os_errors
from cropfeed.messages import option
from cropfeed.records.manifest import Manifest
from cropfeed.records.reader import SplitReader
from cropfeed.storage.addresses import Address
from cropfeed.storage.base import Storage
from cropfeed.storage.cache import BlockCache
from cropfeed.storage.schemes import storage_at

Addresses = Address | Sequence[Address] | Mapping[Any, float]
Purpose = Literal["training", "evaluation", "looking"]


@dataclass(frozen=True)
class Component:
    """One dataset of a mixture, with the manifest that it had when it was opened."""

    storage: Storage
    manifest: Manifest
    weight: float | None
    cache: BlockCache | None

    def split_for(self, wanted: str | None, purpose: Purpose) -> str:
        names = list(self.manifest.splits)
        only = names if len(names) == 1 else []
        usual = {
            "training": ["train"],
            "evaluation": ["val", "test", *only],
            "looking": ["train", "val", "test", *names],
        }
        for name in [wanted] if wanted is not None else usual[purpose]:
            if name in names:
                return name
        missing = wanted if wanted is not None else usual[purpose][0]
        raise Error(f"{self.storage.root} has no split {missing!r}. Set split to one of: {', '.join(names)}.")


def read_manifests(
    addresses: Addresses, cache: Address | None = None, cache_size: float | None = None
) -> list[Component]:
    weighted: list[tuple[Any, float | None]]
    if isinstance(addresses, Mapping):
        weighted = list(addresses.items())
    else:
        weighted = [(one, None) for one in (addresses if isinstance(addresses, list | tuple) else [addresses])]
    strays = [type(address).__name__ for address, _ in weighted if not isinstance(address, str | os.PathLike)]
    if strays or not weighted:
        # Only the type is shown, since an address inside the value may hold a secret.
        what = f"A value of type {strays[0]}" if strays else f"An empty {type(addresses).__name__}"
        raise Error(f"{what} names no dataset. Give a path, a list of paths, or a dict of paths and weights.")
    with explain_os_errors():
        blocks = None if cache is None else BlockCache(cache, cache_size)
        storages = [(storage_at(address), weight) for address, weight in weighted]
        for storage, weight in storages if isinstance(addresses, Mapping) else ():
            if weight is None or not (checks.is_number(weight) and weight > 0):
                raise Error(f"The weight of {storage.root} cannot be {weight!r}. Give a number above 0.")
        first, *others = [Component(storage, Manifest.read(storage), weight, blocks) for storage, weight in storages]
    for other in others:
        for what in ("scale", "channels", "is_video", "is_warped"):
            if (ours := getattr(first.manifest, what)) != (theirs := getattr(other.manifest, what)):
                raise Error(
                    f"{first.storage.root} has {what} {ours} and {other.storage.root} has {theirs}, so they cannot "
                    "share a batch. Build them alike, or load them apart."
                )
    return [first, *others]


def _split_names(datasets: list[Component], wanted: str | None, purpose: Purpose) -> list[str]:
    """Chooses the split that is read of each dataset."""
    names = [one.split_for(wanted, purpose) for one in datasets]
    # A lone `train` split may be a test set that was built without split folders. But beside a dataset that holds
    # images out, it is more likely to be what the model learned from.
    if purpose == "evaluation" and "train" in names and set(names) != {"train"}:
        other, name = next((one, name) for one, name in zip(datasets, names, strict=True) if name != "train")
        raise Error(
            f"{datasets[names.index('train')].storage.root} has only a train split, so its training images would be "
            f"scored with {name} of {other.storage.root}. Leave it out, or build it with {option('val_fraction')}. "
            f"If it is a test set, evaluate it apart, or build it with {option('split', 'test')}."
        )
    return names


class Mixture:
    """The opened splits, one of each dataset. A single dataset is a mixture of one."""

    def __init__(self, datasets: list[Component], split: str | None, purpose: Purpose) -> None:
        self.datasets, self._split, self._purpose = datasets, split, purpose
        self.splits = [
            SplitReader(one.storage, one.manifest, name, one.cache)
            for one, name in zip(datasets, _split_names(datasets, split, purpose), strict=True)
        ]
        self.weights = [one.weight for one in datasets if one.weight is not None]
        self.manifest = datasets[0].manifest
        """It says what the datasets have in common, such as the scale and the channels."""
        self.is_remote = any(one.storage.is_remote for one in datasets)
        self.is_raw = all(split.entry.encoding == "raw" for split in self.splits)
        self.itemsizes = sorted({size for split in self.splits for size in split.itemsizes})

    def __reduce__(self) -> tuple[type, tuple[list[Component], str | None, Purpose]]:
        """Another process maps the same files for itself."""
        return Mixture, (self.datasets, self._split, self._purpose)

    def for_purpose(self, split: str | None, purpose: Purpose) -> "Mixture":
        """Opens other splits of the same datasets, unless these are the right ones already."""
        split = split or self._split
        is_open = _split_names(self.datasets, split, purpose) == [one.name for one in self.splits]
        return self if is_open else Mixture(self.datasets, split, purpose)

    def __len__(self) -> int:
        return sum(map(len, self.splits))

    @cached_property
    def keys(self) -> list[str]:
        return [key for split in self.splits for key in split.index.keys()]  # noqa: SIM118

    def locate(self, number: int) -> tuple[SplitReader, int]:
        for split in self.splits:
            if number < len(split):
                break
            number -= len(split)
        return split, number

    def keys_of(self, datasets: np.ndarray, examples: np.ndarray) -> list[str]:
        if len(self.splits) == 1:
            return self.splits[0].index.keys(examples)
        return [self.splits[dataset].index.key(example) for dataset, example in zip(datasets, examples, strict=True)]

    def rows(self, datasets: np.ndarray, examples: np.ndarray) -> np.ndarray:
        """Returns the index rows of examples, each given by its dataset and its number there."""
        if len(self.splits) == 1:
            return self.splits[0].index.rows[examples]
        rows = np.empty(examples.shape, self.splits[0].index.rows.dtype)
        for number, split in enumerate(self.splits):
            rows[datasets == number] = split.index.rows[examples[datasets == number]]
        return rows
