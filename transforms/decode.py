"""Turns the bytes of an image file into upright grey or RGB pixels, or says why it cannot.

Each `format_*` module has `read_layout(source)`, which reads the header, and `read_samples(data)`, which gives HWC
grey or RGB, perhaps with alpha, as stored. A module is imported when the first file needs it.
"""

import importlib
import io
import math
import re
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import BinaryIO, NamedTuple

import numpy as np

from cropfeed.errors import BadExample, Error
from cropfeed.transforms import colour
from cropfeed.transforms.file_header import Layout, Source, check_size, damaged, unreadable
from cropfeed.transforms.image import Image

_READ_SUFFIXES = "png apng jpg jpeg jpe jfif jif mpo bmp dib tif tiff webp gif pbm pgm ppm pnm pam npy npz"
_RAW_SUFFIXES = "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f"
_OTHER_SUFFIXES = "avif dcm dds dpx exr hdr heic heif hif j2k jls jp2 jpf jpx jxl jxr pcx pfm psb psd qoi sgi tga xcf"

IMAGE_SUFFIXES = frozenset(f"{_READ_SUFFIXES} {_RAW_SUFFIXES} {_OTHER_SUFFIXES}".split())
"""What marks a file as an image, in lower case. Those that cannot be read are here to be named, not passed over."""

_SIGNATURE_SIZE = 132
_SIGNATURES = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<bmp>BM)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)"
    rb"|(?P<tiff>(?:II[*+]\0|MM\0[*+])(?!....CR\x02))|(?P<netpbm>P[1-7][\s#])|(?P<numpy>\x93NUMPY|PK\x03\x04)",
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
        to_srgb: Convert the colours of a file that has an ICC profile to sRGB.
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


def probe(file: BinaryIO) -> Header:
    """Says what `decode` will give, from the header of a seekable file. The file is left at any position.

    Raises:
        BadExample: As `decode` does, for what a header shows. An error of the file itself is raised as it is.
    """
    _, (height, width, itemsize, orientation) = _identify(Source(file))
    return Header(width, height, itemsize) if orientation >= _FIRST_TRANSPOSED else Header(height, width, itemsize)


def decode(data: bytes, decoding: Decoding = Decoding()) -> Image:
    """Gives a file's pixels: upright, writable and C-contiguous, uint8 or uint16, with 3 channels or 1 if grey.

    The format is known by content. Threads may call this at once, and the heavy work runs without the GIL.

    Raises:
        BadExample: The bytes are no whole image that cropfeed reads. The message is to follow the file's name.

    >>> decode(b"P2 2 1 255 0 200 ").tolist()
    [[[0, 0, 0], [200, 200, 200]]]
    """
    reader, layout = _identify(Source(io.BytesIO(data)))
    try:
        image = reader.read_samples(data)
    except Exception as error:
        raise _as_reason(error) from None
    if image.dtype.kind == "f":
        image = colour.from_floats(image, decoding.float_range)
    if (*image.shape[:2], image.itemsize) != layout[:3]:
        raise damaged("its pixels do not match its header")
    return as_stored(image, decoding, layout.orientation)


def as_stored(image: Image, decoding: Decoding, orientation: int = 1) -> Image:
    """Turns grey or RGB samples, perhaps with alpha, into what `decode` gives."""
    if image.shape[2] in (2, 4):
        image = colour.on_white(image) if decoding.alpha == "white" else image[..., :-1]
    if decoding.grey and image.shape[2] == 3:
        image = colour.to_grey(image)
    return _pack(_turn_upright(image, orientation), decoding.channels)


def _identify(source: Source) -> tuple[ModuleType, Layout]:
    head = source.up_to(0, _SIGNATURE_SIZE)
    signature = _SIGNATURES.match(head)
    if signature is None:
        raise _explain_unknown(head)
    reader = _reader(signature.lastgroup)
    try:
        layout = reader.read_layout(source)
    except Exception as error:
        raise source.failure or _as_reason(error) from None
    if source.failure:
        raise source.failure
    check_size(layout.height, layout.width)
    return reader, layout


@cache
def _reader(name: str) -> ModuleType:
    return importlib.import_module(f"cropfeed.transforms.format_{name}")


def _as_reason(error: Exception) -> Exception:
    """Codecs raise every kind of error on damaged bytes. Only these say nothing about the file."""
    if isinstance(error, BadExample | MemoryError | ImportError):
        return error
    return damaged(" ".join(str(error).split())[:120] or type(error).__name__)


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
