"""Zip files, tar files and LMDB databases give what their members give as loose files."""

import os
import sys
import zipfile

import pytest
from making import published_bytes, write_images
from packing import contents_of, pack
from videos import pan, write_video

import cropfeed
from cropfeed.pipelines.build import write
from cropfeed.pipelines.sources.listing import Tree
from cropfeed.storage.archives import lmdbs, tars
from cropfeed.storage.local import LocalStorage
from cropfeed.storage.schemes import storage_at
from cropfeed.transforms.threads import map_in_order

PAIRED = {"input": "lq/{id}.png", "target": "gt/{id}.png", "scale": 2, "shard_size": 0.002}
SIZES = {"lq": (6, 8), "gt": (12, 16)}
NAMES = {f"{split}/{role}/é{n}.png": SIZES[role] for split in ("train", "val") for role in SIZES for n in range(5)}


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    """The files of some pairs, and the shards that they give."""
    folder = tmp_path_factory.mktemp("loose")
    write_images(folder / "in", NAMES)
    assert cropfeed.build("paired", folder / "in", folder / "out", **PAIRED).shards_written > 2
    return contents_of(folder / "in"), published_bytes(folder / "out")


def files_in(source):
    """What a build would read, without running one."""
    out = storage_at(source.parent / "out")
    tree = Tree.at(str(source), out, out)
    return {file.path: tree.storage.read_file(file) for file in tree.all_files()}


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_an_archive_gives_the_shards_of_its_files(loose, tmp_path, name):
    files, shards = loose
    archive = pack(tmp_path / "in" / name, files | {"README.txt": b"hello", "__MACOSX/train/._1.png": b"x"})
    report = cropfeed.build("paired", archive, tmp_path / "out", **PAIRED)
    assert published_bytes(tmp_path / "out") == shards
    assert report.passed_over == {"hidden": 1, "not images": 1}
    assert os.listdir(tmp_path / "in") == [name] and not os.listdir(tmp_path / "out/.cropfeed/work")


@pytest.mark.parametrize("name", ["a.zip", "stored.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_members_are_read_whole_and_in_parts(loose, tmp_path, monkeypatch, name):
    monkeypatch.setattr(tars, "_BYTES_PER_COPY", 2000)
    files = loose[0] | {
        "empty.png": b"",
        "long/" * 40 + "name.png": os.urandom(1_100_000 if name == "a.tar.gz" else 5000),
    }
    archive = pack(tmp_path / "in" / name, files, zipfile.ZIP_STORED if "stored" in name else zipfile.ZIP_DEFLATED)
    assert files_in(archive) == files
    out = storage_at(tmp_path / "out")
    tree = Tree.at(str(archive), out, out)
    for file in tree.all_files():
        with tree.storage.open(file) as opened:
            assert opened.seek(0, os.SEEK_END) == len(files[file.path])
            opened.seek(5)
            assert opened.read(4) + opened.read() == files[file.path][5:]


def test_names_are_those_that_unpacking_gives(tmp_path):
    archive = pack(tmp_path / "in/sub/a.zip", {"windows\\a.png": b"1", "./b.png": b"2", "/c.png": b"3", "XX.png": b"4"})
    # macOS writes UTF-8 without the flag that says so.
    archive.write_bytes(archive.read_bytes().replace(b"XX.png", "é.png".encode()))
    assert files_in(tmp_path / "in") == {
        "sub/windows/a.png": b"1",
        "sub/b.png": b"2",
        "sub/c.png": b"3",
        "sub/é.png": b"4",
    }


def test_archives_are_opened_if_they_are_named_or_there_are_no_loose_images(tmp_path):
    source = tmp_path / "in"
    pack(source / "a.zip", {"a.png": b"a"})
    pack(source / "b.tar", {"b.png": b"b"})
    assert files_in(source).keys() == {"a.png", "b.png"}
    write_images(source, ["c.png"])
    assert files_in(source).keys() == {"a.zip", "b.tar", "c.png"}
    assert files_in(source / "*.zip").keys() == {"a.png"}
    report = cropfeed.build("sr", source, tmp_path / "dry", scale=2, dry_run=True)
    assert (report.examples, report.passed_over["unopened archives"]) == (1, 2)


def test_the_names_of_shards_give_their_splits(loose, tmp_path):
    files, shards = loose
    for split in ("train", "val"):
        own = {path.partition("/")[2]: content for path, content in files.items() if path.startswith(split)}
        for role in SIZES:
            pack(tmp_path / f"in/{split}-{role}.tar", {path: own[path] for path in own if path.startswith(role)})
    cropfeed.build("paired", tmp_path / "in", tmp_path / "out", **PAIRED)
    assert published_bytes(tmp_path / "out") == shards


def test_a_table_and_a_list_inside_the_archive_name_its_members(loose, tmp_path):
    rows = "".join(f"train/lq/é{n}.png,train/gt/é{n}.png\n" for n in range(3))
    lists = {"pairs.csv": f"input,target\n{rows}".encode(), "bad.txt": "train/gt/é1.png".encode()}
    archive = pack(tmp_path / "a.tar.gz", loose[0] | lists)
    options = {"pairs": "pairs.csv", "exclude": "bad.txt", "scale": 2, "dry_run": True}
    report = cropfeed.build("paired", archive, tmp_path / "out", **options)
    assert report.first_examples == [[f"train/lq/é{n}.png", f"train/gt/é{n}.png"] for n in (0, 2)]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("content", ["frames", "videos"])
def test_clips_in_an_archive(tmp_path, content):
    if content == "frames":
        write_images(tmp_path / "in", [f"{clip}/{t:08d}.png" for clip in ("000", "001") for t in range(3)])
    else:
        (tmp_path / "in").mkdir()
        write_video(tmp_path / "in/a.mp4", pan("camera", 4))
    archive = pack(tmp_path / ("a.zip" if content == "frames" else "a.tar"), contents_of(tmp_path / "in"))
    for source, out in ((tmp_path / "in", "loose"), (archive, "packed")):
        cropfeed.build("video", source, tmp_path / out)
    assert published_bytes(tmp_path / "packed") == published_bytes(tmp_path / "loose")


def test_an_lmdb_is_a_folder_of_its_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(lmdbs, "_BYTES_PER_OPENING", 500)
    names = [f"{clip}/{n}.png" for clip in ("000", "001") for n in range(3)]
    for role, size in SIZES.items():
        write_images(tmp_path / f"loose/{role}.lmdb", dict.fromkeys(names, size))
        pack(tmp_path / f"in/{role}.lmdb", contents_of(tmp_path / f"loose/{role}.lmdb"))
        (tmp_path / f"in/{role}.lmdb/lock.mdb").unlink()
    assert files_in(tmp_path / "in/gt.lmdb") == contents_of(tmp_path / "loose/gt.lmdb")
    # BasicSR leaves the images that it packed beside the databases.
    write_images(tmp_path / "in", ["gt/1.png"])
    for source in ("loose", "in"):
        cropfeed.build(
            "paired", tmp_path / source, tmp_path / f"{source}-out", input="lq.lmdb", target="gt.lmdb", scale=2
        )
    assert published_bytes(tmp_path / "in-out") == published_bytes(tmp_path / "loose-out")
    assert os.listdir(tmp_path / "in/gt.lmdb") == ["data.mdb"]
    for role in SIZES:
        pack(tmp_path / f"in/{role}.lmdb", {"new.png": (tmp_path / f"loose/{role}.lmdb/000/0.png").read_bytes()})
    update = cropfeed.build("paired", tmp_path / "in", tmp_path / "in-out", input="lq.lmdb", target="gt.lmdb", scale=2)
    assert (update.added, update.removed) == (1, 0)


def test_many_threads_read_two_databases(tmp_path):
    values = {f"{role}.lmdb/{n}.png": os.urandom(100 * n + 1) for role in SIZES for n in range(100)}
    for role in SIZES:
        pack(tmp_path / f"in/{role}.lmdb", {f"{n}.png": values[f"{role}.lmdb/{n}.png"] for n in range(100)})
    tree = Tree.at(str(tmp_path / "in"), storage_at(tmp_path / "out"))
    files = sorted((file for file in tree.all_files() if file.path in values), key=lambda file: file.size) * 10
    assert len(files) == 2000
    assert list(map_in_order(tree.storage.read_file, files, 32)) == [values[file.path] for file in files]


def test_lmdb_is_an_extra(tmp_path, monkeypatch):
    pack(tmp_path / "gt.lmdb", {"a.png": b"a"})
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(cropfeed.Error, match=r"pip install 'cropfeed\[lmdb\]'"):
        cropfeed.build("sr", tmp_path / "gt.lmdb", tmp_path / "out", scale=2)


def test_archives_in_a_bucket(loose, tmp_path, gcs):
    files, shards = loose
    for number, name in enumerate(("a.zip", "b.tar", "c.tar.gz")):
        pack(tmp_path / "in" / name, list(files.items())[number::3])
    cropfeed.build("paired", gcs.upload(tmp_path / "in", "in"), tmp_path / "out", **PAIRED)
    assert published_bytes(tmp_path / "out") == shards
    database = gcs.upload(pack(tmp_path / "gt.lmdb", files), "gt.lmdb")
    with pytest.raises(cropfeed.Error, match="can be read only from a disk"):
        cropfeed.build("sr", database, tmp_path / "other", scale=2)


def test_a_compressed_tar_is_read_once_for_a_build_and_its_resumption(loose, tmp_path, monkeypatch):
    files, shards = loose
    archive, out = pack(tmp_path / "a.tar.gz", files), tmp_path / "out"
    openings, usual_open, usual_write = [], LocalStorage.open, write.write_shards

    def counting_open(self, file, whole=False):
        openings.append(file.path)
        return usual_open(self, file, whole)

    def write_two(plans, *others):
        yield from usual_write(plans[:2], *others)
        raise cropfeed.Error("Stopped.")

    monkeypatch.setattr(LocalStorage, "open", counting_open)
    options = PAIRED | {"input": "lq", "target": "gt"}
    with monkeypatch.context() as patch, pytest.raises(cropfeed.Error, match="Stopped"):
        patch.setattr(write, "write_shards", write_two)
        cropfeed.build("paired", archive, out, **options)
    assert cropfeed.build("paired", archive, out, **options).shards_reused == 2
    assert cropfeed.build("paired", archive, out, **options).shards_written == 0
    assert published_bytes(out) == shards and openings.count("a.tar.gz") == 1


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_an_update_rewrites_only_the_shards_of_new_and_changed_archives(loose, tmp_path, suffix):
    files, shards = loose
    source, out = tmp_path / "in", tmp_path / "out"
    val = {path: content for path, content in files.items() if path.startswith("val")}
    pack(source / f"a{suffix}", {path: content for path, content in files.items() if path not in val})
    # The names and sizes stay, so only the archive's own stamp shows the change.
    pack(source / f"b{suffix}", val | {"val/gt/é0.png": val["val/gt/é1.png"], "val/gt/é1.png": val["val/gt/é0.png"]})
    cropfeed.build("paired", source, out, **PAIRED)
    assert published_bytes(out) != shards
    pack(source / f"b{suffix}", val)
    report = cropfeed.build("paired", source, out, **PAIRED)
    assert published_bytes(out) == shards
    assert report.shards_reused == sum(name.startswith("train") and name.endswith("tfrecord") for name in shards)
