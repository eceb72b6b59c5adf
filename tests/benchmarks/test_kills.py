"""A short run of the benchmark that kills builds."""

from making import write_images

from benchmarks.kills import kill_builds


def test_builds_killed_at_random_moments_leave_whole_datasets(tmp_path):
    write_images(tmp_path / "in", {f"{number:02}.png": (16, 16) for number in range(40)})
    assert kill_builds(sorted((tmp_path / "in").iterdir()), tmp_path / "kills", 2, shard_size=0.002).total() == 2
