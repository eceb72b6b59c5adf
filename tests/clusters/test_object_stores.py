"""Builds between buckets with more objects than one page lists, and with failing requests."""

import os
import socket
import subprocess
import time

import pytest
from making import published_bytes, write_images
from object_stores import NO_METADATA_SERVER, Proxy, free_port, new_bucket, serving

import cropfeed


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def seaweedfs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweedfs")
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    arguments = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-dir={folder}",
        "-s3",
        "-s3.port.iceberg=0",
        "-volume.max=100",
    ]
    arguments += ["-master.volumeSizeLimitMB=100", "-master.telemetry=false", "-volume.minFreeSpace=0"]
    with open(folder / "log", "w") as log:
        command = ["weed", "server", *arguments, *(f"-{name}={port}" for name, port in ports.items())]
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=os.environ | NO_METADATA_SERVER)
    try:
        deadline = time.monotonic() + 60
        while not answers(ports["s3.port"]):
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.3)
        with serving(Proxy(ports["s3.port"])) as proxy:
            yield proxy
    finally:
        server.kill()
        server.wait()


@pytest.fixture(params=["seaweedfs", "gcs_server"])
def store(request, monkeypatch):
    return new_bucket(
        "s3" if request.param == "seaweedfs" else "gs", request.getfixturevalue(request.param), monkeypatch
    )


def build_here_and_there(store, tmp_path, faults, **options):
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2, **options)
    source = store.upload(tmp_path / "in", "in")
    store.proxy.faults = faults
    report = cropfeed.build("sr", source, f"{store.address}/out", scale=2, **options)
    store.proxy.faults = 0
    assert store.published_bytes("out") == published_bytes(tmp_path / "out")
    return report


def test_over_a_thousand_objects(store, tmp_path):
    write_images(tmp_path / "in", [f"flat/{number}.png" for number in range(1100)])
    assert build_here_and_there(store, tmp_path, faults=0, shard_size=0.1).examples == 1100
    assert any("continuation-token" in path or "pageToken" in path for _, path, _ in store.proxy.requests)


def test_injected_errors(store, tmp_path):
    write_images(tmp_path / "in", {f"{number}.png": (200, 200) for number in range(20)})
    assert build_here_and_there(store, tmp_path, faults=0.08, shard_size=2).examples == 20
    assert store.proxy.injected >= 5


def test_a_shard_that_is_uploaded_in_parts(store, tmp_path):
    write_images(tmp_path / "in", {"large.png": (5200, 5200)})
    assert build_here_and_there(store, tmp_path, faults=0).stored_bytes > 100_000_000


def test_a_dataset_is_published_converted_and_fetched_despite_errors(store, tmp_path):
    write_images(tmp_path / "in", {f"{number}.png": (100, 100) for number in range(6)})
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2, encoding="raw", shard_size=0.1)
    address, store.proxy.faults = f"{store.address}/deep/out", 0.03
    cropfeed.copy(tmp_path / "out", address)
    for place in (tmp_path / "out", address):
        cropfeed.convert(place, encoding="tiles")
    cropfeed.copy(address, tmp_path / "copy")
    assert published_bytes(tmp_path / "copy") == published_bytes(tmp_path / "out")
    assert store.proxy.injected >= 3
