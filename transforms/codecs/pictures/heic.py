"""Reads HEIC with libheif, through pillow-heif, which also joins its tiles, crops it and turns it upright."""

from typing import Any

import numpy as np

from cropfeed.errors import needs_extra
from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import FileBytes, FileBytesIO, Layout, as_damage
from cropfeed.transforms.codecs.profiles import Profile, cicp_profile, embedded_profile
from cropfeed.transforms.image import Image

with needs_extra("heic", "Reading HEIC files"):
    import pillow_heif

_ERRORS = (ValueError, EOFError, SyntaxError, RuntimeError, IndexError)


def read_layout(source: FileBytes) -> Layout:
    image = _primary(FileBytesIO(source))
    width, height = image.size
    return Layout(height, width, 1 if image.info["bit_depth"] <= 8 else 2, channels=_colours(image) + image.has_alpha)


def read_samples(data: bytes) -> Image:
    image = _primary(data)
    with as_damage(*_ERRORS):
        samples = colour.stretch(np.atleast_3d(np.asarray(image)), 2 ** image.info["bit_depth"] - 1)
    return colour.unpremultiply(samples) if image.premultiplied_alpha else samples


def count_frames(data: bytes) -> int:
    """Thumbnails, depth maps and gain maps are not counted."""
    return len(_open(data))


def read_profile(data: bytes) -> Profile | None:
    image = _primary(data)
    if "icc_profile" in image.info:
        return embedded_profile(image.info["icc_profile"], _colours(image))
    tags = image.info.get("nclx_profile")
    return cicp_profile(tags["color_primaries"], tags["transfer_characteristics"]) if tags else None


def _open(file: Any) -> Any:
    # The library would reach 16 bits by a shift, which leaves white below 65535.
    with as_damage(*_ERRORS):
        return pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False, lazy_read=True)


def _primary(file: Any) -> Any:
    images = _open(file)
    with as_damage(IndexError):
        return images[images.primary_index]


def _colours(image: Any) -> int:
    return 3 if image.mode.startswith("RGB") else 1
