"""What differs between S3 and Google Cloud Storage: how to connect, and how to ask for one page of a listing."""

import os
import time
from functools import lru_cache
from typing import Any

from cropfeed.records.object_storage import ANSWER_SECONDS, ObjectStorage, Page
from cropfeed.records.storage import File

_FRESH = {"use_listings_cache": False, "skip_instance_cache": True}
_SIGNATURE_SECONDS = 240
"""Short, since a signature dies with the temporary credentials that made it."""


@lru_cache(1 << 15)
def _presigned(client: Any, address: str, _period: int) -> str:
    return client.url(address, expires=4 * _SIGNATURE_SECONDS)


class S3Storage(ObjectStorage):
    scheme = extra = "s3"

    @staticmethod
    def connect() -> Any:
        from s3fs import S3FileSystem

        config = {"max_pool_connections": 64, "retries": {"mode": "standard"}, "signature_version": "s3v4"}
        # A signed URL works only in the bucket's own region, which Amazon's S3 must be asked for.
        is_amazon = not any(name.startswith("AWS_ENDPOINT_URL") for name in os.environ)
        return S3FileSystem(config_kwargs=config, cache_regions=is_amazon, **_FRESH)

    def signed(self, path: str) -> tuple[str, dict[str, str]]:
        with self._request(path) as client:
            return _presigned(client, self.address(path), int(time.time()) // _SIGNATURE_SECONDS), {}

    def _page(self, client: Any, prefix: str, delimiter: str, token: str | None, length: int) -> Page:
        optional = {
            name: value for name, value in {"Delimiter": delimiter, "ContinuationToken": token}.items() if value
        }
        page = client.call_s3(
            "list_objects_v2", Bucket=self.bucket, Prefix=prefix, MaxKeys=length, timeout=ANSWER_SECONDS, **optional
        )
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
        return GCSFileSystem(token="anon" if os.environ.get("STORAGE_EMULATOR_HOST") else None, **_FRESH)

    def signed(self, path: str) -> tuple[str, dict[str, str]]:
        headers: dict[str, str] = {}
        with self._request(path) as client:
            client.credentials.apply(headers)
            return client.url(self.address(path)), headers

    def _page(self, client: Any, prefix: str, delimiter: str, token: str | None, length: int) -> Page:
        query = {"prefix": prefix, "delimiter": delimiter or None, "pageToken": token, "maxResults": length}
        page = client.call("GET", "b/{}/o", self.bucket, json_out=True, timeout=ANSWER_SECONDS, **query)
        return (
            [File(item["name"], int(item["size"]), str(item["generation"])) for item in page.get("items", ())],
            page.get("prefixes", []),
            page.get("nextPageToken"),
        )
