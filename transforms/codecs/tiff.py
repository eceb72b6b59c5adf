"""Reads TIFF with tifffile, which gives samples as they are stored, in any depth and layout."""

import logging
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT

from cropfeed.errors import BadExample
from cropfeed.transforms.codecs import colour, jpeg
from cropfeed.transforms.codecs.header import (
    ORIENTATION_TAG,
    FileBytes,
    FileBytesIO,
    Layout,
    check_size,
    damaged,
    damaged_by,
    truncated,
    unknown_bands,
    unreadable,
)
from cropfeed.transforms.codecs.profiles import Profile, embedded_profile, exif_profile
from cropfeed.transforms.codecs.tiff_pages import Stack, image_pages, read_stack
from cropfeed.transforms.image import Image

_ALPHAS = ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
_ICC_TAG, _OLD_SUBFILE_TAG, _OLD_REDUCED = 34675, 255, 2

_DNG_VERSION_TAG, _INK_SET_TAG = 50706, 332
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_COLOUR_CHANNELS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_COMPRESSIONS = frozenset(
    COMPRESSION[name]
    for name in (
        *("NONE", "PACKBITS", "LZW", "DEFLATE", "ADOBE_DEFLATE", "ZSTD", "LZMA"),
        *("JPEG", "CCITTRLE", "CCITTFAX3", "CCITTFAX4"),
    )
)
# tifffile skips a broken tag and takes its default, which for these means other pixels.
_PIXEL_TAGS = frozenset((256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 284, 317, 320, 322, 323, 338, 339))
# tifffile does not check the values of tags, so a damaged one can raise any of these.
_PARSING_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, NotImplementedError, struct.error)

# tifffile logs the flaws that it finds. Our own calls raise an error for those that matter, so their logs are dropped.
_this_thread = threading.local()
logging.getLogger("tifffile").addFilter(lambda record: not getattr(_this_thread, "is_reading", False))


def read_layout(source: FileBytes) -> Layout:
    with _first_page(source) as first:
        colours = _COLOUR_CHANNELS.get(first.photometric)
        if colours and first.samplesperpixel > colours + 1:
            raise _unnamed_bands(first)
        layout = _page_layout(source, first)
        pages = image_pages(first)
        for page in pages:
            if page.planarconfig not in (1, 2):  # tifffile would leave part of the image's memory unwritten
                raise damaged("it does not say how its samples are arranged")
            if page is not first and (_page_layout(source, page)[:3], page.dtype) != (layout[:3], first.dtype):
                raise damaged("its colour planes differ in size or depth")
        return layout._replace(pages=len(pages))


def read_samples(data: bytes, from_cmyk: Callable[[Image], Image] = colour.from_inverted_cmyk) -> NDArray[Any]:
    with _first_page(FileBytes(data)) as first:
        planes = []
        for page in image_pages(first):
            samples = _page_samples(page, data)
            has_extra = page.samplesperpixel > _COLOUR_CHANNELS[page.photometric]
            # A band that has its maximum everywhere is padding or opaque alpha, so dropping it loses nothing.
            if has_extra and page.extrasamples not in _ALPHAS and samples[..., -1].min() < 2**page.bitspersample - 1:
                raise _unnamed_bands(page)
            planes.append(_interpret(samples, page, from_cmyk))
        return planes[0] if len(planes) == 1 else np.dstack(planes)


def count_frames(data: bytes) -> int:
    offsets: set[int] = set()
    count, stack = 0, Stack()
    # Damage to a later page touches no pixel that is used.
    with suppress(BadExample), _first_page(FileBytes(data)) as first:
        stack = read_stack(first)
        for page in first.parent.pages:
            if page.offset in offsets:
                break
            offsets.add(page.offset)
            is_preview = page.is_reduced or page.tags.valueof(_OLD_SUBFILE_TAG) == _OLD_REDUCED
            # Slide scanners do not mark the levels of their pyramids.
            is_level = first.is_tiled and page.imagewidth < first.imagewidth
            count += page is first or not (is_preview or is_level or page.is_mask)
    # The slices of a very large stack have no pages of their own.
    return max(1, max(count, stack.pages if len(offsets) == 1 else 0) // max(1, len(stack.bands)))


def read_profile(data: bytes) -> Profile | None:
    with _first_page(FileBytes(data)) as first:
        icc = first.tags.valueof(_ICC_TAG)
        is_colour = first.photometric == PHOTOMETRIC.PALETTE or len(image_pages(first)) > 1
        channels = 3 if is_colour else _COLOUR_CHANNELS[first.photometric]
    profile = embedded_profile(icc, channels) if isinstance(icc, bytes) else None
    return profile or (exif_profile(data) if channels == 3 else None)


def _unnamed_bands(page: Any) -> BadExample:
    colours = _COLOUR_CHANNELS[page.photometric]
    known = {1: "grey", 3: "red, green, blue", 4: "cyan, magenta, yellow, black"}[colours]
    return unknown_bands(page.samplesperpixel, f"{known} and {page.samplesperpixel - colours} more")


def read_stored_layout(source: FileBytes) -> Layout:
    with _first_page(source) as page:
        return _page_layout(source, page)


def read_stored_samples(data: bytes) -> NDArray[Any]:
    """Reads the first page alone. Datasets with the `source` encoding rely on this, so its pixels must never change."""
    with _first_page(FileBytes(data)) as page:
        return _interpret(_page_samples(page, data), page)


def _page_layout(source: FileBytes, page: Any) -> Layout:
    _refuse_camera_raw(page)
    _require_pixel_tags(source, page)
    _require_known_samples(page)
    orientation = page.tags.valueof(ORIENTATION_TAG)
    itemsize = 1 if page.bitspersample <= 8 or page.photometric == PHOTOMETRIC.PALETTE else 2
    height, width = int(page.imagelength), int(page.imagewidth)
    return Layout(height, width, itemsize, int(orientation) if orientation in range(1, 9) else 1)


def _page_samples(page: Any, data: bytes) -> NDArray[Any]:
    """Returns the HWC samples as they are stored."""
    _require_whole_segments(page, data)
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, page.samplesperpixel)
    return samples.view(np.uint8) if samples.dtype == bool else samples


@contextmanager
def _first_page(source: FileBytes) -> Iterator[Any]:
    """Opens the file. While it is open, the errors that tifffile and its codecs raise on bad bytes mean damage."""
    file: Any = FileBytesIO(source)
    _this_thread.is_reading = True
    try:
        # Microscopy formats would have all their pages read on opening.
        with (
            tifffile.TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False) as tiff,
            np.errstate(all="ignore"),
        ):
            if not tiff.pages:
                raise truncated()
            yield tiff.pages.first
    except _PARSING_ERRORS as error:
        raise damaged_by(error) from None
    except RuntimeError as error:
        # Each codec has its own class of error, and to name them all would load them all.
        if type(error).__module__ != imagecodecs.__name__:
            raise
        raise damaged_by(error) from None
    finally:
        _this_thread.is_reading = False


def _refuse_camera_raw(page: Any) -> None:
    """Most camera raw files are TIFFs whose first page is a preview, which could be mistaken for the photograph."""
    pages = [page, *(page.pages[:8] if page.subifds else ())]
    if _DNG_VERSION_TAG in page.tags or any(each.photometric in _SENSOR_DATA for each in pages):
        raise unreadable("a camera raw file")
    if page.is_reduced:
        raise unreadable("a camera raw file or another TIFF that begins with a preview")


def _require_pixel_tags(source: FileBytes, page: Any) -> None:
    layout = page.parent.tiff
    (count,) = source.unpack(layout.tagnoformat, page.offset)
    for entry in range(count):
        (tag,) = source.unpack(layout.byteorder + "H", page.offset + layout.tagnosize + entry * layout.tagsize)
        if tag in _PIXEL_TAGS and tag not in page.tags:
            raise damaged(f"its tag {tag} cannot be read")
    if "PhotometricInterpretation" not in page.tags:
        raise damaged("it does not say what its samples mean")


def _require_known_samples(page: Any) -> None:
    if page.compression not in _COMPRESSIONS:
        raise unreadable(f"a TIFF with the compression {_name(page.compression)}")
    colours = _COLOUR_CHANNELS.get(page.photometric)
    is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
    # Only the JPEG decoder turns YCbCr into RGB, and only where it sees all three channels.
    is_whole_jpeg = page.compression == COMPRESSION.JPEG and page.planarconfig == 1
    if colours is None or (page.photometric == PHOTOMETRIC.YCBCR and not is_whole_jpeg):
        raise unreadable(f"a TIFF in the colour space {_name(page.photometric)}")
    if page.samplesperpixel - colours not in (0, 1) or page.imagedepth != 1 or page.tags.valueof(_INK_SET_TAG, 1) != 1:
        raise unreadable(f"a TIFF with {page.samplesperpixel} channels that are not grey, RGB, CMYK or alpha")
    is_integer = page.sampleformat == SAMPLEFORMAT.UINT and page.bitspersample in range(1, 17)
    is_float = page.sampleformat == SAMPLEFORMAT.IEEEFP and page.bitspersample in (16, 32, 64)
    if not (is_integer or (is_float and is_plain and page.samplesperpixel == colours)):
        raise BadExample(
            f"holds {page.bitspersample}-bit samples of the kind {_name(page.sampleformat)}, which cropfeed cannot "
            "read in this form; save it as uint8, uint16, or grey or RGB floats"
        )


def _require_whole_segments(page: Any, data: bytes) -> None:
    """Refuses missing strips and tiles, which tifffile would fill with zeros."""
    if page.is_tiled:
        check_size(page.tiledepth * page.tilelength, page.tilewidth)
    count = np.prod(page.chunked)
    offsets, sizes = page.dataoffsets, page.databytecounts
    if min(len(offsets), len(sizes)) < count or not all(offsets) or not all(sizes):
        raise damaged("some of its strips or tiles are missing")
    for offset, size in zip(offsets, sizes, strict=False):
        if offset + size > len(data):
            raise truncated()
        if page.compression == COMPRESSION.JPEG:
            _require_whole_jpeg(page, data[offset : offset + size])


def _require_whole_jpeg(page: Any, segment: bytes) -> None:
    """Decodes a strip or tile strictly, since tifffile's own JPEG decoder silently pads damaged data."""
    stream = page.jpegtables[:-2] + segment[2:] if page.jpegtables else segment
    layout = jpeg.read_layout(FileBytes(stream))
    check_size(layout.height, layout.width)
    jpeg.read_samples(stream)


def _interpret(
    samples: NDArray[Any], page: Any, from_cmyk: Callable[[Image], Image] = colour.from_inverted_cmyk
) -> NDArray[Any]:
    """Turns a page's samples into grey or RGB, perhaps with alpha."""
    if samples.dtype.kind == "f":
        return samples
    count = _COLOUR_CHANNELS[page.photometric]
    top = 2**page.bitspersample - 1
    if page.photometric == PHOTOMETRIC.PALETTE:
        if not isinstance(page.colormap, np.ndarray):
            raise damaged("it has no palette")
        # The palette has 16 bits, but writers put 8 in its high byte, in both, or against the standard in the low.
        palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        colours = colour.look_up(samples[..., 0], palette.astype(np.uint8))
    else:
        colours = colour.stretch(samples[..., :count], top)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colours = ~colours
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        colours = from_cmyk(~colours)
    if samples.shape[2] == count or page.extrasamples == (EXTRASAMPLE.UNSPECIFIED,):
        return colours
    with_alpha = np.dstack([colours, colour.stretch(samples[..., count:], top)])
    if page.extrasamples != (EXTRASAMPLE.ASSOCALPHA,):
        return with_alpha
    if page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        raise unreadable(f"a TIFF in the colour space {_name(page.photometric)} with premultiplied alpha")
    return colour.unpremultiply(with_alpha)


def _name(value: object) -> object:
    return getattr(value, "name", value)
