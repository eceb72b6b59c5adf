"""Secrets in addresses, the block cache, and servers that misbehave."""

import base64
import functools
import io
import multiprocessing
import pickle
import random
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import command, write_images
from oracle import same
from web_server import all_that_is_raised, web_server

import cropfeed
from cropfeed.storage import http
from cropfeed.storage.base import File, Range
from cropfeed.storage.remote import WebStorage
from cropfeed.storage.schemes import storage_at

QUERY = "sv=2024-01&sig=SECRET%2Fa+b%3D/c:d@e?f"
LOGIN = "Basic " + base64.b64encode(b"me:SECRET/@").decode()


@pytest.fixture
def server(x2, tmp_path, monkeypatch):
    """Serves a dataset at /data."""
    monkeypatch.setattr(http, "RETRY_PAUSES", (0, 0, 0))
    shutil.copytree(x2, tmp_path / "data")
    with web_server(tmp_path) as running:
        yield running


def with_secrets(server, name="data"):
    return f"http://me:SECRET%2F%40@{server.host}/{name}?{QUERY}"


def test_the_password_and_the_query_go_with_every_request(server, x2):
    data = cropfeed.open(with_secrets(server))
    assert same(list(pickle.loads(pickle.dumps(data))), list(cropfeed.open(x2)))
    assert cropfeed.verify(with_secrets(server, "data/")) == []
    assert {(path.partition("?")[2], headers["Authorization"]) for path, headers in server.requests} == {(QUERY, LOGIN)}
    assert repr(data) == f"<cropfeed.Dataset: 7 examples in train of {server.url}/data>"


@pytest.mark.parametrize("status", [401, 403, 404, 500, 302])
def test_no_error_shows_a_secret(server, status):
    address = f"http://me:SECRET@{server.host}/data"
    data = cropfeed.open(address)
    server.answer = lambda handler: handler.reply(status, {"Location": handler.path})
    for call, argument in [
        (data.__getitem__, 0),
        *((call, one) for call in (cropfeed.open, cropfeed.verify) for one in (address, with_secrets(server))),
    ]:
        text = all_that_is_raised(call, argument)
        assert f"{server.url}/data" in text
        assert "SECRET" not in text


@pytest.mark.parametrize(
    "address",
    [
        "ftp://me:SECRET@HOST/data",
        "HTTP://HOST/data?sig=SECRET",
        "dav+http://me:SECRET@HOST/data",
        " http://me:SECRET@HOST/nothing",
        "http://me:SECRET/x@HOST/data",
        "http://me:SECRET?x@HOST/data",
        "http://me:SECRET@HOST:port/data",
        "s3://key:SECRET@bucket/data",
        "s3://key:12/SECRET@bucket/data",
        "s3://bucket/data?X-Amz-Signature=SECRET",
    ],
)
def test_an_address_that_cannot_be_used_is_refused_without_its_secret(server, s3, address):
    for form in (str, Path):
        assert "SECRET" not in all_that_is_raised(cropfeed.open, form(address.replace("HOST", server.host)))


@given(password=st.text("ab:@/?#%[]= ", max_size=6), query=st.text("ab:@/?#&=", max_size=6))
def test_any_address_can_be_made_safe_to_show(password, query):
    from cropfeed.storage.addresses import safe_to_show

    assert "SECRET" not in safe_to_show(f"https://me:SECRET{password}@example.com/data?{query}SECRET")
    assert safe_to_show(f"folder/{password}") == f"folder/{password}"


def test_no_command_shows_a_secret(server, tmp_path, capsys):
    shutil.copytree(tmp_path / "data", tmp_path / "other")
    address, other, page = with_secrets(server), with_secrets(server, "other"), tmp_path / "page.html"
    command("inspect", address)
    command("audit", address, "--against", other, "--html", page)
    shown = [capsys.readouterr().out, page.read_text(), str(cropfeed.audit(tmp_path / "data", against=other))]
    assert "<img" in shown[1]
    assert all(f"{server.url}/other" in text for text in shown)
    shown += [all_that_is_raised(cropfeed.stats, address), all_that_is_raised(command, "stats", address)]
    shown += [all_that_is_raised(command, "audit", address, "--against", address)]
    next(tmp_path.glob("data/*.tfrecord")).unlink()
    assert "SECRET" not in "".join(shown + cropfeed.verify(address))


def test_a_redirect_to_another_server_carries_no_secret(server, x2, tmp_path):
    with web_server(tmp_path) as other:
        server.answer = lambda handler: handler.reply(302, {"Location": other.url + handler.path.partition("?")[0]})
        assert same(cropfeed.open(with_secrets(server))[0], cropfeed.open(x2)[0])
    assert not [path for path, headers in other.requests if "?" in path or "Authorization" in headers]


def test_a_smaller_cache_size_deletes_no_blocks(server, x2, tmp_path):
    list(cropfeed.open(f"{server.url}/data", cache=tmp_path / "cache"))
    blocks = set(tmp_path.glob("cache/*/*"))
    for address in (x2, f"{server.url}/data"):
        list(cropfeed.open(address, cache=tmp_path / "cache", cache_size=1))
    assert blocks and blocks <= set(tmp_path.glob("cache/*/*"))


def test_a_local_dataset_does_not_touch_the_cache(x2, tmp_path):
    list(cropfeed.open(x2, cache=tmp_path / "cache"))
    assert not (tmp_path / "cache").exists()


def test_a_deleted_cache_is_made_again(server, x2, tmp_path):
    data = cropfeed.open(f"{server.url}/data", cache=tmp_path / "cache")
    shutil.rmtree(tmp_path / "cache")
    list(data)
    server.requests.clear()
    assert same(list(data), list(cropfeed.open(x2)))
    assert server.requests == []


@pytest.mark.parametrize(("encoding", "suffix"), [("raw", "tfrecord"), ("tiles", "tfrecord"), ("raw", "index")])
def test_the_cache_does_not_keep_damage_that_has_been_mended(server, tmp_path, encoding, suffix):
    images = write_images(tmp_path / "in", dict.fromkeys(["a.png", "b.png", "c.png"], (40, 40)))
    cropfeed.build("compress", tmp_path / "in", tmp_path / "out", min_size=1, encoding=encoding)
    (path,) = tmp_path.glob(f"out/*.{suffix}")
    sound = path.read_bytes()
    path.write_bytes(sound[: len(sound) // 2] + b"damage" + sound[len(sound) // 2 + 6 :])
    # Reading the first example puts the damage of the second into the cache, unnoticed.
    try:
        cropfeed.open(f"{server.url}/out", cache=tmp_path)[0]
    except cropfeed.DamagedDataset:
        assert suffix == "index"
    path.write_bytes(sound)
    assert same(cropfeed.open(f"{server.url}/out", cache=tmp_path)[1]["target"], images["b.png"])


def send_slowly(handler, content, piece=1, pause=0.01, pieces=200):
    """After so many pieces the rest comes at once, so that a reader without a deadline fails a test, and ends."""
    for start in range(0, min(len(content), piece * pieces), piece):
        handler.wfile.write(content[start : start + piece])
        time.sleep(pause)
    handler.wfile.write(content[piece * pieces :])


@pytest.mark.parametrize("part", ["headers", "body"])
def test_a_server_that_trickles_is_an_error(server, monkeypatch, part):
    def trickle(handler):
        if part == "headers":
            send_slowly(handler, b"HTTP/1.0 404 " + b"x" * 200 + b"\r\n\r\n")
        else:
            handler.serve_file(lambda content: send_slowly(handler, content))

    data = cropfeed.open(f"{server.url}/data")
    monkeypatch.setattr(http, "STALL_SECONDS", 0.1)
    server.answer = trickle
    with pytest.raises(cropfeed.Error, match="answers too slowly"):
        data[0]
    with pytest.raises(cropfeed.Error, match="answers too slowly"):
        cropfeed.open(f"{server.url}/data")


@pytest.mark.parametrize("request_for", ["listing", "file", "ranges"])
def test_a_bucket_that_trickles_is_an_error(bucket, server, monkeypatch, request_for):
    monkeypatch.setattr("cropfeed.storage.buckets.REQUEST_SECONDS", 0.1)
    monkeypatch.setattr(http, "STALL_SECONDS", 0.1)
    for variable in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"):
        monkeypatch.setenv(variable, server.url)
    server.answer = lambda handler: send_slowly(handler, b"HTTP/1.0 404 " + b"x" * 200 + b"\r\n\r\n")
    storage = storage_at(bucket.address)
    requests = {
        "listing": lambda: storage.size("a"),
        "file": lambda: storage.read("a", 0, 10),
        "ranges": lambda: storage.read_ranges([Range(File("a", 10, ""), 0, 10)]),
    }
    with pytest.raises(OSError, match="answers too slowly"):
        requests[request_for]()


def test_a_slow_link_with_queued_requests_is_no_error(server, tmp_path, monkeypatch):
    """Each read takes longer than a stall, and so does the second one's wait for the only connection."""
    (tmp_path / "large").write_bytes(content := bytes(range(256)) * 1024)
    monkeypatch.setattr(http, "STALL_SECONDS", 0.5)
    monkeypatch.setattr(http, "CONNECTIONS", 1)
    monkeypatch.setattr(http, "_pool", functools.cache(http._pool.__wrapped__))
    server.answer = lambda handler: handler.serve_file(lambda body: send_slowly(handler, body, 4096, 0.01))
    assert (
        storage_at(server.url).read_ranges([Range(File("large", len(content), ""), 0, len(content))] * 2)
        == [content] * 2
    )


@pytest.mark.parametrize("wanted", ["manifest.json", ".index", ".tfrecord"])
def test_a_body_that_goes_on_and_on_is_an_error(server, monkeypatch, wanted):
    def answer(handler):
        if handler.command == "HEAD" or not handler.path.endswith(wanted):
            return handler.serve_file()
        handler.reply(206 if "Range" in handler.headers else 200)
        return handler.wfile.writelines([bytes(100_000)] * 100)

    monkeypatch.setattr(WebStorage, "largest_whole_file", 1_000_000)
    server.answer = answer
    with pytest.raises(cropfeed.Error, match="sends more than"):
        cropfeed.open(f"{server.url}/data")[0]


def test_a_server_that_sends_another_range_is_an_error(server):
    def answer(handler):
        first, last = map(int, handler.headers["Range"].removeprefix("bytes=").split("-"))
        handler.headers.replace_header("Range", f"bytes={first + 1}-{last + 1}")
        handler.serve_file()

    server.answer = answer
    with pytest.raises(OSError, match="ClientPayloadError"):
        storage_at(server.url).read("data/manifest.json", 5, 10)


@pytest.mark.parametrize("kind", ["web", "s3", "gcs"])
def test_only_one_layer_retries_a_read_of_ranges(request, server, monkeypatch, kind):
    storage = storage_at(server.url if kind == "web" else request.getfixturevalue(kind).address)
    for variable in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"):
        monkeypatch.setenv(variable, server.url)
    server.answer = lambda handler: handler.reply(503)
    with pytest.raises(cropfeed.Error, match=r"Cannot read .*/a: HTTP status 503"):
        storage.retrying("a", lambda: storage.read_ranges([Range(File("a", 10, ""), 0, 10)]))
    assert len(server.requests) == 1 + len(http.RETRY_PAUSES)


@pytest.mark.parametrize(("setting", "attempts"), [(None, 6), ("variable", 2), ("profile", 3)])
def test_a_read_from_s3_makes_as_many_attempts_as_the_user_sets(s3, server, tmp_path, monkeypatch, setting, attempts):
    (tmp_path / "config").write_text("[default]\nmax_attempts = 3" if setting == "profile" else "")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.delenv("AWS_MAX_ATTEMPTS", raising=False)
    if setting == "variable":
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    server.answer = lambda handler: handler.reply(503)
    storage = storage_at(s3.address)
    with pytest.raises(cropfeed.Error, match=r"Cannot read .*/a: "):
        storage.retrying("a", lambda: storage.read("a", 0, 10))
    assert len(server.requests) == attempts


def test_a_remote_file_reads_and_seeks_like_a_local_one(bucket):
    storage, content = storage_at(bucket.address), random.Random(0).randbytes(200_000)
    storage.write("a", content)
    storage.write("empty", b"")
    with storage.open(storage.stat("a")) as remote:
        local = io.BytesIO(content)
        for offset, whence, length in [(5, 0, 10), (-8, 1, 70_000), (-4, 2, 9), (10, 2, 1), (100, 0, -1)]:
            assert remote.seek(offset, whence) == local.seek(offset, whence)
            assert remote.read(length) == local.read(length)
    assert storage.read("empty") == storage.read_exactly("empty", 0, 0) == b""
    with pytest.raises(OSError, match="200,000 bytes instead of 200,001"):
        storage.read_exactly("a", 0, len(content) + 1)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", ["web", "s3", "gcs"])
def test_a_forked_child_reads_a_remote_dataset_and_leaves_its_parent_working(request, server, x2, kind):
    data = cropfeed.open(f"{server.url}/data" if kind == "web" else request.getfixturevalue(kind).upload(x2, "data"))
    wanted = list(cropfeed.open(x2))

    def read():
        assert same([data[0], data[1]], wanted[:2])

    data[0]
    child = multiprocessing.get_context("fork").Process(target=read)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    read()
