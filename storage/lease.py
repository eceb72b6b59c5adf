"""A lock that is made of ordinary files, for buckets and for shared disks that have no `flock`.

The holder keeps rewriting a file of its own. A rival watches that file, and revokes the lease if the file stays the
same for `LEASE_SECONDS` by the rival's own clock, so the clocks of two machines need not agree. The holder may only
have been paused, so a revocation is a file that stays. Any process that works for the holder can look for it.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cropfeed.storage.base import Storage
from cropfeed.storage.periodic import repeating

LEASE_SECONDS = 30
_RENEWALS_PER_LEASE = 6
_LOOKS_PER_LEASE = 30

_log = logging.getLogger("cropfeed")


@contextmanager
def holding_lease(storage: Storage, folder: str) -> Iterator[str]:
    """Does what `Storage.lock` describes, with files in `folder`."""
    own = f"{folder}/{os.urandom(8).hex()}"

    def renew() -> None:
        # All that matters about the content is that it changes.
        storage.write(own, str(time.time_ns()).encode())

    _revoke_expired(storage, folder)
    try:
        # Each claimant writes its file before it looks for the others, so of two at least one sees its rival.
        renew()
        if _leases(storage, folder).keys() - {own}:
            raise BlockingIOError
        with repeating(renew, LEASE_SECONDS / _RENEWALS_PER_LEASE):
            yield _revocation(own)
    finally:
        with suppress(OSError):
            storage.remove([own])


def _revocation(lease: str) -> str:
    folder, _, name = lease.rpartition("/")
    return f"{folder}/revoked/{name}"


def _leases(storage: Storage, folder: str) -> dict[str, bytes]:
    """Reads the leases that have not been revoked. A name with a suffix is a file that is still being written."""
    contents = {}
    for file in storage.files(folder):
        if file.path.rpartition("/")[2].isalnum() and storage.size(_revocation(file.path)) is None:
            with suppress(FileNotFoundError):
                contents[file.path] = storage.read(file.path)
    return contents


def _revoke_expired(storage: Storage, folder: str) -> None:
    """Waits until the present leases are released or have expired. Raises `BlockingIOError` if one is renewed."""
    first = leases = _leases(storage, folder)
    deadline, has_expired = time.monotonic() + LEASE_SECONDS, False
    if leases:
        _log.warning("%s is locked. Waiting up to %g s to see if its holder is alive.", storage.root, LEASE_SECONDS)
    while leases and not has_expired:
        time.sleep(LEASE_SECONDS / _LOOKS_PER_LEASE)
        # The clock is read first, so that the last look comes after the deadline even if this process is paused.
        has_expired = time.monotonic() >= deadline
        leases = _leases(storage, folder)
        if not leases.items() <= first.items():
            raise BlockingIOError
    for lease in leases:
        storage.write(_revocation(lease), b"")
    storage.remove(list(leases))
