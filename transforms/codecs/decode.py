"""Turns the bytes of an image file into upright grey or RGB pixels, or says why it cannot.

Each format has a module with the functions that `_FormatReader` lists. They raise `BadExample` for what is wrong with
the bytes. Any other error is a fault of the machine or of cropfeed, and is raised as it is.
"""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import BinaryIO, Literal, NamedTuple, TypeVar, get_args

import numpy as np

from cropfeed import checks
from cropfeed.errors import BadExample
from cropfeed.messages import option
from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import FileBytes, Layout, check_size, damaged, require_memory, unreadable
from cropfeed.transforms.codecs.profiles import Profile, convert_to_srgb, is_srgb
from cropfeed.transforms.image import Image

T = TypeVar("T")
Alpha = Literal["white", "drop"]

_READ_SUFFIXES = "png apng jpg jpeg jpe jfif jif mpo bmp dib tif tiff webp gif pbm pgm ppm pnm pam npy npz"
_RAW_SUFFIXES = "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f"
_OTHER_SUFFIXES = "avif dcm dds dpx exr hdr heic heif hif j2k jls jp2 jpf jpx jxl jxr pcx pfm psb psd qoi sgi tga xcf"

IMAGE_SUFFIXES = frozenset(f"{_READ_SUFFIXES} {_RAW_SUFFIXES} {_OTHER_SUFFIXES}".split())
"""The suffixes of images, in lower case. Unreadable formats are included, so that a build reports such files."""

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
_PLACEHOLDERS = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the image; run git lfs pull",
    rb"(?i)\s*<(!doctype html|html)": "is a web page, not an image; download it again",
}

# Each EXIF orientation has these steps through the stored rows and columns, after any transposition.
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
        colour_matrix, colour_range: These override the tags of video files.
    """

    grey: bool = False
    alpha: Alpha = "white"
    float_range: tuple[float, float] | None = None
    to_srgb: bool = False
    colour_matrix: Literal["bt601", "bt709", "bt2020"] | None = None
    colour_range: Literal["limited", "full"] | None = None

    def __post_init__(self) -> None:
        checks.one_of(option("alpha"), self.alpha, get_args(Alpha))
        if self.float_range is not None:
            object.__setattr__(self, "float_range", checks.interval(option("float_range"), self.float_range))

    @property
    def channels(self) -> int:
        return 1 if self.grey else 3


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
    """Whether compositing its alpha on white changed any pixel."""
    read_profile: Callable[[], Profile | None] = lambda: None
    """Returns the colour profile of the image, if it has one. It is read on demand, since only pairs need it."""


class _FormatReader(NamedTuple):
    """The functions of one format's module, with defaults for those that a format does not need."""

    read_layout: Callable[[FileBytes], Layout]
    read_samples: Callable[..., Image]  # HWC grey or RGB, perhaps with alpha, not yet upright
    count_frames: Callable[[bytes], int] = lambda data: 1
    read_profile: Callable[[bytes], Profile | None] = lambda data: None
    require_known_bands: Callable[[bytes], None] = lambda data: None


def probe(file: BinaryIO) -> Header:
    """Reads the size and depth of the image from the header of a seekable file, which is left at any position.

    Raises:
        BadExample: As `decode` does, for what a header shows. An error of the file itself is raised as it is.
    """
    _, (height, width, itemsize, orientation, _) = _identify(FileBytes(file))
    return Header(width, height, itemsize) if orientation >= _FIRST_TRANSPOSED else Header(height, width, itemsize)


def decode(data: bytes, decoding: Decoding = Decoding()) -> Image:
    """Returns a file's pixels: upright, writable and C-contiguous, uint8 or uint16, with 3 channels or 1 if grey.

    The format is recognised by content. Threads may call this at once, and the heavy work runs without the GIL.

    Raises:
        BadExample: The bytes are not a complete image in a known format. The message follows the file's name.

    >>> decode(b"P2 2 1 255 0 200 ").tolist()
    [[[0, 0, 0], [200, 200, 200]]]
    """
    return decode_file(data, decoding).image


def decode_file(data: bytes, decoding: Decoding) -> Decoded:
    """Like `decode`, but it also gives what a build must know about the file."""
    reader, layout = _identify(FileBytes(data))
    read, read_profile = partial(reader.read_samples, data), partial(reader.read_profile, data)
    profile = read_profile() if decoding.to_srgb else None
    if profile is None or is_srgb(profile):
        image, is_converted = _read_samples(read, layout, decoding), False
    elif profile.channels == 4:
        # The profile describes the inks, which the reader would otherwise turn into RGB by a formula.
        read = partial(read, from_cmyk=lambda inks: convert_to_srgb(~inks, profile))
        image, is_converted = _read_samples(read, layout, decoding), True
    else:
        image, is_converted = convert_to_srgb(_read_samples(read, layout, decoding), profile), True
    reader.require_known_bands(data)
    image, was_composited = _without_alpha(image, decoding)
    return Decoded(
        as_stored(image, decoding, layout.orientation),
        file=b"" if is_converted or layout.pages > 1 else data,  # `decode_stored` would give other pixels
        frames=reader.count_frames(data),
        was_composited=was_composited,
        read_profile=(lambda: None) if is_converted else read_profile,
    )


def decode_stored(data: bytes, decoding: Decoding) -> Image:
    """Returns the pixels of a file that lies in a dataset with the `source` encoding.

    This is part of the dataset format, so its result must never change: it takes the first page of a TIFF whatever
    the pages mean, refuses no unnamed band, and ignores colour profiles.
    """
    reader, layout = _identify(FileBytes(data), is_stored=True)
    return as_stored(_read_samples(partial(reader.read_samples, data), layout, decoding), decoding, layout.orientation)


def as_stored(image: Image, decoding: Decoding, orientation: int = 1) -> Image:
    """Turns grey or RGB samples, perhaps with alpha, into what `decode` gives."""
    image, _ = _without_alpha(image, decoding)
    if decoding.grey and image.shape[2] == 3:
        image = colour.to_grey(image)
    return _pack(_turn_upright(image, orientation), decoding.channels)


def _without_alpha(image: Image, decoding: Decoding) -> tuple[Image, bool]:
    """Returns the image without its alpha channel, and whether compositing changed a pixel."""
    if image.shape[2] not in (2, 4):
        return image, False
    colours = image[..., :-1]
    if decoding.alpha == "drop" or image[..., -1].min() == np.iinfo(image.dtype).max:
        return colours, False
    composited = colour.on_white(image)
    return composited, not all(map(np.array_equal, composited, colours))


def _identify(source: FileBytes, is_stored: bool = False) -> tuple[_FormatReader, Layout]:
    head = source.up_to(0, _SIGNATURE_SIZE)
    signature = _SIGNATURES.match(head)
    if signature is None:
        raise _explain_unknown(head)
    reader = _reader(signature.lastgroup, is_stored)
    try:
        layout = _retry_once(partial(reader.read_layout, source))
    except Exception as error:
        raise source.failure or error from None
    if source.failure:
        raise source.failure
    check_size(layout.height, layout.width)
    return reader, layout


@cache
def _reader(name: str, is_stored: bool) -> _FormatReader:
    # A format's libraries are imported only when the first file needs them.
    module = importlib.import_module(f"cropfeed.transforms.codecs.{name}")
    if is_stored and name == "tiff":
        return _FormatReader(module.read_stored_layout, module.read_stored_samples)
    return _FormatReader(**{key: value for key, value in vars(module).items() if key in _FormatReader._fields})


def _read_samples(read: Callable[[], Image], layout: Layout, decoding: Decoding) -> Image:
    image = _retry_once(read, layout.height * layout.width)
    if image.dtype.kind == "f":
        image = colour.from_floats(image, decoding.float_range)
    if (*image.shape[:2], image.itemsize) != layout[:3]:
        raise damaged("its pixels do not match its header")
    return image


def _retry_once(read: Callable[[], T], pixels: int = 0) -> T:
    """Calls `read`, and reports a bad file only if that fails twice while enough memory is free.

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
    for signature, reason in _PLACEHOLDERS.items():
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
    """Returns a writable, C-contiguous array with `channels` channels. It copies `image` only if necessary."""
    if image.shape[2] == channels and image.flags.carray and image.dtype.isnative:
        return image
    packed = np.empty((*image.shape[:2], channels), image.dtype.newbyteorder("="))
    # Channel by channel, NumPy's inner loop runs along a row and not over three values.
    for channel in range(channels):
        packed[..., channel] = image[..., channel % image.shape[2]]
    return packed
