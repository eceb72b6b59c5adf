"""Reads NPY and NPZ. NumPy parses only the header, so nothing in a file is ever unpickled."""

import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cropfeed.errors import BadExample
from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import (
    FileBytes,
    FileBytesIO,
    Layout,
    as_damage,
    check_size,
    damaged,
    truncated,
    unknown_bands,
)
from cropfeed.transforms.codecs.options import Decoding

_MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 1 << 14
_LARGEST_COMPRESSED_ARRAY = 1 << 30
_READ_BLOCK = 1 << 22
_MOST_TRIES = 100
# zipfile raises NotImplementedError for a version or flag that it does not know.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)
_ENCRYPTED = 1
# NumPy parses a header as a Python literal. A warning is raised where the program has made warnings errors.
_HEADER_ERRORS = (ValueError, TypeError, SyntaxError, TokenError, RecursionError, Warning)


class _ArrayHeader(NamedTuple):
    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    fortran_order: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_layout(source: FileBytes, decoding: Decoding) -> Layout:
    with _open_array(source, decoding) as (array, _):
        return Layout(*array.shape[:2], min(array.dtype.itemsize, 2), channels=array.shape[2])


def read_samples(data: bytes, decoding: Decoding) -> NDArray[Any]:
    with _open_array(FileBytes(data), decoding) as (array, file):
        stored = np.empty(array.size, np.uint8)
        for start in range(0, array.size, _READ_BLOCK):
            block = stored[start : start + _READ_BLOCK]
            values = file.read(len(block))
            if len(values) < len(block):
                raise truncated()
            block[:] = np.frombuffer(values, np.uint8)
    samples = stored.view(array.dtype).reshape(array.shape, order="F" if array.fortran_order else "C")
    return colour.stretch(samples.view(np.uint8), 1) if array.dtype == bool else samples


def count_frames(data: bytes, decoding: Decoding) -> int:
    """Counts the arrays of an NPZ file that are images too. A label or a matrix of 3x3 or 4x4 numbers is not one."""
    if data.startswith(_MAGIC):
        return 1
    count = 0
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        chosen = _choose_member(archive)
        for member in archive.infolist():
            if member is not chosen and _is_readable(member):
                with suppress(BadExample, ValueError, *_ZIP_ERRORS), archive.open(member) as file:
                    count += min(_read_header(file, decoding).shape[:2]) > 4
    return 1 + count


def _is_readable(member: zipfile.ZipInfo) -> bool:
    # Only these two methods let zipfile bound what it decompresses.
    is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    return is_bounded and not member.flag_bits & _ENCRYPTED


@contextmanager
def _open_array(source: FileBytes, decoding: Decoding) -> Iterator[tuple[_ArrayHeader, IO[bytes]]]:
    """Yields the checked header of the file's image, and the file, positioned at the first value."""
    whole: Any = FileBytesIO(source)
    if source.up_to(0, len(_MAGIC)) == _MAGIC:
        array = _read_header(whole, decoding)
        if whole.tell() + array.size > source.size:
            raise truncated()
        yield array, whole
        return
    with as_damage(*_ZIP_ERRORS), zipfile.ZipFile(whole) as archive:
        member = _choose_member(archive)
        if not _is_readable(member):
            raise BadExample("is compressed in a way that NumPy does not write; save it with numpy.savez_compressed")
        with archive.open(member) as file:
            array = _read_header(file, decoding)
            # Reading to the very end is also what makes zipfile test the checksum.
            if file.tell() + array.size != member.file_size:
                raise damaged("its array is not of the size that its header claims")
            if array.size > max(_LARGEST_COMPRESSED_ARRAY, source.size):
                raise BadExample(f"unpacks to {array.size / 2**30:.1f} GiB, over the limit of 1 GiB; save it as .npy")
            yield array, file


def _choose_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    arrays = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
    if not arrays:
        raise BadExample("is a zip archive with no array in it; unpack it")
    if len(arrays) > 1 and "arr_0" not in arrays:
        names = ", ".join(map(repr, list(arrays)[:5]))
        raise BadExample(f"holds {len(arrays)} arrays ({names}); save the image alone, or as arr_0")
    return arrays.get("arr_0") or next(iter(arrays.values()))


def parse_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Returns an array's shape, whether it is in Fortran order, and its type. Threads may call this at once."""
    major_version, _ = np.lib.format.read_magic(file)
    length = int.from_bytes(file.read(2 if major_version == 1 else 4), "little")
    # NumPy would read any length that the file claims, and warn of the L that Python 2 wrote after a number.
    header = length.to_bytes(4, "little") + re.sub(rb"(?<=\d)L", b" ", file.read(min(length, _LONGEST_HEADER)))
    # Python 3.11's parser raises SystemError if another thread parses too during a garbage collection.
    for _ in range(_MOST_TRIES - 1):
        with suppress(SystemError):
            return np.lib.format.read_array_header_2_0(io.BytesIO(header), _LONGEST_HEADER)
    return np.lib.format.read_array_header_2_0(io.BytesIO(header), _LONGEST_HEADER)


def _read_header(file: IO[bytes], decoding: Decoding) -> _ArrayHeader:
    with as_damage(*_HEADER_ERRORS):
        shape, fortran_order, dtype = parse_header(file)
    if dtype.hasobject:
        raise BadExample("holds pickled objects, which cropfeed never loads; save a plain array of numbers")
    if dtype.name not in ("bool", "uint8", "uint16", "float16", "float32", "float64"):
        raise BadExample(f"holds {dtype.name} values, whose range is unknown; save it as uint8, uint16 or floats")
    return _ArrayHeader(_image_shape(shape, decoding.keep_channels), dtype, fortran_order)


def _image_shape(shape: tuple[int, ...], keep_channels: bool) -> tuple[int, int, int]:
    channels = math.prod(shape[2:])
    has_channels_first = len(shape) == 3 and channels > 4 and shape[0] < min(shape[1:])
    if len(shape) not in (2, 3) or has_channels_first:
        hint = ", with transpose(1, 2, 0) if its first axis holds the channels" if has_channels_first else ""
        raise BadExample(f"holds an array of shape {shape}; save it as (H, W) or (H, W, channels){hint}")
    # Four channels are refused too: in restoration they are a packed Bayer mosaic as often as RGBA.
    if channels not in (1, 3) and not keep_channels:
        raise unknown_bands(channels, f"the last axis of an array of shape {shape}")
    check_size(shape[0], shape[1], channels)
    return shape[0], shape[1], channels
