"""A large local build reads its headers and writes its shards in worker processes."""

import subprocess
import sys
import zipfile

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from making import published_bytes, write_images

import cropfeed
from cropfeed.pipelines.build import shards
from cropfeed.pipelines.example import Example
from cropfeed.transforms.threads import Threads


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    write_images(folder, {f"{number:03}.png": (16, 16 + number % 3 * 2) for number in range(100)})
    for number in range(8):
        (folder / f"no_header_{number}.png").write_bytes(b"text")
    damaged = bytearray((folder / "000.png").read_bytes())
    damaged[100] ^= 1
    (folder / "no_pixels.png").write_bytes(damaged)
    return folder


def test_processes_give_the_same_bytes_and_bad_examples_as_threads(source, tmp_path, monkeypatch):
    with zipfile.ZipFile(archive := tmp_path / "all.zip", "w") as packed:
        for path in source.iterdir():
            packed.write(path, path.name)
    options = {"scale": 2, "shard_size": 0.02, "skip_bad": True, "beam_args": ["--direct_num_workers=8"]}
    by_threads = cropfeed.build("sr", archive, tmp_path / "threads", **options)
    monkeypatch.setattr(shards, "_SOURCE_BYTES_PER_PROCESS", 1)
    monkeypatch.delattr(shards, "make_record")
    by_processes = cropfeed.build("sr", archive, tmp_path / "processes", **options)
    assert (by_processes.bad, len(by_processes.bad)) == (by_threads.bad, 9)
    assert by_processes.shards_written > 2
    assert published_bytes(tmp_path / "processes") == published_bytes(tmp_path / "threads")


def test_the_pages_of_a_file_that_no_template_names_reach_the_processes(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    pages = np.random.default_rng(0).integers(256, size=(5, 16, 16, 3), dtype=np.uint8)
    tifffile.imwrite(tmp_path / "in/stack.tif", pages, photometric="rgb", metadata=None)
    monkeypatch.setattr(shards, "_SOURCE_BYTES_PER_PROCESS", 1)
    options = {"pages": True, "min_size": 1, "beam_args": ["--direct_num_workers=2"]}
    cropfeed.build("compress", tmp_path / "in", tmp_path / "out", **options)
    data = cropfeed.open(tmp_path / "out")
    np.testing.assert_array_equal([data[number]["target"] for number in range(len(data))], pages)


def test_a_script_needs_no_main_guard_and_its_workers_end_when_it_is_killed(source, tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import os, cropfeed.pipelines.build.shards, cropfeed.records.output
print("started", flush=True)
cropfeed.pipelines.build.shards._SOURCE_BYTES_PER_PROCESS = 1
cropfeed.records.output.Output.save_receipt = lambda *_: os.kill(os.getpid(), 9)
cropfeed.build("sr", {str(source)!r}, "out", scale=2, shard_size=0.002, beam_args=["--direct_num_workers=2"])
""")
    # The workers share the pipes, so this returns only when they have ended too.
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert (result.returncode, result.stdout, result.stderr) == (-9, "started\n", "")
    assert cropfeed.build("sr", source, tmp_path / "out", scale=2, skip_bad=True).examples == 100
    assert cropfeed.verify(tmp_path / "out") == []


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=60), st.integers(1, 128), st.integers(1, 32))
def test_the_processes_share_the_shards_and_the_threads(sizes, count, processes):
    plans = [
        shards.ShardPlan("train", "raw", [Example("a", "train", (), raw_bytes=size)], [], [], str(number))
        for number, size in enumerate(sizes)
    ]
    parts = shards._divide([(plan, Threads(128, count, 1)) for plan in plans], processes)
    assert sorted(int(plan.fingerprint) for part in parts for plan, _ in part) == list(range(len(sizes)))
    assert all(parts) and len(parts) <= processes
    assert abs(sum(part[0][1].count for part in parts) - count) <= len(parts)
    loads = [sum(plan.examples[0].raw_bytes for plan, _ in part) for part in parts]
    assert max(loads) - min(loads) <= max(sizes)
