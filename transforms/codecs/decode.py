"""Turns the bytes of an image file into upright grey or RGB pixels, or says why it cannot.

Each `format_*` module has `read_layout(source)`, which reads the header, and `read_samples(data)`, which gives HWC
grey or RGB, perhaps with alpha, as stored. Where its format calls for them, it also has `count_frames(data)`,
`read_profile(data)` and `require_known_bands(data)`. A module is imported when the first file needs it.

A reader raises `BadExample` for what is wrong with the bytes. Any other error is a fault of the machine or of
cropfeed, and is raised as it is.
"""

import importlib
import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np

from cropfeed.errors import BadExample, Error
from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import FileBytes, Layout, check_size, damaged, require_memory, unreadable
from cropfeed.transforms.codecs.profiles import Profile, convert_to_srgb, is_srgb
from cropfeed.transforms.image import Image

T = TypeVar("T")

_READ_SUFFIXES = "png apng jpg jpeg jpe jfif jif mpo bmp dib tif tiff webp gif pbm pgm ppm pnm pam npy npz"
_RAW_SUFFIXES = "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f"
_OTHER_SUFFIXES = "avif dcm dds dpx exr hdr heic heif hif j2k jls jp2 jpf jpx jxl jxr pcx pfm psb psd qoi sgi tga xcf"

IMAGE_SUFFIXES = frozenset(f"{_READ_SUFFIXES} {_RAW_SUFFIXES} {_OTHER_SUFFIXES}".split())
"""What marks a file as an image, in lower case. Those that cannot be read are here to be named, not passed over."""

_SIGNATURE_SIZE = 132
_SIGNATURES = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<bmp>BM)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)"
    rb"|(?P<tiff>(?:II[*+]\0|MM\0[*+])(?!....CR\x02))|(?P<netpbm>P[1-7][\s#])|(?P<npy>\x93NUMPY|PK\x03\x04)",
    re.DOTALL,
)
_UNREADABLE_SIGNATURES = {
    rb"....ftypavi[fs]": "an AVIF file",
    rb"....ftyp(hei|hev|mif1|msf1)": "a HEIC file",
    rb"II\*\0....CR|....ftypcrx |IIR[OS]|MMOR|IIU\0|FUJIFILM|II....HEAPCCDR|\0MRM|FOVb": "a camera raw file",
    rb"\xff\x0a|....JXL ": "a JPEG XL file",
    rb"\xff\x4f\xff\x51|....jP  ": "a JPEG 2000 file",
    rb"\x76\x2f\x31\x01": "an OpenEXR file",
    rb"#\?(RADIANCE|RGBE)": "a Radiance HDR file",
    rb"P[Ff]\s": "a PFM file",
    rb"8BPS": "a Photoshop file",
    rb"qoif": "a QOI file",
    rb".{128}DICM": "a DICOM file",
}
_STAND_INS = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the image; run git lfs pull",
    rb"(?i)\s*<(!doctype html|html)": "is a web page, not an image; download it again",
}

# For each EXIF orientation: the step through the stored rows and columns, after any transposition.
_STEPS = {1: (1, 1), 2: (1, -1), 3: (-1, -1), 4: (-1, 1), 5: (1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}
_FIRST_TRANSPOSED = 5


@dataclass(frozen=True)
class Decoding:
    """The options that decide a file's pixels.

    Attributes:
        grey: Give one channel in place of three.
        alpha: "white" composites on white; "drop" keeps the colours that are stored under transparent pixels.
        float_range: The values of black and white in a file of floats, which is given in 16 bits.
        to_srgb: Convert the colours of a file that has a colour profile to sRGB.
        colour_matrix, colour_range: For video files, in place of their tags.
    """

    grey: bool = False
    alpha: str = "white"
    float_range: tuple[float, float] | None = None
    to_srgb: bool = False
    colour_matrix: str | None = None
    colour_range: str | None = None

    def __post_init__(self) -> None:
        if self.alpha not in ("white", "drop"):
            raise Error(f"--alpha is {self.alpha!r}; use white or drop.")
        if self.float_range is not None:
            object.__setattr__(self, "float_range", checked_range("--float-range", self.float_range))

    @property
    def channels(self) -> int:
        return 1 if self.grey else 3


def checked_range(option: str, bounds: tuple[float, float]) -> tuple[float, float]:
    """Gives `bounds` as a rising pair of finite floats, or raises an `Error` that names `option`."""
    try:
        low, high = map(float, bounds)
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise Error(f"{option} is {bounds!r}; give two finite numbers, the lower first, such as 0 and 1.")
    return low, high


class Header(NamedTuple):
    """The size of the upright image, and the bytes in each of its values."""

    height: int
    width: int
    itemsize: int


class Decoded(NamedTuple):
    """An image, and what a build must know about the file that it came from."""

    image: Image
    file: bytes = b""
    """The file, if the `source` encoding may store it in place of the image."""
    frames: int = 1
    """How many frames or pages the file holds. The image is the first."""
    was_composited: bool = False
    """Compositing its alpha on white changed some pixel."""
    read_profile: Callable[[], Profile | None] = lambda: None
    """Gives the colour profile of the image, if it has one. It is read on demand, since only pairs need it."""


def probe(file: BinaryIO) -> Header:
    """Says what `decode` will give, from the header of a seekable file. The file is left at any position.

    Raises:
        BadExample: As `decode` does, for what a header shows. An error of the file itself is raised as it is.
    """
    _, (height, width, itemsize, orientation, _) = _identify(FileBytes(file))
    return Header(width, height, itemsize) if orientation >= _FIRST_TRANSPOSED else Header(height, width, itemsize)


def decode(data: bytes, decoding: Decoding = Decoding()) -> Image:
    """Gives a file's pixels: upright, writable and C-contiguous, uint8 or uint16, with 3 channels or 1 if grey.

    The format is known by content. Threads may call this at once, and the heavy work runs without the GIL.

    Raises:
        BadExample: The bytes are no whole image that cropfeed reads. The message is to follow the file's name.

    >>> decode(b"P2 2 1 255 0 200 ").tolist()
    [[[0, 0, 0], [200, 200, 200]]]
    """
    return decode_file(data, decoding).image


def decode_file(data: bytes, decoding: Decoding) -> Decoded:
    """Like `decode`, but it also gives what a build must know about the file."""
    reader, layout = _identify(FileBytes(io.BytesIO(data)))
    read_profile = partial(reader.read_profile, data) if hasattr(reader, "read_profile") else lambda: None
    profile = read_profile() if decoding.to_srgb else None
    if profile is None or is_srgb(profile):
        image, is_converted = _read_samples(partial(reader.read_samples, data), layout, decoding), False
    elif profile.channels == 4:
        # The profile describes the inks, which the reader would otherwise turn into RGB by a formula.
        read = partial(reader.read_samples, data, from_cmyk=lambda inks: convert_to_srgb(~inks, profile))
        image, is_converted = _read_samples(read, layout, decoding), True
    else:
        image = _read_samples(partial(reader.read_samples, data), layout, decoding)
        image, is_converted = convert_to_srgb(image, profile), True
    if hasattr(reader, "require_known_bands"):
        reader.require_known_bands(data)
    image, was_composited = _without_alpha(image, decoding)
    return Decoded(
        as_stored(image, decoding, layout.orientation),
        file=b"" if is_converted or layout.pages > 1 else data,  # `decode_stored` would give other pixels
        frames=reader.count_frames(data) if hasattr(reader, "count_frames") else 1,
        was_composited=was_composited,
        read_profile=(lambda: None) if is_converted else read_profile,
    )


def decode_stored(data: bytes, decoding: Decoding) -> Image:
    """Gives the pixels of a file that lies in a dataset with the `source` encoding.

    This is part of the dataset format, so its result must never change: it takes the first page of a TIFF whatever
    the pages mean, refuses no unnamed band, and ignores colour profiles.
    """
    reader, layout = _identify(FileBytes(io.BytesIO(data)), is_stored=True)
    return as_stored(_read_samples(partial(reader.read_samples, data), layout, decoding), decoding, layout.orientation)


def as_stored(image: Image, decoding: Decoding, orientation: int = 1) -> Image:
    """Turns grey or RGB samples, perhaps with alpha, into what `decode` gives."""
    image, _ = _without_alpha(image, decoding)
    if decoding.grey and image.shape[2] == 3:
        image = colour.to_grey(image)
    return _pack(_turn_upright(image, orientation), decoding.channels)


def _without_alpha(image: Image, decoding: Decoding) -> tuple[Image, bool]:
    """Also says whether compositing changed a pixel."""
    if image.shape[2] not in (2, 4):
        return image, False
    colours = image[..., :-1]
    if decoding.alpha == "drop" or image[..., -1].min() == np.iinfo(image.dtype).max:
        return colours, False
    composited = colour.on_white(image)
    return composited, not all(map(np.array_equal, composited, colours))


def _identify(source: FileBytes, is_stored: bool = False) -> tuple[ModuleType, Layout]:
    head = source.up_to(0, _SIGNATURE_SIZE)
    signature = _SIGNATURES.match(head)
    if signature is None:
        raise _explain_unknown(head)
    name = signature.lastgroup
    reader = _reader("tiff_page" if is_stored and name == "tiff" else name)
    try:
        layout = _with_second_try(partial(reader.read_layout, source))
    except Exception as error:
        raise source.failure or error from None
    if source.failure:
        raise source.failure
    check_size(layout.height, layout.width)
    return reader, layout


@cache
def _reader(module: str) -> ModuleType:
    return importlib.import_module(f"cropfeed.transforms.codecs.{module}")


def _read_samples(read: Callable[[], Image], layout: Layout, decoding: Decoding) -> Image:
    image = _with_second_try(read, layout.height * layout.width)
    if image.dtype.kind == "f":
        image = colour.from_floats(image, decoding.float_range)
    if (*image.shape[:2], image.itemsize) != layout[:3]:
        raise damaged("its pixels do not match its header")
    return image


def _with_second_try(read: Callable[[], T], pixels: int = 0) -> T:
    """Believes that a file is bad only if it fails twice with memory to spare.

    One failure is not enough, because another thread may have freed the memory that the codec lacked.
    """
    try:
        return read()
    except BadExample:
        require_memory(pixels)
    try:
        return read()
    except BadExample:
        require_memory(pixels)
        raise


def _explain_unknown(head: bytes) -> BadExample:
    if not head:
        return BadExample("is empty; copy or download it again")
    for signature, what in _UNREADABLE_SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return unreadable(what)
    for signature, reason in _STAND_INS.items():
        if re.match(signature, head):
            return BadExample(reason)
    return BadExample(
        f"is not PNG, JPEG, BMP, TIFF, WebP, GIF, Netpbm, NPY or NPZ (it begins with {head[:8]!r}); "
        "if it is an image, export it to PNG"
    )


def _turn_upright(image: Image, orientation: int) -> Image:
    down, across = _STEPS[orientation]
    return (image.swapaxes(0, 1) if orientation >= _FIRST_TRANSPOSED else image)[::down, ::across]


def _pack(image: Image, channels: int) -> Image:
    """Gives plain, writable memory with `channels` channels, without a copy if `image` has that already."""
    if image.shape[2] == channels and image.flags.carray and image.dtype.isnative:
        return image
    packed = np.empty((*image.shape[:2], channels), image.dtype.newbyteorder("="))
    # Channel by channel, NumPy's inner loop runs along a row and not over three values.
    for channel in range(channels):
        packed[..., channel] = image[..., channel % image.shape[2]]
    return packed
