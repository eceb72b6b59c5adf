"""One contender's turn at one recipe. It runs in a process of its own, and imports only its own framework."""

import os
import pkgutil
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import cropfeed
from benchmarks.papers.page import loader_call
from benchmarks.throughput import samples_per_second


def through_torch(name: str) -> Iterator[Any]:
    import cropfeed.torch

    call = loader_call(name)
    if call.is_training:
        return iter(cropfeed.torch.train_loader(call.path, epochs=None, **call.options))
    return _endless(cropfeed.torch.eval_loader(call.path, **call.options))


def through_numpy(name: str) -> Iterator[Any]:
    call = loader_call(name)
    data = cropfeed.open(call.path)
    return _endless((data.batches if call.is_training else data.eval_batches)(**call.options))


def through_tf_data(name: str) -> Iterator[Any]:
    call = loader_call(name)
    return _endless((cropfeed.train_dataset if call.is_training else cropfeed.eval_dataset)(call.path, **call.options))


def through_peer(name: str, has_ring: bool = False) -> Iterator[Any]:
    from benchmarks.papers.workers import serve

    return serve(pkgutil.resolve_name(f"{__package__}.peers:{name}")(), has_ring)


def _endless(batches: Any) -> Iterator[Any]:
    return chain.from_iterable(repeat(batches))


def rate(start: Any, name: str, work: Path, seconds: float) -> float:
    os.chdir(work)
    batches = start(name)
    first = next(batches)
    return samples_per_second(batches, len(first[0] if isinstance(first, tuple) else first), seconds)
