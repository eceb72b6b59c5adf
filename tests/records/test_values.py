"""Named values: the further columns of `--pairs`, and the fields of templates."""

import json
import shutil

import numpy as np
import pytest
from making import command, published_bytes, write_images
from packing import write_arrays

import cropfeed
from cropfeed.records.manifest import Manifest
from cropfeed.records.reader import SplitReader
from cropfeed.storage.schemes import storage_at

COLUMNS = {
    "ratio": [100, 0.1, -2.5],
    "class": [3, -(2**62), 0],
    "id": ["007", "12", "3"],
    "légende": ["a, b", "", "夜"],
    "iso": [200, 6400, 50],
}
TYPES = {"ratio": "float32", "class": "int64", "id": "text", "légende": "text", "iso": "int64"}


def reader(out, split="train"):
    return SplitReader(storage_at(out), Manifest.read(storage_at(out)), split)


def values_of(out, split="train"):
    stored = reader(out, split)
    return {name: stored.values(name, np.arange(len(stored))).tolist() for name in stored.value_types}


def as_stored(columns):
    return columns | {"ratio": np.float32(columns["ratio"]).tolist()}


def build_from(folder, columns):
    rows = [
        ["lq", "gt", *columns],
        *([f"lq/{n}.png", f"gt/{n}.png", *(v[n] for v in columns.values())] for n in (2, 0, 1)),
    ]
    (folder / "in/pairs.csv").write_text("\r\n".join(";".join(map(str, row)) for row in rows), "utf-16")
    return cropfeed.build("paired", folder / "in", folder / "out", pairs="pairs.csv", shard_size=1e-4)


@pytest.fixture(scope="module")
def tabled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tabled")
    write_images(folder / "in", [f"{role}/{number}.png" for role in ("lq", "gt") for number in range(3)])
    build_from(folder, COLUMNS)
    return folder


def test_each_example_has_the_values_of_its_row(tabled):
    stored = reader(tabled / "out")
    assert (len(stored.entry.shards), stored.value_types, stored.manifest.format_version) == (3, TYPES, 2)
    assert values_of(tabled / "out") == as_stored(COLUMNS)
    assert stored.values("légende", np.array([2, 2, 0])).tolist() == ["夜", "夜", "a, b"]
    assert [stored.values(name, np.array([0])).dtype for name in ("ratio", "iso", "id")] == ["f4", "i8", object]
    assert stored.index.keys() == ["lq/0.png", "lq/1.png", "lq/2.png"]


def test_stock_tensorflow_reads_them(tabled):
    import tensorflow as tf

    schema = {
        f"values/{name}": tf.io.FixedLenFeature([], kind.replace("text", "string")) for name, kind in TYPES.items()
    }
    paths = [str(tabled / "out" / shard.name) for shard in reader(tabled / "out").entry.shards]
    found = tf.io.parse_example(list(tf.data.TFRecordDataset(paths)), schema)
    for name, expected in as_stored(COLUMNS).items():
        values = found[f"values/{name}"].numpy().tolist()
        assert [one.decode() if isinstance(one, bytes) else one for one in values] == expected


def test_copy_convert_verify_and_inspect_know_them(tabled, tmp_path, capsys):
    cropfeed.copy(tabled / "out", tmp_path / "copy")
    cropfeed.convert(tmp_path / "copy", encoding="tiles")
    assert (values_of(tmp_path / "copy"), cropfeed.verify(tmp_path / "copy")) == (as_stored(COLUMNS), [])
    cropfeed.convert(tmp_path / "copy", encoding="raw")
    assert published_bytes(tmp_path / "copy") == published_bytes(tabled / "out")
    command("inspect", tmp_path / "copy", "--json")
    assert json.loads(capsys.readouterr().out)["splits"]["train"]["values"] == TYPES
    command("inspect", tmp_path / "copy")
    assert "class (int64), id (text)" in capsys.readouterr().out
    (index,) = (tmp_path / "copy").glob("*.index")
    index.write_bytes(index.read_bytes().replace(b"007", b"008"))
    assert index.name in cropfeed.verify(tmp_path / "copy")[0]


def test_a_rerun_notices_a_changed_value_or_name(tabled):
    shutil.copytree(tabled / "out", tabled / "kept")
    changed = COLUMNS | {"ratio": [100, 0.2, -2.5]}
    assert (build_from(tabled, changed).shards_written, values_of(tabled / "out")) == (1, as_stored(changed))
    renamed = {name.replace("iso", "iso2"): values for name, values in changed.items()}
    assert (build_from(tabled, renamed).shards_written, values_of(tabled / "out")) == (3, as_stored(renamed))
    build_from(tabled, COLUMNS)
    assert published_bytes(tabled / "out") == published_bytes(tabled / "kept")


def test_rows_that_disagree_on_a_value_are_bad(tabled, tmp_path):
    (tmp_path / "pairs").write_text("input,target,x\nlq/0.png,gt/0.png,1\nlq/0.png,gt/0.png,2")
    (bad,) = cropfeed.build("paired", tabled / "in", tmp_path / "out", pairs=tmp_path / "pairs", dry_run=True).bad
    assert "with other values in each" in bad.reason


def test_the_fields_of_templates_are_values_and_only_those_that_keys_lack_are_stored(tmp_path):
    names = ["short/cat/a/007_01_0.1s.png", "short/cat/a/007_02_0.04s.png", "long/cat/a/007_10s.png"]
    write_images(tmp_path / "in", [f"{split}/{name}" for split in ("train", "val") for name in names])
    given = "short/{class:path}/{id}_{shot:d}_{short:f}s.*"
    cropfeed.build(
        "paired", tmp_path / "in", tmp_path / "out", input=given, target="long/{class:path}/{id}_{long:f}s.*"
    )
    short = np.float32([0.1, 0.04]).tolist()
    expected = {"class": ["cat/a"] * 2, "id": ["007"] * 2, "shot": [1, 2], "short": short, "long": [10, 10]}
    assert values_of(tmp_path / "out") == values_of(tmp_path / "out", "val") == expected
    assert reader(tmp_path / "out").entry.values == {"long": "float32"}


def test_fields_that_keys_have_leave_the_shards_as_they_were(photos, x2, tmp_path):
    cropfeed.build("sr", photos, tmp_path, scale=2, target="{number:d}.png")
    assert (values_of(tmp_path), values_of(x2)) == ({"number": list(range(7))}, {})
    assert (published_bytes(tmp_path), reader(tmp_path).manifest.format_version) == (published_bytes(x2), 1)


def test_examples_that_share_a_file_share_its_fields(tmp_path):
    write_arrays(tmp_path / "in/iso200.h5", dict.fromkeys(("noisy", "clean"), np.zeros((2, 8, 8, 3), np.uint8)))
    arrays = {"input": "iso{iso:d}.h5:noisy", "target": "iso{iso:d}.h5:clean", "axes": "NHWC"}
    cropfeed.build("paired", tmp_path / "in", tmp_path / "out", **arrays)
    assert values_of(tmp_path / "out") == {"iso": [200, 200]}
