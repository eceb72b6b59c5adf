"""Finds the results of `cropfeed stats`, which lie beside the dataset and name the index that they describe."""

import json
from contextlib import suppress
from typing import Any

from cropfeed.errors import Error, explain_os_errors
from cropfeed.records.manifest import Manifest
from cropfeed.records.replaced import replaced_statistics_path
from cropfeed.results import Statistics
from cropfeed.storage.base import Storage

FOLDER = "stats"
STATISTICS_FILE = f"{FOLDER}/stats.json"
MODEL = f"{FOLDER}/transform_fn"
LEAST_STD = 1e-6
"""A channel that varies less is only centred."""
_EQUAL_INDEXES = "equal_indexes"
"""This field names the indexes that the same pixels had in other encodings."""


def current_statistics(storage: Storage, manifest: Manifest, path: str = STATISTICS_FILE) -> Statistics | None:
    """Returns None if there are no statistics, or if a rebuild has outdated them."""
    if storage.size(path) is not None:
        # A build may have just moved the file.
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            found = json.loads(storage.read(path))
            # An index is named for the content of its shards.
            index = manifest.splits[found["split"]].index.name
            if index in (found["index"], *found.get(_EQUAL_INDEXES, ())):
                return found
    return None


def extend_statistics(storage: Storage, old: Manifest, new: Manifest) -> None:
    """Makes the statistics of `old` valid for `new` too, which must hold the same pixels.

    They then fit either manifest, so it does not matter whether or when the new one is published.
    """
    if found := current_statistics(storage, old):
        content: dict[str, Any] = {**found, "index": new.splits[found["split"]].index.name}
        content[_EQUAL_INDEXES] = sorted({found["index"], *content.get(_EQUAL_INDEXES, ())} - {content["index"]})
        storage.write(STATISTICS_FILE, json.dumps(content).encode())
        storage.flush([STATISTICS_FILE])


def require_statistics(storage: Storage, manifest: Manifest) -> Statistics:
    """Returns the statistics of the dataset as `manifest` describes it, even if a build has replaced it since."""
    splits = sorted(manifest.splits, key=lambda name: name != "train")
    refusal = None
    with explain_os_errors():
        for path in [STATISTICS_FILE, *(replaced_statistics_path(manifest.splits[name].index.name) for name in splits)]:
            try:
                if found := current_statistics(storage, manifest, path):
                    return found
            except PermissionError as error:
                # Some servers refuse a missing file, so the other places are still worth trying.
                refusal = refusal or error
        if Manifest.read(storage).splits != manifest.splits:
            raise Error(
                f"{storage.root} has been rebuilt since it was opened, and normalize finds no statistics of it as it "
                f"was. Open it again after running: cropfeed stats {storage.root}"
            )
        if refusal:
            raise refusal
    raise Error(f"normalize needs the statistics of {storage.root} as it is now. Run: cropfeed stats {storage.root}")


def remove_statistics(storage: Storage) -> None:
    """Removes stats.json first, so that whatever is left of the model at any moment is known to be stale."""
    storage.remove([STATISTICS_FILE])
    storage.remove([file.path for file in storage.walk(MODEL, lambda _: True)])
