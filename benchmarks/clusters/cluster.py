"""A Dask cluster on this machine's loopback."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask
import psutil
from distributed import LocalCluster


def processor_seconds() -> float:
    """What this process and its workers have used so far. Unlike wall time, other programs hardly change it."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(process.cpu_times().user + process.cpu_times().system for process in processes)


@contextmanager
def dask_cluster(workers: int, threads: int = 1) -> Iterator[list[str]]:
    """Gives the Beam options that send a job to it."""
    # Dask's profiler samples every thread 100 times a second, which would fill the cores with hundreds of threads.
    with (
        dask.config.set({"distributed.worker.profile.enabled": threads == 1}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield ["--runner=DaskRunner", f"--dask_client_address={cluster.scheduler_address}"]
