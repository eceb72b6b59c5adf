"""S3 and GCS emulators on loopback, behind a proxy that can fail, delay and count requests."""

import http.client
import json
import logging
import random
import re
import socket
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from cropfeed.storage.schemes import storage_at
from cropfeed.transforms.threads import map_in_order

NO_METADATA_SERVER = {
    "NO_GCE_CHECK": "true",
    **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), "127.0.0.1:9"),
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Proxy(ThreadingHTTPServer):
    """Fails a share `faults` of the requests: with a 503, a dropped connection, or a body that is cut short."""

    request_queue_size = 256

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.upstream_port, self.url = upstream_port, f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.faults, self.injected, self.requests, self.refuses = 0, 0, [], lambda method, path: False
        self.rng = random.Random(0)

    def handle_error(self, request, client_address):
        pass


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy = self.server
        # A client that takes this for an HTTP proxy sends whole URLs.
        self.path = re.sub(r"^http://[^/]*", "", self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path, self.headers.get("Range")))
        fault = proxy.rng.choice(["503", "drop", "cut"]) if proxy.rng.random() < proxy.faults else None
        proxy.injected += bool(fault)
        if proxy.refuses(self.command, self.path):
            return self.answer(403, {}, b"")
        if fault == "503":
            return self.answer(503, {}, b"")
        upstream = http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)
        upstream.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
        response = upstream.getresponse()
        content = _paged(self.path, response.read())
        upstream.close()
        if fault == "drop":
            self.close_connection = True
            return None
        return self.answer(response.status, dict(response.getheaders()), content, cut=fault == "cut")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def answer(self, status, headers, content, cut=False):
        self.send_response_only(status)
        headers = {name.title(): value for name, value in headers.items()}
        if self.command != "HEAD":
            headers["Content-Length"] = len(content)
        for name in headers.keys() - {"Connection", "Transfer-Encoding"}:
            self.send_header(
                name, str(headers[name]).replace(f":{self.server.upstream_port}/", f":{self.server.server_port}/")
            )
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if cut else content)
        self.close_connection = cut

    def log_message(self, *_):
        pass


def _paged(path, content):
    """The GCS emulator lists everything at once, and the real service does not."""
    query = parse_qs(urlsplit(path).query)
    if "maxResults" not in query or b'"items"' not in content:
        return content
    listing, after = json.loads(content), query.get("pageToken", [""])[0]
    names = sorted([item["name"] for item in listing["items"]] + listing.get("prefixes", []))
    names = [name for name in names if name > after]
    page = set(names[: int(query["maxResults"][0])])
    listing["items"] = sorted(
        (item for item in listing["items"] if item["name"] in page), key=lambda item: item["name"]
    )
    listing["prefixes"] = [name for name in listing.get("prefixes", []) if name in page]
    return json.dumps(listing | ({"nextPageToken": max(page)} if len(page) < len(names) else {})).encode()


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


@dataclass
class Bucket:
    address: str
    proxy: Proxy

    def upload(self, folder, name):
        storage = storage_at(f"{self.address}/{name}")
        files = [path for path in folder.rglob("*") if path.is_file()]
        list(map_in_order(lambda path: storage.write(path.relative_to(folder).as_posix(), path.read_bytes()), files, 4))
        return storage.root

    def published_bytes(self, name):
        storage = storage_at(f"{self.address}/{name}")
        return {file.path: storage.read(file.path) for file in storage.files() if file.path != "manifest.json"}


def new_bucket(scheme, proxy, monkeypatch):
    name = f"b{uuid.uuid4().hex}"
    proxy.reset()
    variable = "AWS_ENDPOINT_URL" if scheme == "s3" else "STORAGE_EMULATOR_HOST"
    for key, value in (NO_METADATA_SERVER | {variable: proxy.url}).items():
        monkeypatch.setenv(key, value)
    client = storage_at(f"{scheme}://{name}").connect()
    if scheme == "s3":
        client.call_s3("create_bucket", Bucket=name)
    else:
        client.call("POST", "b", json={"name": name})
    return Bucket(f"{scheme}://{name}", proxy)


@pytest.fixture(scope="session")
def gcs_server():
    from gcp_storage_emulator.server import create_server

    port = free_port()
    emulator = create_server("127.0.0.1", port, in_memory=True)
    emulator.start()
    with serving(Proxy(port)) as proxy:
        yield proxy
    emulator.stop()


@pytest.fixture(scope="session")
def s3_server():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    emulator = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    emulator.start()
    with serving(Proxy(emulator.get_host_and_port()[1])) as proxy:
        yield proxy
    emulator.stop()


@pytest.fixture
def gcs(gcs_server, monkeypatch):
    return new_bucket("gs", gcs_server, monkeypatch)


@pytest.fixture
def s3(s3_server, monkeypatch):
    return new_bucket("s3", s3_server, monkeypatch)


@pytest.fixture(params=["s3", "gcs"])
def bucket(request):
    return request.getfixturevalue(request.param)
