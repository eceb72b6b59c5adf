"""Reads files over HTTP, many ranges at once, and checks every answer. These requests are retried here alone.

The requests run on fsspec's event loop. Its `cat_ranges` cannot make them, since it returns whatever a server sends,
of any length and at any pace, and puts the whole URL into its errors.
"""

import asyncio
import atexit
import os
import ssl
import urllib.request
from collections.abc import Awaitable, Callable
from functools import cache
from typing import NamedTuple, TypeVar

import aiohttp
from fsspec.asyn import get_loop, sync
from yarl import URL

from cropfeed.storage.base import Unavailable

T = TypeVar("T")

CONNECTIONS = 256
RETRY_PAUSES = (0, 0.05, 0.2, 0.5, 1, 2, 4, 8)
# A request has stalled if its headers, or the next 2 kB of its body, take this long. A link of 20 kB/s can keep all
# the connections above that rate.
STALL_SECONDS, _STALL_BYTES = 30, 2048
_MOST_STALLS = 3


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
def _pool(process: int) -> tuple[aiohttp.ClientSession, asyncio.Semaphore]:
    """Requests wait for the semaphore and not inside the session, so that the wait does not count as a stall."""
    # None of aiohttp's timeouts can tell a large read on a slow link from a stalled one.
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(), cookie_jar=aiohttp.DummyCookieJar()
    )
    atexit.register(lambda: os.getpid() == process and sync(get_loop(), session.close, timeout=2))
    return session, asyncio.Semaphore(CONNECTIONS)


@cache
def _proxy(scheme: str, host: str) -> str | None:
    """aiohttp would look this up again for every request."""
    return None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)


@cache
def _tls_context(ca_bundle: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=os.path.expanduser(ca_bundle))


async def _send(
    method: str, request: Request, read: Callable[[Request, aiohttp.ClientResponse, asyncio.Timeout], Awaitable[T]]
) -> T:
    """Sends the request until `read` accepts an answer, or until another try cannot help."""
    session, free_connections = _pool(os.getpid())
    headers = request.headers | {"Accept-Encoding": "identity"}
    if request.start is not None:
        headers["Range"] = f"bytes={request.start}-{request.start + request.length - 1}"
    tls = _tls_context(request.ca_bundle) if request.ca_bundle else True
    stalls = 0
    async with free_connections:
        for pause in (*RETRY_PAUSES, None):
            try:
                url = URL(request.url, encoded=True)
                proxy = _proxy(url.scheme, url.host or "")
                sending = session.request(method, url, headers=headers, proxy=proxy, ssl=tls)
                async with asyncio.timeout(STALL_SECONDS) as deadline, sending as response:
                    _check_status(request, response)
                    return await read(request, response, deadline)
            except TimeoutError:
                stalls += 1
                reason, is_final = "The server answers too slowly", stalls == _MOST_STALLS
            except aiohttp.ClientResponseError as error:
                reason = f"HTTP status {error.status}" if error.status else type(error).__name__
                is_final = 400 <= error.status < 500 and error.status not in (408, 429)
            except (aiohttp.ClientError, ValueError) as error:
                # aiohttp raises a `ValueError` for an invalid address.
                reason, is_final = type(error).__name__, isinstance(error, ValueError)
            if is_final or pause is None:
                break
            await asyncio.sleep(pause)
    # This is outside the handlers, so that aiohttp's error, which holds the whole URL, is not chained to it.
    raise OSError(0, reason, request.address)


def _check_status(request: Request, response: aiohttp.ClientResponse) -> None:
    if response.status in (404, 416):
        raise FileNotFoundError(0, "is missing" if response.status == 404 else "is cut short", request.address)
    if response.status == 403:
        raise PermissionError(0, "HTTP status 403", request.address)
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
