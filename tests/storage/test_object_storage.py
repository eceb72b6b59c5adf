import ssl
import subprocess

import numpy as np
import pytest
from making import published_bytes, write_images
from object_stores import Proxy, serving
from oracle import same
from videos import pan, write_video

import cropfeed
from cropfeed.storage.base import File, Folder
from cropfeed.storage.schemes import storage_at

OPTIONS = {"scale": 2, "shard_size": 0.02}


def test_a_build_between_buckets_equals_the_local_one_and_updates(bucket, tmp_path):
    write_images(tmp_path / "in", dict.fromkeys(["train/a b#?%.png", "train/[x]/é+.png", "val/c.png"], (70, 70)))
    np.savez(tmp_path / "in/train/d.npz", np.zeros((8, 8, 3), np.uint8))
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", **OPTIONS)
    source, out = bucket.upload(tmp_path / "in", "in"), f"{bucket.address}/in/out/"
    cropfeed.build("sr", source, out, **OPTIONS)
    assert bucket.published_bytes("in/out") == published_bytes(tmp_path / "out")
    assert cropfeed.build("sr", source, out, **OPTIONS).shards_written == 0
    storage_at(source).write("val/c.png", (tmp_path / "in/train/a b#?%.png").read_bytes())
    assert cropfeed.build("sr", source, out, **OPTIONS).shards_written == 1
    assert cropfeed.build("sr", f"{source}/*/*.png", tmp_path / "glob", **OPTIONS).splits == {"train": 1, "val": 1}


def test_a_build_works_in_a_bucket_that_forbids_presigned_urls(s3, tmp_path):
    s3.proxy.refuses = lambda method, path: "X-Amz-Signature" in path
    write_images(tmp_path / "in", {"a.png": (8, 8)})
    source, out = s3.upload(tmp_path / "in", "in"), f"{s3.address}/out"
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", **OPTIONS)
    cropfeed.build("sr", source, out, **OPTIONS)
    assert s3.published_bytes("out") == published_bytes(tmp_path / "out") != {}
    assert cropfeed.build("sr", source, out, **OPTIONS).shards_written == 0


@pytest.mark.parametrize("setting", ["variable", "profile"])
def test_builds_and_the_loader_trust_the_ca_bundle_of_a_private_s3(s3, tmp_path, monkeypatch, setting):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    new_certificate = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    new_certificate += " -addext keyUsage=digitalSignature,keyCertSign"
    subprocess.run([*new_certificate.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls, private = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Proxy(s3.proxy.upstream_port)
    tls.load_cert_chain(certificate, key)
    private.socket = tls.wrap_socket(private.socket, server_side=True, do_handshake_on_connect=False)
    (tmp_path / "config").write_text(f"[default]\nca_bundle = {certificate}" if setting == "profile" else "")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{private.server_port}")
    # Over TLS botocore would otherwise upload in chunks, which the proxy cannot read.
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
    if setting == "variable":
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
    monkeypatch.setattr("cropfeed.storage.http.RETRY_PAUSES", ())
    images = write_images(tmp_path / "in", {"a.png": (8, 8)})
    with serving(private):
        cropfeed.build("sr", s3.upload(tmp_path / "in", "in"), tmp_path / "out", scale=2)
        assert same(cropfeed.open(s3.upload(tmp_path / "out", "out"))[0]["target"], images["a.png"])
        # The bundle is trusted for S3 alone.
        with pytest.raises(cropfeed.Error, match="CertificateError"):
            cropfeed.open(f"https://127.0.0.1:{private.server_port}/data")


def test_a_video_in_a_bucket_gives_the_same_shards(gcs, tmp_path):
    (tmp_path / "in").mkdir()
    write_video(tmp_path / "in/a.mp4", pan("astronaut", 4))
    cropfeed.build("video", tmp_path / "in", tmp_path / "out", scale=2)
    cropfeed.build("video", gcs.upload(tmp_path / "in", "in"), tmp_path / "again", scale=2)
    assert published_bytes(tmp_path / "again") == published_bytes(tmp_path / "out") != {}


def test_a_rerun_from_a_disk_mends_a_shard_that_a_bucket_has_lost(bucket, photos):
    out = storage_at(f"{bucket.address}/out")
    cropfeed.build("sr", photos, out.root, **OPTIONS)
    out.remove([next(file.path for file in out.files() if file.path.endswith(".tfrecord"))])
    assert "is missing" in cropfeed.verify(out.root)[0]
    assert cropfeed.build("sr", photos, out.root, **OPTIONS).shards_written == 1
    assert cropfeed.verify(out.root) == []


def test_listing_is_paged_and_tells_files_from_folders(bucket, monkeypatch):
    monkeypatch.setattr("cropfeed.storage.buckets.PAGE_LENGTH", 2)
    storage, names = storage_at(f"{bucket.address}/top"), ["a", "a.b", "ab/1", "b/1", "b/c/2", "b/c/3", "b/d/4"]
    for name in names:
        storage.write(name, b"x")
    storage_at(bucket.address).write("topless", b"x")
    assert sorted(entry.path for entry in storage.entries()) == ["a", "a.b", "ab", "b"]
    assert sorted(file.path for file in storage.walk("b", lambda folder: folder != "b/d")) == names[3:6]
    assert [type(storage.stat(name)) for name in ("a", "b", "")] == [File, Folder, Folder]
    assert (storage.stat("z"), storage.size("b"), storage.size("a")) == (None, None, 1)


def test_a_failed_write_leaves_no_object(bucket):
    storage = storage_at(bucket.address)
    with pytest.raises(KeyError), storage.create("partial") as file:
        file.write(bytes(6_000_000))
        raise KeyError
    assert storage.files() == []


def test_a_refused_read_ends_the_build_and_marks_nothing_bad(bucket, photos):
    source = bucket.upload(photos, "in")
    bucket.proxy.refuses = lambda method, path: "3.png" in path
    with pytest.raises(cropfeed.Error, match=r"Cannot read .*/in/3.png"):
        cropfeed.build("sr", source, f"{bucket.address}/out", skip_bad=True, **OPTIONS)
    assert bucket.published_bytes("out") == {}


def test_missing_and_foreign_places_are_named(bucket, photos):
    with pytest.raises(cropfeed.Error, match="nothing' does not exist"):
        cropfeed.build("sr", f"{bucket.address}/nothing", f"{bucket.address}/out", scale=2)
    with pytest.raises(cropfeed.Error, match=r"did not write, such as 0\.png"):
        cropfeed.build("sr", photos, bucket.upload(photos, "mine"), scale=2)
    with pytest.raises(cropfeed.Error, match="cannot use ftp://"):
        cropfeed.build("sr", photos, "ftp://127.0.0.1/out", scale=2)
