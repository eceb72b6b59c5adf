"""Chooses the kind of storage by an address's scheme."""

import os
import pkgutil

from cropfeed.errors import Error
from cropfeed.storage.addresses import Address, parse_url
from cropfeed.storage.base import Storage
from cropfeed.storage.local import LocalStorage

# These are imported when they are needed, since their HTTP client is slow to import.
_REMOTE = {
    "s3": "buckets:s3_storage",
    "gs": "buckets:GcsStorage",
    "hf": "hub:HubStorage",
    "https": "remote:WebStorage",
    "http": "remote:WebStorage",
}


def storage_at(address: Address) -> Storage:
    url = parse_url(address)
    if url is None:
        return LocalStorage(os.fsdecode(address))
    if url.scheme not in _REMOTE:
        raise Error(f"cropfeed cannot use {url}. Give a path, or an address with one of: {', '.join(_REMOTE)}.")
    return pkgutil.resolve_name(f"cropfeed.storage.{_REMOTE[url.scheme]}")(url)
