"""The index of a split or of one shard: an NPY table with a row per example, followed by the keys and texts."""

import hashlib
import io
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib import format as npy

from cropfeed.transforms.codecs.arrays.npy import parse_header

Value = int | float | str
ValueType = Literal["int64", "float32", "text"]

_VALUE_COLUMNS: dict[ValueType, str] = {"int64": "<i8", "float32": "<f4", "text": "<u4"}
"""The column of texts has their lengths. Their bytes follow those of the example's key."""
_ROLE_COLUMNS = {"offset": "<u8", "length": "<u8", "height": "<u4", "width": "<u4", "itemsize": "u1"}
_FRAME_COLUMNS = [("clip", "<u8"), ("frame", "<u8"), ("ends_scene", "u1")]
_LONGEST_HEADER = 4096
_ALL = slice(None)


def value_columns(types: Mapping[str, ValueType]) -> dict[ValueType, list[str]]:
    """The values of one type share a column, in the order of their names.

    >>> value_columns({"ratio": "float32", "iso": "int64", "f": "float32"})
    {'int64': ['iso'], 'float32': ['f', 'ratio']}
    """
    return {kind: own for kind in _VALUE_COLUMNS if (own := sorted(name for name in types if types[name] == kind))}


def row_type(roles: Iterable[str], is_video: bool, value_types: Mapping[str, ValueType] | None = None) -> np.dtype:
    by_role = [(f"{role}/{column}", kind) for role in roles for column, kind in _ROLE_COLUMNS.items()]
    of_frames = _FRAME_COLUMNS if is_video else []
    columns = value_columns(value_types or {})
    values = [(f"values/{kind}", _VALUE_COLUMNS[kind], (len(names),)) for kind, names in columns.items()]
    return np.dtype([("shard", "<u4"), ("key_start", "<u8"), ("key_length", "<u4"), *by_role, *of_frames, *values])


def continues(earlier: np.ndarray, later: np.ndarray, frame_step: int) -> np.ndarray:
    """Says for each pair of frames whether the later one is the next in the same scene, with the same size and depth.

    Rows that have no frame numbers always continue one another.
    """
    columns = earlier.dtype.names or ()
    if "frame" not in columns:
        return np.ones(len(later), bool)
    result = (later["frame"] == earlier["frame"] + frame_step) & (earlier["ends_scene"] == 0)
    for column in columns:
        if column == "clip" or column.endswith(("/height", "/width", "/itemsize")):
            result &= later[column] == earlier[column]
    return result


def key_bytes(key: str) -> bytes:
    """Returns a key as it is stored. A file name that is not UTF-8 keeps its bytes."""
    return key.encode("utf-8", "surrogateescape")


def key_hash(key: str, size: int, purpose: bytes = b"") -> int:
    """Returns a number of `size` bytes that depends only on the key and the purpose, on every machine."""
    return int.from_bytes(hashlib.blake2b(key_bytes(key), digest_size=size, person=purpose).digest())


def hash64(text: str) -> int:
    """Returns the first 8 bytes of the text's SHA-256, as a big-endian number. The column `clip` holds these."""
    return int.from_bytes(hashlib.sha256(key_bytes(text)).digest()[:8])


def _header(dtype: np.dtype, count: int) -> bytes:
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": (count,)})
    return header.getvalue()


@dataclass(frozen=True)
class Index:
    rows: np.ndarray
    key_text: np.ndarray

    @classmethod
    def parse(cls, data: np.ndarray) -> "Index":
        """Views the bytes of an index without copying them. Raises `ValueError` if they are not one."""
        header = io.BytesIO(data[:_LONGEST_HEADER].tobytes())
        (count,), _, dtype = parse_header(header)
        rows = np.frombuffer(data, dtype, count, header.tell())
        return cls(rows, data[header.tell() + rows.nbytes :])

    def serialize(self) -> bytes:
        return _header(self.rows.dtype, len(self.rows)) + self.rows.tobytes() + self.key_text.tobytes()

    def key(self, example: int) -> str:
        return self.keys(slice(example, example + 1))[0]

    def keys(self, examples: slice | np.ndarray = _ALL) -> list[str]:
        rows = self.rows[examples]
        return self._decoded(rows["key_start"], rows["key_length"])

    def texts(self, examples: np.ndarray, number: int) -> list[str]:
        """Gives the value at this place in the column of texts, for each example."""
        rows = self.rows[examples]
        lengths = rows["values/text"]
        return self._decoded(rows["key_start"] + rows["key_length"] + lengths[:, :number].sum(1), lengths[:, number])

    def _decoded(self, starts: np.ndarray, lengths: np.ndarray) -> list[str]:
        text, places = self.key_text.data, zip(starts.tolist(), lengths.tolist(), strict=True)
        return [str(text[start : start + length], "utf-8", "surrogateescape") for start, length in places]


def join_indexes(shards: Iterable[Index], examples: int) -> Iterator[bytes]:
    """Yields the bytes of a split's index, from its shards' indexes in order. Holds one in memory at a time."""
    with tempfile.TemporaryFile() as keys:
        for number, shard in enumerate(shards):
            if number == 0:
                yield _header(shard.rows.dtype, examples)
            rows = shard.rows.copy()
            rows["shard"] = number
            rows["key_start"] += keys.tell()
            keys.write(shard.key_text.tobytes())
            yield rows.tobytes()
        keys.seek(0)
        yield from iter(lambda: keys.read(1 << 20), b"")
