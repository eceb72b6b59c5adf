"""The files that an update has replaced. They are kept for a day, for the programs that have the dataset open."""

import json
import os
import time
from contextlib import suppress

from cropfeed.records.manifest import OWN_FOLDER
from cropfeed.storage.base import Storage
from cropfeed.transforms.threads import map_in_order

REPLACED_FOLDER = f"{OWN_FOLDER}/replaced"
KEPT_SECONDS = 24 * 60 * 60
_TIMES = f"{OWN_FOLDER}/replaced.json"
_MOVES_AT_ONCE = 16


def replaced_path(name: str) -> str:
    """Of a shard or an index. Its name stands for its content, so the file is the same in either place."""
    return f"{REPLACED_FOLDER}/{name}"


def replaced_statistics_path(index_name: str) -> str:
    """Of the statistics of the split that had this index."""
    return replaced_path(f"{index_name}.stats.json")


def places_to_try(name: str, replaced_first: bool = False) -> list[str]:
    """The first place comes twice, since a build may move the file there while the second is being tried."""
    first, second = (replaced_path(name), name) if replaced_first else (name, replaced_path(name))
    return [first, second, first]


class ReplacedFiles:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def add(self, places: dict[str, str]) -> None:
        """Moves each file to its place in the folder. Deleting it would kill a process that has it mapped over NFS."""
        times = self._times()

        def move(path: str) -> None:
            place = places[path]
            if place in times:
                # The file of that name which an earlier update replaced may be mapped too.
                times[older := f"{place}.{os.urandom(4).hex()}"] = times[place]
                self._storage.move(place, older)
            self._storage.move(path, place)
            times[place] = time.time()

        if places:
            list(map_in_order(move, places, _MOVES_AT_ONCE))
            self._storage.write(_TIMES, json.dumps(times).encode())

    def total_bytes(self) -> int:
        return sum(file.size for file in self._storage.files(REPLACED_FOLDER))

    def remove_expired(self) -> None:
        if times := self._times():
            self._storage.write(_TIMES, json.dumps(times).encode())
            self._storage.remove([path for path, moved in times.items() if moved < time.time() - KEPT_SECONDS])

    def remove_oldest(self, wanted_bytes: float) -> int:
        """Removes files until that many bytes are freed, or none is left. Returns the bytes that it freed."""
        times, chosen, freed = self._times(), [], 0
        for file in sorted(self._storage.files(REPLACED_FOLDER), key=lambda file: times[file.path]):
            if freed < wanted_bytes:
                chosen.append(file.path)
                freed += file.size
        self._storage.remove(chosen)
        return freed

    def _times(self) -> dict[str, float]:
        """When each file was moved aside. A killed build may not have recorded that, and then the day starts now."""
        files, recorded = self._storage.files(REPLACED_FOLDER), {}
        if files:
            with suppress(FileNotFoundError, ValueError):
                recorded = json.loads(self._storage.read(_TIMES))
        return {file.path: recorded.get(file.path, time.time()) for file in files}
