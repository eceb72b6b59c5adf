"""Reads OpenEXR with the format's own library."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cropfeed.errors import needs_extra
from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import (
    FileBytes,
    FileBytesIO,
    Layout,
    as_damage,
    check_size,
    damaged,
    unknown_bands,
    unreadable,
)
from cropfeed.transforms.codecs.options import Decoding
from cropfeed.transforms.codecs.profiles import Profile, chromaticity_profile

with needs_extra("exr", "Reading OpenEXR files"):
    import OpenEXR

_PICTURES = ("RGBA", "RGB", "YA", "Y")
_ERRORS = (RuntimeError, ValueError, IndexError, KeyError)


def read_layout(source: FileBytes, decoding: Decoding) -> Layout:
    header = _open(FileBytesIO(source), header_only=True).header()
    names, is_picture = _channels(header)
    if "type" in header and header["type"] not in (OpenEXR.scanlineimage, OpenEXR.tiledimage):
        raise unreadable("a deep OpenEXR file")
    if any((channel.xSampling, channel.ySampling) != (1, 1) for channel in header["channels"]):
        raise unreadable("an OpenEXR file with subsampled channels")
    if not is_picture and not decoding.keep_channels:
        raise unknown_bands(len(names), ", ".join(name[:40] for name in names[:8]) + ", ..." * (len(names) > 8))
    check_size(*_window(header, "dataWindow")[2:], len(names))
    return Layout(*_window(header, "displayWindow")[2:], 2, channels=len(names))


def read_samples(data: bytes, decoding: Decoding) -> NDArray[Any]:
    headers, opened = _open(io.BytesIO(data), header_only=True), _open(io.BytesIO(data), separate_channels=True)
    if len(opened.parts) < len(headers.parts):  # the library leaves out a part that it cannot read
        raise damaged("its pixels cannot be read")
    names, is_picture = _channels(header := headers.header())
    with as_damage(*_ERRORS):
        channels = opened.channels()
        planes = np.stack([channels[name].pixels for name in names])
    samples = _displayed(np.moveaxis(planes, 0, 2), header)
    if is_picture and len(names) in (2, 4):
        return colour.from_floats_with_alpha(samples, decoding, is_premultiplied=True)
    return samples


def count_frames(data: bytes, decoding: Decoding) -> int:
    return len(_open(io.BytesIO(data), header_only=True).parts)


def read_profile(data: bytes, decoding: Decoding) -> Profile | None:
    """The format holds linear light, by default with the primaries of sRGB."""
    header = _open(io.BytesIO(data), header_only=True).header()
    if not _channels(header)[1]:
        return None
    points = tuple(header.get("chromaticities", ()))
    return chromaticity_profile(points[6:] + points[:6] or None, 1.0)


def _open(file: Any, **options: bool) -> Any:
    with as_damage(*_ERRORS):
        opened = OpenEXR.File(file, **options)
    if not opened.parts:
        raise damaged("its pixels cannot be read")
    return opened


def _channels(header: dict[str, Any]) -> tuple[list[str], bool]:
    """Returns the channels' names, colours and alpha first, and whether they are just one grey or RGB picture."""
    names = sorted(channel.name for channel in header["channels"])
    layers = {name.rpartition(".")[0] for name in names}
    layer = f"{min(layers)}." * (layers != {""}) if len(layers) == 1 else ""
    for picture in _PICTURES:
        first = [layer + letter for letter in picture]
        if set(first) <= set(names):
            return first + [name for name in names if name not in first], len(names) == len(first)
    return names, len(names) == 1


def _window(header: dict[str, Any], name: str) -> tuple[int, int, int, int]:
    """Returns the top, the left, the height and the width."""
    (left, top), (right, bottom) = (map(int, corner) for corner in header[name])
    return top, left, bottom + 1 - top, right + 1 - left


def _displayed(samples: NDArray[Any], header: dict[str, Any]) -> NDArray[Any]:
    """A file may store less than its picture, in which case the rest is zero, or more."""
    stored, shown = _window(header, "dataWindow"), _window(header, "displayWindow")
    if stored == shown:
        return samples
    picture = np.zeros((*shown[2:], samples.shape[2]), samples.dtype)
    down, across = stored[0] - shown[0], stored[1] - shown[1]
    part, place = samples[max(-down, 0) :, max(-across, 0) :], picture[max(down, 0) :, max(across, 0) :]
    height, width = np.minimum(part.shape[:2], place.shape[:2])
    place[:height, :width] = part[:height, :width]
    return picture
