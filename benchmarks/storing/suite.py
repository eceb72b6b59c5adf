"""The encodings' sizes, and the super-resolution workload from a cold disk, from a slow store and on many shards."""

import io
import json
import os
import shutil
from pathlib import Path

from PIL import Image

from benchmarks.children import run_python
from benchmarks.corpus import find_folders, link_images, list_images
from benchmarks.settings import Settings
from benchmarks.storing import million, turn
from benchmarks.tables import print_table
from benchmarks.turns import Score, take_turns
from tests.helpers.slow_store import slow_store

ENCODINGS = ("raw", "tiles", "source")
CROP_BYTES = (192**2 + 48**2) * 3


def run(settings: Settings) -> None:
    parts = {"sizes": _sizes, "cold": _cold, "remote": _remote, "million": _million}
    for name in settings.chosen(parts):
        folder = settings.work / name
        folder.mkdir(exist_ok=True)
        parts[name](folder, settings)
        shutil.rmtree(folder)


def _build(source: Path, out: Path, encoding: str, *recipe: str) -> int:
    name, *options = recipe or ("sr", "--scale=4")
    run_python("-m", "cropfeed", "build", name, source, out, f"--encoding={encoding}", *options)
    return sum(path.stat().st_size for path in out.glob("*.tfrecord"))


def _png_bytes(path: Path) -> int:
    if path.suffix.lower() == ".png":
        return path.stat().st_size
    Image.open(path).save(png := io.BytesIO(), "PNG")
    return png.tell()


def _sizes(work: Path, settings: Settings) -> None:
    rows = []
    for source in dict.fromkeys(find_folders(settings.corpus).values()):
        sizes = {name: _build(source, work / source.name, name, "compress", "--min-size=1") for name in ENCODINGS}
        sizes["PNG"] = sum(map(_png_bytes, list_images(source)))
        shares = {name: f"{size / sizes['raw']:.3f}" for name, size in sizes.items()}
        rows.append({"folder": source.name, **shares, "tiles over PNG": f"{sizes['tiles'] / sizes['PNG']:.3f}"})
    print_table("Bytes on disk, as a share of raw", rows)


def _turn(*arguments: object) -> dict[str, float]:
    return json.loads(run_python("-m", turn.__name__, *arguments).output.splitlines()[-1])


def _cold(work: Path, settings: Settings) -> None:
    for copy in range(10):
        link_images(list_images(find_folders(settings.corpus)["photos"]), work / "photos" / str(copy))
    for encoding in ENCODINGS:
        _build(work / "photos", work / encoding, encoding)
    os.sync()
    turns = {
        "tiles": ("cold", work / "tiles"),
        "raw": ("cold", work / "raw"),
        "PNG TFRecords": ("png", work / "source"),
    }

    def measure(name: str) -> Score:
        found = _turn(*turns[name])
        return Score(found["rate"], found["bytes"])

    rows = [
        {
            "contender": name,
            "samples/s": f"{result.value:,.0f}",
            "bytes read over the crop's raw bytes": f"{result.memory_bytes / CROP_BYTES:.2f}",
        }
        for name, result in take_turns(turns, measure, settings.rounds).items()
    ]
    print_table("Cold disk, sr ×4 through tf.data: photos/ ten times over", rows)


def _remote(work: Path, settings: Settings) -> None:
    for encoding in ("tiles", "raw"):
        _build(find_folders(settings.corpus)["photos"], work / "bucket" / encoding, encoding)
    rows = []
    for address, drops in [("s3://bucket/tiles", 0), ("s3://bucket/tiles", 0.01), ("s3://bucket/raw", 0)]:
        with slow_store(work, delay=0.03, drops=drops) as url:
            turns = sorted(
                (_turn("remote", address, url, settings.seconds) for _ in range(settings.rounds)),
                key=lambda found: found["rate"],
            )
        found = turns[len(turns) // 2]
        rows.append(
            {
                "dataset": address,
                "answers dropped": f"{drops:.0%}",
                "first batch, s": f"{found['first']:.2f}",
                "samples/s": f"{found['rate']:,.0f}",
            }
        )
    print_table("A store that adds 30 ms to each request, sr ×4 as NumPy", rows, ["The first batch includes imports."])


def _million(work: Path, settings: Settings) -> None:
    million.write_dataset(work)
    found = _turn("million", work)
    row = {"open, s": f"{found['open']:.2f}", "peak memory, MB": f"{found['memory'] / 1e6:.0f}"}
    print_table(
        f"{million.SHARDS * million.PER_SHARD:,} examples in {million.SHARDS:,} shards, with 1,024 open files allowed",
        [row | {"shards reached by batches": f"{found['shards']:,}"}],
        ["The time includes imports, and the memory is that of the whole process."],
    )
