"""Starts a Dask scheduler in this process, and its workers as SLURM jobs, through dask-jobqueue."""

import argparse
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask
from distributed import Client, Security
from distributed.utils import get_ip_interface

from cropfeed import checks
from cropfeed.errors import Error, explain_os_errors
from cropfeed.runners.base import announce

# This import would make Ctrl-C end the process with the status of success, and would fail outside the main thread.
with patch("signal.signal"):
    from dask_jobqueue import SLURMCluster

_USUAL_CORES, _GIGABYTES_PER_CORE = 4, 2
_FORMS = {
    "slurm_partition": (r"[\w.,-]+", "a partition's name"),
    "slurm_account": (r"[\w.@-]+", "an account's name"),
    "slurm_time": (r"(\d+-)?\d+(:\d+){0,2}", "a time as sbatch takes it, such as 2:00:00"),
    "slurm_memory": (r"[1-9]\d*[MGT]B?", "the memory of one job with its unit, such as 16G"),
}
"""These values go into the job's script, so they may hold nothing else."""
_SCHEDULER_SETTINGS = {
    # A job that is cancelled or runs out of time counts against each task that its workers had.
    "distributed.scheduler.allowed-failures": 10,
    "distributed.scheduler.work-stealing-interval": "100ms",
    # Dask always serves HTTP, without authentication, and other users of a login node can reach its loopback.
    "distributed.scheduler.http.routes": [],
}
_NO_DASHBOARD = "127.0.0.1:0"


class SlurmJobs:
    """Making one checks the options, and submits nothing."""

    def __init__(self, given: argparse.Namespace, threads_per_slot: int) -> None:
        self._given, self._name = given, f"cropfeed-{os.urandom(4).hex()}"
        self._jobs = checks.whole_number("--slurm_jobs", given.slurm_jobs, 1, 10_000)
        cores = _USUAL_CORES * threads_per_slot if given.slurm_cores is None else given.slurm_cores
        self._cores = checks.whole_number("--slurm_cores", cores, threads_per_slot, 4096)
        self._processes = self._cores // threads_per_slot
        for name, (form, wanted) in _FORMS.items():
            if (value := getattr(given, name)) is not None and not re.fullmatch(form, value, re.ASCII):
                raise Error(f"--{name} cannot be {value!r}. Give {wanted}.")
        self._parent = Path(given.slurm_folder or "~/.cache/cropfeed").expanduser().absolute()
        # dask-jobqueue puts paths into the script without quotes.
        if not re.fullmatch(r"[\w@+=:,./-]+", str(self._parent)):
            raise Error(f"SLURM's logs cannot go to {self._parent}. Give a --slurm_folder without spaces or symbols.")
        self._interface = given.slurm_interface or dask.config.get("jobqueue.slurm.interface")
        self._host = _own_address(self._interface)
        if not shutil.which("sbatch"):
            raise Error("--slurm_jobs needs the command sbatch. Run this on a login node of the cluster.")

    @contextmanager
    def running(self) -> Iterator[Client]:
        """The workers' logs are kept only if the job fails."""
        with explain_os_errors():
            self._parent.mkdir(parents=True, exist_ok=True)
            self._folder = Path(tempfile.mkdtemp(prefix=f"{self._name}-", dir=self._parent))
        with ExitStack() as stack:
            stack.enter_context(dask.config.set(_SCHEDULER_SETTINGS))
            security = _temporary_security(Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self._folder))))
            cluster = stack.enter_context(self._cluster(security))
            # Dask alone would first wait for the workers to finish their shards.
            stack.callback(_slurm_command, "scancel", f"--name={self._name}")
            self._address = cluster.scheduler_address
            cluster.sync(self._submit, cluster)
            announce(f"Submitted {self._jobs:,} SLURM job(s) named {self._name}. Their logs are in {self._folder}.")
            yield stack.enter_context(Client(cluster, security=security, set_as_default=False))
        shutil.rmtree(self._folder, ignore_errors=True)

    def _cluster(self, security: Security) -> SLURMCluster:
        given = self._given
        memory = (given.slurm_memory or f"{_GIGABYTES_PER_CORE * self._cores}G").removesuffix("B")
        # SLURM limits the memory. Dask's own limit would count the mapped pages of shards too.
        worker_arguments = ["--memory-limit=0", "--no-dashboard", f"--dashboard-address={_NO_DASHBOARD}"]
        return SLURMCluster(
            job_name=self._name,
            queue=given.slurm_partition,
            account=given.slurm_account,
            walltime=given.slurm_time or "2:00:00",
            job_cpu=self._cores,
            job_mem=memory,
            memory=f"{memory}iB",
            # Each slot is a process that runs one task at a time, or they would share one GIL.
            cores=self._processes,
            processes=self._processes,
            python=shlex.quote(sys.executable),
            log_directory=str(self._folder),
            worker_extra_args=[*dask.config.get("jobqueue.slurm.worker-extra-args"), *worker_arguments],
            interface=self._interface,
            security=security,
            scheduler_options={"host": self._host, "dashboard": False, "dashboard_address": _NO_DASHBOARD},
        )

    async def _submit(self, cluster: SLURMCluster) -> None:
        cluster.scale(jobs=self._jobs)
        try:
            await cluster
        except RuntimeError as error:
            reason = str(error).rpartition("stderr:")[2].strip().splitlines()
            raise Error("SLURM refused the jobs. Check the --slurm options against this:", *reason) from None

    def require_a_job(self) -> None:
        """Jobs may wait in the queue for any time, but none will come once all have ended."""
        queue = _slurm_command("squeue", "--noheader", f"--name={self._name}")
        if queue.returncode == 0 and not queue.stdout.strip():
            raise Error(
                f"All the SLURM jobs have ended, and the work is not done. Their logs are in {self._folder}.",
                "If they ran out of time or memory, raise --slurm_time or --slurm_memory.",
                f"If they could not reach {self._address}, give --slurm_interface. "
                "If there are no logs, give a --slurm_folder that the compute nodes can write to.",
                "A rerun keeps the finished shards.",
            )


def _own_address(interface: str | None) -> str:
    """Left alone, Dask would find this machine's address by asking for the route to a public one."""
    try:
        return get_ip_interface(interface) if interface else socket.gethostbyname(socket.gethostname())
    except (ValueError, OSError) as error:
        raise Error(
            f"The scheduler has no address to listen on ({error}). "
            "Give --slurm_interface the network interface that reaches the compute nodes, such as ib0."
        ) from None


def _temporary_security(folder: Path) -> Any:
    """A certificate for this run alone, which every connection must show. Only the user can read `folder`."""
    security = Security.temporary()
    for name in ("tls_ca_file", "tls_worker_cert", "tls_worker_key"):
        (folder / name).write_text(getattr(security, name))
        setattr(security, name, str(folder / name))
    return security


def _slurm_command(*arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(arguments, capture_output=True)
