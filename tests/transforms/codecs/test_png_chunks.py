"""A PNG's pixels may be cut into chunks anywhere, and each has its own checksum."""

import struct
import zlib
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cropfeed.errors import BadExample
from cropfeed.transforms.codecs.decode import decode

IMAGE = np.random.default_rng(0).integers(0, 256, (10, 10, 3), np.uint8)
COMPRESSED = zlib.compress(b"".join(b"\0" + row.tobytes() for row in IMAGE))


def chunk(kind, contents=b""):
    return struct.pack(">I", len(contents)) + kind + contents + struct.pack(">I", zlib.crc32(kind + contents))


def png(pixel_chunks):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 10, 10, 8, 2, 0, 0, 0))
    return b"".join([b"\x89PNG\r\n\x1a\n", header, *pixel_chunks, chunk(b"IEND")])


@given(st.lists(st.integers(0, len(COMPRESSED)), max_size=8), st.data())
def test_any_cuts_are_read_and_any_wrong_checksum_is_refused(cuts, data):
    chunks = [chunk(b"IDAT", COMPRESSED[start:end]) for start, end in pairwise([0, *sorted(cuts), len(COMPRESSED)])]
    np.testing.assert_array_equal(decode(png(chunks)), IMAGE)
    number, bit = data.draw(st.integers(0, len(chunks) - 1)), data.draw(st.integers(0, 31))
    chunks[number] = chunks[number][:-4] + (int.from_bytes(chunks[number][-4:]) ^ 1 << bit).to_bytes(4)
    with pytest.raises(BadExample, match="IDAT chunk fails its checksum"):
        decode(png(chunks))
