"""The examples that a loader draws from: one split of one dataset, or of several."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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

Purpose = Literal["training", "evaluation", "looking"]


@dataclass(frozen=True)
class Task:
    """A dataset with a degradation of its own, in a stream of several.

        data = cropfeed.open({"noise": Task("clean", weight=3, degrade=GaussianNoise(25)), "rain": Task("rain")})

    The tasks share the samples in proportion to their weights. The output `"task"` is a sample's place in the dict.
    Without `degrade`, a task takes the loader's, or else has the input that the dataset would have alone.
    """

    path: Address
    weight: float = 1
    degrade: Any = None


Addresses = Address | Sequence[Address] | Mapping[Any, float] | Mapping[str, Task]


@dataclass(frozen=True)
class Component:
    """One dataset of a mixture, with the manifest that it had when it was opened."""

    storage: Storage
    manifest: Manifest
    weight: float | None
    cache: BlockCache | None
    task: str | None = None
    """The name of its task, if it was given as one."""
    degrade: Any = None

    def split_for(self, wanted: str | None, purpose: Purpose) -> str:
        names = list(self.manifest.splits)
        if wanted is None:
            self._check_both_splits_were_made(purpose)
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

    def _check_both_splits_were_made(self, purpose: Purpose) -> None:
        """Of few examples, `val_fraction` may move none or all. Neither split can then stand in for the other."""
        names = list(self.manifest.splits)
        fraction = max((source.selection.val_fraction for source in self.manifest.sources), default=0)
        built = f"{self.storage.root} was built with {option('val_fraction', fraction)}, but"
        if fraction and purpose == "evaluation" and names == ["train"]:
            raise Error(
                f"{built} no example went to val, so evaluation would score the training images. "
                f"Build it again with a larger fraction and {option('overwrite', True)}, or add other images with "
                f"{option('split', 'val')}. To score the training images, evaluate with {option('split', 'train')}."
            )
        if fraction and purpose == "training" and "train" not in names:
            raise Error(
                f"{built} no example was left in train. "
                f"Build it again with more images, or with a smaller fraction and {option('overwrite', True)}."
            )


def read_manifests(
    addresses: Addresses, cache: Address | None = None, cache_size: float | None = None
) -> list[Component]:
    weighted: list[tuple[Any, float | None]]
    tasks = _tasks_in(addresses)
    if isinstance(addresses, Mapping):
        weighted = [(task.path, task.weight) for task in tasks.values()] or list(addresses.items())  # type: ignore[arg-type]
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
        datasets = [Component(storage, Manifest.read(storage), weight, blocks) for storage, weight in storages]
    for number, (name, task) in enumerate(tasks.items()):
        datasets[number] = replace(datasets[number], task=name, degrade=task.degrade)
    _check_alike(datasets)
    return datasets


def _tasks_in(addresses: Any) -> dict[str, Task]:
    parts = addresses.values() if isinstance(addresses, Mapping) else addresses
    are_tasks = [
        isinstance(part, Task) for part in (parts if isinstance(addresses, Mapping | list | tuple) else [parts])
    ]
    if not any(are_tasks):
        return {}
    if not (all(are_tasks) and isinstance(addresses, Mapping) and all(isinstance(name, str) for name in addresses)):
        raise Error('Give tasks as a dict by name, with nothing else in it, as in {"rain": cropfeed.Task(path)}.')
    return dict(addresses)


def _leading(datasets: list[Component]) -> Component:
    return next((one for one in datasets if "input" in one.manifest.channels), datasets[0])


def leading_manifest(datasets: list[Component]) -> Manifest:
    """Returns one that says what the datasets have in common. Of tasks, some may store an input and some none."""
    return _leading(datasets).manifest


def _check_alike(datasets: list[Component]) -> None:
    first = _leading(datasets)
    for other in datasets:
        manifest = other.manifest
        if other.task is not None and "input" not in manifest.channels:
            # Its input is made as it is loaded, at the scale of the others.
            channels = first.manifest.channels | manifest.channels
            manifest = replace(manifest, scale=first.manifest.scale, channels=channels)
        for what in ("scale", "channels", "is_video", "is_warped"):
            if (ours := getattr(first.manifest, what)) != (theirs := getattr(manifest, what)):
                only_roles_differ = (
                    what == "channels" and ours.get("target") == theirs.get("target") and len(ours) != len(theirs)
                )
                raise Error(
                    f"{first.storage.root} has {what} {ours} and {other.storage.root} has {theirs}, so they cannot "
                    "share a batch. Build them alike, or load them apart."
                    + " To make the missing input, give each as a cropfeed.Task."
                    * only_roles_differ
                )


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
        self._split, self._purpose = split, purpose
        names = _split_names(datasets, split, purpose)
        pairs = zip(datasets, names, strict=True)
        self._hold(datasets, [SplitReader(one.storage, one.manifest, name, one.cache) for one, name in pairs])

    def _hold(self, datasets: list[Component], splits: list[SplitReader]) -> None:
        self.datasets, self.splits = datasets, splits
        self.weights = [one.weight for one in datasets if one.weight is not None]
        self.manifest = leading_manifest(datasets)
        """It says what the datasets have in common, such as the scale and the channels."""
        self.is_remote = any(one.storage.is_remote for one in datasets)
        self.is_raw = all(split.entry.encoding == "raw" for split in splits)
        self.itemsizes = sorted({size for split in splits for size in split.itemsizes})
        first, *others = (split.index.rows.dtype for split in splits)
        shared = [name for name in first.names or () if all(name in (other.names or ()) for other in others)]
        self._shared_columns = [name for name in shared if not name.startswith("values/")]

    def only(self, number: int) -> "Mixture":
        """Returns one of the datasets by itself, without opening it again."""
        alone = Mixture.__new__(Mixture)
        alone._split, alone._purpose = self.splits[number].name, self._purpose
        alone._hold([self.datasets[number]], [self.splits[number]])
        return alone

    def without_degradations(self) -> "Mixture":
        """Returns a copy that can be pickled, whatever functions its tasks have."""
        bare = Mixture.__new__(Mixture)
        vars(bare).update(vars(self), datasets=[replace(one, degrade=None) for one in self.datasets])
        return bare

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
        """Returns the index rows of examples, each given by its dataset and its number there.

        They have the columns that all the datasets have.
        """
        if len(self.splits) == 1:
            # Indexing would copy a row field by field, and keep the GIL.
            return self.splits[0].index.rows.take(examples)
        first = self.splits[0].index.rows.dtype
        rows = np.empty(examples.shape, [(name, first[name]) for name in self._shared_columns])
        for number, split in enumerate(self.splits):
            rows[datasets == number] = split.index.rows.take(examples[datasets == number])[self._shared_columns]
        return rows

    def values(self, name: str, datasets: np.ndarray, examples: np.ndarray) -> np.ndarray:
        """Returns a named value of examples. It must have the same type in all the datasets."""
        parts = [split.values(name, examples[datasets == number]) for number, split in enumerate(self.splits)]
        found = np.empty(len(examples), parts[0].dtype)
        found[np.argsort(datasets, kind="stable")] = np.concatenate(parts)
        return found.astype(str) if found.dtype == object else found

    def target_sides(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.splits[0].target_sides(rows)
