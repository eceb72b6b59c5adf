"""Storage in S3 or GCS, through fsspec's clients, which follow the user's settings and retry their own requests.

Only `read_ranges` bypasses them, with signed requests, since a client takes ten times the processor time for each.
"""

import os
import tempfile
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, lru_cache
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from cropfeed.errors import Error
from cropfeed.storage.addresses import Url
from cropfeed.storage.base import File, Folder
from cropfeed.storage.http import Request, proxy_for
from cropfeed.storage.lease import holding_lease
from cropfeed.storage.remote import RemoteStorage
from cropfeed.transforms.threads import map_in_order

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

    @classmethod
    @abstractmethod
    def connect(cls) -> Any: ...

    @abstractmethod
    def _page(self, client: Any, prefix: str, delimiter: str, token: str | None, length: int) -> Page: ...

    @abstractmethod
    def _head(self, client: Any, key: str) -> File:
        """Asks for one object's size and stamp, which needs no right to list."""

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
            kind = type(error) if type(error) in (FileNotFoundError, PermissionError) else OSError
            # gcsfs has no class for a refusal, and recognises one by this word itself.
            kind = PermissionError if str(error).startswith("Forbidden") else kind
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
        if not (key := self._key(path)):
            return None
        try:
            with self._request(path) as client:
                return self._head(client, key)._replace(path=path)
        except FileNotFoundError:
            return None
        except PermissionError as refusal:
            # A missing object is refused too, if a policy lets its user list only some prefixes.
            try:
                with self._request(path) as client:
                    # A key comes first among those that start with it.
                    files = self._page(client, key, "/", None, 1)[0]
            except OSError:
                raise refusal from None
            return files[0]._replace(path=path) if files and files[0].path == key else None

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

    def lock(self, path: str) -> AbstractContextManager[str]:
        return holding_lease(self, path)


_WITHOUT_CACHES = {"use_listings_cache": False, "skip_instance_cache": True}
_SIGNATURE_SECONDS = 960


@lru_cache(1 << 15)
def _presigned(client: Any, address: str, _period: int) -> Request:
    url = client.url(address, expires=_SIGNATURE_SECONDS)
    return Request(address, url, {}, client.session.get_config_variable("ca_bundle"))


class S3Storage(ObjectStorage):
    scheme = extra = "s3"
    signature_version: str | None = "s3v4"
    """Without it, botocore presigns with an older version, which most regions refuse."""
    seconds_of_reuse = 240
    """How long a presigned URL is used. This is short, since it dies with the temporary credentials that made it."""

    @classmethod
    def connect(cls) -> Any:
        from s3fs import S3FileSystem

        # This raises botocore's default of three attempts, and still lets the user's profile or environment choose.
        attempts = {"max_attempts": ("max_attempts", "AWS_MAX_ATTEMPTS", 6, int)}
        config: dict[str, Any] = {"max_pool_connections": 64, "retries": {"mode": "standard"}}
        config |= {"signature_version": cls.signature_version} if cls.signature_version else {}
        # A signed URL works only in the bucket's own region, which Amazon's S3 must be asked for.
        is_amazon = not any(name.startswith("AWS_ENDPOINT_URL") for name in os.environ)
        return S3FileSystem(session_vars=attempts, config_kwargs=config, cache_regions=is_amazon, **_WITHOUT_CACHES)

    def signed(self, path: str) -> Request:
        with self._request(path) as client:
            return _presigned(client, self.address(path), int(time.time()) // self.seconds_of_reuse)

    def _head(self, client: Any, key: str) -> File:
        head = client.call_s3("head_object", Bucket=self.bucket, Key=key, timeout=REQUEST_SECONDS)
        return File(key, head["ContentLength"], head.get("ETag", ""))

    def _page(self, client: Any, prefix: str, delimiter: str, token: str | None, length: int) -> Page:
        query = {"Bucket": self.bucket, "Prefix": prefix, "Delimiter": delimiter, "ContinuationToken": token}
        given = {name: value for name, value in query.items() if value}
        page = client.call_s3("list_objects_v2", MaxKeys=length, timeout=REQUEST_SECONDS, **given)
        return (
            [File(item["Key"], item["Size"], item["ETag"]) for item in page.get("Contents", ())],
            [item["Prefix"] for item in page.get("CommonPrefixes", ())],
            page.get("NextContinuationToken"),
        )


class DirectoryBucketStorage(S3Storage):
    """A bucket of S3 Express, whose requests are signed with a session. botocore renews one 45 s before it ends."""

    signature_version = None
    seconds_of_reuse = 15


def s3_storage(url: Url) -> S3Storage:
    is_directory_bucket = url.location.partition("/")[0].endswith("--x-s3")
    return DirectoryBucketStorage(url) if is_directory_bucket else S3Storage(url)


class GcsStorage(ObjectStorage):
    scheme, extra = "gs", "gcp"

    @classmethod
    def connect(cls) -> Any:
        from gcsfs.core import GCSFileSystem

        # An emulator is sent no credentials, as with Google's own clients.
        client = GCSFileSystem(token="anon" if os.environ.get("STORAGE_EMULATOR_HOST") else None, **_WITHOUT_CACHES)
        # gcsfs ignores the proxy variables. aiohttp's `trust_env` would follow them, but would also send ~/.netrc.
        endpoint = urlsplit(client.base)
        client.session_kwargs["proxy"] = proxy_for(endpoint.scheme, endpoint.hostname or "")
        return client

    def signed(self, path: str) -> Request:
        headers: dict[str, str] = {}
        with self._request(path) as client:
            client.credentials.apply(headers)
            return Request(self.address(path), client.url(self.address(path)), headers)

    def _head(self, client: Any, key: str) -> File:
        return _gcs_file(client.call("GET", "b/{}/o/{}", self.bucket, key, json_out=True, timeout=REQUEST_SECONDS))

    def _page(self, client: Any, prefix: str, delimiter: str, token: str | None, length: int) -> Page:
        query = {"prefix": prefix, "delimiter": delimiter or None, "pageToken": token, "maxResults": length}
        page = client.call("GET", "b/{}/o", self.bucket, json_out=True, timeout=REQUEST_SECONDS, **query)
        return list(map(_gcs_file, page.get("items", ()))), page.get("prefixes", []), page.get("nextPageToken")


def _gcs_file(item: dict[str, Any]) -> File:
    return File(item["name"], int(item["size"]), str(item["generation"]))
