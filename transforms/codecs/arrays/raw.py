"""Reads DNG and other camera raw files with LibRaw, through rawpy: as a packed Bayer mosaic, or developed to RGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from cropfeed.errors import BadExample, needs_extra
from cropfeed.messages import option
from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import FileBytes, Layout, damaged, truncated, unreadable
from cropfeed.transforms.codecs.options import Decoding
from cropfeed.transforms.image import Image

# The EXIF orientation for each of LibRaw's flips.
_ORIENTATIONS = {0: 1, 1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}
_BAYER_PATTERNS = ("RGGB", "BGGR", "GRBG", "GBRG")


def read_layout(source: FileBytes, decoding: Decoding) -> Layout:
    if not (decoding.keep_channels or decoding.develop_raw):
        raise BadExample(
            f"is a camera raw file; pass {option('channels', 'keep')} to store its Bayer mosaic as 4 channels, "
            f"or {option('develop_raw', True)} to turn a target into RGB"
        )
    with _opened(source.whole()) as raw:
        sizes = raw.sizes
    orientation, cells = _ORIENTATIONS.get(sizes.flip, 1), (sizes.height // 2, sizes.width // 2)
    if decoding.develop_raw:
        return Layout(2 * cells[0], 2 * cells[1], 2, orientation)
    return Layout(*cells, 2, orientation, channels=4)


def read_samples(data: bytes, decoding: Decoding) -> Image:
    with _opened(data) as raw:
        raw.unpack()
        # An odd row or column is left out of both, so that a developed image covers just what a packed one does.
        height, width = raw.sizes.height // 2 * 2, raw.sizes.width // 2 * 2
        if not decoding.develop_raw:
            return _packed(raw, height, width)
        developed = raw.postprocess(use_camera_wb=True, no_auto_bright=True, output_bps=16, user_flip=0)
        if developed.shape[:2] != (raw.sizes.height, raw.sizes.width):
            raise unreadable("a camera raw file whose pixels are not square or lie diagonally")
        return developed[:height, :width]


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    with needs_extra("raw", "Reading camera raw files"):
        import rawpy

    try:
        with rawpy.RawPy() as raw:
            raw.open_buffer(io.BytesIO(data))
            yield raw
    except rawpy.LibRawUnsufficientMemoryError as error:
        raise MemoryError("LibRaw got no memory") from error
    except rawpy.LibRawFileUnsupportedError:
        raise BadExample("is damaged, or is a kind of raw file that LibRaw cannot read; convert it to DNG") from None
    except rawpy.LibRawIOError:
        raise truncated() from None
    except rawpy.LibRawError:
        raise damaged("LibRaw cannot decode it") from None


def _packed(raw: Any, height: int, width: int) -> Image:
    """Returns red, the green beside it, blue and the green beside that, scaled from black level to white level."""
    cell = _bayer_cell(raw)
    letters = [chr(raw.color_desc[number]) for number in cell]
    red, blue = letters.index("R"), letters.index("B")
    mosaic, blacks, white = raw.raw_image_visible, raw.black_level_per_channel, raw.white_level
    packed = np.empty((height // 2, width // 2, 4), np.uint16)
    for channel, place in enumerate((red, red ^ 1, blue, blue ^ 1)):
        black = blacks[cell[place]]
        if black >= white:
            raise damaged(f"its black level is {black} and its white level {white}")
        levels = colour.quantise(np.arange(1 << 16).reshape(1, -1, 1), black, white, np.uint16).ravel()
        packed[..., channel] = levels.take(mosaic[place // 2 : height : 2, place % 2 : width : 2])
    return packed


def _bayer_cell(raw: Any) -> list[int]:
    """Returns LibRaw's numbers for the colours of the first 2×2 visible pixels, row by row."""
    pattern = raw.raw_pattern
    if pattern is not None and pattern.shape == (2, 2):
        top, left = raw.sizes.top_margin, raw.sizes.left_margin
        cell = [raw.raw_color(top + row, left + column) for row in (0, 1) for column in (0, 1)]
        if "".join(raw.color_desc.decode()[number : number + 1] for number in cell) in _BAYER_PATTERNS:
            return cell
    raise BadExample(
        "is a raw file without a 2×2 Bayer mosaic, such as X-Trans, monochrome or linear DNG; "
        f"export it to TIFF, or pass {option('develop_raw', True)} if it is a target"
    )
