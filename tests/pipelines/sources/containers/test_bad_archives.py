"""Archives that are damaged or hostile, and files that cropfeed cannot read."""

import gzip
import io
import json
import stat
import struct
import tarfile
import warnings
import zipfile
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import noise, run_python
from packing import contents_of, pack

import cropfeed
from cropfeed.pipelines.sources.listing import Tree
from cropfeed.storage.schemes import storage_at
from cropfeed.transforms.codecs.files import encode_png

PNG = encode_png(noise("a", (8, 8)))
MEMBERS = {f"{number}.png": encode_png(noise(str(number), (16, 16))) for number in range(4)}
MEGABYTE = bytes(1 << 20)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def tar_entry(name, **fields):
    entry = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(entry, field, value)
    return entry


def write_zip_bomb(path, declared_size):
    """Its one member inflates to 3 GB. It is stored first, and the two headers are then made to say deflated."""
    deflate = zlib.compressobj(wbits=-15)
    start, block = (deflate.compress(part) + deflate.flush(zlib.Z_FULL_FLUSH) for part in (PNG, MEGABYTE))
    data = bytearray(pack(path, {"a.png": start + block * 3000 + deflate.flush()}, zipfile.ZIP_STORED).read_bytes())
    for method_at in (8, data.rindex(b"PK\1\2") + 10):
        struct.pack_into("<H", data, method_at, zipfile.ZIP_DEFLATED)
        struct.pack_into("<I", data, method_at + 14, declared_size)
    path.write_bytes(data)


def write_hostile_files(folder):
    """Gives what the message must say for each."""
    for name in ("cut.zip", "cut.tar", "cut.tar.gz"):
        cut(pack(folder / name, MEMBERS), 2000)
    cut(pack(folder / "between.tar", {"a.png": PNG, "b.png": PNG}), 1024)
    cut(pack(folder / "cut.lmdb", {f"{number}.png": PNG * 100 for number in range(9)}) / "data.mdb", 30_000)
    write_zip_bomb(folder / "bomb.zip", 3000 << 20)
    write_zip_bomb(folder / "liar.zip", 100_000)
    for name, kind in (("bomb.tar.gz", tarfile.REGTYPE), ("header.tar.gz", tarfile.XHDTYPE)):
        header = tar_entry("a.png", size=3000 << 20, type=kind).tobuf()
        (folder / name).write_bytes(gzip.compress(header) + gzip.compress(MEGABYTE) * 3001)
    secret = bytearray(pack(folder / "secret.zip", {"a.png": PNG}).read_bytes())
    secret[6] = secret[secret.rindex(b"PK\1\2") + 8] = 1
    (folder / "secret.zip").write_bytes(secret)
    pack(folder / "bzip2.zip", {"a.png": PNG}, zipfile.ZIP_BZIP2)
    (folder / "outside.png").write_bytes(PNG)
    link = zipfile.ZipInfo("a.png")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    pack(folder / "link.zip", [(link, b"outside.png")])
    pack(folder / "link.tar", [(tar_entry("a.png", type=tarfile.SYMTYPE, linkname="outside.png"), b"")])
    pack(folder / "hard.tar.gz", [(tar_entry("a.png", type=tarfile.LNKTYPE, linkname="outside.png"), b"")])
    for suffix in (".zip", ".tar.gz"):
        pack(folder / f"up{suffix}", {"a/../../../escaped.png": PNG})
        with warnings.catch_warnings(action="ignore"):
            pack(folder / f"twice{suffix}", [("a.png", PNG), ("./a.png", PNG)])
        pack(folder / f"rivals/gt{suffix}", {"a.png": PNG, "README": b""})
    return {
        **dict.fromkeys(("cut.zip", "cut.tar", "cut.tar.gz", "between.tar", "cut.lmdb"), "is truncated"),
        "bomb.zip": "a.png: unpacks to 3.15 GB, over the limit of 256 MB",
        "liar.zip": "does not unpack to the size that liar.zip declares",
        "bomb.tar.gz": "unpacks to over",
        "header.tar.gz": "a header claims",
        "secret.zip": "holds encrypted members, such as a.png",
        "bzip2.zip": "by the method bzip2",
        **dict.fromkeys(("link.zip", "link.tar", "hard.tar.gz"), "a.png: is a link"),
        **dict.fromkeys(("up.zip", "up.tar.gz"), "escaped.png, whose .. could lead out"),
        **dict.fromkeys(("twice.zip", "twice.tar.gz"), "has two members named a.png"),
        "rivals": "gt.zip unpacks to a.png, and so does gt.tar.gz",
    }


UNDER_A_CAP = """
import json, os, resource, sys
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
import cropfeed

messages = {}
for name in sys.argv[2:]:
    try:
        cropfeed.build("sr", f"{sys.argv[1]}/in/{name}", f"{sys.argv[1]}/out/{name}", scale=2)
    except cropfeed.Error as error:
        messages[name] = str(error)
print(json.dumps(messages))
"""


def test_each_fault_is_named_in_2_gb_and_nothing_is_written_outside_out(tmp_path):
    wanted = write_hostile_files(tmp_path / "in")
    before = contents_of(tmp_path)
    result = run_python("-c", UNDER_A_CAP, tmp_path, *wanted, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    messages = json.loads(result.stdout)
    assert {name: messages.get(name) for name in wanted if wanted[name] not in messages.get(name, "")} == {}
    after = contents_of(tmp_path)
    assert {path: content for path, content in after.items() if not path.startswith("out/")} == before
    assert sum(map(len, after.values())) - sum(map(len, before.values())) < 100_000


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
@settings(max_examples=60)
@given(place=st.floats(0, 1, exclude_max=True), is_cut=st.booleans())
def test_damage_never_passes_for_other_bytes_or_for_the_end(tmp_path_factory, name, place, is_cut):
    archive = pack(tmp_path_factory.mktemp("damage") / name, MEMBERS)
    data = bytearray(archive.read_bytes())
    at = int(place * len(data))
    if is_cut:
        del data[at:]
    elif name == "a.tar":
        # Only the headers of a plain tar have a checksum.
        data[at // 1536 * 1536 + at % 148] ^= 0x10
    else:
        data[at] ^= 0x10
    archive.write_bytes(data)
    out = storage_at(archive.parent / "out")
    tree = Tree.at(str(archive), out, out)
    try:
        found = {file.path: tree.storage.read_file(file) for file in tree.all_files()}
    except cropfeed.Error:
        return
    assert found == MEMBERS


def test_a_link_is_one_bad_example_and_an_unwanted_one_is_none(tmp_path):
    links = [(tar_entry(name, type=tarfile.SYMTYPE, linkname="a.png"), b"") for name in ("b.png", "LICENSE")]
    archive = pack(tmp_path / "a.tar", [("a.png", PNG), *links])
    report = cropfeed.build("sr", archive, tmp_path / "out", scale=2, skip_bad=True)
    assert (report.examples, [bad.key for bad in report.bad]) == (1, ["b.png"])
    assert report.passed_over == {"links in archives": 1}


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("recipe", "name", "content", "message"),
    [
        ("sr", "a.yuv", bytes(99), "has no images, only .*such as a.yuv"),
        ("sr", "a.pkl", bytes(99), "has no images, only files such as a.pkl"),
        ("sr", "a.7z", bytes(99), "cannot open a.7z"),
        ("sr", "a.zip.001", bytes(99), "cannot open a.zip.001"),
        ("sr", "a.zip", b"<html>Quota exceeded</html>", "is truncated, damaged or no zip file"),
        ("sr", "a.zip", zipped({"a.txt": b""}), "only files such as a.txt"),
        ("sr", "a.zip", zipped({"a.mp4": b""}), "only video files such as a.mp4. The recipe video"),
        ("sr", "a.zip", zipped({"a.tar": b""}), "An archive inside another"),
        ("sr", "a.zip", zipped({"a.tfrecord": b""}), "TFRecords inside an archive"),
        ("sr", "a.zip", zipped({"a.parquet": b"", "b.h5": b""}), "such as a.parquet, and also files of arrays"),
        ("video", "a.parquet", bytes(99), "only Parquet files"),
        ("sr", "a.parquet", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("sr", "a.parquet", bytes(99), "a.parquet is damaged"),
        ("sr", "a.h5", bytes(99), "a.h5 is damaged"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_what_cannot_be_read_gets_a_true_message(tmp_path, recipe, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.build(recipe, tmp_path / name, tmp_path / "out", scale=2)
