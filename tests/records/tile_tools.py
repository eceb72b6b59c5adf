"""Pictures for the tests of `tiles`, the manual's decoder, and a way to read tiles that lie in memory."""

import numpy as np
from making import code_blocks

from cropfeed.records.crops import CROP, LoadedRanges
from cropfeed.records.encodings import tiles
from cropfeed.records.memory import Memory

KEY = b"a.png"
MANUAL = {}
exec(code_blocks("docs/format.md", "python")[1], MANUAL)


def varied(shape, dtype, seed=0):
    """A picture with groups of every width, and with tiles that do not compress."""
    rng, (height, width, _) = np.random.default_rng(seed), shape
    bits = 8 * np.dtype(dtype).itemsize
    depths = rng.integers(0, bits + 1, (height, -(-width // 8), shape[2])).repeat(8, axis=1)[:, :width]
    depths[32:48, :64] = bits
    steps = rng.integers(0, 2**depths) - 2**depths // 2
    if shape[2] % 3 == 0:
        steps[..., 0::3] += steps[..., 1::3]
        steps[..., 2::3] += steps[..., 1::3]
    return steps.cumsum(axis=0).astype(dtype)


class OneImage:
    """Stands for shards that hold only these bytes. It refuses a range outside them."""

    def __init__(self, stored, cheap_bytes):
        self.stored, self.cheap_bytes, self.address = stored, cheap_bytes, stored.ctypes.data

    def load(self, _shards, starts, lengths, keep=False):
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            assert 0 <= start < start + length <= len(self.stored)
        return LoadedRanges(self.address + starts, self)


def read_crop(stored, shape, dtype, box, cheap_bytes=0):
    """Decodes a box of the target of the example `KEY`."""
    (height, width, channels), itemsize = shape, np.dtype(dtype).itemsize
    crops = np.array([(0, 0, len(stored), height, width, itemsize, *box, 0, len(KEY))], CROP)
    found = tiles.read(OneImage(stored, cheap_bytes), crops, channels, "target", np.frombuffer(KEY, np.uint8), False)
    (address,), (row_bytes,), pixel = found.addresses.tolist(), found.row_bytes.tolist(), channels * itemsize
    memory = Memory(address, (box[2] - 1) * row_bytes + box[3] * pixel, found.owner).array()
    return np.ndarray((*box[2:], channels), dtype, memory, strides=(row_bytes, pixel, itemsize))
