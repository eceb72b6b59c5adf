"""Dask with each worker in a network namespace of its own. The workers reach the scheduler, and not each other."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import cycle

import pytest
from cluster_builds import RECIPES, SLOW, check_audit, check_recipe, outcome, slow_command, wait_for
from dask_processes import builds_with_kills, forking, running_dask, shard_writers
from making import without_progress
from object_stores import free_port

import cropfeed

SCHEDULER = "10.77.0.1"
HOSTS = ("10.77.1.2", "10.77.2.2")


def ip(command, inside=None):
    prefix = ["nsenter", f"--target={inside}", "--net"] if inside else []
    subprocess.run([*prefix, "ip", *command.split()], check=True)


@pytest.fixture(scope="module")
def forks(own_network, tmp_path_factory):
    """What starts processes on each host."""
    with ExitStack() as stack:
        ip(f"address replace {SCHEDULER}/32 dev lo")
        forks = {SCHEDULER: stack.enter_context(forking(tmp_path_factory.mktemp("scheduler")))}
        for number, host in enumerate(HOSTS):
            forks[host] = stack.enter_context(forking(tmp_path_factory.mktemp("worker"), ["unshare", "--net"]))
            inside, gateway = forks[host].parent.pid, f"{host[:-1]}1"
            wait_for(lambda inside=inside: os.readlink(f"/proc/{inside}/ns/net") != os.readlink("/proc/self/ns/net"))
            ip(f"link add host{number} up type veth peer name cable netns {inside}")
            ip(f"address add {gateway}/24 dev host{number}")
            for command in ("link set lo up", "link set cable up", f"address add {host}/24 dev cable"):
                ip(command, inside)
            ip(f"route add {SCHEDULER} via {gateway}", inside)
        yield forks


@pytest.fixture
def dask(forks):
    with running_dask(forks[SCHEDULER], free_port(), workers=0, host=SCHEDULER, allowed_failures=100) as cluster:
        for host in HOSTS:
            cluster.add_worker(forks[host], host)
        cluster.client.wait_for_workers(2, timeout=180)
        yield cluster


def host_of(address):
    return address.removeprefix("tcp://").partition(":")[0]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_gives_the_bytes_and_the_report_of_a_local_build(dask, tmp_path, recipe):
    check_recipe(recipe, tmp_path, dask.beam_args)


def test_an_audit_gives_the_local_result(dask, tmp_path):
    check_audit(tmp_path, dask.beam_args)


def test_both_hosts_write_and_twenty_kills_change_nothing(forks, dask, slow_source, slow_outcome, tmp_path):
    hosts = cycle(HOSTS)

    def add_worker():
        return dask.add_worker(forks[host := next(hosts)], host)

    with shard_writers(dask) as writers:
        for report, out in builds_with_kills(dask, slow_source, tmp_path, 20, add_worker):
            assert outcome(report, out) == slow_outcome
    assert set(map(host_of, writers)) == set(HOSTS)


def test_a_killed_scheduler_gives_one_message_and_the_rerun_resumes(forks, dask, slow_source, slow_outcome, tmp_path):
    with slow_command(slow_source, tmp_path, dask.beam_args) as launcher:
        os.kill(dask.scheduler, signal.SIGKILL)
        assert launcher.wait(120) == 1
        (message,) = without_progress(launcher.stderr.read()).splitlines()
    assert "has stopped" in message
    with running_dask(forks[SCHEDULER], free_port(), workers=0, host=SCHEDULER) as second:
        second.add_worker(forks[HOSTS[0]], HOSTS[0])
        report = cropfeed.build("denoise", slow_source, tmp_path, beam_args=second.beam_args, **SLOW)
    assert report.shards_reused and outcome(report, tmp_path)[1:] == slow_outcome[1:]


def test_a_worker_that_has_another_disk_at_the_path_of_out_is_refused(dask, photos, tmp_path):
    worker = [sys.executable, "-m", "distributed.cli.dask_worker", dask.address, f"--host={SCHEDULER}", "--no-nanny"]
    script = 'mount -t tmpfs other "$0" && mkdir -p "$0/.cropfeed/side" && exec "$@" --no-dashboard'
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script, tmp_path, *worker]) as process:
        try:
            dask.client.wait_for_workers(3, timeout=180)
            with pytest.raises(cropfeed.Error, match="cannot see OUT"):
                cropfeed.build("sr", photos, tmp_path, scale=2, beam_args=dask.beam_args)
        finally:
            process.kill()
