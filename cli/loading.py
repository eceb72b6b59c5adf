"""What `cropfeed bench` and `cropfeed preview` show."""

import json
import resource
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cropfeed import checks
from cropfeed.cli.display import fits_in_memory, say
from cropfeed.errors import Error, explain_os_errors
from cropfeed.loader.dataset import Dataset, mixture_of
from cropfeed.loader.options import TrainOptions
from cropfeed.messages import size_text
from cropfeed.records.manifest import OLD_TILES
from cropfeed.transforms.threads import usable_cores

CONVERT_TO_TILES = "`cropfeed convert OUT --encoding tiles`"
_BUSY = 0.7
"""The share of its cores above which the loader counts as limited by them."""
_BLOCK_BYTES = 512


def loader_options(
    data: Dataset, crop: int | None, batch_size: int, preset: str | None, scale: int | None
) -> dict[str, Any]:
    from cropfeed.loader.preview import usual_options

    options = usual_options(mixture_of(data), scale) | {"batch_size": batch_size} | ({"crop": crop} if crop else {})
    if preset:
        from cropfeed.transforms.degrade.presets import PRESETS

        options["degrade"] = PRESETS[checks.one_of("--preset", preset.lower().replace("-", ""), PRESETS)]()
    return options


def save_preview(data: Dataset, options: dict[str, Any], path: str) -> None:
    from cropfeed.loader.preview import draw_preview

    if not path.lower().endswith(".png"):
        raise Error(f"--out cannot be {path}. Give a name that ends in .png.")
    with explain_os_errors():
        Path(path).write_bytes(draw_preview(mixture_of(data), options))
    say(f"Saved {path}.")


def show_bench(data: Dataset, options: dict[str, Any], seconds: float, as_json: bool) -> None:
    found = _measure(data, options, seconds)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
        return
    say(f"{found.samples_per_second:,.0f} samples/s as NumPy, at crop {options['crop']}, batch {options['batch_size']}")
    reads = (
        f"{size_text(found.disk_bytes_per_second)}/s from disk, {size_text(found.network_bytes_per_second)}/s fetched"
    )
    say(f"{found.busy_cores:.1f} of {found.usable_cores} cores busy, {reads}")
    say(f"The limit is the {found.limit}. {found.advice}")


@dataclass(frozen=True)
class LoaderSpeed:
    samples_per_second: float
    busy_cores: float
    usable_cores: int
    disk_bytes_per_second: float
    network_bytes_per_second: float
    limit: str
    advice: str


def _measure(data: Dataset, options: dict[str, Any], seconds: float) -> LoaderSpeed:
    """Measures what the loader delivers on this host, and works out what limits it."""
    from cropfeed.loader.fill import make_filler
    from cropfeed.loader.front_ends.numpy_batches import Batches

    filler = make_filler(mixture_of(data), TrainOptions(**options, shard=(0, 1)))
    splits = filler.mixture.splits

    def counters() -> list[float]:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        fetched = sum(split.shards.fetched_bytes for split in splits)
        return [time.perf_counter(), time.process_time(), usage.ru_inblock * _BLOCK_BYTES, fetched]

    # The first batch waits for compiling, and those behind it were made meanwhile.
    batches = iter(Batches(filler))
    queued = (filler.parallelism.threads + 2) * filler.parallelism.run_length
    for _ in range(queued):
        next(batches)
    before, count = counters(), 0
    while count < queued or time.perf_counter() < before[0] + seconds:
        next(batches)
        count += 1
    elapsed, *used = (now - then for now, then in zip(counters(), before, strict=True))
    busy, disk, network = (amount / elapsed for amount in used)
    cores = min(usable_cores(), filler.parallelism.threads)
    is_waiting = busy < _BUSY * cores
    limit = "network" if is_waiting and network else "disk" if is_waiting and disk else "processor"
    raw_bytes = sum(split.raw_bytes() for split in splits)
    resizes = filler.settings.scale != filler.mixture.manifest.scale
    advice = _advice(limit, splits[0].entry.encoding, raw_bytes, filler.settings.degrades, resizes)
    return LoaderSpeed(count * filler.settings.batch_size / elapsed, busy, cores, disk, network, limit, advice)


def _advice(limit: str, encoding: str, raw_bytes: int, degrades: bool, resizes: bool) -> str:
    if encoding == OLD_TILES:
        return f"Tiles of format version 1 are slow to read. Run {CONVERT_TO_TILES}."
    if limit == "network":
        smaller = "" if encoding == "tiles" else f"After {CONVERT_TO_TILES}, only a crop's bytes are fetched. "
        return f"{smaller}Give the loader a cache= folder, or more threads=."
    if limit == "disk":
        if encoding == "raw" and fits_in_memory(raw_bytes):
            return "The dataset fits in memory, so this will rise as the page cache fills."
        if encoding != "tiles":
            return f"After {CONVERT_TO_TILES}, only a crop's bytes are read."
        return "Give the loader more threads=, or move the dataset to a faster disk."
    if encoding == "source":
        return f"Each crop decodes a whole image. After {CONVERT_TO_TILES}, it decodes only its own pixels."
    if degrades:
        return "The work is spread over the cores; more of them would be faster."
    if resizes:
        return "Each input is resized from its target. A dataset that is built at this scale stores the inputs instead."
    if encoding == "tiles":
        return 'Decoding the tiles takes a little longer than copying. dtype="uint8" writes a quarter of the bytes.'
    return 'This is about as fast as memory can be written. dtype="uint8" writes a quarter of the bytes.'
