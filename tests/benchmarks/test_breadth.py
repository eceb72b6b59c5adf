"""The peers of the suite `breadth` do the job that they are timed on, and a cell that fails does not end the suite."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import cropfeed
from benchmarks.breadth import evaluating, jobs, records
from benchmarks.breadth.cells import Cell, Timer, Turn
from benchmarks.breadth.sources import KINDS, ROLES
from benchmarks.breadth.suite import compare_all, print_summary
from benchmarks.machine import CORES

PAIRS = np.random.default_rng(0).integers(256, size=(5, 2, 12, 16, 3), dtype=np.uint8)


def unordered(pairs) -> list[bytes]:
    return sorted(np.array(pair).tobytes() for pair in pairs)


@pytest.mark.parametrize("name", KINDS)
def test_cropfeed_and_the_peer_read_the_same_pairs(name: str, tmp_path: Path) -> None:
    files = [tmp_path / f"{number:06d}_{role}.png" for number in range(len(PAIRS)) for role in ROLES]
    for file, image in zip(files, np.concatenate(PAIRS), strict=True):
        Image.fromarray(image).save(file)
    (source := tmp_path / "source").mkdir()
    KINDS[name].pack(files, source)
    assert unordered(pair for worker in range(CORES) for pair in KINDS[name].read(source, worker)) == unordered(PAIRS)
    assert jobs.build(name, source, tmp_path / "out") == len(PAIRS)
    assert unordered(evaluating.read_pairs(tmp_path / "out")) == unordered(PAIRS)


@pytest.mark.parametrize("as_png", [False, True])
def test_the_peers_shard_is_a_tfrecord_file_that_keeps_every_pixel(as_png: bool, tmp_path: Path) -> None:
    assert records.write_shard(lambda *_: PAIRS, tmp_path, tmp_path, as_png, worker=0) == len(PAIRS)
    assert len(list(tf.data.TFRecordDataset(str(tmp_path / "0.tfrecord")))) == len(PAIRS)
    np.testing.assert_array_equal(list(records.read_shard(tmp_path, 0)), PAIRS)


@pytest.mark.parametrize("y", [False, True])
def test_the_peer_of_evaluate_gives_its_scores(y: bool, tmp_path: Path) -> None:
    (tmp_path / "in").mkdir()
    Image.fromarray(PAIRS[0, 0]).resize((40, 2 * evaluating.STRIP + 24)).save(tmp_path / "in/a.png")
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=evaluating.SCALE)
    ours = cropfeed.evaluate(evaluating.model, tmp_path / "out", "train", y=y, shave=evaluating.SCALE)
    (theirs,) = evaluating.peer_scores(evaluating.read_pairs(tmp_path / "out"), y, tmp_path)
    assert theirs == pytest.approx((ours.psnr, ours.ssim), abs=1e-4)
    assert (tmp_path / "0.png").exists()


def test_failures_and_slower_cells_are_reported_and_the_rest_go_on(capsys: pytest.CaptureFixture[str]) -> None:
    def cells() -> Iterator[Cell]:
        peers = {name: Turn("peer", "builtins:float", (rate,)) for name, rate in (("slow", 1), ("fast", 4))}
        yield Cell("g", "raises", Turn("ours", "builtins:float", ("x",)), peers)
        yield Cell("g", "dies", Turn("ours", "os:_exit", (1,)), peers)
        yield Cell("g", "loses", Turn("ours", "builtins:float", (2,)), peers)
        yield Cell("g", "wins", Turn("ours", "builtins:float", (12,)), peers)
        raise OSError("no room")

    with closing(Timer()) as timer:
        print_summary(list(compare_all("part", cells, timer)), [])
    summary, slower = capsys.readouterr().out.split("slower than their peer")
    assert "| g | 2 | 1 | 0.50× | 1.75× | 3.00× |" in summary
    assert all(text in summary for text in ("raises. ours: ValueError", "dies. ours: The process died", "no room"))
    assert "| g: loses | 2.0 | fast | 4.0 | 0.50× |" in slower
    assert "wins" not in slower
