"""Reads AVIF with libavif: its header through Pillow, and its pixels through imagecodecs, which keeps 10 and 12 bits.

Neither tells the depth or the colour tags, so these are looked up among the properties that precede the pixels.
"""

import io
import re
import struct
from typing import Any

import imagecodecs
import numpy as np
from PIL.AvifImagePlugin import AvifImageFile

from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import ORIENTATION_TAG, FileBytes, Layout, as_damage, damaged, unreadable
from cropfeed.transforms.codecs.pictures.animation import PILLOW_ERRORS, play_with_pillow
from cropfeed.transforms.codecs.profiles import Profile, cicp_profile, embedded_profile
from cropfeed.transforms.image import Image

_CONFIGURATION = re.compile(rb"av1C\x81.(.)", re.DOTALL)
_COLOUR_TAGS = re.compile(rb"\0\0\0\x13colrnclx(....)", re.DOTALL)
_CROP = b"\0\0\0\x28clap"
_HIGH_DEPTH, _TWELVE_BITS, _GREY = 0x40, 0x20, 0x10


def read_layout(source: FileBytes) -> Layout:
    data = source.whole()
    picture, (bits, colours) = _open(data), _samples_of(data)
    if _CROP in data:
        raise unreadable("an AVIF file with a crop")
    orientation, has_alpha = picture.getexif().get(ORIENTATION_TAG, 1), picture.mode.endswith("A")
    return Layout(picture.height, picture.width, 1 if bits == 8 else 2, orientation, channels=colours + has_alpha)


def read_samples(data: bytes) -> Image:
    bits, _ = _samples_of(data)
    # Asked for one frame of several, imagecodecs writes them all, past the end of its array.
    if count_frames(data) > 1:
        if bits > 8:
            raise unreadable("an AVIF animation of over 8 bits")
        with as_damage(RuntimeError):
            return next(play_with_pillow(AvifImageFile, data, 1))
    with as_damage(imagecodecs.AvifError):
        samples = imagecodecs.avif_decode(data, numthreads=1)
    return colour.stretch(np.atleast_3d(samples), 2**bits - 1)


def count_frames(data: bytes) -> int:
    return int(_open(data).n_frames)


def read_profile(data: bytes) -> Profile | None:
    if icc := _open(data).info.get("icc_profile"):
        return embedded_profile(icc, _samples_of(data)[1])
    tags = _COLOUR_TAGS.search(data)
    return cicp_profile(*struct.unpack(">HH", tags[1])) if tags else None


def _open(data: bytes) -> Any:
    with as_damage(*PILLOW_ERRORS, RuntimeError):
        return AvifImageFile(io.BytesIO(data))


def _samples_of(data: bytes) -> tuple[int, int]:
    """Returns the bits and the colour channels. The picture's own configuration comes before those of its parts."""
    found = _CONFIGURATION.search(data)
    if not found:
        raise damaged("it does not say how deep its samples are")
    (flags,) = found[1]
    return 12 if flags & _TWELVE_BITS else 10 if flags & _HIGH_DEPTH else 8, 1 if flags & _GREY else 3
