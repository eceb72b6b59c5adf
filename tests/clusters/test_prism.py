"""PortableRunner on Prism, which speaks the protocol of the job servers for Flink and Spark."""

import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from cluster_builds import (
    PHOTOS,
    RECIPES,
    SLOW,
    check_audit,
    check_recipe,
    failures_here_and_there,
    outcome,
    slow_command,
    wait_for,
    write_source,
)
from flink_processes import WORKER_POOL
from making import without_progress
from object_stores import free_port

import cropfeed

# Beam's workers in this process raise when the test stops Prism.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


@contextmanager
def listening(folder, command, port):
    def answers():
        assert server.poll() is None, f"see the log in {folder}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with open(folder / "log", "a") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server:
        try:
            wait_for(answers)
            yield server
        finally:
            server.kill()


@pytest.fixture
def prism(own_network, tmp_path_factory):
    port = free_port()
    with listening(
        tmp_path_factory.mktemp("prism"), ["prism", f"--job_port={port}", "--serve_http=false"], port
    ) as one:
        one.beam_args = ["--runner=PortableRunner", f"--job_endpoint=127.0.0.1:{port}", "--environment_type=LOOPBACK"]
        yield one


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_gives_the_bytes_and_the_report_of_a_local_build(prism, tmp_path, recipe):
    check_recipe(recipe, tmp_path, prism.beam_args)


def test_an_audit_gives_the_local_result(prism, tmp_path):
    check_audit(tmp_path, prism.beam_args)


def test_workers_in_a_pool(prism, tmp_path):
    port = free_port()
    with listening(tmp_path, [sys.executable, "-c", WORKER_POOL, str(port)], port):
        pool = ["--environment_type=EXTERNAL", f"--environment_config=localhost:{port}"]
        check_recipe("sr", tmp_path, [*prism.beam_args, *pool])


def test_a_worker_s_error_is_reported_as_locally(prism, tmp_path):
    source, out = write_source(tmp_path / "in", PHOTOS), tmp_path / "out"
    cropfeed.build("sr", source, out, scale=2)
    for path in out.glob("*.tfrecord"):
        path.unlink()
        path.mkdir()
    here, there = failures_here_and_there(cropfeed.Error, source, out, prism.beam_args)
    assert "Is a directory" in there and there == here


def test_ctrl_c_and_the_rerun(prism, slow_source, slow_outcome, tmp_path):
    with slow_command(slow_source, tmp_path, prism.beam_args) as launcher:
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait(120) == 130
        assert without_progress(launcher.stderr.read()).startswith("Interrupted.")
    report = cropfeed.build("denoise", slow_source, tmp_path, beam_args=prism.beam_args, **SLOW)
    assert report.shards_reused and outcome(report, tmp_path)[1:] == slow_outcome[1:]


def test_a_lost_job_server_is_named(prism, slow_source, tmp_path):
    with slow_command(slow_source, tmp_path, prism.beam_args) as launcher:
        prism.kill()
        assert launcher.wait(120) == 1
        assert "Error: Lost sight of the job at 127.0.0.1" in launcher.stderr.read()
