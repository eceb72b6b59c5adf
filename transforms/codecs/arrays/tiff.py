"""Reads TIFF, in which a page is an image, a frame of a stack, or one band of either."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC

from cropfeed.errors import BadExample
from cropfeed.messages import option
from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.arrays.tiff_page import (
    colour_channels,
    extra_bands,
    first_page,
    has_alpha,
    interpret,
    is_padding,
    page_layout,
    page_samples,
    parsing,
    require_tags,
)
from cropfeed.transforms.codecs.arrays.tiff_stack import band_pages, read_stack
from cropfeed.transforms.codecs.header import (
    FileBytes,
    Layout,
    RawInTiff,
    damaged,
    truncated,
    unknown_bands,
    unreadable,
)
from cropfeed.transforms.codecs.options import Decoding
from cropfeed.transforms.codecs.profiles import Profile, embedded_profile, exif_profile
from cropfeed.transforms.image import Image

_ICC_TAG, _OLD_SUBFILE_TAG, _OLD_REDUCED, _DNG_VERSION_TAG = 34675, 255, 2, 50706
_DESCRIPTION_TAG = 270
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)

FromCmyk = Callable[[Image], Image]


def read_layout(source: FileBytes, decoding: Decoding) -> Layout:
    return _TiffImages(source, decoding).layout(0)


def read_samples(data: bytes, decoding: Decoding, from_cmyk: FromCmyk = colour.from_inverted_cmyk) -> NDArray[Any]:
    return _TiffImages(FileBytes(data), decoding).samples(0, from_cmyk)


def count_frames(data: bytes, decoding: Decoding) -> int:
    return len(_TiffImages(FileBytes(data), decoding))


def read_profile(data: bytes, decoding: Decoding) -> Profile | None:
    return _TiffImages(FileBytes(data), decoding).profile(0)


def open_frames(source: FileBytes, decoding: Decoding) -> "_TiffImages":
    return _TiffImages(source, decoding, is_sequence=True)


def read_stored_layout(source: FileBytes) -> Layout:
    with parsing():
        return page_layout(source, first_page(source))


def read_stored_samples(data: bytes, decoding: Decoding) -> NDArray[Any]:
    """Reads the first page alone. Datasets with the `source` encoding rely on this, so its pixels must never change."""
    source = FileBytes(data)
    with parsing():
        page = first_page(source)
        return interpret(page_samples(source, page), page, decoding)


class _TiffImages:
    """The images of one file. Unless it is read as a sequence, `keep_channels` takes unexplained pages for bands."""

    def __init__(self, source: FileBytes, decoding: Decoding, is_sequence: bool = False) -> None:
        self._source, self._decoding = source, decoding
        self._directories = 0
        with parsing():
            self._first = first_page(source)
            _refuse_camera_raw(self._first, decoding)
            if not self._first.description and self._first.parent.pages.is_multipage:
                require_tags(source, self._first, [_DESCRIPTION_TAG])  # it would say what the pages are
            self._stack = read_stack(self._first)
            self._bands = band_pages(self._stack, decoding.keep_channels)
            is_unexplained = len(self._bands) == 1 and not self._stack.has_frames and _is_grey(self._first)
            if self._stack.has_rows and (len(self._stack.shape) != 3 or not _is_grey(self._first)):
                raise BadExample(f"holds an array of shape {self._stack.shape}; save one image as (H, W, bands)")
            if is_sequence:
                self._require_all_pages()
            elif decoding.keep_channels and is_unexplained:
                self._require_bands_first()
                self._require_all_pages()
                self._bands = list(range(len(self._pages)))

    def __len__(self) -> int:
        return max(1, len(self._pages) // len(self._bands))

    def layout(self, number: int) -> Layout:
        with parsing():
            first, *others = pages = self._pages_of(number)
            layout = page_layout(self._source, first)
            if extra_bands(first) > 1 and not self._decoding.keep_channels:
                raise _unnamed_bands(first)
            for page in pages:
                if page.planarconfig not in (1, 2):  # tifffile would leave part of the image's memory unwritten
                    raise damaged("it does not say how its samples are arranged")
            for page in others:
                if (page_layout(self._source, page)[:3], page.dtype) != (layout[:3], first.dtype):
                    raise BadExample("has pages of different sizes or depths, which cannot be the bands of one image")
        if self._stack.has_rows:
            return Layout(len(pages), layout.height, layout.itemsize, pages=len(pages), channels=layout.width)
        return layout._replace(pages=len(pages), channels=len(pages)) if others else layout

    def samples(self, number: int, from_cmyk: FromCmyk = colour.from_inverted_cmyk) -> NDArray[Any]:
        planes = []
        with parsing():
            for page in self._pages_of(number):
                samples = page_samples(self._source, page)
                is_unnamed = extra_bands(page) and not has_alpha(page) and not self._decoding.keep_channels
                if is_unnamed and not is_padding(samples[..., -1], page):
                    raise _unnamed_bands(page)
                planes.append(interpret(samples, page, self._decoding, from_cmyk))
        if len(planes) == 1:
            return planes[0]
        stacked = np.stack([plane[..., 0] for plane in planes])
        return stacked if self._stack.has_rows else np.moveaxis(stacked, 0, 2)

    def profile(self, number: int) -> Profile | None:
        with parsing():
            page, count = self._first if number == 0 else self._pages_of(number)[0], len(self._bands)
            if count not in (1, 3) or self._stack.has_rows or (colour_channels(page) == 1 < extra_bands(page)):
                return None  # a profile describes colours, not bands
            icc = page.tags.valueof(_ICC_TAG)
            channels = 3 if page.photometric == PHOTOMETRIC.PALETTE or count == 3 else colour_channels(page)
        profile = embedded_profile(icc, channels) if isinstance(icc, bytes) else None
        return profile or (exif_profile(self._source.whole()) if channels == 3 and "ExifTag" in page.tags else None)

    @cached_property
    def _pages(self) -> Sequence[int]:
        """The numbers of the pages that are not previews."""
        first, offsets, numbers = self._first, set(), []
        # Damage to a later page touches no pixel of the first image.
        with suppress(BadExample), parsing():
            for number, page in enumerate(first.parent.pages):
                if page.offset in offsets:
                    break
                offsets.add(page.offset)
                is_preview = page.is_reduced or page.tags.valueof(_OLD_SUBFILE_TAG) == _OLD_REDUCED
                # Slide scanners do not mark the levels of their pyramids.
                is_level = first.is_tiled and page.imagewidth < first.imagewidth
                if number == 0 or not (is_preview or is_level or page.is_mask):
                    numbers.append(number)
        self._directories = len(offsets)
        # The slices of a very large stack have no pages of their own, but lie one after the other.
        return range(max(1, min(self._stack.pages, self._source.size))) if len(offsets) == 1 else numbers

    def _pages_of(self, frame: int) -> list[Any]:
        if frame == 0 and self._bands == [0]:
            return [self._first]
        count, step = len(self._bands), self._stack.step if len(self._bands) > 1 else 1
        if frame and not step:
            raise unreadable("an OME-TIFF with several images, or with its planes out of order")
        start = frame // step * step * count + frame % step if frame else 0
        pages = [self._page(start + band) for band in self._bands]
        if count > 1 and not all(map(_is_grey, pages)):
            raise unknown_bands(count, "each a page that is not plain grey", "save it as one grey or RGB image")
        return pages

    def _page(self, number: int) -> Any:
        first = self._first
        if number < len(self._pages) and first.parent.pages.is_multipage:
            return first.parent.pages[self._pages[number]]
        shift = number * first.nbytes
        is_in_file = first.is_final and first.offset < first.dataoffsets[0] <= self._source.size - shift - first.nbytes
        if number >= len(self._pages) or not is_in_file:
            raise damaged("some of its frames or colour planes are missing")
        page = copy.copy(first)
        page.dataoffsets = tuple(offset + shift for offset in first.dataoffsets)
        return page

    def _require_all_pages(self) -> None:
        """Refuses a file whose chain of pages is broken, which tifffile would take for a shorter stack."""
        count, tiff = len(self._pages), self._first.parent
        (following,) = self._source.unpack(tiff.tiff.offsetformat, tiff.pages.next_page_offset)
        if following or self._directories != len(tiff.pages):
            raise truncated()
        if count % len(self._bands) or (self._stack.bands and self._stack.pages > count):
            raise damaged("some of its frames or colour planes are missing")

    def _require_bands_first(self) -> None:
        shape = self._stack.shape
        if shape and (len(shape) != 3 or 2 * shape[0] > min(shape[1:])):
            raise BadExample(
                f"holds an array of shape {shape}, and does not say which axis holds its bands; "
                'save it with metadata={"axes": "YXC"} or "CYX"'
            )


def _is_grey(page: Any) -> bool:
    return page.samplesperpixel == 1 and page.photometric == PHOTOMETRIC.MINISBLACK


def _unnamed_bands(page: Any) -> BadExample:
    known = {1: "grey", 3: "red, green, blue", 4: "cyan, magenta, yellow, black"}[colour_channels(page)]
    return unknown_bands(page.samplesperpixel, f"{known} and {extra_bands(page)} more")


def _refuse_camera_raw(page: Any, decoding: Decoding) -> None:
    """Most camera raw files are TIFFs whose first page is a preview, which could be mistaken for the photograph."""
    pages = [page, *(page.pages[:8] if page.subifds else ())]
    if _DNG_VERSION_TAG in page.tags or any(each.photometric in _SENSOR_DATA for each in pages):
        raise RawInTiff
    if page.is_reduced and (decoding.keep_channels or decoding.develop_raw):
        raise RawInTiff
    if page.is_reduced:
        raise BadExample(
            f"begins with a preview; if it is a camera raw file, pass {option('channels', 'keep')}, "
            "and otherwise export it to PNG"
        )
