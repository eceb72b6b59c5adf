"""Hosts that redirect, limit requests, want tokens, forbid listing or lie behind a proxy, all played on loopback."""

import pickle
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from object_stores import NO_METADATA_SERVER
from oracle import same
from web_server import Hub, all_that_is_raised, web_server

import cropfeed
from cropfeed.storage import http
from cropfeed.storage.base import File, Range
from cropfeed.storage.schemes import storage_at

DATA = "hf://datasets/me/data"
TOKEN_SETTINGS = ("HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN")


@pytest.fixture
def hub(x2, tmp_path, monkeypatch):
    shutil.copytree(x2, tmp_path / "main")
    monkeypatch.setattr(http, "RETRY_PAUSES", (0, 0, 0, 0))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    for name in TOKEN_SETTINGS:
        monkeypatch.delenv(name, raising=False)
    with web_server(tmp_path) as front, web_server(tmp_path) as files:
        monkeypatch.setenv("HF_ENDPOINT", f"{front.url}/")
        yield Hub(front, files)


def ranges_of(x2, count):
    (shard,) = x2.glob("*.tfrecord")
    content = shard.read_bytes()
    ranges = [Range(File(shard.name, len(content), ""), start, 5) for start in range(count)]
    return ranges, [content[start : start + 5] for start in range(count)]


def test_a_host_that_limits_and_redirects_requests_feeds_2000_batches(hub, x2):
    hub.limit = 40
    remote, local = (cropfeed.open(place).batches(crop=8, batch_size=1) for place in (DATA, x2))
    for step, ours, theirs in zip(range(2000), remote, local, strict=False):
        assert same(ours, theirs)
        if step % 500 == 250:
            hub.expire()
    assert step == 1999
    assert len(hub.files.requests) > hub.limit


def test_an_expired_target_is_looked_up_once_for_all_the_ranges_that_wait(hub, x2):
    storage, (ranges, wanted) = storage_at(DATA), ranges_of(x2, 30)
    (hub.front.folder / "main/small").write_bytes(b"small")
    assert storage.read("small") == b"small"
    for _ in range(3):
        hub.front.requests.clear()
        assert storage.read_ranges(ranges) == storage.read_ranges(ranges) == wanted
        assert len(hub.front.requests) == 1
        hub.expire()


@pytest.mark.parametrize("status", [200, 400, 404, 410, 500])
def test_a_target_is_dropped_however_it_expires(hub, x2, status):
    data, download = cropfeed.open(DATA), hub.files.answer
    data[0]
    old = hub.signature("GET", None)
    hub.expire()
    hub.files.answer = lambda handler: handler.reply(status) if handler.path.endswith(old) else download(handler)
    assert same(data[1], cropfeed.open(x2)[1])


def test_a_target_that_always_refuses_is_an_error_without_its_signature(hub):
    data = cropfeed.open(DATA)
    hub.files.answer = lambda handler: handler.reply(403)
    text = all_that_is_raised(data.__getitem__, 0)
    assert f"Cannot read {DATA}/train-" in text and "SIGNED" not in text


def test_the_manifest_is_always_asked_for_afresh(tmp_path):
    for version in ("old", "new"):
        (tmp_path / version).write_text(version)
    with web_server(tmp_path) as front, web_server(tmp_path) as files:
        for version in ("old", "old", "new"):
            front.answer = lambda handler, to=f"{files.url}/{version}": handler.reply(302, {"Location": to})
            assert storage_at(front.url).read("manifest.json") == version.encode()


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "120"}, 120),
        (503, {"Retry-After": "0"}, 1),
        (429, {"Retry-After": "Fri, 01 Jan 1999 00:02:00 GMT", "Date": "Fri, 01 Jan 1999 00:00:00 GMT"}, 120),
        (429, {"RateLimit": '"resolvers";r=0;t=55'}, 55),
        (429, {"Retry-After": "soon"}, 0),
    ],
)
def test_a_server_is_waited_for_as_long_as_it_asks(tmp_path, monkeypatch, caplog, status, headers, seconds):
    """The clock is the test's, and only sleeping moves it."""
    now, asked_at = [0.0], []

    async def sleep(pause):
        now[0] += pause

    def answer(handler):
        asked_at.append(now[0])
        return handler.reply(status, headers) if len(asked_at) < 4 else handler.serve_file()

    monkeypatch.setattr(http, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(http, "asyncio", type("Loop", (), vars(http.asyncio) | {"sleep": sleep}))
    # Waiting uses up no tries.
    monkeypatch.setattr(http, "RETRY_PAUSES", () if seconds else (0, 0, 0))
    (tmp_path / "a").write_bytes(b"content")
    with web_server(tmp_path) as server:
        server.answer = answer
        assert storage_at(server.url).read("a", 1, 3) == b"ont"
    assert asked_at == [0, seconds, 2 * seconds, 3 * seconds]
    assert (f"Waiting {seconds} s" in caplog.text) == (seconds > 10)


def test_a_wait_that_is_too_long_is_an_error_at_once(hub):
    hub.limit = 0
    with pytest.raises(cropfeed.Error, match="limits requests, and asks to wait 3,000 s"):
        cropfeed.open(DATA)
    assert len(hub.front.requests) == 1


@pytest.mark.parametrize(
    ("written", "folder"),
    [
        ("/", "main"),
        ("/x2/a@b", "main/x2/a@b"),
        ("@v1.0", "v1.0"),
        ("@refs/pr/3/x2/", "refs%2Fpr%2F3/x2"),
        ("@feature%2Fa/x2", "feature%2Fa/x2"),
    ],
)
def test_an_address_on_the_hub_names_a_revision_and_a_folder(hub, x2, tmp_path, written, folder):
    shutil.rmtree(tmp_path / "main")
    shutil.copytree(x2, tmp_path / folder.replace("@", "%40"))
    for form in (str, Path):
        data = cropfeed.open(form(DATA + written))
        assert same(data[0], cropfeed.open(x2)[0])
        assert repr(data).endswith(f"of {DATA}{written.rstrip('/')}>")


@pytest.mark.parametrize(
    "address", ["hf://me/data", "hf://datasets/me", "hf://SECRET@datasets/me/data", f"{DATA}?SECRET"]
)
def test_a_wrong_address_on_the_hub_is_explained(hub, address):
    text = all_that_is_raised(cropfeed.open, address)
    assert "SECRET" not in text and ("HF_TOKEN" if "SECRET" in address else "hf://datasets/OWNER/NAME") in text
    assert hub.front.requests == []


@pytest.mark.parametrize("place", ["HF_TOKEN", "HF_TOKEN_PATH", "HF_HOME"])
def test_the_token_goes_to_the_hub_alone(hub, x2, tmp_path, monkeypatch, place):
    hub.token = "SECRET"
    with pytest.raises(cropfeed.Error, match=r"401; .* set HF_TOKEN"):
        cropfeed.open(DATA)
    storage_at(tmp_path).write("home/token", b"SECRET\n" if place == "HF_HOME" else b"outdated")
    (tmp_path / "saved").write_text("SECRET\n")
    if place != "HF_HOME":
        monkeypatch.setenv(place, "SECRET" if place == "HF_TOKEN" else str(tmp_path / "saved"))
    data = cropfeed.open(DATA)
    assert same(list(data), list(cropfeed.open(x2))) and cropfeed.verify(DATA) == []
    assert hub.files.requests and not [headers for _, headers in hub.files.requests if "Authorization" in headers]
    assert b"SECRET" not in pickle.dumps(data)
    hub.token = "another"
    assert "SECRET" not in all_that_is_raised(cropfeed.open, DATA)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "true")
    assert "401" in all_that_is_raised(cropfeed.open, DATA)
    assert "Authorization" not in hub.front.requests[-1][1]


def is_listing(_method, path):
    return "list-type" in path or "maxResults" in path


def test_readers_need_no_right_to_list(bucket, x2, tmp_path):
    address = bucket.upload(x2, "data")
    bucket.proxy.requests.clear()
    # A bucket that may not be listed does not admit that a file is missing.
    bucket.proxy.refuses = lambda method, path: is_listing(method, path) or "stats" in path
    assert same(cropfeed.open(address)[0], cropfeed.open(x2)[0])
    assert cropfeed.verify(address) == []
    assert not [path for method, path, _ in bucket.proxy.requests if is_listing(method, path)]
    cropfeed.copy(address, tmp_path / "copy")
    assert cropfeed.verify(tmp_path / "copy") == []


def test_a_file_has_one_stamp_whether_it_is_listed_or_asked_for(bucket):
    storage = storage_at(bucket.address)
    storage.write("a b/#c", b"content")
    assert storage.files("a b") == [storage.stat("a b/#c")]
    bucket.proxy.refuses = lambda method, path: not is_listing(method, path)
    assert (storage.size("a b/#c"), storage.size("a b/#")) == (7, None)


SESSION = b"""<CreateSessionResult><Credentials><AccessKeyId>SESSION</AccessKeyId><SecretAccessKey>a</SecretAccessKey>
<SessionToken>b</SessionToken><Expiration>2200-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>"""


def test_a_directory_bucket_is_read_with_a_session_and_never_listed(x2, tmp_path, monkeypatch):
    def answer(handler):
        query = parse_qs(urlsplit(handler.path).query, keep_blank_values=True)
        credential = handler.headers["Authorization"] or query["X-Amz-Credential"][0]
        if "session" in query:
            handler.reply(200, {"Content-Length": len(SESSION)})
            return handler.wfile.write(SESSION)
        is_allowed = "SESSION/" in credential and "/s3express/" in credential and "list-type" not in query
        return handler.serve_file() if is_allowed else handler.reply(403)

    shutil.copytree(x2, tmp_path / "fast--use1-az4--x-s3/data")
    with web_server(tmp_path) as server:
        server.answer = answer
        for name, value in (NO_METADATA_SERVER | {"AWS_ENDPOINT_URL": server.url}).items():
            monkeypatch.setenv(name, value)
        assert same(cropfeed.open("s3://fast--use1-az4--x-s3/data")[0], cropfeed.open(x2)[0])


@pytest.fixture
def set_proxy(monkeypatch):
    def set_variables(url, exceptions=""):
        for name, value in {"http_proxy": url, "no_proxy": exceptions}.items():
            monkeypatch.delenv(name.upper(), raising=False)
            monkeypatch.setenv(name, value)
        http.proxy_for.cache_clear()

    yield set_variables
    http.proxy_for.cache_clear()


def test_every_request_to_gcs_goes_through_the_proxy(gcs, x2, monkeypatch, set_proxy):
    address = gcs.upload(x2, "data")
    with web_server(x2) as unreachable:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", unreachable.url)
        set_proxy(gcs.proxy.url)
        assert same(cropfeed.open(address)[0], cropfeed.open(x2)[0])
    assert unreachable.requests == []


def test_a_redirect_is_followed_with_the_proxy_of_its_own_host(tmp_path, set_proxy):
    (tmp_path / "a").write_bytes(b"content")
    with web_server(tmp_path) as proxy, web_server(tmp_path) as files:
        proxy.answer = lambda handler: handler.reply(302, {"Location": f"{files.url}/a"})
        set_proxy(proxy.url, exceptions="127.0.0.1")
        assert storage_at(f"http://localhost:{files.server_port}").read("a") == b"content"
    assert (len(proxy.requests), len(files.requests)) == (1, 1)
