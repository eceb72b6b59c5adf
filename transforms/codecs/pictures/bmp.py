"""Reads BMP: plain, indexed, run-length coded and with bit masks.

Pillow gives other pixels for 16 bits, for short grey palettes and for empty rows of runs, and cannot read most masks.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import FileBytes, Layout, damaged, truncated, unknown_bands, unreadable
from cropfeed.transforms.codecs.profiles import Profile, embedded_profile
from cropfeed.transforms.image import Image

_FILE_HEADER, _OS2_HEADER, _WINDOWS_HEADER, _HEADER_WITH_ALPHA = 14, 12, 40, 56
_PLAIN, _RLE8, _RLE4, _MASKS, _ALPHA_MASKS = 0, 1, 2, 3, 6
_DEPTHS = {_PLAIN: (1, 2, 4, 8, 16, 24, 32), _RLE8: (8,), _RLE4: (4,), _MASKS: (16, 32), _ALPHA_MASKS: (16, 32)}
_END_OF_ROW, _END_OF_IMAGE, _MOVE = 0, 1, 2


class _BmpHeader(NamedTuple):
    pixels_at: int
    header_size: int
    width: int
    height: int  # negative if the top row comes first
    bits: int
    compression: int = _PLAIN


def read_layout(source: FileBytes) -> Layout:
    bmp = _read_header(source)
    if bmp.bits <= 8:
        channels = colour.palette_channels(_read_palette(source, bmp))
    else:
        channels = 3 if bmp.bits == 24 else len(_read_masks(source, bmp))
    return Layout(abs(bmp.height), bmp.width, 1, channels=channels)


def read_samples(data: bytes) -> Image:
    source = FileBytes(data)
    bmp = _read_header(source)
    height = abs(bmp.height)
    if bmp.compression in (_RLE4, _RLE8):
        samples = colour.look_up(_expand_runs(data, bmp), _read_palette(source, bmp))
    else:
        row_size = (bmp.width * bmp.bits + 31) // 32 * 4
        if bmp.pixels_at + height * row_size > len(data):
            raise truncated()
        rows = np.frombuffer(data, np.uint8, height * row_size, bmp.pixels_at).reshape(height, row_size)
        if bmp.bits <= 8:
            samples = colour.look_up(colour.unpack_bits(rows, bmp.bits, bmp.width), _read_palette(source, bmp))
        elif bmp.bits == 24:
            samples = rows[:, : 3 * bmp.width].reshape(height, bmp.width, 3)[..., ::-1]
        else:
            samples = _split_by_masks(rows.view(f"<u{bmp.bits // 8}")[:, : bmp.width], _read_masks(source, bmp))
    return samples[::-1] if bmp.height > 0 else samples


def require_known_bands(data: bytes) -> None:
    """Refuses a plain 32-bit file that keeps a band in the fourth byte of each pixel, which should be padding."""
    bmp = _read_header(FileBytes(data))
    if (bmp.bits, bmp.compression) == (32, _PLAIN):
        fourth = np.frombuffer(data, np.uint8, 4 * bmp.width * abs(bmp.height), bmp.pixels_at)[3::4]
        if fourth.min() != fourth.max():
            raise unknown_bands(4, "red, green, blue and one without a name", "save it as RGB, or as a PNG with alpha")


def read_profile(data: bytes) -> Profile | None:
    source = FileBytes(data)
    if _read_header(source).header_size != 124:
        return None
    kind, start, length = source.unpack("<56x4s52xII", _FILE_HEADER)
    return embedded_profile(source.up_to(_FILE_HEADER + start, length), 3) if kind == b"DEBM" else None


def _read_header(source: FileBytes) -> _BmpHeader:
    (header_size,) = source.unpack("<I", _FILE_HEADER)
    if header_size not in (_OS2_HEADER, _WINDOWS_HEADER, 52, _HEADER_WITH_ALPHA, 64, 108, 124):
        raise damaged("its header names no kind of BMP")
    bmp = _BmpHeader(*source.unpack("<10xIIHHxxH" if header_size == _OS2_HEADER else "<10xIIiixxHI", 0))
    if bmp.bits not in _DEPTHS.get(bmp.compression, ()):
        raise unreadable(f"a BMP of {bmp.bits} bits with compression {bmp.compression}")
    if bmp.pixels_at < _FILE_HEADER + header_size:
        raise damaged("its pixels begin inside its header")
    return bmp


def _read_palette(source: FileBytes, bmp: _BmpHeader) -> Image:
    start = _FILE_HEADER + bmp.header_size
    entry_size = 3 if bmp.header_size == _OS2_HEADER else 4
    count = min(2**bmp.bits, (bmp.pixels_at - start) // entry_size)
    return np.frombuffer(source.exactly(start, count * entry_size), np.uint8).reshape(count, entry_size)[:, 2::-1]


def _read_masks(source: FileBytes, bmp: _BmpHeader) -> list[int]:
    if bmp.compression == _PLAIN:
        return [0x7C00, 0x03E0, 0x001F] if bmp.bits == 16 else [0xFF0000, 0x00FF00, 0x0000FF]
    has_alpha = bmp.header_size >= _HEADER_WITH_ALPHA or bmp.compression == _ALPHA_MASKS
    masks = source.unpack("<4I" if has_alpha else "<3I", _FILE_HEADER + _WINDOWS_HEADER)
    return [*masks[:3], *filter(None, masks[3:])]


def _split_by_masks(words: NDArray[Any], masks: list[int]) -> Image:
    channels = []
    for mask in masks:
        shift = (mask & -mask).bit_length() - 1
        if not 0 < mask < 2 ** (8 * words.itemsize) or mask >> shift > 255:
            raise unreadable(f"a BMP with the bit mask {mask:#x}")
        channels.append(colour.stretch(((words[..., None] & mask) >> shift).astype(np.uint8), mask >> shift))
    # Many writers declare alpha and leave it zero; viewers show such files as opaque.
    return np.dstack(channels if channels[-1].any() else channels[:3])


def _expand_runs(data: bytes, bmp: _BmpHeader) -> NDArray[np.uint8]:
    """Returns the colour indices. Pixels that the runs skip have the first colour."""
    height, position, x, y = abs(bmp.height), bmp.pixels_at, 0, 0
    indices = bytearray(height * bmp.width)
    in_byte = [bytes([byte] if bmp.bits == 8 else divmod(byte, 16)) for byte in range(256)]

    def take(count: int) -> bytes:
        nonlocal position
        position += count
        if position > len(data):
            raise truncated()
        return data[position - count : position]

    while y < height:
        count, code = take(2)
        if count:
            run = (in_byte[code] * count)[:count]
        elif code == _END_OF_IMAGE:
            if y < height - 1:
                raise damaged("its pixels end early")
            break
        elif code in (_END_OF_ROW, _MOVE):
            across, down = take(2) if code == _MOVE else (-x, 1)
            x, y = x + across, y + down
            continue
        else:
            run = b"".join(in_byte[byte] for byte in take((code * bmp.bits + 15) // 16 * 2))[:code]
        # Some encoders also code the padding of a row, to a multiple of four bytes.
        if (x + len(run) - bmp.width) * bmp.bits >= 32:
            raise damaged("a run of pixels is longer than its row")
        run = run[: max(bmp.width - x, 0)]
        start = y * bmp.width + x
        indices[start : start + len(run)] = run
        x += len(run)
    return np.frombuffer(indices, np.uint8).reshape(height, bmp.width)
