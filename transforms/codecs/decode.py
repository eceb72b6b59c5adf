"""Turns the bytes of an image file into upright pixels, or says why it cannot."""

from collections.abc import Callable
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.formats import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from cropfeed.transforms.codecs.formats import identify
from cropfeed.transforms.codecs.header import FileBytes, Layout, damaged, retry_once
from cropfeed.transforms.codecs.options import USUAL
from cropfeed.transforms.codecs.options import Decoding as Decoding
from cropfeed.transforms.codecs.profiles import Profile, convert_to_srgb, is_srgb
from cropfeed.transforms.image import Image

# The `source` encoding stores only these files, so the dataset format depends on no other decoder.
_STORED_FORMATS = ("png", "jpeg", "webp", "bmp", "gif", "netpbm", "tiff", "npy")
_STORED_WITH_OWN_CHANNELS = ("png", "jpeg", "webp")

# Each EXIF orientation has these steps through the stored rows and columns, after any transposition.
_STEPS = {1: (1, 1), 2: (1, -1), 3: (-1, -1), 4: (-1, 1), 5: (1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}
_FIRST_TRANSPOSED = 5


class Header(NamedTuple):
    """The size of the upright image, the bytes in each of its values, and its channels once it is decoded."""

    height: int
    width: int
    itemsize: int
    channels: int = 0
    """It is 0 if the source does not say, which means `Decoding.channels`."""


class Decoded(NamedTuple):
    """An image, and what a build must know about the file that it came from."""

    image: Image
    file: bytes = b""
    """The file, if the `source` encoding may store it in place of the image."""
    frames: int = 1
    """How many frames or pages the file holds. The image is the first."""
    was_composited: bool = False
    """Whether compositing its alpha on white changed any pixel."""
    read_profile: Callable[[], Profile | None] = lambda: None
    """Returns the colour profile of the image, if it has one. It is read on demand, since only pairs need it."""


def probe(file: BinaryIO, decoding: Decoding = USUAL) -> Header:
    """Reads the shape and depth of the image from the header of a seekable file, which is left at any position.

    Raises:
        BadExample: As `decode` does, for what a header shows. An error of the file itself is raised as it is.
    """
    return upright_header(identify(FileBytes(file), decoding)[1], decoding)


def upright_header(layout: Layout, decoding: Decoding) -> Header:
    height, width = layout[:2][::-1] if layout.orientation >= _FIRST_TRANSPOSED else layout[:2]
    return Header(height, width, layout.itemsize, decoding.channels_for(layout.channels))


def decode(data: bytes, decoding: Decoding = USUAL) -> Image:
    """Returns a file's pixels: upright, writable and C-contiguous, uint8 or uint16, and RGB unless `decoding` differs.

    The format is recognised by content. Threads may call this at once, and the heavy work runs without the GIL.

    Raises:
        BadExample: The bytes are not a complete image in a known format. The message follows the file's name.

    >>> decode(b"P2 2 1 255 0 200 ").tolist()
    [[[0, 0, 0], [200, 200, 200]]]
    """
    return decode_file(data, decoding).image


def decode_file(data: bytes, decoding: Decoding) -> Decoded:
    """Like `decode`, but it also gives what a build must know about the file."""
    reader, layout = identify(FileBytes(data), decoding)
    is_storable = reader.name in (_STORED_WITH_OWN_CHANNELS if decoding.keep_channels else _STORED_FORMATS)
    file = data if is_storable and layout.pages == 1 else b""  # `decode_stored` reads one page
    decoded = decode_image(
        partial(reader.read_samples, data), partial(reader.read_profile, data), layout, decoding, file
    )
    reader.require_known_bands(data)
    return decoded._replace(frames=reader.count_frames(data))


def decode_image(
    read: Callable[..., Image],
    read_profile: Callable[[], Profile | None],
    layout: Layout,
    decoding: Decoding,
    file: bytes = b"",
) -> Decoded:
    """Applies the options to the samples that `read` gives, which are those of a file or of one of its frames."""
    profile = read_profile() if decoding.to_srgb else None
    if profile is None or is_srgb(profile):
        image = _read_samples(read, layout, decoding)
    else:
        file, read_profile = b"", lambda: None
        if profile.channels == 4:
            # The profile describes the inks, which the reader would otherwise turn into RGB by a formula.
            read = partial(read, from_cmyk=lambda inks: convert_to_srgb(~inks, profile))
            image = _read_samples(read, layout, decoding)
        else:
            image = convert_to_srgb(_read_samples(read, layout, decoding), profile)
    image, was_composited = _with_own_channels(image, layout) if decoding.keep_channels else _flat(image, decoding)
    return Decoded(as_stored(image, decoding, layout.orientation), file, 1, was_composited, read_profile)


def decode_stored(data: bytes, decoding: Decoding) -> Image:
    """Returns the pixels of a file that lies in a dataset with the `source` encoding.

    This is part of the dataset format, so its result must never change: it takes the first page of a TIFF whatever
    the pages mean, refuses no unnamed band, and ignores colour profiles.
    """
    reader, layout = identify(FileBytes(data), decoding, is_stored=True)
    image = _read_samples(partial(reader.read_samples, data), layout, decoding)
    if decoding.keep_channels:
        image, _ = _with_own_channels(image, layout)
    return as_stored(image, decoding, layout.orientation)


def as_stored(image: Image, decoding: Decoding, orientation: int = 1) -> Image:
    """Turns grey or RGB samples, perhaps with alpha, into what `decode` gives. `keep_channels` takes any channels."""
    if not decoding.keep_channels:
        image, _ = _flat(image, decoding)
    if decoding.grey and image.shape[2] == 3:
        image = colour.to_grey(image)
    return _pack(_turn_upright(image, orientation), decoding.channels_for(image.shape[2]))


def _flat(image: Image, decoding: Decoding) -> tuple[Image, bool]:
    """Returns the image without its alpha channel, and whether compositing changed a pixel."""
    if image.shape[2] not in (2, 4):
        return image, False
    colours = image[..., :-1]
    if decoding.alpha == "drop" or image[..., -1].min() == np.iinfo(image.dtype).max:
        return colours, False
    composited = colour.on_white(image)
    return composited, not all(map(np.array_equal, composited, colours))


def _with_own_channels(image: Image, layout: Layout) -> tuple[Image, bool]:
    """Returns the channels that the header names, and whether compositing changed a pixel.

    A decoder may give RGB for a grey palette, alpha that the file does not have, or none where it is all opaque.
    """
    was_composited = False
    if layout.channels % 2 and image.shape[2] != layout.channels:
        image, was_composited = _flat(image, USUAL)
    if layout.channels < 3 <= image.shape[2]:
        image = image[..., 1::2]  # green, and alpha if there is any
    if image.shape[2] + 1 == layout.channels:
        image = np.dstack([image, np.full_like(image[..., 0], np.iinfo(image.dtype).max)])
    if image.shape[2] != layout.channels:
        raise damaged("its channels do not match its header")
    return image, was_composited


def _read_samples(read: Callable[[], Image], layout: Layout, decoding: Decoding) -> Image:
    image = retry_once(read, layout.height * layout.width)
    if image.dtype.kind != "u" or image.itemsize > 2:
        image = colour.from_floats(image, decoding.float_range)
    if (*image.shape[:2], image.itemsize) != layout[:3]:
        raise damaged("its pixels do not match its header")
    return image


def _turn_upright(image: Image, orientation: int) -> Image:
    down, across = _STEPS[orientation]
    return (image.swapaxes(0, 1) if orientation >= _FIRST_TRANSPOSED else image)[::down, ::across]


def _pack(image: Image, channels: int) -> Image:
    """Returns a writable, C-contiguous array with `channels` channels. It copies `image` only if necessary."""
    if image.shape[2] == channels and image.flags.carray and image.dtype.isnative:
        return image
    if channels > 4:
        return image.astype(image.dtype.newbyteorder("="), order="C")
    packed = np.empty((*image.shape[:2], channels), image.dtype.newbyteorder("="))
    # Channel by channel, NumPy's inner loop runs along a row and not over three values.
    for channel in range(channels):
        packed[..., channel] = image[..., channel % image.shape[2]]
    return packed
