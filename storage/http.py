"""Reads files over HTTP, many ranges at once, and checks every answer. These requests are retried here alone.

The requests run on fsspec's event loop. Its `cat_ranges` cannot make them, since it returns whatever a server sends,
of any length and at any pace, and puts the whole URL into its errors.

Some hosts limit the number of requests, and answer each with a redirect to a server that does not. So the target of a
file's redirect is remembered for the next ranges of that file, until it stops working.
"""

import asyncio
import atexit
import logging
import os
import re
import ssl
import string
import threading
import time
import urllib.request
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import NamedTuple, TypeVar
from urllib.parse import quote

import aiohttp
from fsspec.asyn import get_loop, sync
from yarl import URL

from cropfeed.storage.base import Unavailable

T = TypeVar("T")
_Origin = tuple[str, str | None, int | None]
_FileKey = tuple[str, str | None]

CONNECTIONS = 256
RETRY_PAUSES = (0, 0.05, 0.2, 0.5, 1, 2, 4, 8)
# A request has stalled if its headers, or the next 2 kB of its body, take this long. A link of 20 kB/s can keep all
# the connections above that rate.
STALL_SECONDS, _STALL_BYTES = 30, 2048
_MOST_STALLS = 3
MOST_WAITING_SECONDS = 900
"""How long one request waits in all for a server that has asked it to. The Hub's limits last five minutes."""
_SHORTEST_WAIT = 1
_MENTIONED_WAIT = 10
_REDIRECTS, _MOST_REDIRECTS = (301, 302, 303, 307, 308), 10
_TRIES_OF_A_TARGET = 3
"""After this many failures in one request a remembered target is dropped, even if none of them was a refusal."""

_log = logging.getLogger("cropfeed")
# Python joins the threads of executors before it runs `atexit`, so only this hook can end their waiting in time.
_is_exiting = threading.Event()
threading._register_atexit(_is_exiting.set)  # type: ignore[attr-defined]


class Request(NamedTuple):
    """Asks for `length` bytes from `start`. Without a start it asks for a whole file, of at most `length` bytes."""

    address: str
    """Messages show this, since the URL and the headers may hold secrets."""
    url: str
    headers: dict[str, str]
    ca_bundle: str | None = None
    """A file of the certificate authorities to trust in place of the usual ones."""
    start: int | None = None
    length: int = 0
    file_size: int | None = None
    remedy: str = ""
    """What the user can do if the server refuses the request."""

    def __repr__(self) -> str:
        return f"Request({self.address!r}, {self.start}, {self.length})"


def get(request: Request) -> bytes:
    """Raises `FileNotFoundError` for a file that is missing or has another size, and `OSError` for other failures."""
    return sync(get_loop(), _send, "GET", request, _read_body)


def get_all(requests: list[Request]) -> list[bytes | Unavailable]:
    """The error for a missing or refused file takes its place in the list. Any other error ends all the requests."""

    async def get_one(request: Request) -> bytes | Unavailable:
        try:
            return await _send("GET", request, _read_body)
        except (FileNotFoundError, PermissionError) as error:
            return error

    async def gather() -> list[bytes | Unavailable]:
        tasks = [asyncio.create_task(get_one(request)) for request in requests]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    return sync(get_loop(), gather) if requests else []


def size_of(request: Request) -> int:
    async def read_size(_request: Request, response: aiohttp.ClientResponse, _deadline: asyncio.Timeout) -> int:
        return response.content_length or 0

    return sync(get_loop(), _send, "HEAD", request, read_size)


@cache
def proxy_for(scheme: str, host: str) -> str | None:
    """Follows the usual environment variables, which aiohttp would look up again for every request."""
    return None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)


@cache
def _tls_context(ca_bundle: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=os.path.expanduser(ca_bundle))


class _Postponed(Exception):
    """The server wants no request before `moment`, which is a value of `time.monotonic`."""

    def __init__(self, moment: float) -> None:
        self.moment = moment


class _Pool:
    """The connections of one process, and what it has learned about servers. Only the event loop's thread uses it."""

    def __init__(self) -> None:
        # None of aiohttp's timeouts can tell a large read on a slow link from a stalled one.
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        # Requests wait for this and not inside the session, so that the wait does not count as a stall.
        self.free_connections = asyncio.Semaphore(CONNECTIONS)
        self._closed_until: dict[_Origin, float] = {}
        self._redirecting: set[_Origin] = set()
        self._targets: dict[_FileKey, URL] = {}
        self._lookups: defaultdict[_FileKey, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def _ask(self, method: str, url: URL, request: Request, headers: dict[str, str]) -> aiohttp.ClientResponse:
        """Sends one request. The request's own headers hold credentials, so they go only to its own server."""
        origin = _origin(url)
        if (moment := self._closed_until.get(origin, 0)) > time.monotonic():
            raise _Postponed(moment)
        response = await self.session.request(
            method,
            url,
            headers=request.headers | headers if origin == _origin(_url_of(request)) else headers,
            proxy=proxy_for(url.scheme, url.host or ""),
            ssl=_tls_context(request.ca_bundle) if request.ca_bundle else True,
            allow_redirects=False,
        )
        if (seconds := _seconds_to_wait(response)) is not None:
            response.release()
            now = time.monotonic()
            if _MENTIONED_WAIT <= seconds <= MOST_WAITING_SECONDS and self._closed_until.get(origin, 0) <= now:
                _log.warning("The server of %s limits requests. Waiting %.0f s, as it asks.", request.address, seconds)
            if seconds <= MOST_WAITING_SECONDS:
                self._closed_until[origin] = now + seconds
            raise _Postponed(now + seconds)
        return response

    async def follow(self, method: str, url: URL, request: Request, headers: dict[str, str]) -> aiohttp.ClientResponse:
        """Follows the redirects from `url`. aiohttp would keep the first server's proxy, and rewrite a signed query."""
        for _ in range(_MOST_REDIRECTS):
            response = await self._ask(method, url, request, headers)
            if not (location := _location(response)):
                return response
            response.release()
            self._redirecting.add(_origin(url))
            url = location
        raise OSError(0, "The server redirects too often", request.address)

    async def target(self, request: Request) -> URL:
        """Gives the URL to ask. Only ranges use a remembered one, since a file that is read whole may change."""
        url, key = _url_of(request), _file_key(request)
        if request.start is None or not self._redirecting or _origin(url) not in self._redirecting:
            return url
        # The ranges of a batch come all at once, and only one of them needs to ask.
        async with self._lookups[key]:
            if key not in self._targets:
                self._targets[key] = await self._look_up(url, request)
            return self._targets[key]

    async def _look_up(self, url: URL, request: Request) -> URL:
        """Follows redirects until they leave the request's server, and reads no body.

        It asks by GET and without a range, since a signed target may work only for the method and range that got it.
        """
        home = _origin(url)
        for _ in range(_MOST_REDIRECTS):
            async with asyncio.timeout(STALL_SECONDS), await self._ask("GET", url, request, {}) as response:
                _check_status(request, response)
                location = _location(response)
            if not location or _origin(location) != home:
                return location or url
            url = location
        raise OSError(0, "The server redirects too often", request.address)

    def forget(self, request: Request, target: URL) -> None:
        """Another request may have replaced the target already, and then the new one stays."""
        if self._targets.get(key := _file_key(request)) is target:
            del self._targets[key]


@cache
def _pool(process: int) -> _Pool:
    pool = _Pool()
    atexit.register(lambda: os.getpid() == process and sync(get_loop(), pool.session.close, timeout=2))
    return pool


def _url_of(request: Request) -> URL:
    return URL(request.url, encoded=True)


def _origin(url: URL) -> _Origin:
    return url.scheme, url.raw_host, url.port


def _file_key(request: Request) -> _FileKey:
    """A target that was signed for one user is not used for another."""
    return request.url, request.headers.get("Authorization")


def _location(response: aiohttp.ClientResponse) -> URL | None:
    if response.status not in _REDIRECTS or "Location" not in response.headers:
        return None
    # Only what cannot be sent is escaped, since a signature covers the exact text.
    text = quote(response.headers["Location"], safe=string.punctuation, errors="surrogateescape")
    return response.url.join(URL(text, encoded=True))


def _seconds_to_wait(response: aiohttp.ClientResponse) -> float | None:
    """Reads `Retry-After`, or the `RateLimit` header that the Hugging Face Hub sends in its place."""
    if response.status not in (429, 503):
        return None
    headers = response.headers
    if (asked := headers.get("Retry-After", "").strip()).isdecimal():
        return max(float(asked), _SHORTEST_WAIT)
    with suppress(ValueError):
        # A date is by the server's clock.
        then = parsedate_to_datetime(asked).timestamp()
        now = parsedate_to_datetime(headers["Date"]).timestamp() if "Date" in headers else time.time()
        return max(then - now, _SHORTEST_WAIT)
    spent = re.search(r";\s*r=0\s*;\s*t=(\d+)", headers.get("RateLimit", ""))
    return max(float(spent[1]), _SHORTEST_WAIT) if spent else None


async def _send(
    method: str, request: Request, read: Callable[[Request, aiohttp.ClientResponse, asyncio.Timeout], Awaitable[T]]
) -> T:
    """Sends the request until `read` accepts an answer, or until another try cannot help."""
    pool, headers = _pool(os.getpid()), {"Accept-Encoding": "identity"}
    if request.start is not None:
        headers["Range"] = f"bytes={request.start}-{request.start + request.length - 1}"
    failures, stalls, was_refused = 0, 0, False
    async with pool.free_connections:
        waiting_ends = time.monotonic() + MOST_WAITING_SECONDS
        while True:
            url = None
            try:
                url = await pool.target(request)
                async with (
                    asyncio.timeout(STALL_SECONDS) as deadline,
                    await pool.follow(method, url, request, headers) as response,
                ):
                    _check_status(request, response)
                    return await read(request, response, deadline)
            except _Postponed as postponed:
                seconds, was_refused = postponed.moment - time.monotonic(), False
                if postponed.moment <= waiting_ends and not _is_exiting.is_set():
                    await asyncio.sleep(min(seconds, _SHORTEST_WAIT))
                    continue
                failure = OSError(0, f"The server limits requests, and asks to wait {seconds:,.0f} s", request.address)
                break
            except (OSError, aiohttp.ClientError, ValueError) as error:
                stalls += isinstance(error, TimeoutError)
                failure, is_final = _explained(error, request)
            failures += 1
            if url is not None and (is_final or failures >= _TRIES_OF_A_TARGET) and url != _url_of(request):
                # The target may have expired, so its refusal counts only if the next target refuses too.
                pool.forget(request, url)
                is_final, was_refused = is_final and was_refused, is_final
            if is_final or stalls == _MOST_STALLS or failures > len(RETRY_PAUSES):
                break
            await asyncio.sleep(RETRY_PAUSES[failures - 1])
    # This is outside the handlers, so that aiohttp's error, which holds the whole URL, is not chained to it.
    raise failure


def _explained(error: Exception, request: Request) -> tuple[OSError, bool]:
    """Gives an error that shows no secret, and says whether the same request would fail in the same way again."""
    if isinstance(error, TimeoutError):
        reason, is_final = "The server answers too slowly", False
    elif isinstance(error, aiohttp.ClientResponseError):
        reason = f"HTTP status {error.status}" if error.status else type(error).__name__
        is_final = 400 <= error.status < 500 and error.status not in (408, 429)
    elif isinstance(error, OSError) and error.filename == request.address:
        return error, True
    else:
        # aiohttp raises a `ValueError` for an invalid address.
        reason, is_final = type(error).__name__, isinstance(error, ValueError)
    return OSError(0, reason, request.address), is_final


def _check_status(request: Request, response: aiohttp.ClientResponse) -> None:
    if response.status in (404, 416):
        raise FileNotFoundError(0, "is missing" if response.status == 404 else "is cut short", request.address)
    if response.status in (401, 403):
        reason = "; ".join(filter(None, [f"HTTP status {response.status}", request.remedy]))
        raise (PermissionError if response.status == 403 else OSError)(0, reason, request.address)
    response.raise_for_status()


async def _read_body(request: Request, response: aiohttp.ClientResponse, deadline: asyncio.Timeout) -> bytes:
    """Accepts only the bytes that were asked for, and postpones the deadline for as long as they keep coming."""
    address, start, length, file_size = request.address, request.start, request.length, request.file_size
    if start is not None and response.status != 206 and (start, response.content_length) != (0, length):
        raise OSError(0, "The server does not serve ranges of a file", address)
    served, _, size = response.headers.get("Content-Range", "").partition("/")
    if file_size and size.isdecimal() and int(size) != file_size:
        raise FileNotFoundError(0, f"has {int(size):,} bytes instead of {file_size:,}", address)
    if start is not None and size.isdecimal() and int(size) < start + length:
        raise FileNotFoundError(0, "is cut short", address)
    chunks, received, next_goal = [], 0, 0
    while chunk := await response.content.readany():
        chunks.append(chunk)
        received += len(chunk)
        if max(received, response.content_length or 0) > length:
            raise OSError(0, f"The server sends more than the {length:,} bytes that are expected", address)
        if next_goal <= received < length:
            next_goal = received + _STALL_BYTES
            deadline.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)
    if start is not None and (received != length or served not in ("", f"bytes {start}-{start + length - 1}")):
        raise aiohttp.ClientPayloadError
    return b"".join(chunks)
