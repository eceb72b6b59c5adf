"""Writes and reads TFRecords of `tf.train.Example`, without importing TensorFlow."""

import struct
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, BinaryIO

import numpy as np
from fastcrc import crc32

Buffer = bytes | np.ndarray
"""A flat uint8 array may stand for bytes, which saves a copy."""

HEADER_BYTES = 12
FOOTER_BYTES = 4


def crc32c(buffers: Iterable[Buffer], crc: int = 0) -> int:
    """Releases the GIL for a long buffer, which google-crc32c does not for an array."""
    for buffer in buffers:
        crc = crc32.iscsi(buffer, crc)  # type: ignore[arg-type, unused-ignore]
    return crc


def _masked_crc(buffers: Iterable[Buffer]) -> bytes:
    crc = crc32c(buffers)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + _masked_crc([packed])


def frame(payload: list[Buffer]) -> list[Buffer]:
    """Returns the buffers of one record: the length and its checksum, and then the payload and its checksum."""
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


Feature = Buffer | list[int] | float
ParsedFeature = list[memoryview] | list[int]

_LEAST_OWN_BUFFER = 1024
"""A shorter value is copied into one buffer with its neighbours."""
_DELIMITED = 2
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


@lru_cache(4096)
def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _opening(field: int, length: int) -> bytes:
    return bytes([field << 3 | _DELIMITED]) + _varint(length)


def serialize(features: dict[str, Feature]) -> tuple[list[Buffer], dict[str, int]]:
    """Returns the buffers of an Example, and the offset at which each feature's value starts.

    Protobuf's own writer would copy the pixels, and would not say where they lie.
    """
    buffers: list[Buffer] = []
    short, offsets, position = b"", {}, 0
    for name, feature in features.items():
        value: Buffer
        if isinstance(feature, list):
            kind, value = _INT64_LIST, b"".join([_varint(number % 2**64) for number in feature])
        elif isinstance(feature, float):
            kind, value = _FLOAT_LIST, struct.pack("<f", feature)
        else:
            kind, value = _BYTES_LIST, feature
        head = _head(name, kind, len(value))
        offsets[name] = position = position + len(head)
        position += len(value)
        if len(value) < _LEAST_OWN_BUFFER:
            short += head + bytes(value)
        else:
            buffers += [short + head, value]
            short = b""
    opening = _opening(1, position)
    return [opening, *buffers, short], {name: len(opening) + offset for name, offset in offsets.items()}


@lru_cache(4096)
def _head(name: str, kind: int, length: int) -> bytes:
    """The bytes before a value, which is wrapped in its list, then in a Feature, and then in a map entry."""
    head = b""
    for field in (1, kind, 2):
        head = _opening(field, len(head) + length) + head
    head = _opening(1, len(name.encode())) + name.encode() + head
    return _opening(1, len(head) + length) + head


@cache
def _example_class() -> Any:
    """Declares the parts of `tf.train.Example` that `parse` reads. The numbers of the fields are TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped]

    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    field = descriptor_pb2.FieldDescriptorProto
    many = field.LABEL_REPEATED
    messages = {
        "Bytes": [field(name="value", number=1, type=field.TYPE_BYTES, label=many)],
        "Integers": [field(name="value", number=1, type=field.TYPE_INT64, label=many)],
        "Feature": [
            field(name="strings", number=_BYTES_LIST, type_name="Bytes"),
            field(name="integers", number=_INT64_LIST, type_name="Integers"),
        ],
        "Entry": [
            field(name="key", number=1, type=field.TYPE_STRING),
            field(name="value", number=2, type_name="Feature"),
        ],
        "Features": [field(name="entries", number=1, type_name="Entry", label=many)],
        "Example": [field(name="features", number=1, type_name="Features")],
    }
    for name, fields in messages.items():
        file.message_type.add(name=name, field=fields)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())["Example"]


def parse(payload: memoryview) -> dict[str, ParsedFeature]:
    """Returns the byte and integer features of an Example, and leaves the others empty. May raise `ValueError`."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        entries = _example_class().FromString(payload).features.entries
    except DecodeError as error:
        raise ValueError("protobuf cannot parse it") from error
    return {
        entry.key: [memoryview(value) for value in entry.value.strings.value] or list(entry.value.integers.value)
        for entry in entries
    }
