"""The peer of a build and of a conversion: a process on each core reads its share of the pairs, and writes one shard.

A shard is a TFRecord file with checksums, and is flushed to the disk, as cropfeed's are. A record has no protobuf: it
is each image's shape and length, and then the bytes of both. Nothing is checked, indexed or made resumable.
"""

import multiprocessing
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import simplejpeg
from fastcrc import crc32

from benchmarks.machine import CORES, keep_freed_memory

Pair = Sequence[np.ndarray]
Reader = Callable[[Path, int], Iterable[Pair]]
"""Takes a folder and a worker's number, and gives that worker's pairs, as HWC arrays."""
_SIZES = struct.Struct("<8I")


def decode(file: bytes | memoryview | np.ndarray) -> np.ndarray:
    """Gives RGB. For PNG and JPEG, these decoders are faster than OpenCV's and Pillow's."""
    if (signature := bytes(file[:2])) == b"\xff\xd8":
        return simplejpeg.decode_jpeg(file)
    if signature == b"\x89P" and bytes(file[24:26]) == b"\x08\x02":  # Its header says 8 bits and RGB.
        return imagecodecs.spng_decode(file)[..., :3]
    return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB)


def _encode(image: np.ndarray) -> np.ndarray:
    """The fastest setting that compresses."""
    return np.frombuffer(
        imagecodecs.png_encode(image, level=1, strategy=zlib.Z_RLE, filter=imagecodecs.PNG.FILTER.UP), np.uint8
    )


def write_shards(read: Reader, source: Path, out: Path, as_png: bool = False) -> int:
    """Returns the number of pairs."""
    keep_freed_memory()
    cv2.setNumThreads(0)
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        return sum(pool.starmap(write_shard, [(read, source, out, as_png, worker) for worker in range(CORES)]))


def write_shard(read: Reader, source: Path, out: Path, as_png: bool, worker: int) -> int:
    count = 0
    with (out / f"{worker}.tfrecord").open("wb") as shard:
        for pair in read(source, worker):
            stored = [_encode(image) if as_png else np.ascontiguousarray(image) for image in pair]
            sizes = [
                size for image, kept in zip(pair, stored, strict=True) for size in (*image.shape, kept.size * as_png)
            ]
            parts = [_SIZES.pack(*sizes), *(memoryview(kept).cast("B") for kept in stored)]
            length = struct.pack("<Q", sum(map(len, parts)))
            shard.writelines([length, _checksum([length]), *parts, _checksum(parts)])
            count += 1
        shard.flush()
        os.fsync(shard.fileno())
    return count


def read_shard(source: Path, worker: int) -> Iterator[Pair]:
    with (source / f"{worker}.tfrecord").open("rb") as shard:
        while header := shard.read(12):
            record = shard.read(int.from_bytes(header[:8], "little"))
            if shard.read(4) != _checksum([record]):
                raise ValueError(f"{shard.name} is damaged.")
            sizes, rest, pair = _SIZES.unpack_from(record), np.frombuffer(record, np.uint8, offset=_SIZES.size), []
            for height, width, channels, png_bytes in (sizes[:4], sizes[4:]):
                stored, rest = np.split(rest, [png_bytes or height * width * channels])
                pair.append(decode(stored) if png_bytes else stored.reshape(height, width, -1))
            yield pair


def _checksum(parts: Iterable[bytes | memoryview]) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = 0
    for part in parts:
        crc = crc32.iscsi(part, crc)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
