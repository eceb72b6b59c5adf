"""The figures of `cropfeed stats`, which lie beside the dataset and say which pixels they are of."""

import json
from typing import Any

from cropfeed.errors import Error, explain_os_errors
from cropfeed.records.manifest import Manifest
from cropfeed.records.replaced import replaced_figures_path
from cropfeed.storage.base import Storage

FOLDER = "stats"
FIGURES = f"{FOLDER}/stats.json"
MODEL = f"{FOLDER}/transform_fn"
LEAST_STD = 1e-6
"""A channel that varies less is only centred."""


def current_figures(storage: Storage, manifest: Manifest) -> dict[str, Any] | None:
    """None if there are none, or a rebuild has outdated them."""
    return _figures_at(FIGURES, storage, manifest)


def _figures_at(path: str, storage: Storage, manifest: Manifest) -> dict[str, Any] | None:
    def read() -> bytes:
        try:
            return storage.read(path)
        except FileNotFoundError:
            # A build has just moved them.
            return b""

    if storage.size(path) is None:
        return None
    try:
        figures = json.loads(storage.retrying(path, read))
        # An index is named for the content of its shards.
        return figures if manifest.splits[figures["split"]].index.name == figures["index"] else None
    except (ValueError, KeyError, TypeError):
        return None


def require_figures(storage: Storage, manifest: Manifest) -> dict[str, Any]:
    """Those of the dataset as `manifest` describes it, even if a build has replaced it since."""
    splits = sorted(manifest.splits, key=lambda name: name != "train")
    refusal = None
    with explain_os_errors():
        for path in [FIGURES, *(replaced_figures_path(manifest.splits[name].index.name) for name in splits)]:
            try:
                if figures := _figures_at(path, storage, manifest):
                    return figures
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
    """The figures go first, so that what is left of the model at any moment is known to be stale."""
    storage.remove([FIGURES])
    storage.remove([file.path for file in storage.walk(MODEL, lambda _: True)])
