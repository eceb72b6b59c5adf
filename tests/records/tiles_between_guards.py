"""A program that decodes forged tiles with right checksums. It prints how many were decoded and how many refused.

The stored bytes and the canvas each touch a page that must not be accessed, in turn at their start and at their end.
So a kernel that left one of them would crash the process.
"""

import ctypes
import mmap
import random
import sys

import numpy as np
from numba import njit
from tile_tools import KEY, read_crop, varied

from cropfeed.records.crops import DamagedCrop
from cropfeed.records.encodings import tile_kernel, tiles

ROOM = 1 << 17
IDENTITY = tile_kernel.identity_of(*(np.frombuffer(text, np.uint8) for text in (b"target", KEY)))
rng = random.Random(0)


class Guarded:
    """Stands for a `BufferPool`."""

    def __init__(self):
        pages = np.frombuffer(mmap.mmap(-1, 3 * ROOM), np.uint8)
        self.memory, self.address = pages[ROOM:-ROOM], pages.ctypes.data + ROOM
        for guard in (self.address - ROOM, self.address + ROOM):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(ROOM), 0) == 0

    def take(self, shape, _dtype=None):
        (size,) = shape
        assert size <= ROOM
        start = rng.choice((0, ROOM - size))
        return self.memory[start : start + size], self.address + start


@njit
def checksum(padded, length, identity, number):
    return tile_kernel._checksum(np.int64(padded.ctypes.data), length, identity, number)


def mutated(body, lines):
    """Most kinds keep the length that the widths call for, since the decoder refuses any other at once."""
    body, kind, widths = bytearray(body), rng.randrange(6), min(4 * lines, len(body))
    if kind == 0:
        body[rng.randrange(len(body))] = rng.randrange(256)
    elif kind == 1:
        body = rng.randbytes(rng.choice((0, 1, widths, len(body) + rng.randrange(-1, 2), rng.randrange(100 * lines))))
    elif kind == 2:
        start = rng.randrange(widths)
        body[:widths] = body[start:widths] + body[:start]
    else:
        most = rng.choice((0, 1, 7, 8, 8, 9, 15))
        for _ in range(rng.randrange(1, 4)):
            start, value = rng.randrange(widths), rng.choice((most, rng.randint(0, most)))
            end = rng.choice((start + 1, widths))
            body[start:end] = bytes([17 * value]) * (end - start)
        halves = np.frombuffer(bytes(body[:widths]), np.uint8)
        body = body[:widths] + rng.randbytes(int((halves % 16 + halves // 16).sum()))
    return bytes(body)


def forged(stored, table, shape, pixel):
    """Replaces one tile, mends its checksum and the table, and returns the bytes and the tile's corner."""
    number = rng.randrange(len(table) - 1)
    left, top = divmod(number, -(-shape[0] // 16))
    start, end = table[number : number + 2]
    body = mutated(stored[start + 4 : end], min(16, shape[0] - 16 * top) * pixel)
    mended = checksum(np.frombuffer(bytearray(body + bytes(128)), np.uint8), len(body), IDENTITY, number)
    entries = [entry + (len(body) + 4 - end + start) * (place > number) for place, entry in enumerate(table)]
    if rng.random() < 0.1:
        entries[number + rng.randrange(2)] = rng.choice((0, entries[-1] + rng.randrange(-4, 2), 2**32 - 1))
    parts = (stored[table[0] : start], mended.to_bytes(4, "little"), body, stored[end:])
    return np.array(entries, "<u4").tobytes() + b"".join(parts), 16 * top, 64 * left


def main(count):
    tiles._canvases, disk = Guarded(), Guarded()
    cases, decoded = [], 0
    for channels, dtype in ((1, np.uint8), (3, np.uint8), (3, np.uint16), (9, np.uint8)):
        for size in ((1, 1), (16, 64), (5, 63), (19, 100), (32, 128)):
            image = varied((*size, channels), dtype)
            stored = tiles.encode(image, "target", KEY).tobytes()
            table = np.frombuffer(stored, "<u4", int.from_bytes(stored[:4], "little") // 4).tolist()
            cases.append((stored, table, image))
    for _ in range(count):
        stored, table, image = rng.choice(cases)
        content, top, left = forged(stored, table, image.shape, image[0, 0].nbytes)
        on_disk, _ = disk.take((len(content),))
        on_disk[:] = np.frombuffer(content, np.uint8)
        # The box always touches the forged tile.
        (height, width, channels), first_row, first_column = image.shape, rng.randint(0, top), rng.randint(0, left)
        if rng.random() < 0.1:
            # The index may lie about the size too.
            height, width = rng.randint(top + 1, 40), rng.randint(left + 1, 200)
        rows, columns = rng.randint(top + 1, height) - first_row, rng.randint(left + 1, width) - first_column
        try:
            box = (first_row, first_column, rows, columns)
            read_crop(on_disk, (height, width, channels), image.dtype, box, rng.choice((0, ROOM)))
            decoded += 1
        except DamagedCrop:
            pass
    print(decoded, count - decoded)


if __name__ == "__main__":
    main(int(sys.argv[1]))
