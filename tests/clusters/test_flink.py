"""Builds that are submitted to a real Flink cluster.

Beam downloads its job server jar, unless FLINK_JOB_SERVER_JAR names a copy. The value `stand-in` takes the one beside
this file, and then these tests say nothing about how Beam translates the job for Flink or spreads it over machines.
"""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from flink_processes import running_flink, stand_in_jar, wait_for
from making import published_bytes, run_cropfeed, write_images

import cropfeed
from cropfeed.runners.flink_jar import download_jar

SMALL, LARGE = (20, 24), (40, 48)
PHOTOS = {"{}.png": LARGE}
RECIPES = {
    "sr": (PHOTOS, {"scale": 2}),
    "paired": ({"x/{}.png": SMALL, "y/{}.png": LARGE}, {"input": "x/{id}.png", "target": "y/{id}.png", "scale": 2}),
    "triplets": ({"{}_prev.png": SMALL, "{}_frame.png": SMALL, "{}_nxt.png": SMALL, "{}_res.png": LARGE}, {}),
    "video": ({"clip/{}.png": LARGE}, {"scale": 2, "warp": True}),
    "denoise": (PHOTOS, {"min_size": 44}),
    "compress": (PHOTOS | {"small-{}.png": SMALL}, {"min_size": 32}),
}
"""The files of one example, and the options."""


def write_source(folder, files, count=12):
    write_images(folder, {name.format(number): size for name, size in files.items() for number in range(count)})
    return folder


@pytest.fixture(scope="module")
def flink(tmp_path_factory):
    with running_flink(tmp_path_factory.mktemp("flink")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def jar(flink, tmp_path_factory):
    given = os.environ.get("FLINK_JOB_SERVER_JAR")
    if given == "stand-in":
        return stand_in_jar(tmp_path_factory.mktemp("jar"))
    return given or download_jar(flink.rest.version, os.path.dirname(os.environ["FLINK_HOME"]))


def beam_args(flink, jar, *others, pool=True):
    workers = ["--environment_type=EXTERNAL", f"--environment_config={flink.pool}"] if pool else []
    return [
        "--runner=FlinkRunner",
        f"--flink_master={flink.master}",
        f"--flink_job_server_jar={jar}",
        *workers,
        *others,
    ]


@pytest.fixture(scope="module")
def slow_source(tmp_path_factory):
    """Enlarging these takes seconds, so a test can step in midway."""
    return write_source(tmp_path_factory.mktemp("slow"), PHOTOS, count=60)


SLOW = {"min_size": 1500, "shard_size": 0.001}


def examples_done(out):
    """Each finished shard leaves a side file, whose name ends with its number of examples."""
    return sum(int(path.name.rpartition("-")[2]) for path in out.glob(".cropfeed/side/*.done.*"))


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_gives_the_bytes_of_a_local_build(flink, jar, tmp_path, recipe):
    files, options = RECIPES[recipe]
    source, options = write_source(tmp_path / "in", files), options | {"shard_size": 0.015}
    cropfeed.build(recipe, source, tmp_path / "local", **options)
    report = cropfeed.build(recipe, source, tmp_path / "flink", beam_args=beam_args(flink, jar), **options)
    assert report.examples == 12
    assert len(published_bytes(tmp_path / "flink")) > 3
    assert published_bytes(tmp_path / "flink") == published_bytes(tmp_path / "local")


def test_the_command_is_quiet_takes_every_slot_and_leaves_no_jar(flink, jar, photos, x2, tmp_path):
    result = run_cropfeed("build", "sr", photos, tmp_path, "--scale=2", "--", *beam_args(flink, jar, pool=False))
    assert (result.returncode, result.stderr) == (0, "")
    assert published_bytes(tmp_path) == published_bytes(x2)
    assert {task["taskmanager-id"] for task in flink.last_tasks()} == {"first", "second"}
    assert flink.rest.ask("jars")["files"] == []


def failures_here_and_there(kind, source, out, arguments):
    for place in ([], arguments):
        with pytest.raises(kind) as caught:
            cropfeed.build("sr", source, out, scale=2, beam_args=place)
        yield str(caught.value)


def test_bad_examples_are_reported_as_locally(flink, jar, tmp_path):
    source = write_source(tmp_path / "in", PHOTOS)
    (source / "3.png").write_bytes((source / "3.png").read_bytes()[:-200])
    here, there = failures_here_and_there(cropfeed.BadExamples, source, tmp_path / "out", beam_args(flink, jar))
    assert "3.png" in there and there == here
    assert not published_bytes(tmp_path / "out")


def test_a_worker_s_error_is_reported_as_locally_without_restarts(flink, jar, photos, x2, tmp_path):
    cropfeed.build("sr", photos, tmp_path, scale=2)
    for path in tmp_path.glob("*.tfrecord"):
        path.unlink()
        path.mkdir()
    here, there = failures_here_and_there(cropfeed.Error, photos, tmp_path, beam_args(flink, jar))
    assert "Is a directory" in there and there == here
    assert flink.last_job()["status"] == "CANCELED"


def test_another_failure_gives_its_root_cause(flink, jar, photos, tmp_path):
    not_a_pool = beam_args(flink, jar, "--number_of_execution_retries=0", f"--environment_config={flink.master}")
    with pytest.raises(cropfeed.Error, match=r"The Flink job \w+ at \S+ failed: .*(Rpc|UNAVAILABLE|INTERNAL)"):
        cropfeed.build("sr", photos, tmp_path, scale=2, beam_args=not_a_pool)


def test_ctrl_c_cancels_the_job(flink, jar, slow_source, tmp_path):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in SLOW.items()]
    command = [sys.executable, "-m", "cropfeed", "build", "denoise", slow_source, tmp_path, *options]
    with subprocess.Popen([*command, "--", *beam_args(flink, jar)]) as launcher:
        try:
            wait_for(lambda: examples_done(tmp_path))
            launcher.send_signal(signal.SIGINT)
            assert launcher.wait(60) == 130
        finally:
            launcher.kill()
    assert flink.last_job()["status"] == "CANCELED"


def test_losing_a_task_manager_loses_and_doubles_nothing(jar, slow_source, tmp_path):
    out = tmp_path / "flink"
    with ThreadPoolExecutor() as thread, running_flink(tmp_path) as flink:
        arguments = beam_args(flink, jar, "--execution_retry_delay=1000")
        build = thread.submit(cropfeed.build, "denoise", slow_source, out, beam_args=arguments, **SLOW)
        wait_for(lambda: build.result() if build.done() else examples_done(out))
        flink.kill_a_busy_task_manager()
        assert examples_done(out) < 60
        assert build.result(150).examples == 60
        survivors = {task["taskmanager-id"] for task in flink.last_tasks()}
        assert [flink.task_managers[name].poll() for name in survivors] == [None]
    cropfeed.build("denoise", slow_source, tmp_path / "local", **SLOW)
    assert published_bytes(out) == published_bytes(tmp_path / "local")
