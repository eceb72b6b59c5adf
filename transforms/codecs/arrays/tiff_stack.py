"""Says which pages of a TIFF file make each of its images.

A file's pages may be frames, previews, or the bands of one image, and only its description says which. The
descriptions of ImageJ, OME and tifffile are understood. tifffile's own `series` would parse every page, and open
other files that an OME description names.
"""

import json
import math
from typing import Any, NamedTuple
from xml.etree import ElementTree

from cropfeed.messages import option
from cropfeed.transforms.codecs.header import damaged, unknown_bands

_RGB = ("red", "green", "blue")
_COLOUR_NAMES = {(True, False, False): "red", (False, True, False): "green", (False, False, True): "blue"}
_MOST_BANDS = 1 << 16  # bounds the work that a false description can cause


class _Band(NamedTuple):
    """A band of the first frame that has a page of its own."""

    page: int
    name: str = ""
    colour: str = ""


class Stack(NamedTuple):
    """What the description says about the pages."""

    bands: tuple[_Band, ...] = ()
    pages: int = 1
    step: int = 1
    """The pages from one band of a frame to its next, or 0 if the later frames follow no such rule."""
    shape: tuple[int, ...] = ()
    """The shape of an array whose axes are not named, or whose pages are its rows."""
    has_rows: bool = False
    """Whether each page is a row of one image, with its bands across."""
    has_frames: bool = False
    """Whether the description says that pages which are not bands are frames."""


def band_pages(stack: Stack, keep_channels: bool) -> list[int]:
    """Returns the numbers of the pages that make the first frame: red, green and blue, or else as they are stored."""
    bands = stack.bands
    if stack.has_rows:
        if keep_channels:
            return list(range(stack.pages))
        remedy = f"pass {option('channels', 'keep')}, or if it is a stack of slices, save it with the axes ZYX"
        raise unknown_bands(stack.shape[-1], f"the last axis of an array of shape {stack.shape}", remedy)
    if len(bands) < 2:
        return [0]
    by_colour = {band.colour: band.page for band in bands}
    if len(bands) == 3 and set(by_colour) == set(_RGB):
        return [by_colour[name] for name in _RGB]
    if keep_channels:
        return [band.page for band in bands]
    names = [band.name or band.colour or f"channel {number}" for number, band in enumerate(bands[:8], 1)]
    raise unknown_bands(len(bands), ", ".join(name[:40] for name in names) + (", ..." if len(bands) > 8 else ""))


def read_stack(first: Any) -> Stack:
    # An editor that merges the planes into one RGB page may keep the description that they had.
    is_merged = first.samplesperpixel > 1 and not first.parent.pages.is_multipage
    if is_merged and first.is_imagej and "channels=" not in first.description and first.is_final:
        is_merged = not first.offset < first.dataoffsets[0] < first.parent.filehandle.size - first.nbytes
    if is_merged or not first.description:
        return Stack()
    if first.is_ome:
        return _ome_stack(first)
    if first.is_imagej:
        return _imagej_stack(first.parent.imagej_metadata or {})
    return _shaped_stack(first) if first.is_shaped else Stack()


def _imagej_stack(metadata: dict[str, Any]) -> Stack:
    """Channels come first in ImageJ's order of pages, and are red, green and blue unless the file says otherwise."""
    count = min(int(metadata.get("channels", 1)), _MOST_BANDS)
    labels, tables = metadata.get("Labels", []), metadata.get("LUTs", [])
    labels = [labels] if isinstance(labels, str) else labels
    if [_colour_named(label) for label in labels] == list(_RGB):
        count = 3  # what ImageJ calls an RGB stack may be saved as three slices
    bands = []
    for page in range(count):
        name = labels[page].partition("\n")[0] if page < len(labels) else ""
        if len(tables) == count > 1 and metadata.get("mode") != "grayscale":
            shown_as = _colour_of(*tables[page][:, -1])
        elif name and metadata.get("mode") not in ("composite", "color"):
            shown_as = _colour_named(name)
        else:
            shown_as = _colour_named(name) or (_RGB[page] if count == 3 else "")
        bands.append(_Band(page, name, shown_as))
    return Stack(tuple(bands), int(metadata.get("images", 1)), has_frames=True)


def _ome_stack(first: Any) -> Stack:
    try:
        root = ElementTree.fromstring(first.description)
    except ElementTree.ParseError:
        raise damaged("its OME description, which says what its pages are, cannot be read") from None
    pixels = root.find("{*}Image/{*}Pixels")
    if pixels is None:
        return Stack()
    channels = pixels.findall("{*}Channel")
    count = min(int(pixels.get("SizeC", 1)) // first.samplesperpixel, _MOST_BANDS)
    faster_axes = pixels.get("DimensionOrder", "XYC")[2:].partition("C")[0]
    step = math.prod(int(pixels.get(f"Size{axis}", 1)) for axis in faster_axes)
    pages = {channel: channel * step for channel in range(count)}
    order = pixels.get("DimensionOrder", "XYCZT")[2:]
    sizes = [count if axis == "C" else int(pixels.get(f"Size{axis}", 1)) for axis in order]
    is_regular = len(root.findall("{*}Image")) == 1
    for planes in pixels.findall("{*}TiffData"):
        place = sum(int(planes.get(f"First{axis}", 0)) * math.prod(sizes[:at]) for at, axis in enumerate(order))
        is_regular &= place == int(planes.get("IFD", 0))
        if int(planes.get("FirstZ", 0)) == int(planes.get("FirstT", 0)) == 0:
            channel = int(planes.get("FirstC", 0))
            # A channel may lie in another file of the same acquisition.
            if planes.findtext("{*}UUID", root.get("UUID")) != root.get("UUID"):
                pages.pop(channel, None)
            elif channel in pages:
                pages[channel] = int(planes.get("IFD", 0))
    bands = []
    for channel, page in pages.items():
        attributes = channels[channel].attrib if channel < len(channels) else {}
        name, rgba = attributes.get("Name", ""), int(attributes.get("Color", -1)) % 2**32
        bands.append(_Band(page, name, _colour_named(name) or _colour_of(*rgba.to_bytes(4)[:3])))
    return Stack(tuple(bands), step=step if is_regular else 0, has_frames=True)


def _shaped_stack(first: Any) -> Stack:
    """`tifffile.imwrite` records the shape of the array, and makes pages of all but its last axes."""
    try:
        description = json.loads(first.shaped_description)
        shape, axes = [int(size) for size in description["shape"]], str(description.get("axes", "")).upper()
    except (ValueError, KeyError, TypeError):
        return Stack()
    while len(shape) > 2 and shape[-1] == 1 != first.shape[-1]:
        shape, axes = shape[:-1], axes[:-1]
    outer = shape[: -len(first.shape)]
    if tuple(shape[len(outer) :]) != first.shape or math.prod(outer) <= 1:
        return Stack()
    if axes:
        has_bands_last = "Y" in axes[: len(outer)] and axes[-1] not in "XZT"
    else:
        has_bands_last = len(first.shape) == 2 and shape[-1] < shape[-3] and 2 * shape[-1] <= shape[-2]
    if has_bands_last:
        return Stack(pages=math.prod(outer), shape=tuple(shape), has_rows=True)
    for place, (axis, count) in enumerate(zip(axes, outer, strict=False)):
        if axis in "CSE" and count > 1:  # channels, samples or wavelengths
            step, is_rgb = math.prod(outer[place + 1 :]), count == 3 and axis != "E"
            bands = (_Band(band * step, colour=_RGB[band] if is_rgb else "") for band in range(min(count, _MOST_BANDS)))
            return Stack(tuple(bands), math.prod(outer), step, has_frames=True)
    is_named = bool(axes[: len(outer)].strip("QI"))  # these two stand for "other" and "a sequence"
    return Stack(pages=math.prod(outer), shape=() if is_named else tuple(shape), has_frames=is_named)


def _colour_named(name: str) -> str:
    return next((each for each in _RGB if name.strip().lower() in (each, each[0])), "")


def _colour_of(red: int, green: int, blue: int) -> str:
    return _COLOUR_NAMES.get((bool(red), bool(green), bool(blue)), "")
