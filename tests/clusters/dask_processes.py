"""Real Dask schedulers and workers on loopback.

Each is forked from one process that has imported Beam and loaded the kernels, so a new worker is ready at once.
"""

import asyncio
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import dask
import psutil
from cluster_builds import SLOW, wait_for
from distributed import Client, Scheduler, Worker, get_task_stream
from making import ROOT

import cropfeed

NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
_WITHOUT_CROPFEED = """
import sys
sys.modules.update({name: None for name in sys.modules if name.startswith(("cropfeed", "apache_beam"))})
"""
"""A scheduler must do without them."""


class Forks:
    def __init__(self, parent):
        self.parent = parent

    def start(self, **request):
        """Returns the new process's id."""
        print(json.dumps(request), file=self.parent.stdin, flush=True)
        return int(self.parent.stdout.readline())


@contextmanager
def forking(folder, prefix=()):
    with (
        open(folder / "dask.log", "w") as log,
        subprocess.Popen(
            [*prefix, sys.executable, __file__],
            env=os.environ | {"PYTHONPATH": str(ROOT / "tests/helpers")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            cwd=folder,
            start_new_session=True,
        ) as parent,
    ):
        try:
            yield Forks(parent)
        finally:
            os.killpg(parent.pid, signal.SIGKILL)


class DaskCluster:
    def __init__(self, forks, stack, port, host, settings):
        self._forks, self._stack, self.address = forks, stack, f"tcp://{host}:{port}"
        self.scheduler = self._start(forks, host=host, port=port, settings=settings, prologue=_WITHOUT_CROPFEED)
        self.client = stack.enter_context(Client(self.address, timeout=180, set_as_default=False))
        self.beam_args = ["--runner=DaskRunner", f"--dask_client_address={self.address}"]

    def _start(self, forks, **request):
        process = forks.start(**request)
        self._stack.callback(_kill, process)
        return process

    def add_worker(self, forks=None, host="127.0.0.1", prologue=""):
        """The worker runs the Python in `prologue` first. Its name is its process's id, which is returned."""
        return self._start(forks or self._forks, host=host, scheduler=self.address, prologue=prologue)

    def workers(self):
        """Their addresses, by their processes' ids."""
        return {one["name"]: address for address, one in self.client.scheduler_info(-1)["workers"].items()}


def _kill(process):
    with suppress(ProcessLookupError):
        os.kill(process, signal.SIGKILL)


@contextmanager
def running_dask(forks, port, workers, host="127.0.0.1", allowed_failures=3):
    with ExitStack() as stack:
        cluster = DaskCluster(forks, stack, port, host, {"distributed.scheduler.allowed-failures": allowed_failures})
        for _ in range(workers):
            cluster.add_worker()
        if workers:
            cluster.client.wait_for_workers(workers, timeout=180)
        yield cluster


@contextmanager
def shard_writers(cluster):
    """Gives a list, which after the block has the worker's address for each task that wrote a shard."""
    writers = []
    with get_task_stream(cluster.client) as stream:
        yield writers
    writers += [task["worker"] for task in stream.data if "write_shard" in task["key"][0]]


def _is_in_mid_shard(worker):
    return any("/.cropfeed/work/" in file.path and file.mode == "w" for file in psutil.Process(worker).open_files())


def builds_with_kills(cluster, source, folder, kills, add_worker):
    """Builds until so many workers have been killed with a shard half written. Yields each report and its OUT."""
    chance = random.Random(0)
    for out in (folder / str(number) for number in range(40)):
        with ThreadPoolExecutor() as thread:
            build = thread.submit(cropfeed.build, "denoise", source, out, beam_args=cluster.beam_args, **SLOW)
            while kills and not build.done():
                time.sleep(chance.uniform(0, 0.1))
                victim = chance.choice(sorted(cluster.workers()))
                os.kill(victim, signal.SIGSTOP)
                wait_for(lambda victim=victim: psutil.Process(victim).status() == psutil.STATUS_STOPPED)
                if not _is_in_mid_shard(victim):
                    os.kill(victim, signal.SIGCONT)
                    continue
                os.kill(victim, signal.SIGKILL)
                kills -= 1
                expected = cluster.workers().keys() - {victim} | {add_worker()}
                wait_for(lambda expected=expected: cluster.workers().keys() == expected)
            yield build.result(600), out
        shutil.rmtree(out)
        if not kills:
            return
    raise AssertionError(f"{kills} kills are left")


async def _serve(host, port=None, settings=None, scheduler=None, prologue=""):
    dask.config.set(settings or {})
    exec(prologue, {})
    if scheduler:
        server = Worker(scheduler, host=host, nthreads=1, name=os.getpid(), local_directory=".", **NO_DASHBOARD)
    else:
        server = Scheduler(host=host, port=port, **NO_DASHBOARD)
    async with server:
        await server.finished()


def _fork_on_request():
    import numpy as np

    import cropfeed.pipelines.stages
    import cropfeed.runners.dask.bundles  # noqa: F401
    from cropfeed.transforms.bicubic import resize

    resize(np.zeros((8, 8, 3), np.uint8), 16, 16)
    for line in sys.stdin:
        if child := os.fork():
            # Nobody waits for the child, so its id is never given to another process.
            print(child, flush=True)
        else:
            asyncio.run(_serve(**json.loads(line)))
            os._exit(0)


if __name__ == "__main__":
    _fork_on_request()
