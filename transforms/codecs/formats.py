"""Recognises the format of a file, and finds the module that reads it.

Each format has a module with the functions that `FormatReader` lists. They raise `BadExample` for what is wrong with
the bytes. Any other error is a fault of the machine or of cropfeed, and is raised as it is.
"""

import importlib
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple, Protocol

from cropfeed.errors import BadExample
from cropfeed.transforms.codecs.header import FileBytes, Layout, check_size, retry_once, unreadable
from cropfeed.transforms.codecs.options import Decoding
from cropfeed.transforms.codecs.profiles import Profile
from cropfeed.transforms.image import Image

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
_ARRAY_FORMATS = ("tiff", "npy")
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


class StoredFrames(Protocol):
    """What a reader makes of a file with several frames. The methods are the reader's functions, for one frame."""

    def __len__(self) -> int: ...

    def layout(self, number: int) -> Layout: ...

    def samples(self, number: int) -> Image: ...

    def profile(self, number: int) -> Profile | None: ...


class FormatReader(NamedTuple):
    """The functions of one format's module, with defaults for those that a format does not need."""

    name: str
    read_layout: Callable[[FileBytes], Layout]
    read_samples: Callable[..., Image]  # HWC grey or RGB, perhaps with alpha, or kept bands; not yet upright
    count_frames: Callable[[bytes], int] = lambda data: 1
    read_profile: Callable[[bytes], Profile | None] = lambda data: None
    require_known_bands: Callable[[bytes], None] = lambda data: None
    open_frames: Callable[[FileBytes], StoredFrames | None] = lambda source: None


def format_of(source: FileBytes) -> str:
    head = source.up_to(0, _SIGNATURE_SIZE)
    signature = _SIGNATURES.match(head)
    if signature is None:
        raise _explain_unknown(head)
    return str(signature.lastgroup)


def identify(source: FileBytes, decoding: Decoding, is_stored: bool = False) -> tuple[FormatReader, Layout]:
    """Returns the reader of a file, and the layout that it finds in the header."""
    reader = reader_of(format_of(source), decoding, is_stored)
    with source.raising_failures():
        layout = retry_once(partial(reader.read_layout, source))
    check_size(layout.height, layout.width, decoding.channels_for(layout.channels))
    return reader, layout


@lru_cache(256)
def reader_of(name: str, decoding: Decoding, is_stored: bool = False) -> FormatReader:
    # A format's libraries are imported only when the first file needs them.
    is_array = name in _ARRAY_FORMATS
    module = importlib.import_module(f"{__package__}.{'arrays' if is_array else 'pictures'}.{name}")
    if is_stored and name == "tiff":
        return FormatReader(name, module.read_stored_layout, module.read_stored_samples)
    functions = {key: value for key, value in vars(module).items() if key in FormatReader._fields}
    if is_array:
        functions = {key: partial(function, decoding=decoding) for key, function in functions.items()}
    return FormatReader(name, **functions)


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
        f"is not PNG, JPEG or another format that cropfeed reads (it begins with {head[:8]!r}); "
        "if it is an image, export it to PNG"
    )
