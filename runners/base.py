"""What every runner provides."""

import gc
import logging
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from cropfeed.runners.worker_errors import WorkerErrors

MakeTransform = Callable[[int | None], Any]
"""Gives the job's root PTransform, for a number of threads in each step. None means every core of the worker."""
_MOST_FROZEN_BY_PYTHON = 1000
"""Python 3.12 starts with some frozen objects. If there are more, the program has called `gc.freeze` itself."""


class Launch(ABC):
    """A way to run one job. Making one checks the options, and neither writes nor submits anything."""

    is_local = False
    local_threads: int | None = None
    """How many threads a local job may use. None means one for each core."""
    waits = True
    """If it is False, `run` only stages the job, and nobody will read its report."""

    @abstractmethod
    def __init__(self, beam_args: Sequence[str], addresses: dict[str, str]) -> None:
        """`addresses` are the places that workers must reach, by the user's name for them, such as SOURCE."""

    @abstractmethod
    def _run(self, make_transform: MakeTransform, errors: WorkerErrors) -> None: ...

    def checking_version(self, errors: WorkerErrors) -> WorkerErrors:
        return errors if self.is_local else errors.checking_version()

    def run(self, make_transform: MakeTransform, errors: WorkerErrors) -> None:
        """Runs the job, and raises a worker's `cropfeed.Error` as itself."""
        with leaving_logging_alone(), errors.reraising(), _beam_imported():
            self._run(make_transform, errors)


def announce(text: str) -> None:
    """Tells the user where the job is, or what it waits for."""
    print(text, file=sys.stderr, flush=True)


def import_beam(freeze: bool = False) -> None:
    """Beam's import is a large part of a small build's time, and garbage collection is a large part of that."""
    collects = gc.isenabled()
    gc.disable()
    try:
        import_module("apache_beam.runners.portability.fn_api_runner")
        if freeze:
            gc.freeze()
    finally:
        if collects:
            gc.enable()


def new_pipeline(runner: Any, options: Any) -> Any:
    """Beam makes a folder for transforms in other languages, which we have none of. Only `run` would remove it."""
    import apache_beam as beam

    pipeline = beam.Pipeline(runner, options)
    os.rmdir(pipeline.local_tempdir)
    return pipeline


@contextmanager
def _beam_imported() -> Iterator[None]:
    """Each full collection during a job would search all of Beam's modules, for a quarter of a second."""
    freeze = gc.get_freeze_count() <= _MOST_FROZEN_BY_PYTHON
    try:
        import_beam(freeze)
        yield
    finally:
        if freeze:
            gc.unfreeze()


@contextmanager
def leaving_logging_alone() -> Iterator[None]:
    """Beam logs on the root logger, and that would set up logging for a program that has not done so itself."""
    handler = logging.NullHandler()
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
