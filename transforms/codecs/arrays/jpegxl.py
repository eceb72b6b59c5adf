"""Reads JPEG XL with the libjxl that imagecodecs ships, through its C interface.

imagecodecs' own function tells neither the size before decoding, nor the depth or the profile of what it returns.
"""

import ctypes
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_void_p
from typing import Any, NamedTuple

import numpy as np
from imagecodecs import CmsError, _jpegxl
from numpy.typing import NDArray

from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import FileBytes, Layout, as_damage, damaged, truncated, unknown_bands
from cropfeed.transforms.codecs.options import Decoding
from cropfeed.transforms.codecs.profiles import Profile, cicp_profile, convert_floats, embedded_profile

# The decoder's statuses, of which the last four are also the events that one subscribes to.
_SUCCESS, _NEEDS_INPUT, _NEEDS_BUFFER, _BASIC_INFO, _COLOURS, _FRAME, _IMAGE = 0, 2, 5, 0x40, 0x100, 0x400, 0x1000
_ORIGINAL, _DECODED = 0, 1  # whose colour profile is meant
_SAMPLE_TYPES = {"float32": 0, "uint8": 2, "uint16": 3}
_OWN_DEPTH = 1
_HDR_TRANSFERS = (16, 18)
_BASIC_INFO_FIELDS, _COLOUR_FIELDS = struct.Struct("4x4I16xI8x4I4xI"), struct.Struct("ii2di6di")
_ROOM = 512  # for either of those two structures
_HEADER_BYTES = 1 << 16
_LARGEST_PROFILE = 1 << 24


class _PixelFormat(ctypes.Structure):
    _fields_ = (("channels", c_uint32), ("type", c_uint32), ("byte_order", c_uint32), ("alignment", c_size_t))


_library = ctypes.CDLL(_jpegxl.__file__)  # this also finds the functions of the libraries that it links
_library.JxlDecoderCreate.restype = c_void_p


class _JpegXlHeader(NamedTuple):
    width: int
    height: int
    bits: int
    exponent_bits: int
    has_original_colours: int
    orientation: int
    colours: int
    extra_channels: int
    alpha_bits: int
    is_premultiplied: int

    @property
    def channels(self) -> int:
        return self.colours + bool(self.alpha_bits)

    @property
    def dtype(self) -> str:
        return "float32" if self.exponent_bits else "uint8" if self.bits <= 8 else "uint16"


def read_layout(source: FileBytes, decoding: Decoding) -> Layout:
    # Boxes of metadata may come before the header.
    for data in (source.up_to(0, _HEADER_BYTES), None):
        with _decoder(data or source.whole(), _BASIC_INFO) as call:
            if (status := call("ProcessInput")) != _NEEDS_INPUT or data is None:
                _require(status, _BASIC_INFO)
                header = _read_header(call)
                break
    if (count := header.colours + header.extra_channels) > header.channels:
        raise unknown_bands(count, "some of them extra channels", "save its bands as a TIFF, or export it to PNG")
    itemsize = 1 if header.dtype == "uint8" else 2
    return Layout(header.height, header.width, itemsize, header.orientation, channels=header.channels)


def read_samples(data: bytes, decoding: Decoding) -> NDArray[Any]:
    with _decoder(data, _BASIC_INFO | _COLOURS | _IMAGE) as call:
        header, own_icc = _read_colours(call)
        linear_icc, dtype = (_read_icc(call, _DECODED), "float32") if own_icc else (b"", header.dtype)
        _require(call("ProcessInput"), _NEEDS_BUFFER)
        samples = np.empty((header.height, header.width, header.channels), dtype)
        layout = _PixelFormat(header.channels, _SAMPLE_TYPES[dtype], 0, 0)
        _require(call("SetImageOutBuffer", byref(layout), c_void_p(samples.ctypes.data), c_size_t(samples.nbytes)))
        # The library would scale lossless samples in float32, which rounds some of them the wrong way.
        is_exact = header.has_original_colours and not header.exponent_bits and header.bits <= 16
        if is_exact:
            _require(call("SetImageOutBitDepth", struct.pack("3I", _OWN_DEPTH, 0, 0)))
        _require(call("ProcessInput"), _IMAGE)
    if is_exact:
        samples = colour.stretch(samples, 2**header.bits - 1)
    if own_icc:
        colours = samples[..., : header.colours]
        with as_damage(CmsError):
            colours[:] = convert_floats(colours, linear_icc, own_icc)
        samples = samples if header.exponent_bits else colour.quantise(samples, 0, 1, np.dtype(header.dtype).type)
    if header.alpha_bits and header.exponent_bits:
        return colour.from_floats_with_alpha(samples, decoding, bool(header.is_premultiplied))
    return colour.unpremultiply(samples) if header.alpha_bits and header.is_premultiplied else samples


def count_frames(data: bytes, decoding: Decoding) -> int:
    count = 0
    with _decoder(data, _FRAME) as call:
        while call("ProcessInput") == _FRAME:
            count += 1
    return max(count, 1)


def read_profile(data: bytes, decoding: Decoding) -> Profile | None:
    with _decoder(data, _BASIC_INFO | _COLOURS) as call:
        (header, own_icc), tags = _read_colours(call), ctypes.create_string_buffer(_ROOM)
        if call("GetColorAsEncodedProfile", _DECODED, tags) == _SUCCESS:
            _, _, _, _, primaries, *_, transfer = _COLOUR_FIELDS.unpack_from(tags)
            if transfer in _HDR_TRANSFERS:
                return cicp_profile(primaries, transfer)
        return embedded_profile(own_icc or _read_icc(call, _DECODED), header.colours)


@contextmanager
def _decoder(data: bytes, events: int) -> Iterator[Any]:
    """Yields a function that calls `JxlDecoder<name>` on a decoder of `data`, without the GIL."""
    decoder = c_void_p(_library.JxlDecoderCreate(None))
    if not decoder:
        raise MemoryError("libjxl got no memory")

    def call(name: str, *arguments: Any) -> int:
        return int(getattr(_library, f"JxlDecoder{name}")(decoder, *arguments))

    try:
        _require(call("SubscribeEvents", events))
        _require(call("SetKeepOrientation", 1))
        _require(call("SetInput", c_char_p(data), c_size_t(len(data))))
        yield call
    finally:
        call("Destroy")


def _require(status: int, expected: int = _SUCCESS) -> None:
    if status != expected:
        raise truncated() if status == _NEEDS_INPUT else damaged("libjxl cannot decode it")


def _read_header(call: Any) -> _JpegXlHeader:
    fields = ctypes.create_string_buffer(_ROOM)
    _require(call("GetBasicInfo", fields))
    return _JpegXlHeader._make(_BASIC_INFO_FIELDS.unpack_from(fields))


def _read_colours(call: Any) -> tuple[_JpegXlHeader, bytes]:
    """Reads up to the first frame. Also returns a lossy file's ICC profile, to which its values must be converted.

    The library gives such a file as linear sRGB, and version 0.13 fails if it is asked for the file's own profile.
    """
    _require(call("ProcessInput"), _BASIC_INFO)
    header = _read_header(call)
    _require(call("ProcessInput"), _COLOURS)
    if header.has_original_colours or call("GetColorAsEncodedProfile", _ORIGINAL, None) == _SUCCESS:
        return header, b""
    if not (icc := _read_icc(call, _ORIGINAL)):
        raise damaged("its colour profile cannot be read")
    return header, icc


def _read_icc(call: Any, whose: int) -> bytes:
    size = c_size_t()
    if call("GetICCProfileSize", whose, byref(size)) != _SUCCESS or size.value > _LARGEST_PROFILE:
        return b""
    icc = ctypes.create_string_buffer(size.value)
    _require(call("GetColorAsICCProfile", whose, icc, size))
    return icc.raw
