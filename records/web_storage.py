"""A dataset on a web server. It can be loaded and verified, but neither listed nor written."""

import base64
import string
from typing import Any, NoReturn
from urllib.parse import quote, unquote_to_bytes

from cropfeed.errors import Error
from cropfeed.records.addresses import Url
from cropfeed.records.remote_storage import RemoteStorage
from cropfeed.records.storage import File, Folder
from cropfeed.records.web_requests import Request, get, size_of


class WebStorage(RemoteStorage):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        # A signature covers the query's exact text, so only what cannot be sent is escaped.
        self._query = f"?{quote(url.query, safe=string.punctuation.replace('#', ''))}" if url.query else ""
        self._headers = {}
        if url.login:
            # As a header, which aiohttp drops when it is redirected to another host.
            login = unquote_to_bytes(url.login if ":" in url.login else f"{url.login}:")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"

    def signed(self, path: str) -> tuple[str, dict[str, str]]:
        return quote(self.address(path), safe=":/%@[]~+,;=") + self._query, self._headers

    def stat(self, path: str) -> File | Folder | None:
        try:
            return File(path, size_of(Request(self.address(path), *self.signed(path))), "")
        except FileNotFoundError:
            return None

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        return get(Request(self.address(path), *self.signed(path), None if length is None else (start, length)))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Error(
            f"{self.root} can only be loaded. Builds and statistics need a folder, or an s3:// or gs:// address."
        )

    require_writable = entries = walk = create = move = remove = lock = _refuse
