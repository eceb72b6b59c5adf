"""Writes and reads TFRecords of `tf.train.Example`, without importing TensorFlow and without copying pixels."""

import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import google_crc32c
import numpy as np

Chunk = bytes | np.ndarray
"""A flat uint8 array may stand for bytes, which saves a copy."""

HEADER_BYTES = 12
FOOTER_BYTES = 4


def crc32c(chunks: Iterable[Chunk], crc: int = 0) -> int:
    for chunk in chunks:
        crc = google_crc32c.extend(crc, chunk)
    return crc


def _masked_crc(chunks: Iterable[Chunk]) -> bytes:
    crc = crc32c(chunks)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + _masked_crc([packed])


def frame(payload: list[Chunk]) -> list[Chunk]:
    """Returns the chunks of one record: the length and its checksum, and then the payload and its checksum."""
    return [_header(sum(map(len, payload))), *payload, _masked_crc(payload)]


def unframe(record: bytes | memoryview) -> memoryview:
    """Returns the payload of one record. Raises `ValueError` if a checksum fails."""
    payload = memoryview(record)[HEADER_BYTES:-FOOTER_BYTES]
    if record[:HEADER_BYTES] != _header(len(payload)):
        raise ValueError("its header is wrong")
    if record[-FOOTER_BYTES:] != _masked_crc([np.frombuffer(payload, np.uint8)]):
        raise ValueError("its checksum is wrong")
    return payload


def find_records(file: BinaryIO, size: int) -> Iterator[tuple[int, int]]:
    """Yields the start and length of each record, from its header. Raises `ValueError` where a header is wrong."""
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


Feature = Chunk | list[int]
ParsedFeature = list[memoryview] | list[int]

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_BYTES_LIST, _INT64_LIST = 1, 3


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _opening(field: int, length: int) -> bytes:
    return bytes([field << 3 | _DELIMITED]) + _varint(length)


def serialize(features: dict[str, Feature]) -> tuple[list[Chunk], dict[str, int]]:
    """Returns the chunks of an Example, and the offset at which each feature's value starts."""
    chunks: list[Chunk] = []
    offsets = {}
    position = 0
    for name, feature in features.items():
        kind, value = _BYTES_LIST, feature
        if isinstance(value, list):
            kind, value = _INT64_LIST, b"".join(map(_varint, value))
        # The value is wrapped in its list, then in a Feature, and then in a map entry.
        head = b""
        for field in (1, kind, 2):
            head = _opening(field, len(head) + len(value)) + head
        head = _opening(1, len(name)) + name.encode() + head
        head = _opening(1, len(head) + len(value)) + head
        chunks += [head, value]
        offsets[name] = position + len(head)
        position += len(head) + len(value)
    opening = _opening(1, position)
    return [opening, *chunks], {name: len(opening) + offset for name, offset in offsets.items()}


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise ValueError("a number is cut short")


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yields each field's number and undecoded value."""
    position = 0
    while position < len(message):
        tag, start = _read_varint(message, position)
        if tag & 7 == _VARINT:
            _, position = _read_varint(message, start)
        elif tag & 7 == _DELIMITED:
            length, start = _read_varint(message, start)
            position = start + length
        elif tag & 7 in _FIXED_BYTES:
            position = start + _FIXED_BYTES[tag & 7]
        else:
            raise ValueError("a field has no known type")
        if position > len(message):
            raise ValueError("a field is cut short")
        yield tag >> 3, message[start:position]


def _integers(packed: memoryview) -> Iterator[int]:
    position = 0
    while position < len(packed):
        value, position = _read_varint(packed, position)
        yield value - (value >> 63 << 64)


def parse(payload: memoryview) -> dict[str, ParsedFeature]:
    """Returns the byte and integer features of an Example, and leaves the others empty. May raise `ValueError`."""
    features: dict[str, ParsedFeature] = {}
    for _, entries in _fields(payload):
        for _, entry in _fields(entries):
            parts = dict(_fields(entry))
            name = str(parts.get(1, b""), "utf-8")
            features[name] = []
            for kind, values in _fields(parts.get(2, memoryview(b""))):
                if kind == _BYTES_LIST:
                    features[name] = [value for _, value in _fields(values)]
                elif kind == _INT64_LIST:
                    features[name] = [number for _, packed in _fields(values) for number in _integers(packed)]
    return features
