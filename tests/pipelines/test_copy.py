import json
import shutil
from types import SimpleNamespace

import pytest
from built_datasets import add_statistics, manifest_of
from hypothesis import given, settings
from hypothesis import strategies as st
from making import ROOT, command, published_bytes, write_images
from oracle import same
from web_server import web_server

import cropfeed
from cropfeed.records.manifest import digest_of_json


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """A dataset of several shards with statistics, and the same after an update that changed one image."""
    folder = tmp_path_factory.mktemp("versions")
    write_images(folder / "in", [f"{split}/{number}.png" for split in ("train", "val") for number in range(3)])
    cropfeed.build("sr", folder / "in", folder / "old", scale=2, shard_size=0.0001)
    add_statistics(folder / "old")
    write_images(folder / "in", {"train/1.png": (10, 10)})
    cropfeed.build("sr", folder / "in", shutil.copytree(folder / "old", folder / "new"), scale=2, shard_size=0.0001)
    return folder


@pytest.fixture
def origin(versions, tmp_path):
    return shutil.copytree(versions / "old", tmp_path / "origin")


def visible_files(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(path): (folder / path).read_bytes() for path in paths if path.parts[0] != ".cropfeed"}


def test_a_dataset_is_published_and_fetched_byte_for_byte(bucket, origin, tmp_path, capsys):
    assert command("copy", origin, f"{bucket.address}/data") == 0
    assert "8 file(s) copied, 0 there already" in capsys.readouterr().out
    # A bucket may charge for what has been deleted.
    assert not [path for method, path, _ in bucket.proxy.requests if method == "DELETE" and "tfrecord" in path]
    assert cropfeed.copy(origin, f"{bucket.address}/data").files_copied == 0
    shown = []
    cropfeed.copy(f"{bucket.address}/data", tmp_path / "copy", progress=lambda *counts: shown.append(counts))
    assert visible_files(tmp_path / "copy") == visible_files(origin)
    assert shown == sorted(shown) and shown[-1] == (6, 6)


def test_a_copy_from_a_web_server_has_the_statistics_and_no_secret(origin, tmp_path):
    with web_server(tmp_path) as server:
        cropfeed.copy(f"http://me:SECRET@{server.host}/origin?key=SECRET", tmp_path / "copy")
    ours, theirs = (cropfeed.open(place).eval_batches(normalize=True) for place in (tmp_path / "copy", origin))
    assert same(list(ours), list(theirs))
    assert not [path for path in (tmp_path / "copy").rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]


def test_a_released_dataset_is_copied_unchanged(tmp_path):
    for number, released in enumerate(ROOT.glob("tests/released/*/*")):
        cropfeed.copy(released, tmp_path / str(number))
        assert visible_files(tmp_path / str(number)) == visible_files(released) != {}


@pytest.mark.parametrize("place", ["disk", "gcs"])
def test_a_failed_copy_is_no_dataset_yet_and_resumes(request, origin, tmp_path, monkeypatch, place):
    monkeypatch.setattr("cropfeed.pipelines.copy._FILES_AT_ONCE", 1)
    out = tmp_path / "copy" if place == "disk" else f"{request.getfixturevalue(place).address}/copy"
    last = origin / manifest_of(origin).splits["val"].shards[-1].name
    last.rename(tmp_path / "away")
    with pytest.raises(cropfeed.DamagedDataset, match=f"{last.name} is missing"):
        cropfeed.copy(origin, out)
    with pytest.raises(cropfeed.Error, match="has not finished"):
        cropfeed.open(out)
    (tmp_path / "away").rename(last)
    report = cropfeed.copy(origin, out)
    assert (report.files_copied, report.files_reused, report.copied_bytes) == (1, 7, last.stat().st_size)
    assert cropfeed.verify(out) == []


@settings(max_examples=15)
@given(data=st.data())
def test_no_changed_byte_is_copied_or_left_in_a_copy(versions, tmp_path_factory, data):
    folder, sound = tmp_path_factory.mktemp("damage"), published_bytes(versions / "old")
    damaged, name = shutil.copytree(versions / "old", folder / "damaged"), data.draw(st.sampled_from(sorted(sound)))
    content = bytearray(sound[name])
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    (damaged / name).write_bytes(content)
    with pytest.raises(cropfeed.DamagedDataset, match=name):
        cropfeed.copy(damaged, folder / "copy")
    assert not (folder / "copy" / name).exists() and not (folder / "copy/manifest.json").exists()
    assert cropfeed.copy(versions / "old", damaged).files_copied == 1
    assert published_bytes(damaged) == sound


def test_the_same_command_updates_a_copy_while_it_is_open(versions, origin, tmp_path):
    cropfeed.copy(origin, tmp_path / "copy")
    opened = cropfeed.open(tmp_path / "copy")
    shutil.rmtree(origin)
    shutil.copytree(versions / "new", origin)
    report = cropfeed.copy(origin, tmp_path / "copy")
    assert report.files_copied == 2 and report.replaced_bytes > 0
    assert visible_files(tmp_path / "copy") == visible_files(origin)
    assert same(list(opened), list(cropfeed.open(versions / "old")))


def test_another_dataset_is_replaced_only_with_overwrite(x2, origin):
    before = visible_files(origin)
    for _ in range(2):
        with pytest.raises(cropfeed.Error, match="overwrite=True"):
            cropfeed.copy(x2, origin)
    assert visible_files(origin) == before
    assert command("copy", x2, origin, "--overwrite") == 0
    assert visible_files(origin) == visible_files(x2)


def test_an_update_of_the_origin_is_not_taken_for_damage(versions, origin, tmp_path, monkeypatch):
    def update_and_answer(handler):
        if handler.path.endswith(".index"):
            server.folder = versions / "new"
        handler.serve_file()

    with web_server(origin) as server, pytest.raises(cropfeed.Error, match="rebuilt while it was being copied"):
        server.answer = update_and_answer
        cropfeed.copy(server.url, tmp_path / "copy")


def test_a_manifest_cannot_name_a_file_outside_the_copy(origin, tmp_path):
    content = json.loads((origin / "manifest.json").read_text())
    del content["checksum"]
    shard = content["splits"]["val"]["shards"][0]
    (origin / shard["name"]).rename(tmp_path / "outside")
    shard["name"] = "../outside"
    (origin / "manifest.json").write_text(json.dumps(content | {"checksum": digest_of_json(content)}))
    with pytest.raises(cropfeed.DamagedDataset, match=r"names the file '\.\./outside'"):
        cropfeed.copy(origin, tmp_path / "deep/copy")
    assert not (tmp_path / "deep").exists()


def test_wrong_requests_are_explained(origin, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    for source, out, message in [
        (origin, origin, "are both"),
        (origin, "", "TO cannot be ''"),
        (origin, photos, "did not write"),
        (photos, tmp_path / "copy", "not a dataset"),
        (origin, "http://127.0.0.1:9/data", "can only be loaded"),
        (origin, tmp_path / "copy", "100 bytes is free"),
    ]:
        with pytest.raises(cropfeed.Error, match=message):
            cropfeed.copy(source, out, overwrite=True)
