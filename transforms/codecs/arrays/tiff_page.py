"""Reads one page of a TIFF file with tifffile, which gives samples as they are stored, in any depth and layout."""

import logging
import struct
import threading
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT

from cropfeed.errors import BadExample
from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import (
    ORIENTATION_TAG,
    FileBytes,
    FileBytesIO,
    Layout,
    check_size,
    damaged,
    damaged_by,
    truncated,
    unreadable,
)
from cropfeed.transforms.codecs.options import Decoding
from cropfeed.transforms.codecs.pictures import jpeg
from cropfeed.transforms.image import Image

_ALPHAS = ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
_INK_SET_TAG = 332
_PLAIN = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
_RANGED_BITS = {SAMPLEFORMAT.IEEEFP: (16, 32, 64), SAMPLEFORMAT.INT: (8, 16, 32), SAMPLEFORMAT.UINT: (32,)}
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


def first_page(source: FileBytes) -> Any:
    """Opens the file, which needs no closing. Call this, and use the page, within `parsing`."""
    file: Any = FileBytesIO(source)
    # Microscopy formats would have all their pages read on opening.
    tiff = tifffile.TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False)
    if not tiff.pages:
        raise truncated()
    return tiff.pages.first


@contextmanager
def parsing() -> Iterator[None]:
    """Within it, the errors that tifffile and its codecs raise on bad bytes mean damage."""
    was_reading, _this_thread.is_reading = getattr(_this_thread, "is_reading", False), True
    try:
        with np.errstate(all="ignore"):
            yield
    except _PARSING_ERRORS as error:
        raise damaged_by(error) from None
    except RuntimeError as error:
        # Each codec has its own class of error, and to name them all would load them all.
        if type(error).__module__ != imagecodecs.__name__:
            raise
        raise damaged_by(error) from None
    finally:
        _this_thread.is_reading = was_reading


def page_layout(source: FileBytes, page: Any) -> Layout:
    require_tags(source, page, _PIXEL_TAGS)
    if "PhotometricInterpretation" not in page.tags:
        raise damaged("it does not say what its samples mean")
    _require_known_samples(page)
    orientation = page.tags.valueof(ORIENTATION_TAG)
    is_byte = page.bitspersample <= 8 and page.sampleformat == SAMPLEFORMAT.UINT
    itemsize = 1 if is_byte or page.photometric == PHOTOMETRIC.PALETTE else 2
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours = colour.palette_channels(_palette(page))
    else:
        colours = min(colour_channels(page), 3)
    height, width, channels = int(page.imagelength), int(page.imagewidth), colours + extra_bands(page)
    return Layout(height, width, itemsize, int(orientation) if orientation in range(1, 9) else 1, channels=channels)


def colour_channels(page: Any) -> int:
    return _COLOUR_CHANNELS[page.photometric]


def extra_bands(page: Any) -> int:
    return int(page.samplesperpixel) - colour_channels(page)


def has_alpha(page: Any) -> bool:
    """Whether the page has one extra band, which it calls alpha."""
    return extra_bands(page) == 1 and page.extrasamples in _ALPHAS


def page_samples(source: FileBytes, page: Any) -> NDArray[Any]:
    """Returns the HWC samples as they are stored."""
    _require_whole_segments(source, page)
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, page.samplesperpixel)
    return samples.view(np.uint8) if samples.dtype == bool else samples


def interpret(
    samples: NDArray[Any],
    page: Any,
    decoding: Decoding,
    from_cmyk: Callable[[Image], Image] = colour.from_inverted_cmyk,
) -> NDArray[Any]:
    """Turns a page's samples into grey or RGB, perhaps with alpha, or with the bands that `decoding` keeps."""
    count, is_premultiplied = colour_channels(page), page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,)
    if not _is_scaled_by_type(page):
        return colour.from_floats_with_alpha(samples, decoding, is_premultiplied) if has_alpha(page) else samples
    top = 2**page.bitspersample - 1
    if page.photometric in _PLAIN and (samples.shape[2] == count or (decoding.keep_channels and not is_premultiplied)):
        return colour.stretch(samples, top)
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours = colour.look_up(samples[..., 0], _palette(page))
    else:
        colours = colour.stretch(samples[..., :count], top)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colours = ~colours
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        colours = from_cmyk(~colours)
    if samples.shape[2] == count or (page.extrasamples == (EXTRASAMPLE.UNSPECIFIED,) and not decoding.keep_channels):
        return colours
    with_alpha = np.dstack([colours, colour.stretch(samples[..., count:], top)])
    if not is_premultiplied:
        return with_alpha
    if page.photometric not in _PLAIN:
        raise unreadable(f"a TIFF in the colour space {_name(page.photometric)} with premultiplied alpha")
    return colour.unpremultiply(with_alpha)


def is_padding(band: NDArray[Any], page: Any) -> bool:
    """A band that has its maximum everywhere is padding or opaque alpha, so dropping it loses nothing."""
    return _is_scaled_by_type(page) and band.min() == 2**page.bitspersample - 1


def _is_scaled_by_type(page: Any) -> bool:
    """Otherwise only `float_range` can say what black and white are."""
    return page.sampleformat == SAMPLEFORMAT.UINT and page.bitspersample in range(1, 17)


def _palette(page: Any) -> Image:
    if not isinstance(page.colormap, np.ndarray):
        raise damaged("it has no palette")
    # The palette has 16 bits, but writers put 8 in its high byte, in both, or against the standard in the low.
    return (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)


def require_tags(source: FileBytes, page: Any, tags: Container[int]) -> None:
    """Refuses a page that lists one of these tags, if tifffile has skipped it as broken."""
    layout = page.parent.tiff
    (count,) = source.unpack(layout.tagnoformat, page.offset)
    for entry in range(count):
        (tag,) = source.unpack(layout.byteorder + "H", page.offset + layout.tagnosize + entry * layout.tagsize)
        if tag in tags and tag not in page.tags:
            raise damaged(f"its tag {tag} cannot be read")


def _require_known_samples(page: Any) -> None:
    if page.compression not in _COMPRESSIONS:
        raise unreadable(f"a TIFF with the compression {_name(page.compression)}")
    colours = _COLOUR_CHANNELS.get(page.photometric)
    is_plain = page.photometric in _PLAIN
    # Only the JPEG decoder turns YCbCr into RGB, and only where it sees all three channels.
    is_whole_jpeg = page.compression == COMPRESSION.JPEG and page.planarconfig == 1
    if colours is None or (page.photometric == PHOTOMETRIC.YCBCR and not is_whole_jpeg):
        raise unreadable(f"a TIFF in the colour space {_name(page.photometric)}")
    has_known_bands = extra_bands(page) in (0, 1) or (is_plain and extra_bands(page) > 0)
    if not has_known_bands or page.imagedepth != 1 or page.tags.valueof(_INK_SET_TAG, 1) != 1:
        raise unreadable(f"a TIFF with {page.samplesperpixel} channels that are not grey, RGB, CMYK or alpha")
    is_ranged = is_plain and page.bitspersample in _RANGED_BITS.get(page.sampleformat, ())
    if not (
        _is_scaled_by_type(page) or (is_ranged and (page.sampleformat == SAMPLEFORMAT.IEEEFP or not has_alpha(page)))
    ):
        raise BadExample(
            f"holds {page.bitspersample}-bit samples of the kind {_name(page.sampleformat)}, which cropfeed cannot "
            "read in this form; save it as uint8, uint16 or floats"
        )


def _require_whole_segments(source: FileBytes, page: Any) -> None:
    """Refuses missing strips and tiles, which tifffile would fill with zeros."""
    if page.is_tiled:
        check_size(page.tiledepth * page.tilelength, page.tilewidth)
    count = np.prod(page.chunked)
    offsets, sizes = page.dataoffsets, page.databytecounts
    if min(len(offsets), len(sizes)) < count or not all(offsets) or not all(sizes):
        raise damaged("some of its strips or tiles are missing")
    for offset, size in zip(offsets, sizes, strict=False):
        if offset + size > source.size:
            raise truncated()
        if page.compression == COMPRESSION.JPEG:
            _require_whole_jpeg(page, source.exactly(offset, size))


def _require_whole_jpeg(page: Any, segment: bytes) -> None:
    """Decodes a strip or tile strictly, since tifffile's own JPEG decoder silently pads damaged data."""
    stream = page.jpegtables[:-2] + segment[2:] if page.jpegtables else segment
    layout = jpeg.read_layout(FileBytes(stream))
    check_size(layout.height, layout.width)
    jpeg.read_samples(stream)


def _name(value: object) -> object:
    return getattr(value, "name", value)
