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
from cropfeed.transforms.codecs.header import FileBytes, Layout, RawInTiff, check_size, retry_once, unreadable
from cropfeed.transforms.codecs.options import Decoding
from cropfeed.transforms.codecs.profiles import Profile
from cropfeed.transforms.image import Image

_COMMON_SUFFIXES = "png apng jpg jpeg jpe jfif jif mpo bmp dib tif tiff webp gif pbm pgm ppm pnm pam npy npz"
_LESS_COMMON_SUFFIXES = "heic heif hif avif jxl jp2 jpf jpx j2k tga exr"
_RAW_SUFFIXES = "dng 3fr arw cr2 cr3 crw dcr erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f"
_UNREADABLE_SUFFIXES = "dcm dds dpx hdr jls jxr pcx pfm psb psd qoi sgi xcf"
_LATER_CHOICES = f"{_LESS_COMMON_SUFFIXES} {_RAW_SUFFIXES} {_UNREADABLE_SUFFIXES}".split()

IMAGE_SUFFIXES = frozenset([*_COMMON_SUFFIXES.split(), *_LATER_CHOICES])
"""The suffixes of images, in lower case. Unreadable formats are included, so that a build reports such files."""

_SIGNATURE_SIZE = 132
# Each is named for its module. The first that matches counts.
_SIGNATURES = {
    "pictures.png": rb"\x89PNG\r\n\x1a\n",
    "pictures.jpeg": rb"\xff\xd8\xff",
    "pictures.bmp": rb"BM",
    "pictures.gif": rb"GIF8[79]a",
    "pictures.webp": rb"RIFF....WEBP",
    "pictures.netpbm": rb"P[1-7][\s#]",
    "arrays.raw": rb"II\*\0....CR\x02|....ftypcrx |IIR[OS]|MMOR|IIU\0|FUJIFILM|II....HEAPCCDR|\0MRM|FOVb",
    "arrays.tiff": rb"II[*+]\0|MM\0[*+]",
    "arrays.npy": rb"\x93NUMPY|PK\x03\x04",
    "pictures.avif": rb"....ftyp(?:m[is]f1(?:....){1,8}?)?avi[fs]",
    "pictures.heic": rb"....ftyp(?:hei|hev|mif1|msf1)",
    "arrays.jpegxl": rb"\xff\x0a|....JXL ",
    "arrays.jpeg2000": rb"\xff\x4f\xff\x51|....jP  ",
    "arrays.exr": rb"\x76\x2f\x31\x01",
    # TGA has no signature, so this matches the values that the fields of its header may have.
    "pictures.tga": (
        rb".(?:\0[\x02\x03\x0a\x0b]..\0\0.|\x01[\x01\x02\x09\x0a].{4}[\x10\x18\x20])"
        rb".{8}[\x01\x08\x10\x18\x20][\0-\x3f]"
    ),
}
_ANY_SIGNATURE = re.compile(b"|".join(b"(%s)" % signature for signature in _SIGNATURES.values()), re.DOTALL)
_UNREADABLE_SIGNATURES = {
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


def preference(suffix: str) -> int:
    """Orders the copies of one picture, such as a HEIC file and its JPEG. The common formats share the first place, 0.

    >>> preference("jpg") == preference("png") < preference("heic") < preference("dng")
    True
    """
    return _LATER_CHOICES.index(suffix) + 1 if suffix in _LATER_CHOICES else 0


def identify(source: FileBytes, decoding: Decoding, is_stored: bool = False) -> tuple[FormatReader, Layout]:
    """Returns the reader of a file, and the layout that it finds in the header."""
    reader = reader_for(source, decoding, is_stored)
    with source.raising_failures():
        try:
            layout = retry_once(partial(reader.read_layout, source))
        except RawInTiff:
            reader = _reader("arrays.raw", decoding, is_stored)
            layout = retry_once(partial(reader.read_layout, source))
    check_size(layout.height, layout.width, decoding.channels_for(layout.channels))
    return reader, layout


def reader_for(source: FileBytes, decoding: Decoding, is_stored: bool = False) -> FormatReader:
    head = source.up_to(0, _SIGNATURE_SIZE)
    signature = _ANY_SIGNATURE.match(head)
    if not (signature and signature.lastindex):
        raise _explain_unknown(head)
    return _reader(list(_SIGNATURES)[signature.lastindex - 1], decoding, is_stored)


@lru_cache(256)
def _reader(module_name: str, decoding: Decoding, is_stored: bool) -> FormatReader:
    # A format's libraries are imported only when the first file needs them.
    module = importlib.import_module(f"{__package__}.{module_name}")
    package, name = module_name.split(".")
    if is_stored and name == "tiff":
        return FormatReader(name, module.read_stored_layout, partial(module.read_stored_samples, decoding=decoding))
    functions = {key: value for key, value in vars(module).items() if key in FormatReader._fields}
    if package == "arrays":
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
