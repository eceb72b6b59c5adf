"""A folder served on loopback as an object store would, by path, with a delay on each request and dropped connections.

It runs in a process of its own, and is lean, since it shares the cores with the loader that is measured.
"""

import asyncio
import random
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit


@contextmanager
def slow_store(folder: Path, delay: float = 0, drops: float = 0) -> Iterator[str]:
    """Gives its URL. To an S3 client the subfolders are buckets. A share `drops` of the answers breaks off midway."""
    command = [sys.executable, __file__, str(folder), str(delay), str(drops)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline() if server.stdout else 0)}"
        finally:
            server.kill()


def _answer(folder: Path, method: str, target: str, span: re.Match[str] | None) -> bytes:
    url = urlsplit(target)
    path = folder / unquote(url.path).lstrip("/")
    status, headers, content, size = "404 Not Found", "", b"", 0
    if ".." not in path.parts and path.is_file():
        whole = path.stat().st_size
        first, last = (int(span[1]), min(int(span[2]), whole - 1)) if span else (0, whole - 1)
        status, size = "206 Partial Content" if span else "200 OK", last + 1 - first
        headers = f"Content-Range: bytes {first}-{last}/{whole}\r\n" if span else ""
        with path.open("rb", buffering=0) as file:
            file.seek(first)
            content = file.read(size if method == "GET" else 0)
    return f"HTTP/1.1 {status}\r\n{headers}Content-Length: {size}\r\n\r\n".encode() + content


async def _serve(folder: Path, delay: float, drops: float) -> None:
    rng = random.Random(0)

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                request = (await reader.readuntil(b"\r\n\r\n")).decode()
                await asyncio.sleep(delay)
                method, target, _ = request.split(" ", 2)
                answer = _answer(folder, method, target, re.search(r"(?i)range: bytes=(\d+)-(\d+)", request))
                if rng.random() < drops:
                    writer.write(answer[: len(answer) // 2 * (method == "GET")])
                    break
                writer.write(answer)
        writer.close()

    server = await asyncio.start_server(converse, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(Path(sys.argv[1]), *map(float, sys.argv[2:])))
