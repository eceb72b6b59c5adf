"""An open dataset goes on with the files that a build has moved aside. These tests do the moving themselves."""

import json
import pickle
import shutil

import numpy as np
import pytest
from making import write_images
from oracle import same
from web_server import web_server

import cropfeed
from cropfeed.storage.schemes import storage_at

REPLACED = ".cropfeed/replaced"


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Two datasets that share no file. The old one has statistics."""
    folder = tmp_path_factory.mktemp("versions")
    for version in ("old", "new"):
        write_images(folder / f"{version}-in", [f"train/{version}.png", f"val/{version}.png"])
        cropfeed.build("sr", folder / f"{version}-in", folder / version, scale=2)
        shutil.rmtree(folder / version / ".cropfeed")
    (index,) = folder.glob("old/train-*.index")
    figures = {"split": "train", "index": index.name, "target": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    storage_at(folder / "old").write("stats/stats.json", json.dumps(figures).encode())
    return folder


def update(out, versions):
    """Returns the moves that it made."""
    storage, names = storage_at(out), [path.name for path in versions.glob("old/*-*")]
    moves = {name: f"{REPLACED}/{name}" for name in names}
    moves["stats/stats.json"] = f"{REPLACED}/{next(versions.glob('old/train-*.index')).name}.stats.json"
    for path in (versions / "new").iterdir():
        storage.write(path.name, path.read_bytes())
    storage.write(f"{REPLACED}/makes-the-folder", b"")
    for old, new in moves.items():
        storage.move(old, new)
    return moves


@pytest.fixture(params=["local", "web", "web that refuses missing files", "s3", "gcs"])
def place(request, versions, tmp_path):
    """The address to read the old dataset from, and the one to write to."""
    out = shutil.copytree(versions / "old", tmp_path / "out")
    if request.param == "local":
        yield out, out
    elif request.param.startswith("web"):
        with web_server(tmp_path) as server:
            server.status_if_missing = 404 if request.param == "web" else 403
            yield f"{server.url}/out", out
    else:
        yield (request.getfixturevalue(request.param).upload(out, "out"),) * 2


def test_an_open_dataset_goes_on_until_its_replaced_files_are_gone(versions, place):
    address, out = place
    data, wanted = cropfeed.open(address), cropfeed.open(versions / "old")
    moves = update(out, versions)
    for reader in (data, pickle.loads(pickle.dumps(data))):
        assert same(reader[0], wanted[0])
        assert same(list(reader.eval_batches()), list(wanted.eval_batches()))
    np.testing.assert_allclose(data.eval_batches(normalize=True)[0][1], wanted.eval_batches()[0][1] * 4 - 2, atol=1e-5)
    storage = storage_at(out)
    for old, new in moves.items():
        storage.move(new, old)
    assert same(data[0], wanted[0])
    storage.remove(list(moves))
    for options in ({}, {"normalize": True}):
        with pytest.raises(cropfeed.Error, match="rebuilt since it was opened"):
            data.eval_batches(**options)[0]


def test_a_file_that_moves_back_while_it_is_looked_for_is_found(versions, tmp_path):
    out = shutil.copytree(versions / "old", tmp_path / "out")

    def move_back_and_answer(handler):
        if REPLACED in handler.path:
            (tmp_path / handler.path.lstrip("/")).rename(out / handler.path.rpartition("/")[2])
        handler.serve_file()

    with web_server(tmp_path) as server:
        data = cropfeed.open(f"{server.url}/out")
        update(out, versions)
        server.answer = move_back_and_answer
        assert same(data[0], cropfeed.open(versions / "old")[0])


@pytest.mark.parametrize("pattern", ["train-*.index", "train-*.tfrecord"])
def test_verify_does_not_take_a_replaced_file_for_a_present_one(versions, tmp_path, pattern):
    out = shutil.copytree(versions / "old", tmp_path / "out")
    (path,) = out.glob(pattern)
    (out / REPLACED).mkdir(parents=True)
    path.rename(out / REPLACED / path.name)
    (finding,) = cropfeed.verify(out)
    assert f"{path.name} is missing" in finding


def test_verify_does_not_take_an_update_for_damage(versions, tmp_path):
    out, updates = shutil.copytree(versions / "old", tmp_path / "out"), []
    with pytest.raises(cropfeed.Error, match="rebuilt while it was being verified"):
        cropfeed.verify(out, lambda *_: updates or updates.append(update(out, versions)))
