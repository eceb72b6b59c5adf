"""The small pieces of Beam that all of cropfeed's jobs use."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.typehints.decorators import IOTypeHints

from cropfeed.runners.worker_errors import WorkerErrors

T = TypeVar("T")


@dataclass(frozen=True)
class Chunk(Generic[T]):
    """Many small things as one element, since Beam takes longer to encode an element than we take to handle a name."""

    items: list[T]

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self.items)

    def __reduce__(self) -> tuple[Any, ...]:
        """Beam also pickles elements between any two steps, only to show their size. That is done once here."""
        return _unpickle_chunk, (self._pickled,)


def _unpickle_chunk(pickled: bytes) -> Chunk[Any]:
    chunk = Chunk(pickle.loads(pickled))
    vars(chunk)["_pickled"] = pickled
    return chunk


def items_of(chunks: Iterable[Chunk[T]]) -> Iterator[T]:
    return (item for chunk in chunks for item in chunk.items)


class JobTransform(beam.PTransform, Generic[T]):
    """A stage of a job. A worker does its work on `threads` threads, or by default on all its cores."""

    def __init__(self, job: T, threads: int | None = None) -> None:
        super().__init__()
        self.job, self.threads = job, threads

    def default_type_hints(self) -> IOTypeHints:
        """Beam would read the annotations of `expand`, and warn of every tuple in them."""
        return IOTypeHints.empty()


class _Step(beam.DoFn):
    def __init__(self, function: Callable[..., Iterable[Any] | None], job: Any) -> None:
        self._function, self._job = function, job

    def __dir__(self) -> list[str]:
        """Beam searches the signature of every listed method for state and timers, a hundred times in each job."""
        return ["process"]

    def process(self, element: Any, *others: Any) -> Any:
        errors: WorkerErrors = self._job.errors
        with errors.recording():
            yield from self._function(element, *others, self._job) or ()


def step(function: Callable[..., Iterable[Any] | None], job: Any, *others: Any, tags: tuple[str, ...] = ()) -> Any:
    """A `ParDo` of `function(element, *others, job)`, whose errors reach the launching process through `job.errors`.

    With `tags`, the result has those outputs beside `main`.
    """
    transform = beam.ParDo(_Step(function, job), *others)
    return function.__name__.strip("_") >> (transform.with_outputs(*tags, main="main") if tags else transform)


def count_metric(name: str, amount: int) -> None:
    """Shows progress on the runner's own page. Retries count twice there, so no report relies on it."""
    Metrics.counter("cropfeed", name).inc(amount)
