"""Many ranged HTTP requests at once. A store's own client takes ten times the processor time for each."""

import asyncio
import atexit
import os
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

import aiohttp
from fsspec.asyn import get_loop
from yarl import URL

from cropfeed.storage.base import FinalFailure, Unavailable

T = TypeVar("T")

_CONNECTIONS = 256
PAUSES = (0, 0.05, 0.2, 0.5, 1, 2, 4, 8)
"""Before each retry."""
STALL_SECONDS, _STALL_BYTES = 30, 2048
"""A request has stalled if its headers, or the next so many bytes of its body, take this long.

A link of 20 kB/s can keep all the connections above that rate.
"""
_MOST_STALLS = 3
LARGEST_WHOLE_FILE = 256_000_000
"""Only manifests and statistics are read without a range."""


class Request(NamedTuple):
    address: str
    """For messages, since the URL and the headers may hold secrets."""
    url: str
    headers: dict[str, str]
    span: tuple[int, int] | None = None
    """The start and the length; None is the whole file."""
    size: int | None = None
    """What the whole file must have."""

    def __repr__(self) -> str:
        return f"Request({self.address!r}, span={self.span})"


@cache
def _session(_process: int) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=_CONNECTIONS)
    # No timeout of aiohttp's tells a large read on a slow link from a stalled one.
    session = aiohttp.ClientSession(
        connector=connector, timeout=aiohttp.ClientTimeout(), cookie_jar=aiohttp.DummyCookieJar()
    )
    atexit.register(
        lambda: os.getpid() == _process and asyncio.run_coroutine_threadsafe(session.close(), get_loop()).result(2)
    )
    return session


@cache
def _free_connections(_process: int) -> asyncio.Semaphore:
    """Requests queue here and not in the session, so that the wait does not count as a stall."""
    return asyncio.Semaphore(_CONNECTIONS)


@cache
def _proxy(scheme: str, host: str) -> str | None:
    """aiohttp would look this up again for every request."""
    return None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)


def get(request: Request) -> bytes:
    """Raises `FileNotFoundError` for a file that is missing or has another size, and `OSError` for other failures."""
    return _run(_retrying(_get, request))


def get_all(requests: list[Request]) -> list[bytes | Unavailable]:
    """The error for a file that is missing or refused takes its place in the list. Any other ends all the requests."""

    async def get_one(request: Request) -> bytes | Unavailable:
        try:
            return await _retrying(_get, request)
        except (FileNotFoundError, PermissionError) as error:
            return error

    async def gather() -> list[bytes | Unavailable]:
        tasks = [asyncio.create_task(get_one(request)) for request in requests]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    return _run(gather()) if requests else []


def size_of(request: Request) -> int:
    async def ask(request: Request) -> int:
        async with _send("HEAD", request, {"Accept-Encoding": "identity"}) as (response, _):
            return response.content_length or 0

    return _run(_retrying(ask, request))


def _run(work: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(work, get_loop()).result()


async def _retrying(attempt: Callable[[Request], Awaitable[T]], request: Request) -> T:
    stalls = 0
    async with _free_connections(os.getpid()):
        for pause in (*PAUSES, None):
            try:
                return await attempt(request)
            except TimeoutError:
                stalls += 1
                reason, is_final = "The server answers too slowly", stalls == _MOST_STALLS
            except aiohttp.ClientResponseError as error:
                reason = f"HTTP status {error.status}" if error.status else type(error).__name__
                is_final = 400 <= error.status < 500 and error.status not in (408, 429)
            except (aiohttp.ClientError, ValueError) as error:
                # aiohttp raises a `ValueError` for an address that is not one.
                reason, is_final = type(error).__name__, isinstance(error, ValueError)
            if is_final or pause is None:
                break
            await asyncio.sleep(pause)
    # Outside the handlers, so that aiohttp's error, which holds the whole URL, is not chained to this one.
    raise FinalFailure(0, reason, request.address)


@asynccontextmanager
async def _send(
    method: str, request: Request, headers: dict[str, str]
) -> AsyncIterator[tuple[aiohttp.ClientResponse, asyncio.Timeout]]:
    url = URL(request.url, encoded=True)
    options: dict[str, Any] = {"headers": request.headers | headers, "proxy": _proxy(url.scheme, url.host or "")}
    async with (
        asyncio.timeout(STALL_SECONDS) as deadline,
        _session(os.getpid()).request(method, url, **options) as response,
    ):
        if response.status in (404, 416):
            raise FileNotFoundError(0, "is missing" if response.status == 404 else "is cut short", request.address)
        if response.status == 403:
            raise PermissionError(0, "HTTP status 403", request.address)
        response.raise_for_status()
        yield response, deadline


async def _get(request: Request) -> bytes:
    headers = {}
    if request.span:
        first, last = request.span[0], sum(request.span) - 1
        headers = {"Range": f"bytes={first}-{last}", "Accept-Encoding": "identity"}
    async with _send("GET", request, headers) as (response, deadline):
        if request.span and response.status != 206 and (first, response.content_length) != (0, last + 1):
            raise FinalFailure(0, "The server does not serve ranges of a file", request.address)
        served, _, size = response.headers.get("Content-Range", "").partition("/")
        if request.size and size.isdecimal() and int(size) != request.size:
            raise FileNotFoundError(0, f"has {int(size):,} bytes instead of {request.size:,}", request.address)
        content = await _read_body(request, response, deadline)
        if request.span and (len(content) != request.span[1] or served not in ("", f"bytes {first}-{last}")):
            raise aiohttp.ClientPayloadError
        return content


async def _read_body(request: Request, response: aiohttp.ClientResponse, deadline: asyncio.Timeout) -> bytes:
    """Moves the deadline on for as long as the bytes keep coming."""
    most = request.span[1] if request.span else LARGEST_WHOLE_FILE
    chunks, received, next_goal = [], 0, 0
    while chunk := await response.content.readany():
        chunks.append(chunk)
        received += len(chunk)
        if max(received, response.content_length or 0) > most:
            raise FinalFailure(0, f"The server sends more than the {most:,} bytes that are expected", request.address)
        if next_goal <= received < most:
            next_goal = received + _STALL_BYTES
            deadline.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)
    return b"".join(chunks)
