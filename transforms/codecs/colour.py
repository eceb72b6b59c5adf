"""Turns the samples that files hold (packed, indexed, CMYK, transparent, float) into grey or RGB pixels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cropfeed.errors import BadExample
from cropfeed.messages import option
from cropfeed.transforms.codecs.header import damaged
from cropfeed.transforms.codecs.options import Decoding
from cropfeed.transforms.image import Image

_STRIP_PIXELS = 1 << 18

# Rounding errors may put floats outside their range by this share of it, which is half a step of 8 bits.
_FLOAT_SLACK = 0.5 / 255


def unpack_bits(rows: NDArray[np.uint8], bits: int, count: int) -> NDArray[np.uint8]:
    """Returns the first `count` samples of each row, where a byte holds samples of 1, 2, 4 or 8 bits, highest first."""
    if bits == 8:
        return rows[:, :count]
    shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return ((rows[:, :, None] >> shifts) & (2**bits - 1)).reshape(len(rows), -1)[:, :count]


def look_up(indices: NDArray[Any], palette: Image) -> Image:
    """Returns the colours of HW `indices` in a palette of shape (colours, channels)."""
    if indices.max() >= len(palette):
        raise damaged("a pixel's colour is not in the palette")
    return _in_strips(lambda strip: palette.take(strip, axis=0), indices, palette.shape[1], palette.dtype)


def palette_channels(palette: Image) -> int:
    """Returns the colour channels that an image with this palette has, which is one if it holds only greys."""
    return 1 if (palette[:, :3] == palette[:, :1]).all() else 3


def stretch(samples: NDArray[Any], top: int) -> Image:
    """Scales HWC samples on 0..`top` to the whole range of uint8, or of uint16 if `top` is over 255."""
    dtype, full = (np.uint8, 255) if top <= 255 else (np.uint16, 65535)
    if not (top == full and samples.dtype.itemsize == np.dtype(dtype).itemsize) and samples.max() > top:
        raise damaged(f"it has values over its maximum of {top}")
    if top == full:
        return samples.astype(dtype, copy=False)
    levels = _divide(np.arange(top + 1) * full, top).astype(dtype)
    return _in_strips(levels.take, samples, samples.shape[2], dtype)


def from_inverted_cmyk(inks: Image) -> Image:
    """Returns RGB, without a profile, for CMYK in which the highest value means no ink."""
    full = np.iinfo(inks.dtype).max
    return _in_strips(
        lambda strip: _divide(strip[..., :3].astype(np.uint32) * strip[..., 3:], full), inks, 3, inks.dtype
    )


def unpremultiply(image: Image) -> Image:
    """Divides the colours by the last channel, alpha, for a file that stores their product."""
    full = np.iinfo(image.dtype).max

    def convert(strip: Image) -> Image:
        colours, alpha = strip[..., :-1].astype(np.uint32), strip[..., -1:]
        return np.dstack([np.minimum(_divide(colours * full, np.maximum(alpha, 1)), full), alpha])

    return _in_strips(convert, image, image.shape[2], image.dtype)


def on_white(image: Image) -> Image:
    """Composites the other channels on white by the last one, alpha."""
    full = np.iinfo(image.dtype).max

    def convert(strip: Image) -> Image:
        return full - _divide((full - strip[..., :-1]).astype(np.uint32) * strip[..., -1:], full)

    return _in_strips(convert, image, image.shape[2] - 1, image.dtype)


def to_grey(rgb: Image) -> Image:
    """Returns the luma of ITU-R BT.601 on the whole range, in the fixed point of Pillow's `convert("L")`."""

    def convert(strip: Image) -> Image:
        red, green, blue = (strip[..., channel : channel + 1].astype(np.uint32) for channel in range(3))
        return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16

    return _in_strips(convert, rgb, 1, rgb.dtype)


def from_floats(floats: NDArray[Any], float_range: tuple[float, float] | None) -> Image:
    """Maps `float_range` to the whole of uint16, and refuses values that do not lie in it.

    It also takes signed and 32-bit integers, whose type does not say what black and white are either.
    """
    extremes = floats
    if floats.dtype == np.float16:
        # NumPy computes with halves one by one. Their extremes are among those of their bits, signed and unsigned.
        bits = [
            find(floats.view(kind)) & np.int32(0xFFFF) for kind in (np.int16, np.uint16) for find in (np.min, np.max)
        ]
        extremes = np.array(bits, np.uint16).view(np.float16)
    least, most = float(extremes.min()), float(extremes.max())
    if not (np.isfinite(least) and np.isfinite(most)):
        raise BadExample("holds NaN or infinite values; replace them or leave it out")
    if float_range is None:
        kind = "floats" if floats.dtype.kind == "f" else f"{floats.dtype.name} values"
        raise BadExample(f"holds {kind}, from {least:g} to {most:g}; give black and white in {option('float_range')}")
    low, high = float_range
    slack = (high - low) * _FLOAT_SLACK if floats.dtype.kind == "f" else 0
    if least < low - slack or most > high + slack:
        raise BadExample(
            f"holds values from {least:g} to {most:g}, outside {option('float_range', float_range)}; "
            "widen the range or clip the values"
        )
    if floats.dtype in (np.float16, np.int16) and floats.size > _STRIP_PIXELS:
        every_value = np.nan_to_num(np.arange(1 << 16, dtype=np.uint16).view(floats.dtype)).reshape(1, -1, 1)
        levels = quantise(every_value, low, high, np.uint16).ravel()
        return _in_strips(levels.take, floats.view(np.uint16), floats.shape[2], np.uint16)
    return quantise(floats, low, high, np.uint16)


def from_floats_with_alpha(floats: NDArray[Any], decoding: Decoding, is_premultiplied: bool) -> Image:
    """Like `from_floats`, for an image whose last channel is alpha, which is on 0..1 whatever the colours' range.

    Premultiplied colours may lie above their alpha, so they are divided by it only to be composited.
    """
    stored, alpha = floats[..., :-1], floats[..., -1:]
    colours = from_floats(stored, decoding.float_range)
    if not -_FLOAT_SLACK <= float(alpha.min()) <= float(alpha.max()) <= 1 + _FLOAT_SLACK:
        raise BadExample("has alpha outside 0 to 1; clip it or leave the file out")
    if is_premultiplied and decoding.alpha == "white" and not decoding.keep_channels and alpha.min() < 1:
        assert decoding.float_range
        colours = quantise(stored / np.maximum(alpha, 1e-9, dtype=np.float32), *decoding.float_range, np.uint16)
    return np.dstack([colours, quantise(alpha, 0, 1, np.uint16)])


def quantise(values: NDArray[Any], low: float, high: float, dtype: type[np.unsignedinteger[Any]]) -> Image:
    """Maps HWC values on `low`..`high` to the whole range of `dtype`, clipped and rounded half up."""
    gain = np.iinfo(dtype).max / (high - low)

    def convert(strip: Image) -> Image:
        return (strip.astype(np.float64).clip(low, high) - low) * gain + 0.5

    return _in_strips(convert, values, values.shape[2], dtype)


def _divide(numerator: NDArray[Any], denominator: Any) -> NDArray[Any]:
    return (numerator + denominator // 2) // denominator


def _in_strips(convert: Callable[[Image], Image], samples: NDArray[Any], channels: int, dtype: DTypeLike) -> Image:
    """Converts a few rows at a time, so that wide intermediate values never take many times the image's memory."""
    height, width = samples.shape[:2]
    result = np.empty((height, width, channels), dtype)
    rows = max(1, _STRIP_PIXELS // width)
    for top in range(0, height, rows):
        result[top : top + rows] = convert(samples[top : top + rows])
    return result
