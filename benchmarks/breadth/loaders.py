"""The loader's cells: each workload in each encoding, interface and style, as crops of two sizes and whole.

The peers of `raw` hold every image decoded. The other encodings are for data that does not fit in memory, so their
peers decode files on all cores. That takes nearly all of their time, so they are timed only in their cheapest style.
"""

import gc
import pkgutil
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, product, repeat
from pathlib import Path
from typing import Any

import cropfeed
from benchmarks.breadth.cells import Cell, Turn
from benchmarks.children import run_python
from benchmarks.corpus import warm_page_cache
from benchmarks.loading.front_ends import loader_options
from benchmarks.loading.workloads import WORKLOADS, Job, Workload
from benchmarks.throughput import samples_per_second

RECIPES = ("sr", "derain", "triplets", "gaussian", "compress", "video-channels")
ENCODINGS = ("raw", "tiles", "source")
INTERFACES = {"tf.data": "tensorflow", "NumPy": "numpy", "PyTorch": "torch"}
PEERS = {"tensorflow": "tf_peers", "torch": "torch_peers"}
LAST, FIRST = "NHWC", "NCHW"
STYLES = {"tf.data": (("float32", LAST), ("uint8", LAST), ("float16", FIRST))}
STYLES |= {"NumPy": STYLES["tf.data"], "PyTorch": (("float32", FIRST), ("uint8", FIRST), ("float16", LAST))}
WHOLE = 0  # In the place of a crop.
BATCH_SIZES = {48: 64, 256: 8, WHOLE: 1}
DECODING_BATCH_SIZE = 4  # Where each sample decodes whole images, a large batch would take seconds.
DECODING_TURN = 2.5  # Times as long as the others, to see enough batches.

_decoded: dict[Path, dict[object, list[Any]]] = {}
"""The images of the latest workload, in a peer's process."""


def cells(name: str, source: Path, work: Path, seconds: float, libraries: Collection[str]) -> Iterator[Cell]:
    base, (recipe, *options) = WORKLOADS[name], WORKLOADS[name].build
    for encoding in ENCODINGS:
        run_python("-m", "cropfeed", "build", recipe, source, work / encoding, *options, f"--encoding={encoding}")
    warm_page_cache(work)

    def styled(crop: int, dtype: str, layout: str, is_decoding: bool) -> Workload:
        batch_size = min(BATCH_SIZES[crop], DECODING_BATCH_SIZE) if is_decoding else BATCH_SIZES[crop]
        limits = (0, 255) if dtype == "uint8" else base.value_range
        return replace(base, crop=crop, batch_size=batch_size, dtype=dtype, layout=layout, value_range=limits)

    def peer(library: str, workload: Workload, in_memory: bool) -> tuple[str, Turn]:
        if not in_memory:
            workload = styled(workload.crop, "float32" if base.noise else "uint8", LAST, is_decoding=True)
        function = f"{PEERS[library]}:{'from_memory' if in_memory else 'from_files'}"
        arguments = (function, Job(workload, source, work, work), seconds * (1 if in_memory else DECODING_TURN))
        label = f"{'tf.data' if library == 'tensorflow' else 'PyTorch'} from {'memory' if in_memory else 'files'}"
        return label, Turn(f"peer in {library}", f"{__name__}:time_peer", arguments)

    for crop, encoding, (interface, library) in product(BATCH_SIZES, ENCODINGS, INTERFACES.items()):
        rivals = [each for each in PEERS if each in libraries and library in (each, "numpy")]
        if not rivals or (crop == WHOLE and base.frames > 1):
            continue
        for dtype, layout in STYLES[interface][: 2 if crop == WHOLE or encoding == "source" else None]:
            workload = styled(crop, dtype, layout, is_decoding=encoding == "source")
            job, length = Job(workload, source, work / encoding, work), DECODING_TURN if encoding == "source" else 1
            yield Cell(
                f"{interface}, {encoding}",
                f"{name}, {dtype} {layout}, {f'crop {crop}' if crop else 'whole'}",
                Turn(f"cropfeed in {library}", f"{__name__}:time_cropfeed", (interface, job, seconds * length)),
                dict(peer(rival, workload, in_memory=encoding == "raw") for rival in rivals),
            )


def time_cropfeed(interface: str, job: Job, seconds: float) -> float:
    workload = job.workload
    # The first pass over `raw` checks every example, and the peers too have read all theirs before they are timed.
    first_pass = len(cropfeed.open(job.dataset)) // workload.batch_size if job.dataset.name == "raw" else 0
    return _rate(_batches(interface, job), workload.batch_size, seconds, first_pass)


def _batches(interface: str, job: Job) -> Iterator[Any]:
    options, is_whole = loader_options(job.workload), job.workload.crop == WHOLE
    if is_whole:
        options = {name: options[name] for name in options.keys() - {"crop", "batch_size", "augment", "small"}}
    if interface == "tf.data":
        data = (cropfeed.eval_dataset if is_whole else cropfeed.train_dataset)(job.dataset, **options)
        yield from data.repeat() if is_whole else data
    elif interface == "NumPy":
        data = cropfeed.open(job.dataset)
        yield from chain.from_iterable(repeat((data.eval_batches if is_whole else data.batches)(**options)))
    else:
        from cropfeed.torch import eval_loader, train_loader

        loader = eval_loader(job.dataset, **options) if is_whole else train_loader(job.dataset, epochs=None, **options)
        yield from chain.from_iterable(repeat(loader))


def time_peer(function: str, job: Job, seconds: float) -> float:
    if job.dataset not in _decoded:
        _decoded.clear()
    job = replace(job, decoded=_decoded.setdefault(job.dataset, {}))
    return _rate(pkgutil.resolve_name(f"{__package__}.{function}")(job), job.workload.batch_size, seconds)


def _rate(batches: Iterable[Any], batch_size: int, seconds: float, skipped: int = 0) -> float:
    """The warm-up takes batches as fast as they come, so that none that was made beforehand is counted."""
    stream = iter(batches)
    deque(islice(stream, skipped), maxlen=0)
    found = samples_per_second(stream, batch_size, seconds, warm_up_share=0.7)
    del stream, batches
    _wait_until_idle()
    return found


def _wait_until_idle() -> None:
    """What an abandoned iterator had begun must not run into the next turn."""
    gc.collect()
    gc.freeze()  # A framework's own objects would make each collection take longer than a turn.
    while True:
        busy = time.process_time()
        time.sleep(0.02)
        if time.process_time() - busy < 0.005:
            return
