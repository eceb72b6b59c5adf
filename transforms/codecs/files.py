"""Reads and writes single image files, with the same decoding as a build."""

import io
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from cropfeed import checks
from cropfeed.errors import BadExample, Error
from cropfeed.messages import option
from cropfeed.transforms.codecs.decode import decode
from cropfeed.transforms.codecs.options import Alpha, Decoding
from cropfeed.transforms.image import Image
from cropfeed.transforms.tensors import as_integers, channels_last

_SIXTEEN_BIT_SUFFIXES = ("png", "tif", "tiff", "npy")
_JPEG = {"format": "JPEG", "quality": 95, "subsampling": 0}
_PILLOW_OPTIONS: dict[str, dict[str, Any]] = {
    "jpg": _JPEG,
    "jpeg": _JPEG,
    "webp": {"format": "WEBP", "lossless": True},
    "bmp": {"format": "BMP"},
    **{suffix: {"format": "PPM"} for suffix in ("pgm", "ppm", "pnm")},
}


def read_image(
    path: str | os.PathLike[str],
    *,
    grey: bool = False,
    alpha: Alpha = "white",
    float_range: tuple[float, float] | None = None,
    to_srgb: bool = False,
    channels: Literal["rgb", "keep"] = "rgb",
    develop_raw: bool = False,
) -> Image:
    """Returns the pixels that a build would store for this file: HWC, uint8 or uint16, RGB or one channel if `grey`.

    `alpha` is "white" to composite on white, or "drop". `float_range` holds the values of black and white in a file of
    floats. With `to_srgb`, a file that has another colour profile is converted to sRGB. `channels="keep"` gives the
    channels that the file has, and `develop_raw` turns a camera raw file into RGB.

    Raises:
        cropfeed.Error: The file cannot be read, or is not a complete image.
    """
    keep_channels = checks.one_of(option("channels"), channels, ("rgb", "keep")) == "keep"
    decoding = Decoding(grey, alpha, float_range, to_srgb, keep_channels=keep_channels, develop_raw=develop_raw)
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise Error(f"{path}: cannot be read: {error.strerror or error}") from error
    try:
        return decode(data, decoding)
    except BadExample as error:
        raise BadExample(f"{path}: {error.text}") from None


def write_image(path: str | os.PathLike[str], image: ArrayLike, *, value_range: tuple[float, float] = (0, 1)) -> None:
    """Saves an array or tensor in the format that the suffix names, and makes its folder if need be.

    The shape is HW, or HWC or CHW with 1 or 3 channels. A shape that could be either is taken as HWC.
    uint8 is saved as it is, and so is uint16, to PNG, TIFF or NPY. Floats are mapped from `value_range` to 8 bits,
    rounded and clipped. Only JPEG loses anything.

    Raises:
        cropfeed.Error: The image or the suffix is not supported, or the file cannot be written.
    """
    try:
        data = _encode(_as_pixels(image, value_range), Path(path).suffix[1:].lower())
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(data)
    except Error as error:
        raise Error(f"{path}: cannot be written: {error.text}") from error
    except (OSError, ValueError) as error:
        raise Error(f"{path}: cannot be written: {getattr(error, 'strerror', None) or error}") from error


def encode_png(image: Image) -> bytes:
    """Returns a PNG file of a uint8 or uint16 HWC image with 1 to 4 channels.

    >>> decode(encode_png(np.full((1, 1, 3), 300, np.uint16))).tolist()
    [[[300, 300, 300]]]
    """
    import imagecodecs

    return bytes(imagecodecs.png_encode(np.ascontiguousarray(image)))


def _as_pixels(image: ArrayLike, value_range: tuple[float, float]) -> Image:
    array = channels_last(image)
    if array.ndim != 3 or array.shape[2] not in (1, 3) or array.size == 0:
        raise Error(f"the image has shape {array.shape}; pass one image as HW, or as HWC or CHW with 1 or 3 channels")
    return as_integers(array, value_range)


def _encode(image: Image, suffix: str) -> bytes:
    if suffix not in _SIXTEEN_BIT_SUFFIXES and suffix not in _PILLOW_OPTIONS:
        known = ", ".join(f".{each}" for each in (*_SIXTEEN_BIT_SUFFIXES, *_PILLOW_OPTIONS))
        raise Error(f"its suffix names no format; use one of {known}")
    if image.dtype == np.uint16 and suffix not in _SIXTEEN_BIT_SUFFIXES:
        raise Error(f".{suffix} is written with 8 bits and the image has 16; use .png or .tif")
    if suffix == "png":
        return encode_png(image)
    file = io.BytesIO()
    pixels = image[..., 0] if image.shape[2] == 1 else image
    if suffix == "npy":
        np.save(file, image)
    elif suffix in _PILLOW_OPTIONS:
        import PIL.Image

        PIL.Image.fromarray(pixels).save(file, **_PILLOW_OPTIONS[suffix])
    else:
        import tifffile

        photometric = "rgb" if image.shape[2] == 3 else "minisblack"
        tifffile.imwrite(file, pixels, photometric=photometric, compression="zlib", metadata=None)
    return file.getvalue()
