"""TFRecord framing: length, its checksum, the payload, its checksum."""

import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import google_crc32c
import numpy as np

Piece = bytes | np.ndarray
"""Bytes, or a flat uint8 array that stands for them without a copy."""

HEADER_BYTES = 12
FOOTER_BYTES = 4


def crc32c(pieces: Iterable[Piece], crc: int = 0) -> int:
    for piece in pieces:
        crc = google_crc32c.extend(crc, piece)
    return crc


def _masked_crc(pieces: Iterable[Piece]) -> bytes:
    crc = crc32c(pieces)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + _masked_crc([packed])


def frame(payload: list[Piece]) -> list[Piece]:
    """The pieces of one record."""
    return [_header(sum(map(len, payload))), *payload, _masked_crc(payload)]


def unframe(record: bytes | memoryview) -> memoryview:
    """The payload of one record. Raises `ValueError` if a checksum fails."""
    payload = memoryview(record)[HEADER_BYTES:-FOOTER_BYTES]
    if record[:HEADER_BYTES] != _header(len(payload)):
        raise ValueError("its header is wrong")
    if record[-FOOTER_BYTES:] != _masked_crc([np.frombuffer(payload, np.uint8)]):
        raise ValueError("its checksum is wrong")
    return payload


def find_records(file: BinaryIO, size: int) -> Iterator[tuple[int, int]]:
    """The start and length of each framed record, reading only headers. Raises `ValueError` where framing breaks."""
    start = 0
    while start < size:
        file.seek(start)
        header = file.read(HEADER_BYTES)
        length = int.from_bytes(header[:8], "little")
        if header != _header(length):
            raise ValueError(f"has no record at byte {start:,}")
        length += HEADER_BYTES + FOOTER_BYTES
        if start + length > size:
            raise ValueError(f"is cut short in the record at byte {start:,}")
        yield start, length
        start += length
