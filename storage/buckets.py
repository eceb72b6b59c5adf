"""Storage in S3 or GCS, through fsspec's clients, which follow the user's settings and retry their own requests.

Only `read_ranges` bypasses them, with signed requests, since a client takes ten times the processor time for each.
"""

import os
import tempfile
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any, BinaryIO

from cropfeed.errors import Error
from cropfeed.storage.addresses import Url
from cropfeed.storage.base import File, Folder
from cropfeed.storage.http import Request
from cropfeed.storage.remote import RemoteStorage
from cropfeed.transforms.threads import map_in_order

LEASE_SECONDS = 60
PAGE_LENGTH = 1000
_DELETES_AT_ONCE = 16
REQUEST_SECONDS = 120
"""The limit for a request with its retries. The clients' own timeouts start again with every byte that arrives."""
_SLOWEST_BYTES_PER_SECOND = 2000
_GUESSED_FILE_BYTES = 1_000_000
"""A read gets more time for its length. This stands for the length of a file that is read whole."""

Page = tuple[list[File], list[str], str | None]
"""A page holds objects and common prefixes, by their whole keys, and the token of the next page."""


@cache
def _client(kind: type["ObjectStorage"], _process: int, _endpoints: tuple[str | None, ...]) -> Any:
    try:
        return kind.connect()
    except ModuleNotFoundError as error:
        raise Error(f"{kind.scheme}:// addresses need {error.name}. Install cropfeed's extra `{kind.extra}`.") from None


class ObjectStorage(RemoteStorage):
    scheme: str
    extra: str

    def __init__(self, url: Url) -> None:
        super().__init__(url)
        self.bucket = self.root.partition("://")[2].partition("/")[0]
        if not self.bucket:
            raise Error(f"{url} names no bucket. Write {self.scheme}://BUCKET/FOLDER.")

    @staticmethod
    @abstractmethod
    def connect() -> Any: ...

    @abstractmethod
    def _page(self, client: Any, prefix: str, delimiter: str, token: str | None, length: int) -> Page: ...

    @contextmanager
    def _request(self, path: str) -> Iterator[Any]:
        """Gives this process's client, and turns whatever it raises into an `OSError`."""
        endpoints = tuple(map(os.environ.get, ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST")))
        try:
            yield _client(type(self), os.getpid(), endpoints)
        except (Error, MemoryError):
            raise
        except TimeoutError:
            raise OSError(0, "The server answers too slowly", self.address(path)) from None
        except Exception as error:
            kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
            raise kind(0, f"{type(error).__name__}: {error}".strip(), self.address(path)) from error

    def _key(self, path: str) -> str:
        return self.address(path).partition("://")[2].partition("/")[2]

    def _list(self, folder: str, delimiter: str) -> Iterator[File | Folder]:
        """Lists one page at a time, so that a folder of any size needs little memory."""
        prefix, skipped = (f"{key}/" if key else "" for key in (self._key(folder), self._key("")))
        token = None
        while True:
            with self._request(folder) as client:
                files, prefixes, token = self._page(client, prefix, delimiter, token, PAGE_LENGTH)
            # Consoles mark a folder with an empty object.
            yield from (file._replace(path=file.path[len(skipped) :]) for file in files if file.path[-1] != "/")
            yield from (Folder(name[len(skipped) : -1]) for name in prefixes if name != f"{prefix}/")
            if not token:
                return

    def entries(self, folder: str = "") -> Iterator[File | Folder]:
        return self._list(folder, "/")

    def walk(self, folder: str, descend: Callable[[str], bool]) -> Iterator[File]:
        for file in self._list(folder, ""):
            parents = (file.path[:end] for end, letter in enumerate(file.path) if letter == "/" and end > len(folder))
            if isinstance(file, File) and all(map(descend, parents)):
                yield file

    def _object(self, path: str) -> File | None:
        # A key comes first among those that start with it.
        with suppress(FileNotFoundError), self._request(path) as client:
            files = self._page(client, key, "/", None, 1)[0] if (key := self._key(path)) else []
            return files[0]._replace(path=path) if files and files[0].path == key else None
        return None

    def size(self, path: str) -> int | None:
        found = self._object(path)
        return found.size if found else None

    def stat(self, path: str) -> File | Folder | None:
        with suppress(FileNotFoundError):
            return self._object(path) or (Folder(path) if next(self.entries(path), not self._key(path)) else None)
        return None

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        if length == 0:
            return b""
        span = {} if length is None else {"start": start, "end": start + length}
        seconds = REQUEST_SECONDS + (length or _GUESSED_FILE_BYTES) / _SLOWEST_BYTES_PER_SECOND
        with self._request(path) as client:
            return client.cat_file(self.address(path), timeout=seconds, **span)

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        # Uploading only a finished file is what keeps a partial object from ever appearing.
        with tempfile.NamedTemporaryFile(prefix="cropfeed-") as spool:
            yield spool  # type: ignore[misc]
            spool.flush()
            with self._request(path) as client:
                client.put_file(spool.name, self.address(path))

    def write(self, path: str, data: bytes) -> None:
        with self._request(path) as client:
            client.pipe_file(self.address(path), data)

    def move(self, old: str, new: str) -> None:
        with self._request(old) as client:
            client.cp_file(self.address(old), self.address(new))
        self.remove([old])

    def remove(self, paths: list[str]) -> None:
        def remove_one(path: str) -> None:
            with suppress(FileNotFoundError), self._request(path) as client:
                client.rm_file(self.address(path))

        list(map_in_order(remove_one, paths, _DELETES_AT_ONCE))

    @contextmanager
    def lock(self, path: str) -> Iterator[None]:
        """Takes a lease. Each claimant writes a file and then lists the others, so at least one sees its rival."""
        own, released = f"{path}/{os.urandom(8).hex()}", threading.Event()

        def renew() -> None:
            while not released.wait(LEASE_SECONDS / 6):
                with suppress(OSError):
                    self.write(own, str(time.time()).encode())

        self.write(own, str(time.time()).encode())
        renewer = threading.Thread(target=renew, daemon=True)
        renewer.start()
        try:
            others = [file.path for file in self.files(path) if file.path != own]
            for other in others:
                with suppress(FileNotFoundError):
                    if float(self.read(other)) > time.time() - LEASE_SECONDS:
                        raise BlockingIOError(0, f"or was killed in the last {LEASE_SECONDS} seconds")
            self.remove(others)
            yield
        finally:
            released.set()
            renewer.join()
            with suppress(OSError):
                self.remove([own])


_WITHOUT_CACHES = {"use_listings_cache": False, "skip_instance_cache": True}
_SIGNATURE_SECONDS = 240
"""This is short, since a signature dies with the temporary credentials that made it."""


@lru_cache(1 << 15)
def _presigned(client: Any, address: str, _period: int) -> Request:
    url = client.url(address, expires=4 * _SIGNATURE_SECONDS)
    return Request(address, url, {}, client.session.get_config_variable("ca_bundle"))


class S3Storage(ObjectStorage):
    scheme = extra = "s3"

    @staticmethod
    def connect() -> Any:
        from s3fs import S3FileSystem

        # This raises botocore's default of three attempts, and still lets the user's profile or environment choose.
        attempts = {"max_attempts": ("max_attempts", "AWS_MAX_ATTEMPTS", 6, int)}
        config = {"max_pool_connections": 64, "retries": {"mode": "standard"}, "signature_version": "s3v4"}
        # A signed URL works only in the bucket's own region, which Amazon's S3 must be asked for.
        is_amazon = not any(name.startswith("AWS_ENDPOINT_URL") for name in os.environ)
        return S3FileSystem(session_vars=attempts, config_kwargs=config, cache_regions=is_amazon, **_WITHOUT_CACHES)

    def signed(self, path: str) -> Request:
        with self._request(path) as client:
            return _presigned(client, self.address(path), int(time.time()) // _SIGNATURE_SECONDS)

    def _page(self, client: Any, prefix: str, delimiter: str, token: str | None, length: int) -> Page:
        query = {"Bucket": self.bucket, "Prefix": prefix, "Delimiter": delimiter, "ContinuationToken": token}
        given = {name: value for name, value in query.items() if value}
        page = client.call_s3("list_objects_v2", MaxKeys=length, timeout=REQUEST_SECONDS, **given)
        return (
            [File(item["Key"], item["Size"], item["ETag"]) for item in page.get("Contents", ())],
            [item["Prefix"] for item in page.get("CommonPrefixes", ())],
            page.get("NextContinuationToken"),
        )


class GcsStorage(ObjectStorage):
    scheme, extra = "gs", "gcp"

    @staticmethod
    def connect() -> Any:
        from gcsfs.core import GCSFileSystem

        # An emulator is sent no credentials, as with Google's own clients.
        return GCSFileSystem(token="anon" if os.environ.get("STORAGE_EMULATOR_HOST") else None, **_WITHOUT_CACHES)

    def signed(self, path: str) -> Request:
        headers: dict[str, str] = {}
        with self._request(path) as client:
            client.credentials.apply(headers)
            return Request(self.address(path), client.url(self.address(path)), headers)

    def _page(self, client: Any, prefix: str, delimiter: str, token: str | None, length: int) -> Page:
        query = {"prefix": prefix, "delimiter": delimiter or None, "pageToken": token, "maxResults": length}
        page = client.call("GET", "b/{}/o", self.bucket, json_out=True, timeout=REQUEST_SECONDS, **query)
        return (
            [File(item["name"], int(item["size"]), str(item["generation"])) for item in page.get("items", ())],
            page.get("prefixes", []),
            page.get("nextPageToken"),
        )
