"""Builds that are submitted to a real Flink cluster.

They use the stand-in beside this file, unless FLINK_JOB_SERVER_JAR names a copy of Beam's job server. With the
stand-in, they say nothing about how Beam translates the job for Flink or spreads it over machines.
"""

import os
import signal

import pytest
from cluster_builds import (
    PHOTOS,
    RECIPES,
    SLOW_EXAMPLES,
    check_recipe,
    examples_done,
    failures_here_and_there,
    outcome,
    slow_command,
    write_source,
)
from flink_processes import running_flink, stand_in_jar
from making import published_bytes, run_cropfeed

import cropfeed


@pytest.fixture(scope="module")
def shared_flink(tmp_path_factory):
    with running_flink(tmp_path_factory.mktemp("flink")) as cluster:
        yield cluster


@pytest.fixture
def flink(shared_flink):
    shared_flink.fill_up()
    return shared_flink


@pytest.fixture(scope="module")
def jar(tmp_path_factory):
    given = os.environ.get("FLINK_JOB_SERVER_JAR", "stand-in")
    return stand_in_jar(tmp_path_factory.mktemp("jar")) if given == "stand-in" else given


def beam_args(flink, jar, *others, pool=True):
    workers = ["--environment_type=EXTERNAL", f"--environment_config={flink.pool}"] if pool else []
    return [
        "--runner=FlinkRunner",
        f"--flink_master={flink.master}",
        f"--flink_job_server_jar={jar}",
        *workers,
        *others,
    ]


# The next test builds `sr`.
@pytest.mark.parametrize("recipe", [name for name in RECIPES if name != "sr"])
def test_a_recipe_gives_the_bytes_and_the_report_of_a_local_build(flink, jar, tmp_path, recipe):
    check_recipe(recipe, tmp_path, beam_args(flink, jar))


def test_the_command_names_its_workers_takes_every_slot_and_leaves_no_jar(flink, jar, photos, x2, tmp_path):
    result = run_cropfeed("build", "sr", photos, tmp_path, "--scale=2", "--", *beam_args(flink, jar, pool=False))
    (message,) = result.stderr.splitlines()
    assert (result.returncode, "run in this process (LOOPBACK)" in message) == (0, True)
    assert published_bytes(tmp_path) == published_bytes(x2)
    assert {task["taskmanager-id"] for task in flink.last_tasks()} == flink.task_managers.keys()
    assert flink.rest.ask("jars")["files"] == []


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
    with slow_command(slow_source, tmp_path, beam_args(flink, jar)) as launcher, flink.paused_workers():
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait(120) == 130
    assert flink.last_job()["status"] == "CANCELED"


def test_losing_a_task_manager_changes_no_byte_and_no_count(flink, jar, slow_source, slow_outcome, tmp_path):
    with slow_command(slow_source, tmp_path, beam_args(flink, jar, "--execution_retry_delay=100")) as launcher:
        with flink.paused_workers():
            assert examples_done(tmp_path) < SLOW_EXAMPLES
            flink.kill_a_busy_task_manager()
        assert launcher.wait(240) == 0, launcher.stderr.read()
        assert f"{SLOW_EXAMPLES} shard(s) written, 0 reused" in launcher.stdout.read()
    assert {task["taskmanager-id"] for task in flink.last_tasks()} == flink.task_managers.keys()
    assert outcome(slow_outcome[0], tmp_path) == slow_outcome
