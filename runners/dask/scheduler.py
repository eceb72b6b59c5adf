"""The connection to a Dask scheduler. Dask places the tasks, and runs those of a lost worker again."""

import operator
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import dask
from dask.task_spec import Task
from distributed import Client, Future, KilledWorker, as_completed

from cropfeed.errors import Error
from cropfeed.runners.dask.worker_check import WorkerCheck, is_working_for

_PAUSES = (0.002, 0.1)
"""The wait for a result starts with the first pause, and slows to the second."""
_QUIET_SECONDS = 5
"""After so long without a result, the launcher asks whether there are any workers."""
_STOP_SECONDS = 60
_RESUME = "A rerun keeps the finished shards."


def connect(address: str, seconds: int) -> Client:
    try:
        return Client(address, timeout=seconds, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        # The cause says the most, unless it is a timeout, which has no text.
        reason = str(error.__cause__ or "") or error
        raise Error(
            f"No Dask scheduler answers at {address} ({reason}). "
            "Give --dask_client_address the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from None


class DaskConnection:
    def __init__(self, client: Client, check: WorkerCheck, without_workers: Callable[[], None]) -> None:
        """`without_workers` is called now and then while tasks wait and there is no worker. It may raise."""
        self._client, self._check, self._without_workers = client, check, without_workers
        self._address, self._stages = client.scheduler.address, 0

    def threads(self) -> int:
        """The number of tasks that the present workers run at once."""
        with self._explained():
            return sum(self._client.nthreads().values())

    def check_workers(self) -> None:
        with self._explained():
            futures = [
                future
                for worker in self._client.nthreads()
                for future in self._submit("check", pickle.dumps(len), [b""], workers=worker, allow_other_workers=True)
            ]
            self._results(futures)

    def map(self, name: str, function: bytes, arguments: list[bytes]) -> list[Any]:
        """Calls the pickled function with each argument, in a task of its own."""
        with self._explained():
            return self._results(self._submit(name, function, arguments)) if arguments else []

    def _submit(self, name: str, function: bytes, arguments: list[bytes], **placement: Any) -> list[Future]:
        self._stages += 1
        # Dask learns the duration of tasks by the words at the start of their keys, and shows them on its dashboard.
        group = f"cropfeed_{name}-{self._stages}-{self._check.run}"
        # Only the worker unpickles our objects, so that the scheduler can run without cropfeed.
        call = pickle.dumps(self._check.call)
        tasks = [
            Task((group, number), operator.call, Task(None, pickle.loads, call), function, argument)
            for number, argument in enumerate(arguments)
        ]
        graph = {task.key: task for task in tasks}
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self._client.get(graph, list(graph), sync=False, **placement)

    def _results(self, futures: list[Future]) -> list[Any]:
        """Takes each result as soon as it is there, since it would be lost with its worker."""
        results: dict[Any, Any] = {}
        finished = as_completed(futures, self._client.loop, with_results=True, raise_errors=False)
        pause, last_news = _PAUSES[0], time.monotonic()
        try:
            while len(results) < len(futures):
                time.sleep(pause)
                pause = min(1.1 * pause, _PAUSES[1])
                for future, result in finished.next_batch(block=False):
                    if future.status in ("error", "cancelled"):
                        future.result()
                    results[future.key], last_news = result, time.monotonic()
                    future.release()
                if time.monotonic() - last_news > _QUIET_SECONDS:
                    if not self._client.nthreads():
                        self._without_workers()
                    last_news = time.monotonic()
        except BaseException:
            for future in futures:
                future.release()
            raise
        return [results[future.key] for future in futures]

    def wait_until_idle(self) -> None:
        """Dask cannot stop a task that has started, and OUT should stay locked for as long as one writes to it."""
        deadline = time.monotonic() + _STOP_SECONDS
        with suppress(OSError):
            while self._client.status == "running" and time.monotonic() < deadline:
                if not any(self._client.run(is_working_for, self._check.run, on_error="ignore").values()):
                    return
                time.sleep(0.2)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise Error(
                f"{error.allowed_failures + 1} Dask workers were lost while they had the same task, the last at "
                f"{error.last_worker.address}. Their logs say why; they may need more memory. {_RESUME}"
            ) from None
        except ImportError as error:
            raise Error(
                f"A Dask worker cannot import what it needs ({error}). "
                "Start the workers from the same Python environment as this command."
            ) from None
        except Exception as error:
            if isinstance(error, CancelledError) or self._client.status != "running":
                raise Error(
                    f"The Dask scheduler at {self._address} has stopped, or dropped the job. {_RESUME}"
                ) from None
            raise
