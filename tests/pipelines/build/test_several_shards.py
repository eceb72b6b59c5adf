"""A local build writes several shards at once."""

import errno

import pytest
from making import published_bytes, write_images

import cropfeed
from cropfeed.pipelines.build import shards
from cropfeed.transforms import threads


@pytest.fixture
def build(tmp_path):
    write_images(tmp_path / "in", {f"{number:02}.png": (16, 16 + number % 3 * 2) for number in range(60)})

    def build(name, workers):
        beam_args = [f"--direct_num_workers={workers}"]
        return cropfeed.build("sr", tmp_path / "in", tmp_path / name, scale=2, shard_size=0.008, beam_args=beam_args)

    return build


@pytest.fixture
def open_files(tmp_path, monkeypatch):
    """How many unfinished shards there were as each record was made."""
    counts, make_record = [], shards.make_record

    def counting(*arguments):
        counts.append(len(list(tmp_path.glob("*/.cropfeed/work/*.partial"))))
        return make_record(*arguments)

    monkeypatch.setattr(shards, "make_record", counting)
    return counts


def test_the_number_of_threads_changes_no_byte(build, tmp_path, open_files):
    assert build("many", 64).shards_written > 5
    assert max(open_files) > 2
    build("one", 1)
    assert published_bytes(tmp_path / "many") == published_bytes(tmp_path / "one")


def test_huge_images_allow_few_threads_in_all_shards_together(build, monkeypatch):
    started, map_in_order = [], shards.map_in_order
    monkeypatch.setattr(threads, "_BYTES_IN_FLIGHT", 2 * 3 * 1200)
    monkeypatch.setattr(shards, "map_in_order", lambda *given: started.append(given[2]) or map_in_order(*given))
    build("out", 64)
    assert started == [2]


def test_a_failure_in_one_shard_leaves_no_part_of_any(build, tmp_path, monkeypatch):
    make_record = shards.make_record

    def failing(key, *others):
        if key == "30.png":
            raise OSError(errno.ENOSPC, "No space left on device")
        return make_record(key, *others)

    with monkeypatch.context() as patch, pytest.raises(cropfeed.Error, match="No space left"):
        patch.setattr(shards, "make_record", failing)
        build("out", 8)
    assert not list(tmp_path.glob("out/.cropfeed/work/*.partial"))
    assert build("out", 8).examples == 60
    assert cropfeed.verify(tmp_path / "out") == []
