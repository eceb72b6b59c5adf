"""Compares the examples of a rerun with those of the dataset in OUT."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.reruns import earlier_run, published_manifest, sources_to_keep
from cropfeed.pipelines.sources.listing import folders_above
from cropfeed.pipelines.sources.splits import split_of_path
from cropfeed.records.index import Index
from cropfeed.records.manifest import Manifest
from cropfeed.records.tfrecord import crc32c

_KEYS_AT_ONCE = 1 << 16
_MOST_NAMED = 3


class Keys(NamedTuple):
    """Some keys of one split."""

    split: str | None
    """None for examples that are in SOURCE, and were left out on purpose."""
    keys: list[str]
    channels: tuple[int, ...] = ()
    """Those of the examples' images, if the build keeps them."""


@dataclass(frozen=True)
class Changes:
    added: int
    removed: int


def check_changes(
    new_keys: Iterable[Keys], splits: Collection[str], returning: list[str], job: BuildJob
) -> Changes | None:
    """Counts the examples that come and go, or gives None for a first build.

    `returning` has some keys that the earlier run excluded, and this one does not.

    Raises:
        Error: Without `overwrite`, an example would come back or change its split, or a split or folder would go.
    """
    old = published_manifest(job)
    if old is None:
        return None
    kept = sources_to_keep(job, old, splits)
    kept_splits = {name for source in kept for name in source.splits}
    replaced = [name for name in old.splits if name not in kept_splits]
    # An example of a split that stays must not come into a second one either.
    related = [name for source in kept if source.address == job.source.address for name in source.splits]
    changes = _KeyChanges({name: _index_of(job, old, name) for name in replaced + related})
    for split, keys, _ in new_keys:
        changes.add(split, keys)
    if not job.options.overwrite:
        harms = [f"lose the split {name}" for name in replaced if name not in splits]
        harms += [f"bring back excluded examples, such as {', '.join(returning)}"] if returning else []
        if harms := harms + _harms(changes, old, job):
            raise Error(
                f"This rerun would change {job.output.storage.root}. It would:",
                *(f"  {harm}" for harm in harms),
                "Check that all of SOURCE is there, and that the options are those that `cropfeed inspect` shows. "
                f"If the change is what you want, add {option('overwrite', True)}.",
            )
    return Changes(changes.added, sum(map(changes.removed_from, replaced)))


def _index_of(job: BuildJob, manifest: Manifest, split: str) -> Index | None:
    storage, file = job.output.storage, manifest.splits[split].index
    if storage.size(file.name) == file.bytes:
        content = np.frombuffer(storage.retrying(file.name, lambda: storage.read(file.name)), np.uint8)
        if crc32c([content]) == file.crc32c:
            return Index.parse(content)
    # The rerun is what repairs a lost index, so it is no reason to refuse.
    return None


def _hashes(keys: Iterable[str]) -> np.ndarray:
    """Eight bytes stand for each key, so that one worker can compare many millions."""
    return np.fromiter(map(hash, keys), np.int64)


def _without_split_folder(key: str) -> str:
    return key.partition("/")[2] if split_of_path(key) else key


def _in_chunks(index: Index) -> Iterator[list[str]]:
    return (index.keys(slice(start, start + _KEYS_AT_ONCE)) for start in range(0, len(index.rows), _KEYS_AT_ONCE))


class _KeyChanges:
    def __init__(self, indexes: dict[str, Index | None]) -> None:
        self._indexes = {name: index for name, index in indexes.items() if index}
        self.unknown_splits = indexes.keys() - self._indexes.keys()
        self._old = {
            name: np.sort(np.concatenate([_hashes(keys) for keys in _in_chunks(index)]))
            for name, index in self._indexes.items()
        }
        self._is_kept = {name: np.zeros(len(hashes), bool) for name, hashes in self._old.items()}
        self._arrivals: dict[str, list[np.ndarray]] = {}
        self._folders: set[str] = set()
        self.added = 0
        self.first_added: str | None = None

    def add(self, split: str | None, keys: list[str]) -> None:
        for folder in {key.rpartition("/")[0] for key in keys}:
            self._folders.update(folders_above(f"{folder}/"))
        if split is None or split in self.unknown_splits:
            return
        is_old = np.zeros(len(keys), bool)
        if split in self._old:
            old, hashes = self._old[split], _hashes(keys)
            places = np.minimum(np.searchsorted(old, hashes), len(old) - 1)
            is_old = old[places] == hashes
            self._is_kept[split][places[is_old]] = True
        if arrivals := [keys[number] for number in np.flatnonzero(~is_old)]:
            self.added += len(arrivals)
            self.first_added = min(*arrivals, self.first_added or arrivals[0])
            self._arrivals.setdefault(split, []).append(_hashes(map(_without_split_folder, arrivals)))

    def removed_from(self, split: str) -> int:
        return int((~self._is_kept[split]).sum()) if split in self._is_kept else 0

    def departures(self) -> Iterator[tuple[str, list[str]]]:
        """Each old split, with some of the keys that the rerun does not put there."""
        for split, index in self._indexes.items():
            for keys in _in_chunks(index) if not self._is_kept[split].all() else ():
                is_kept = self._is_kept[split][np.searchsorted(self._old[split], _hashes(keys))]
                yield split, [keys[number] for number in np.flatnonzero(~is_kept)]

    def moves(self, old_split: str, departed: list[str]) -> Iterator[tuple[str, str]]:
        """Those of the keys that arrive in another split, each with that split."""
        names = _hashes(map(_without_split_folder, departed))
        for split, arrivals in self._arrivals.items():
            if split != old_split:
                arrivals[:] = [np.concatenate(arrivals)]
                yield from ((departed[number], split) for number in np.flatnonzero(np.isin(names, arrivals[0])))

    def lost_folder(self, key: str) -> str | None:
        """The highest folder above the key in which no example is left."""
        return next((folder for folder in folders_above(key) if folder not in self._folders), None)


def _harms(changes: _KeyChanges, old: Manifest, job: BuildJob) -> list[str]:
    ours = earlier_run(job, old)
    moved, first_move, lost_folders = 0, "", set()
    for split, keys in changes.departures():
        moves = dict(changes.moves(split, keys))
        moved += len(moves)
        first_move = first_move or next((f"{key} from {split} to {new}" for key, new in moves.items()), "")
        if ours and split in ours.splits:
            lost_folders |= {folder for key in keys if key not in moves and (folder := changes.lost_folder(key))}
    harms = []
    if moved:
        harms.append(f"move {moved:,} example(s) to another split, such as {first_move}")
    if lost_folders:
        more = f" and {len(lost_folders) - _MOST_NAMED:,} more" if len(lost_folders) > _MOST_NAMED else ""
        harms.append(f"lose every example in {', '.join(sorted(lost_folders)[:_MOST_NAMED])}{more}")
    if ours and ours.selection.list not in (None, job.options.list) and changes.added:
        harms.append(f"add {changes.added:,} example(s) that the earlier list left out, such as {changes.first_added}")
    return harms
