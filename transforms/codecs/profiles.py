"""Reads and compares colour profiles, and converts images to sRGB.

A file without a profile is sRGB. So is one whose profile is broken or made for other channels, as in a viewer.
"""

import io
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cropfeed.errors import BadExample
from cropfeed.messages import option
from cropfeed.transforms.codecs.header import exif_value, require_memory
from cropfeed.transforms.image import Image

_SPACES = {1: "gray", 3: "rgb", 4: "cmyk"}
_CHANNELS = {b"GRAY": 1, b"RGB ": 3, b"CMYK": 4}
# In CIE76 ΔE. Profiles of sRGB from different makers lie within 1 of each other; a plain gamma of 2.2 is 3 away.
_SAME_COLOUR = 1.5
_LEVELS = np.array([0, 8, 20, 48, 96, 160, 208, 255], np.uint8)

# The x and y of white, red, green and blue, by their code points in ITU-T H.273.
_BT709 = 1
_CHROMATICITIES = {
    _BT709: (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
    5: (0.3127, 0.329, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: (0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    12: (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_UNSPECIFIED = 2
# The gamma of each transfer function. Those of sRGB and of standard video count as sRGB's curve, as in video files.
_GAMMAS = {**dict.fromkeys((1, _UNSPECIFIED, 4, 6, 13, 14, 15), 2.2), 5: 2.8, 8: 1.0}

_EXIF_DIRECTORY, _COLOUR_SPACE_TAG, _INTEROPERABILITY_DIRECTORY, _INDEX_TAG = 0x8769, 0xA001, 0xA005, 1


class Profile(NamedTuple):
    icc: bytes
    """This is empty for a colour space that cropfeed cannot convert, such as HDR."""
    name: str = ""
    """This is empty where the ICC profile has its own description."""

    @property
    def channels(self) -> int:
        return _CHANNELS.get(self.icc[16:20], 3)


def embedded_profile(icc: bytes, channels: int) -> Profile | None:
    """Returns the ICC profile of a file with this many colour channels, or None if it does not fit or is broken."""
    described = _CHANNELS.get(icc[16:20])
    fits = described == channels or (described, channels) == (3, 1)
    return Profile(icc) if fits and _test_colours(icc) is not None else None


def exif_profile(exif: bytes) -> Profile | None:
    """Returns Adobe RGB if the EXIF names it, since cameras that are set to it embed no profile."""
    space = exif_value(exif, _EXIF_DIRECTORY, _COLOUR_SPACE_TAG)
    if space == 0xFFFF:
        is_adobe = exif_value(exif, _EXIF_DIRECTORY, _INTEROPERABILITY_DIRECTORY, _INDEX_TAG, field="3s") == b"R03"
    else:
        is_adobe = space == 2
    return Profile(_built_in("adobergb"), "Adobe RGB, by its EXIF") if is_adobe else None


def cicp_profile(primaries: int, transfer: int) -> Profile | None:
    """Returns the profile for two code points of ITU-T H.273."""
    if primaries == transfer == _UNSPECIFIED:
        return None
    chromaticities = _CHROMATICITIES.get(_BT709 if primaries == _UNSPECIFIED else primaries)
    profile = (
        chromaticity_profile(chromaticities, _GAMMAS[transfer]) if chromaticities and transfer in _GAMMAS else None
    )
    return Profile(profile.icc if profile else b"", f"cICP primaries {primaries} with transfer {transfer}")


@lru_cache(64)
def chromaticity_profile(chromaticities: tuple[float, ...] | None, gamma: float | None) -> Profile | None:
    """Returns the profile with this white and these primaries, and this gamma. What is None is as in sRGB."""
    import imagecodecs

    points = chromaticities or _CHROMATICITIES[_BT709]
    # Writers put a gamma of 2.2 for sRGB, and FFmpeg puts 1.96 for standard video.
    if gamma is None or 1.95 < gamma < 2.25:
        ramp = np.linspace(0, 1, 4096)
        linear = np.where(ramp <= 0.04045, ramp / 12.92, ((ramp + 0.055) / 1.055) ** 2.4)
        curve: dict[str, Any] = {"transferfunction": np.round(linear * 65535).astype(np.uint16)}
    else:
        curve = {"gamma": gamma}
    try:
        icc = imagecodecs.cms_profile("rgb", whitepoint=points[:2], primaries=points[2:], **curve)
    except imagecodecs.CmsError:
        require_memory()
        return None
    name = f"gamma {gamma or 2.2:.3g}" + (f" with red at x={points[2]:g}, y={points[3]:g}" if chromaticities else "")
    return Profile(icc, name) if _test_colours(icc) is not None else None


def is_srgb(profile: Profile) -> bool:
    return _agree(profile, None)


def require_same_colours(name: str, profile: Profile | None, other_name: str, other: Profile | None) -> None:
    """Refuses two images of one example in which the same values mean different colours."""
    if _agree(profile, other):
        return
    remedy = f"pass {option('to_srgb', True)} to convert both"
    if profile is None or other is None:
        remedy += f", or {option('ignore_profiles', True)} if one file has merely lost the other's profile"
    raise BadExample(f"{name} has {_describe(profile)} but {other_name} has {_describe(other)}; {remedy}")


def convert_to_srgb(image: Image, profile: Profile) -> Image:
    """Converts grey, RGB or CMYK to RGB of the same depth. Alpha is kept, and colours outside sRGB are clipped."""
    if not profile.icc:
        raise BadExample(f"has {_describe(profile)}, which {option('to_srgb', True)} cannot convert; export it as sRGB")
    count = 4 if profile.channels == 4 else 3 if image.shape[2] >= 3 else 1
    colours = np.broadcast_to(image[..., :count], (*image.shape[:2], profile.channels))
    converted = _transform(colours, profile.icc, _built_in("srgb"), "rgb", image.dtype.newbyteorder("="))
    return np.dstack([converted, image[..., count:]]) if image.shape[2] > count else converted


def convert_floats(floats: NDArray[Any], icc: bytes, target: bytes) -> NDArray[Any]:
    """Converts grey or RGB from one ICC profile to another. The floats may lie outside 0..1."""
    return _transform(floats, icc, target, _SPACES[floats.shape[2]], floats.dtype).reshape(floats.shape)


@lru_cache(64)
def _agree(one: Profile | None, other: Profile | None) -> bool:
    if one == other:
        return True
    profiles = [profile or Profile(_built_in("srgb")) for profile in (one, other)]
    first, second = (_test_colours(profile.icc) if profile.icc else None for profile in profiles)
    if first is None or second is None:
        return False
    distances = np.linalg.norm(first - second, axis=-1)
    if any(profile.channels == 1 for profile in profiles):
        distances = np.einsum("iii->i", distances)  # a grey profile describes only the greys
    return bool(distances.max() < _SAME_COLOUR)


@lru_cache(64)
def _test_colours(icc: bytes) -> NDArray[Any] | None:
    """Returns the CIELAB colours of a cube of RGB values, or None if the profile is broken."""
    import imagecodecs

    cube = np.stack(np.meshgrid(_LEVELS, _LEVELS, _LEVELS, indexing="ij"), axis=-1).reshape(len(_LEVELS), -1, 3)
    values = {1: cube[..., :1], 3: cube, 4: np.dstack([~cube, 0 * cube[..., 0]])}[Profile(icc).channels]
    try:
        lab = _transform(values, icc, _built_in("lab4"), "lab", np.dtype(np.float32))
    except imagecodecs.CmsError:
        require_memory()
        return None
    return lab.reshape(*[len(_LEVELS)] * 3, 3).astype(np.float64)


def _transform(values: Image, icc: bytes, target: bytes, space: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    from imagecodecs import CMS, cms_transform

    # LittleCMS's optimisation interpolates in a coarse table, except for 8-bit RGB, where it is exact enough.
    is_8_bit_rgb = dtype == np.uint8 and values.shape[2] == 3
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return cms_transform(
        values[..., 0] if values.shape[2] == 1 else values,
        icc,
        target,
        colorspace=_SPACES[values.shape[2]],
        planar=False,
        outcolorspace=space,
        outdtype=dtype,
        intent=CMS.INTENT.RELATIVE_COLORIMETRIC,
        flags=CMS.FLAGS.BLACKPOINTCOMPENSATION | (0 if is_8_bit_rgb else CMS.FLAGS.NOOPTIMIZE),
    )


@cache
def _built_in(name: str) -> bytes:
    import imagecodecs

    return imagecodecs.cms_profile(name)


def _describe(profile: Profile | None) -> str:
    if profile is None:
        return "no colour profile (so sRGB)"
    from PIL import ImageCms

    try:
        name = profile.name or ImageCms.ImageCmsProfile(io.BytesIO(profile.icc)).profile.profile_description
    except ValueError:  # Pillow fails on an old profile whose description is not ASCII
        name = None
    return f"the colour profile {(name or 'unnamed').strip()[:80]!r}"
