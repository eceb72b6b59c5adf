"""What DaskRunner and PortableRunner refuse before they touch OUT. tests/clusters has their jobs."""

import re

import pytest
from making import ROOT, run_python
from object_stores import free_port

import cropfeed
from cropfeed.runners.launch import choose_launch

FOLDERS = {"SOURCE": "/data/in", "OUT": "/data/out"}
SLURM = ["--runner=DaskRunner", "--slurm_jobs=2", "--slurm_interface=lo"]


@pytest.mark.parametrize(
    ("beam_args", "message"),
    [
        (["--runner=dask"], "needs --slurm_jobs=N .* or the --dask_client_address"),
        (["--runner=dask", "--dask_client_address="], "needs --slurm_jobs=N"),
        (["--runner=dask", "--dask_client_address=pigeon://127.0.0.1:1"], "No Dask scheduler answers at pigeon"),
        ([*SLURM, "--dask_client_address=127.0.0.1:1"], "cannot go with --slurm_jobs"),
        ([*SLURM, "--slurm_partiton=a"], "no option --slurm_partiton. Did you mean '--slurm_partition'"),
        ([*SLURM, "--slurm_jobs=0"], "--slurm_jobs cannot be 0"),
        ([*SLURM, "--slurm_cores=2", "--threads_per_slot=4"], "--slurm_cores cannot be 2"),
        ([*SLURM, "--slurm_memory=16"], "--slurm_memory cannot be '16'. Give .* 16G"),
        ([*SLURM, "--slurm_time=2h"], "--slurm_time cannot be '2h'"),
        ([*SLURM, "--slurm_partition=a\nb"], "--slurm_partition cannot be"),
        ([*SLURM, "--slurm_folder=/my logs"], "Give a --slurm_folder without spaces"),
        ([*SLURM, "--slurm_interface=absent0"], "'absent0' is not a valid network interface"),
        (SLURM, "needs the command sbatch"),
        (["--runner=PortableRunner"], "needs --job_endpoint"),
        (["--runner=PortableRunner", "--job_endpoint=127.0.0.1:1"], "SOURCE /data/in is on a disk.*PROCESS"),
    ],
)
def test_a_wrong_option(monkeypatch, beam_args, message):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(cropfeed.Error, match=message):
        choose_launch(beam_args, FOLDERS)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("cropfeed.runners.dask.launch.find_spec", lambda name: name != "dask_jobqueue")
    with pytest.raises(cropfeed.Error, match=r"needs dask_jobqueue\. Install cropfeed's extra `dask`"):
        choose_launch(SLURM, FOLDERS)


def test_preparing_for_slurm_leaves_ctrl_c_alone():
    program = """
import signal
before = signal.getsignal(signal.SIGINT)
import cropfeed.runners.dask.slurm
print(signal.getsignal(signal.SIGINT) is before)
"""
    assert run_python("-c", program).stdout == "True\n"


def test_an_unreachable_scheduler_leaves_out_alone(photos, tmp_path):
    arguments = ["--runner=dask", f"--dask_client_address=127.0.0.1:{free_port()}", "--dask_connection_timeout=1"]
    with pytest.raises(cropfeed.Error, match=r"No Dask scheduler answers at \S+ \(.+\)\. Give"):
        cropfeed.build("sr", photos, tmp_path / "out", scale=2, beam_args=arguments)
    assert not (tmp_path / "out").exists()


def test_an_unreachable_job_server_is_named(errors):
    import apache_beam as beam

    arguments = ["--runner=portable", f"--job_endpoint=127.0.0.1:{free_port()}", "--job_server_timeout=1"]
    with pytest.raises(cropfeed.Error, match=r"No Beam job server answers at 127\.0\.0\.1"):
        choose_launch(arguments, {"OUT": "s3://bucket/out"}).run(lambda _: beam.Impulse(), errors)


def test_the_manual_s_first_command_is_accepted(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda program: program)
    command = re.search(r"--runner=\w+ .*", (ROOT / "docs/clusters.md").read_text())[0]
    assert "--slurm_jobs" in command and choose_launch([*command.split(), "--slurm_interface=lo"], FOLDERS).waits
