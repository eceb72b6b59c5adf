"""The benchmark's peers do the job that they are timed on."""

import pkgutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from benchmarks.building.pair import SCALE, pair_bytes
from benchmarks.building.suite import command
from benchmarks.children import ChildFailed, run_python
from benchmarks.loading.contenders import CONTENDERS
from benchmarks.loading.workloads import STILLS, WORKLOADS, Job
from benchmarks.tables import WALL_SECONDS, comparison_rows
from benchmarks.turns import Score, take_turns

BLOCK = 4
PEERS = [(peer, name) for peer in ("reference", "tf-cache") for name in STILLS]
PEERS += [("reference-autotune", "sr"), ("tf-cache-plain", "sr"), ("dali", "sr")]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Ramps: red grows to the right and green downwards, so a crop shows its place and its orientation."""
    root = tmp_path_factory.mktemp("corpus")
    rows, columns = np.mgrid[:288, :320] // BLOCK * 3
    ramp = Image.fromarray(np.dstack([columns, rows, np.full_like(rows, 255)]).astype(np.uint8))
    half, tiny = ramp.reduce(2), ramp.resize((50, 41))
    files = {
        "photos": {"a.png": ramp, "b.png": ramp.crop((0, 0, 301, 283)), "tiny.png": tiny},
        "small": {"a.png": ramp, "tiny.png": tiny},
        "quads": {"0_prev.png": half, "0_frame.png": half, "0_nxt.png": half, "0_res.png": ramp},
        "pairs": {"rain-0.png": ramp, "norain-0.png": ramp},
    }
    for folder, images in files.items():
        (root / folder).mkdir()
        for name, image in images.items():
            image.save(root / folder / name)
    return root


@pytest.mark.parametrize(("peer", "name"), PEERS)
def test_a_loader_yields_the_workload(peer: str, name: str, corpus: Path, tmp_path: Path) -> None:
    if not CONTENDERS[peer].is_installed():
        pytest.skip(f"{peer} is not installed")
    workload = WORKLOADS[name]
    batches = CONTENDERS[peer].start(Job(workload, corpus / workload.folder, tmp_path, tmp_path))
    steps = 12 if workload.augment else 3  # Enough to see all eight orientations.
    taken = [[np.array(x.as_array() if peer == "dali" else x) for x in batch] for batch in islice(batches, steps)]
    assert [(x.shape, x.dtype) for x in taken[0]] == [(shape, np.float32) for shape in workload.shapes]

    low, high = workload.value_range
    *inputs, target = ((np.concatenate(output) - low) / (high - low) * 255 for output in zip(*taken, strict=True))
    assert target.min() >= 0
    assert target.max() == pytest.approx(255)
    if workload.noise:
        assert all(np.std(noisy - target) > 1 for noisy in inputs)
        assert not np.array_equal(*inputs)
        return
    assert len(np.unique(target[:, 0, 0], axis=0)) > 8, "boxes are random"
    for stacked in inputs:
        shrunk = target[:, :: workload.scale, :: workload.scale]
        # Two levels allow for the filter at the image's edge; a shift by one block would give three.
        assert np.abs(stacked - np.tile(shrunk, stacked.shape[-1] // 3)).max() < 2.5
    directions = np.sign(target[:, [0, -1], [-1, 0]] - target[:, :1, 0])
    assert len(np.unique(directions, axis=0)) == (8 if workload.augment else 1)


@pytest.mark.parametrize("name", ["video-channels", "video-time"])
def test_the_video_peer_yields_windows_of_consecutive_frames(name: str, tmp_path: Path) -> None:
    for number in range(9):
        Image.new("RGB", (300, 280), (number,) * 3).save(tmp_path / f"{number}_res.png")
    workload = WORKLOADS[name]
    low, high = next(CONTENDERS["tf-windows"].start(Job(workload, tmp_path, tmp_path, tmp_path)))
    assert [low.shape, high.shape] == workload.shapes
    numbers = low.numpy()[:, :, 0, 0, 0] if workload.stack == "time" else low.numpy()[:, 0, 0, ::3]
    np.testing.assert_allclose(np.diff(numbers * 255), 1, atol=1e-4)


@pytest.mark.parametrize("peer", ["script", "pool", "tutorial_beam"])
def test_a_builder_stores_every_pair(peer: str, corpus: Path, tmp_path: Path) -> None:
    if peer == "pool":  # It forks, which is not safe once TensorFlow has started its threads.
        run_python(*command(peer, corpus / "photos", tmp_path, size=0))
    else:
        pkgutil.resolve_name(f"benchmarks.building.{peer}:build")(corpus / "photos", tmp_path)
    shapes, size = [], 0
    for record in tf.data.TFRecordDataset(list(map(str, tmp_path.glob("*.tfrecord")))):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        shapes.append([features[f"{role}/shape"].int64_list.value[:] for role in ("input", "target")])
        size += sum(len(features[f"{role}/pixels"].bytes_list.value[0]) for role in ("input", "target"))
    assert sorted(shapes) == [[[h, w, 3], [h * SCALE, w * SCALE, 3]] for h, w in [(10, 12), (70, 75), (72, 80)]]
    assert size == sum(pair_bytes(path, SCALE) for path in (corpus / "photos").iterdir())


def test_the_write_limit_writes_exactly_its_bytes(tmp_path: Path) -> None:
    run_python(*command("write", tmp_path, tmp_path, size=3_500_001))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) == 3_500_001


def test_memory_includes_grandchildren() -> None:
    hold = "import time; held = b'x' * 100_000_000; time.sleep(0.4)"
    child = run_python("-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {hold!r}])")
    assert child.peak_bytes > 100_000_000


def test_a_failed_child_is_never_a_result() -> None:
    with pytest.raises(ChildFailed, match="ZeroDivisionError"):
        run_python("-c", "1 / 0")


def test_ratios_come_from_medians() -> None:
    seconds = {"cropfeed": [9, 2, 1], "script": [6, 6, 6], "write": [1, 1, 1]}
    results = take_turns(seconds, lambda name: Score(seconds[name].pop(), 0), rounds=3)
    ours, script, _ = comparison_rows(results, WALL_SECONDS, limit="write")
    assert (script["cropfeed's speed"], ours["share of write limit"]) == ("3.00×", "50.00%")
