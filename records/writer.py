"""Writes examples as one TFRecord shard, and notes where their pixels lie."""

from collections.abc import Mapping
from functools import cache
from operator import itemgetter
from typing import BinaryIO, NamedTuple

import numpy as np

from cropfeed.records import tfrecord
from cropfeed.records.encodings import WRITERS, ImageToStore
from cropfeed.records.index import Index, Value, ValueType, hash64, key_bytes, row_type, value_columns
from cropfeed.records.manifest import Shard, digest
from cropfeed.transforms.codecs.decode import Decoding
from cropfeed.transforms.image import Image

SHARD_SUFFIX = ".tfrecord"


class Record(NamedTuple):
    """A framed example. `columns` are its index entries, with offsets from the start of the record."""

    key: bytes
    buffers: list[tfrecord.Buffer]
    columns: dict[str, int]
    values: Mapping[str, Value]


class FramePlace(NamedTuple):
    clip: str
    number: int
    ends_scene: bool


def make_record(
    key: str,
    images: dict[str, Image],
    files: dict[str, bytes],
    encoding: str,
    decoding: Decoding,
    place: FramePlace | None = None,
    values: Mapping[str, Value] | None = None,
) -> Record:
    """Encodes one example. It does not depend on its position in the shard, so threads can do this in any order.

    `files` has the original file of each role whose pixels no step has changed.
    """
    features: dict[str, tfrecord.Feature] = {"key": key_bytes(key)}
    columns: dict[str, int] = {}
    if place:
        features |= {"clip": key_bytes(place.clip), "frame": [place.number], "ends_scene": [int(place.ends_scene)]}
        columns |= {"clip": hash64(place.clip), "frame": place.number, "ends_scene": place.ends_scene}
    for name, value in sorted((values or {}).items()):
        features[f"values/{name}"] = (
            key_bytes(value) if isinstance(value, str) else value if isinstance(value, float) else [value]
        )
    for role, image in images.items():
        pixels = WRITERS[encoding](ImageToStore(image, role, key_bytes(key), files.get(role), decoding))
        features |= {
            f"{role}/shape": list(image.shape),
            f"{role}/dtype": _type_name(image.dtype),
            f"{role}/encoding": encoding.encode(),
            f"{role}/pixels": pixels,
        }
        columns |= {
            f"{role}/length": len(pixels),
            f"{role}/height": image.shape[0],
            f"{role}/width": image.shape[1],
            f"{role}/itemsize": image.itemsize,
        }
    payload, offsets = tfrecord.serialize(features)
    columns |= {f"{role}/offset": tfrecord.HEADER_BYTES + offsets[f"{role}/pixels"] for role in images}
    return Record(key_bytes(key), tfrecord.frame(payload), columns, values or {})


@cache
def _type_name(dtype: np.dtype) -> bytes:
    """NumPy works the name out in Python each time."""
    return dtype.name.encode()


class ShardWriter:
    def __init__(
        self,
        file: BinaryIO,
        roles: list[str],
        is_video: bool = False,
        value_types: Mapping[str, ValueType] | None = None,
    ) -> None:
        self._file = file
        self._row_type = row_type(roles, is_video, value_types)
        self._in_row_order = itemgetter(*self._row_type.names or ())
        self._offsets = [f"{role}/offset" for role in roles]
        self._value_columns = value_columns(value_types or {})
        self._rows: list[tuple[object, ...]] = []
        self._keys = bytearray()
        self._checksums = bytearray()
        self._bytes = 0

    def add(self, *records: Record) -> None:
        for record in records:
            self._note(record)
        self._file.writelines([buffer for record in records for buffer in record.buffers])  # type: ignore[misc]

    def _note(self, record: Record) -> None:
        row: dict[str, object] = {**record.columns}
        for name in self._offsets:
            row[name] = record.columns[name] + self._bytes
        row |= {"shard": 0, "key_start": len(self._keys), "key_length": len(record.key)}
        self._keys += record.key
        for kind, names in self._value_columns.items():
            values = [record.values[name] for name in names]
            if kind == "text":
                texts = [key_bytes(str(value)) for value in values]
                self._keys += b"".join(texts)
                values = [len(text) for text in texts]
            row[f"values/{kind}"] = values
        self._rows.append(self._in_row_order(row))
        self._checksums += bytes(record.buffers[-1])
        self._bytes += sum(map(len, record.buffers))

    def finish(self, split: str) -> tuple[Shard, Index]:
        checksum = digest(bytes(self._checksums))
        # A shard is named for its content, so that no rebuild can give a reader other pixels under the same name.
        name = f"{split}-{checksum}{SHARD_SUFFIX}"
        shard = Shard(name, len(self._rows), self._bytes, checksum, self._checksums[-tfrecord.FOOTER_BYTES :].hex())
        return shard, Index(np.array(self._rows, self._row_type), np.frombuffer(self._keys, np.uint8))
