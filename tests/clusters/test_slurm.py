"""Jobs that start their own Dask workers on a real SLURM of one node, from Debian's unpacked packages."""

import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from cluster_builds import (
    RECIPES,
    SLOW,
    check_audit,
    check_recipe,
    examples_done,
    outcome,
    slow_command,
    wait_for,
)
from distributed import Client, Security
from making import published_bytes, run_python, without_progress

import cropfeed

_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
PluginDir={plugins}
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MpiDefault=none
KillWait=5
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000
PartitionName=batch Nodes={host} Default=YES
PartitionName=stopped Nodes={host} State=DOWN
"""


def slurm_says(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def running_jobs():
    return slurm_says("squeue", "--noheader", "--states=RUNNING,PENDING", "--format=%i")


@pytest.fixture(scope="module")
def slurm(own_network, tmp_path_factory):
    folder, home = tmp_path_factory.mktemp("slurm"), Path(os.environ["SLURM_HOME"], "usr")
    (plugins,) = home.glob("lib/*/slurm-wlm")
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(_CONFIGURATION.format(host=host, folder=folder, plugins=plugins))
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        patch.setenv("LD_LIBRARY_PATH", f"{plugins}:{plugins.parent}")
        patch.setenv("PATH", f"{home}/bin:{home}/sbin", prepend=":")

        def start(*command):
            log = stack.enter_context(open(folder / f"{command[0]}.log", "w"))
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).terminate)

        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge)
        wait_for((folder / "munge.socket").exists)
        start("slurmctld-wlm", "-D")
        start("slurmd-wlm", "-D", "-d", home / "sbin/slurmstepd-wlm")
        wait_for(lambda: slurm_says("sinfo", "--noheader", "--format=%T") == ["idle"], 60, pause=0.5)
        yield
        wait_for(lambda: not slurm_says("squeue", "--noheader"), pause=0.5)


@pytest.fixture
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture
def beam_args(slurm, logs):
    yield ["--runner=DaskRunner", "--slurm_jobs=2", "--slurm_cores=1", f"--slurm_folder={logs}"]
    assert not running_jobs()
    assert not list(logs.rglob("tls_*"))


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_gives_the_bytes_and_the_report_of_a_local_build(beam_args, logs, tmp_path, recipe):
    check_recipe(recipe, tmp_path, beam_args)
    assert not list(logs.iterdir())


def test_an_audit_with_every_option(beam_args, tmp_path):
    options = ["--slurm_jobs=1", "--slurm_cores=4", "--threads_per_slot=2", "--slurm_partition=batch"]
    options += ["--slurm_account=lab", "--slurm_memory=3G", "--slurm_time=10", "--slurm_interface=lo"]
    check_audit(tmp_path, [*beam_args, *options])
    asked = slurm_says("squeue", "--noheader", "--states=all", "--account=lab", "--format=%P %C %m %l")
    assert asked == ["batch", "4", "3G", "10:00"]


def test_the_command_asks_for_no_address_but_this_machine_s(beam_args, photos, x2, tmp_path):
    program = """
import socket, sys
own = ("127.0.0.1", "::1", "localhost", socket.gethostname())
def report(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto") and arguments[1][0] not in own:
        print("Unwanted:", event, arguments[1])
sys.addaudithook(report)
from cropfeed.cli.main import main
main()
"""
    result = run_python("-c", program, "build", "sr", photos, tmp_path, "--scale=2", "--", *beam_args)
    assert (result.returncode, "Unwanted" in result.stdout) == (0, False), result.stdout + result.stderr
    assert re.fullmatch(r"Submitted 2 SLURM job\(s\) named cropfeed-\w+\. .*\n", without_progress(result.stderr))
    assert published_bytes(tmp_path) == published_bytes(x2)


def test_a_cancelled_job_changes_nothing(beam_args, slow_source, slow_outcome, tmp_path):
    with slow_command(slow_source, tmp_path, beam_args) as launcher:
        # Both workers have a shard open.
        wait_for(lambda: len(list(tmp_path.glob(".cropfeed/work/*.partial"))) == 2, 30, pause=0.002)
        first, _ = running_jobs()
        subprocess.run(["scancel", first], check=True)
        assert examples_done(tmp_path) < 50
        assert launcher.wait(300) == 0
        assert "60 shard(s) written, 0 reused" in launcher.stdout.read()
    assert outcome(slow_outcome[0], tmp_path) == slow_outcome


def test_the_end_of_all_jobs_is_an_error_and_the_rerun_resumes(beam_args, logs, slow_source, slow_outcome, tmp_path):
    with slow_command(slow_source, tmp_path, beam_args) as launcher:
        subprocess.run(["scancel", *running_jobs()], check=True)
        assert launcher.wait(120) == 1
        assert "Error: All the SLURM jobs have ended" in launcher.stderr.read()
    assert list(logs.glob("*/*.err"))
    report = cropfeed.build("denoise", slow_source, tmp_path, beam_args=beam_args, **SLOW)
    assert report.shards_reused and outcome(report, tmp_path)[1:] == slow_outcome[1:]


def test_ctrl_c_ends_the_jobs(beam_args, slow_source, tmp_path):
    with slow_command(slow_source, tmp_path, beam_args) as launcher:
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait(120) == 130
        _, message = without_progress(launcher.stderr.read()).splitlines()
    assert message.startswith("Interrupted.") and not running_jobs()


def test_the_jobs_end_when_the_command_is_killed(slurm, logs, slow_source, tmp_path):
    arguments = ["--runner=DaskRunner", "--slurm_jobs=1", "--slurm_cores=2", f"--slurm_folder={logs}"]
    with slow_command(slow_source, tmp_path, arguments) as launcher:
        launcher.kill()
        assert running_jobs()
    wait_for(lambda: not running_jobs(), pause=0.5)


def test_the_scheduler_takes_only_its_own_certificate(beam_args, logs, photos, tmp_path):
    arguments = [*beam_args, "--slurm_jobs=1", "--slurm_partition=stopped"]
    with ThreadPoolExecutor() as thread:
        build = thread.submit(cropfeed.build, "sr", photos, tmp_path, scale=2, beam_args=arguments)
        (job,) = wait_for(running_jobs, pause=0.5)
        try:
            (address,) = (
                word for word in slurm_says("scontrol", "write", "batch_script", job, "-") if "tls://1" in word
            )
            (key,) = logs.rglob("tls_worker_key")
            assert key.parent.stat().st_mode & 0o077 == 0
            trust = {"tls_ca_file": str(key.with_name("tls_ca_file")), "require_encryption": True}
            own = Security(**trust, tls_client_key=str(key), tls_client_cert=str(key.with_name("tls_worker_cert")))
            Client(address, security=own, timeout=30, set_as_default=False).close()
            other = Security.temporary()
            stranger = Security(**trust, tls_client_key=other.tls_client_key, tls_client_cert=other.tls_client_cert)
            for place, security in ((address, stranger), (address.replace("tls", "tcp"), None)):
                with pytest.raises(OSError):
                    Client(place, security=security, timeout=2, set_as_default=False)
            assert not build.done()
        finally:
            subprocess.run(["scancel", job], check=True)
        with pytest.raises(cropfeed.Error, match="All the SLURM jobs have ended"):
            build.result()


def test_a_refusal_by_sbatch_is_quoted(beam_args, photos, tmp_path):
    with pytest.raises(cropfeed.Error, match=r"(?s)^SLURM refused the jobs.*invalid partition specified: absent"):
        cropfeed.build("sr", photos, tmp_path, scale=2, beam_args=[*beam_args, "--slurm_partition=absent"])
