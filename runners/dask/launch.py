"""The options of DaskRunner, and the course of a job on it."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.runners.base import Launch, MakeTransform, announce
from cropfeed.runners.beam_options import parse_known, unknown_option
from cropfeed.runners.dask.worker_check import worker_check
from cropfeed.runners.worker_errors import WorkerErrors

_OPTIONS: dict[str, dict[str, Any]] = {
    "dask_client_address": {},
    "dask_connection_timeout": {"type": int, "default": 10},
    "threads_per_slot": {"type": int, "default": 1},
    "slurm_jobs": {"type": int},
    "slurm_cores": {"type": int},
    **{f"slurm_{name}": {} for name in ("partition", "account", "memory", "time", "interface", "folder")},
}


class DaskLaunch(Launch):
    def __init__(self, beam_args: Sequence[str], addresses: dict[str, str]) -> None:
        given, others = parse_known(beam_args, **_OPTIONS)
        if others:
            raise unknown_option("DaskRunner", others[0], _OPTIONS)
        self._addresses, self._scheduler = addresses, given.dask_client_address
        self._threads = checks.whole_number("--threads_per_slot", given.threads_per_slot, 1, 1024)
        self._seconds = checks.whole_number("--dask_connection_timeout", given.dask_connection_timeout, 1)
        for_slurm = [name for name, value in vars(given).items() if name.startswith("slurm_") and value is not None]
        if self._scheduler and for_slurm:
            raise Error(f"--dask_client_address cannot go with --{for_slurm[0]}. Drop one of them.")
        if not self._scheduler and given.slurm_jobs is None:
            raise Error(
                "DaskRunner needs --slurm_jobs=N to start its own workers, or the --dask_client_address=ADDRESS of a "
                "scheduler. To use this machine alone, drop --runner."
            )
        for library in ["distributed"] if self._scheduler else ["distributed", "dask_jobqueue", "cryptography"]:
            if not find_spec(library):
                raise Error(f"DaskRunner needs {library}. Install cropfeed's extra `dask`.")
        if self._scheduler:
            from cropfeed.runners.dask.scheduler import connect

            # An address that is wrong should leave OUT untouched.
            connect(self._scheduler, self._seconds).close()
        else:
            from cropfeed.runners.dask.slurm import SlurmJobs

            self._slurm = SlurmJobs(given, self._threads)

    def _run(self, make_transform: MakeTransform, errors: WorkerErrors) -> None:
        from cropfeed.runners.dask.scheduler import DaskConnection, connect
        from cropfeed.runners.dask.translation import run_on_dask

        @cache
        def say_once() -> None:
            announce(f"The Dask scheduler at {self._scheduler} has no workers. The job waits for one.")

        transform = make_transform(self._threads)
        with (
            worker_check(self._addresses, errors.file) as check,
            connect(self._scheduler, self._seconds) if self._scheduler else self._slurm.running() as client,
        ):
            connection = DaskConnection(client, check, say_once if self._scheduler else self._slurm.require_a_job)
            try:
                connection.check_workers()
                run_on_dask(transform, connection)
            except BaseException:
                # SLURM's jobs are cancelled instead.
                if self._scheduler:
                    connection.wait_until_idle()
                raise
