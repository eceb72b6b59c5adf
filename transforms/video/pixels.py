"""Turns a decoded video frame into upright RGB or grey pixels.

FFmpeg only repacks samples here. Its own colour conversion is a level too dark, and differs between processors.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cropfeed.errors import BadExample
from cropfeed.messages import option
from cropfeed.transforms.codecs.colour import stretch
from cropfeed.transforms.codecs.decode import Header, as_stored
from cropfeed.transforms.codecs.options import USUAL, Decoding
from cropfeed.transforms.compare.thumbnails import Plane
from cropfeed.transforms.image import Image
from cropfeed.transforms.video.container import import_av
from cropfeed.transforms.video.scene_cuts import frame_thumbnail

# Matrices by their numbers in ITU-T H.273. A stream of YUV that claims 0, which is RGB, has not filled in the tag.
_UNTAGGED = (0, 2, 3)
_MATRICES = {1: "bt709", 4: "fcc", 5: "bt601", 6: "bt601", 7: "smpte240m", 8: "ycgco", 9: "bt2020"}
_OTHER_MATRICES = {10: "BT.2020 with constant luminance", 14: "ICtCp"}
_RANGES = {1: "limited", 2: "full"}

_UNREADABLE_FORMATS = re.compile(r"xyz|bayer|f16|32|96|128")
_PLANAR_FORMATS = re.compile(r"(yuv[aj]?4\d\dp|gbra?p|gray|ya)(\d+([lb]e)?)?")
_SUBSAMPLINGS = {(1, 1): "444", (1, 2): "422", (2, 2): "420", (1, 4): "411"}

# These codecs cannot say that chroma lies midway between columns, and players put it at the left.
RAW_YUV = "yuv"
_LEFT_SITED_CODECS = ("vp9", "av1", RAW_YUV)

# The EXIF orientation for the signs of a, b, c and d in a display matrix.
_ORIENTATIONS = {
    (1, 0, 0, 1): 1,
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


def header_of(frame: Any, decoding: Decoding = USUAL) -> Header:
    """Says what `Converter.pixels` gives for a PyAV frame."""
    height, width = (frame.width, frame.height) if _orientation(frame) > 4 else (frame.height, frame.width)
    return Header(height, width, _itemsize(frame), decoding.channels_for(_own_channels(frame)))


def check_convertible(frame: Any, decoding: Decoding) -> None:
    """Raises the `BadExample` that `Converter.pixels` would, for colours that it cannot turn into RGB."""
    if _UNREADABLE_FORMATS.search(frame.format.name):
        raise BadExample(f"has the pixel format {frame.format.name}, which cropfeed cannot read; convert it to RGB")
    _matrix(frame, decoding)


class Converter:
    """Prepares the frames of one video on one thread, and keeps FFmpeg's tables between them."""

    def __init__(self, decoding: Decoding, codec: str) -> None:
        self._decoding, self._codec = decoding, codec
        self._repacker, self._shrinker, self._upsampler = (
            import_av().video.reformatter.VideoReformatter() for _ in range(3)
        )

    def pixels(self, frame: Any) -> Callable[[], Image]:
        """Returns a function that converts the frame. Another thread may call it, so that decoding is not held up."""
        colours, orientation = self._colours(frame), _orientation(frame)
        # Of grey that has become RGB, these are green and any alpha.
        kept = np.s_[..., 1::2] if self._decoding.keep_channels and _own_channels(frame) < 3 else np.s_[...]
        return lambda: as_stored(colours()[kept], self._decoding, orientation)

    def thumbnail(self, frame: Any) -> Plane:
        """Reads luma where it lies in a plane of its own, so that a frame which is skipped is never converted."""
        if not (frame.format.name.startswith("yuv") and _PLANAR_FORMATS.fullmatch(frame.format.name)):
            return frame_thumbnail(self._colours(frame)()[..., :3])
        return frame_thumbnail(_planes(frame)[0][:, : frame.width], white=2 ** _bits(frame) - 1)

    def _colours(self, frame: Any) -> Callable[[], Image]:
        """Returns a function that converts the frame to RGB, perhaps with alpha."""
        # Numba is slow to import, and a process that only scans files does not need it.
        from cropfeed.transforms.video import colour_kernel

        check_convertible(frame, self._decoding)
        layout, bits = frame.format, max(8, _bits(frame))
        has_alpha = _has_alpha(frame)
        if layout.has_palette or layout.is_bit_stream or (layout.is_rgb and bits == 8):
            packed = _reformatted(self._repacker, frame, format="rgba" if has_alpha else "rgb24")
            # PyAV returns an RGB frame without copying it, and the decoder may still refer to it.
            return lambda: np.array(packed.to_ndarray(), order="C", copy=True if packed is frame else None)
        is_planar = _PLANAR_FORMATS.fullmatch(layout.name)
        planes = _planes(frame if is_planar else _reformatted(self._repacker, frame, format=_planar(frame, has_alpha)))
        alpha = planes.pop() if has_alpha else None
        is_full = _is_full_range(frame, self._decoding)
        to_rgb = partial(
            colour_kernel.to_rgb,
            planes if len(planes) == 3 else planes * 3,
            frame.width,
            colour_kernel.Coding(_matrix(frame, self._decoding), is_full, bits),
            colour_kernel.ChromaGrid(_steps(frame), self._siting(frame), frame.interlaced_frame),
        )
        if alpha is None:
            return to_rgb
        return lambda: np.dstack([to_rgb(), stretch(alpha[:, : frame.width, None], 2**bits - 1)])

    def _siting(self, frame: Any) -> tuple[float, float]:
        """Says where a chroma sample lies among the rows and the columns that share it: 0 at the first, 1 at the last.

        PyAV shows this tag only from version 19, which needs Python 3.12. So a thumbnail that inherits the frame's tags
        is filled with ramps of chroma, and the shift with which FFmpeg upsamples them is read off.
        """
        if _steps(frame) == (1, 1):
            return 0, 0
        # The width must differ from the frame's, or PyAV would return the frame itself.
        width = 32 if frame.width == 16 else 16
        thumbnail = _reformatted(self._shrinker, frame, width=width, height=16, format="yuv420p", interpolation="POINT")
        _, across, down = _planes(thumbnail)
        across[:, :8], down[:, :8] = np.meshgrid(16 * np.arange(8), 16 * np.arange(8))
        _, across, down = _planes(_reformatted(self._upsampler, thumbnail, format="yuv444p"))
        row, column = (round((64 - int(ramp[8, 8])) / 4) / 2 for ramp in (down, across))
        # FFmpeg takes chroma without a tag to be centred, as in JPEG. Studio video in 4:2:2 and 4:1:1 never is.
        is_studio = _steps(frame)[0] == 1 and not _is_full_range(frame, USUAL) and self._codec != "mjpeg"
        return row, 0 if is_studio or self._codec in _LEFT_SITED_CODECS else column


def _matrix(frame: Any, decoding: Decoding) -> str:
    """Returns the matrix that the option names, or else the tag, or else the one that players assume at this size."""
    if frame.format.is_rgb:
        return "gbr"
    if len(frame.format.components) < 3:
        return "grey"
    if decoding.colour_matrix:
        return decoding.colour_matrix
    if frame.colorspace in _UNTAGGED:
        # An input that was scaled down from its target still has the target's matrix.
        width, height = frame.width * decoding.input_scale, frame.height * decoding.input_scale
        return "bt709" if width >= 1280 or height > 576 else "bt601"
    if frame.colorspace not in _MATRICES:
        name = _OTHER_MATRICES.get(frame.colorspace, f"number {frame.colorspace}")
        raise BadExample(
            f"has the colour matrix {name}, which cropfeed cannot convert; "
            f"convert the video to RGB or, if the tag is wrong, give {option('colour_matrix')}"
        )
    return _MATRICES[frame.colorspace]


def _is_full_range(frame: Any, decoding: Decoding) -> bool:
    layout = frame.format
    usual = "full" if layout.name.startswith("yuvj") or len(layout.components) < 3 else "limited"
    return layout.is_rgb or (decoding.colour_range or _RANGES.get(frame.color_range, usual)) == "full"


def _steps(frame: Any) -> tuple[int, int]:
    """Returns how many rows and how many columns share a chroma sample."""
    return 4 // frame.format.chroma_height(4), 4 // frame.format.chroma_width(4)


def _planar(frame: Any, has_alpha: bool) -> str:
    """Names the format that holds the same samples with a plane for each component."""
    alpha, depth = "a" * has_alpha, f"{_bits(frame)}le" * (_bits(frame) > 8)
    return f"gbr{alpha}p{depth}" if frame.format.is_rgb else f"yuv{alpha}{_SUBSAMPLINGS[_steps(frame)]}p{depth}"


def _reformatted(reformatter: Any, frame: Any, interpolation: str = "BILINEAR", **wanted: Any) -> Any:
    """One matrix is named for both sides, since FFmpeg refuses some tags even where it converts no colours."""
    flags = import_av().video.reformatter.Interpolation
    exact = flags[interpolation] | flags.BITEXACT | flags.ACCURATE_RND
    return reformatter.reformat(
        frame, src_colorspace="ITU709", dst_colorspace="ITU709", interpolation=exact, threads=1, **wanted
    )


def _planes(frame: Any) -> list[Image]:
    """Returns the rows of each component, in place where that is possible. Rows may be padded at their ends."""
    stored = np.dtype(f"{'>' if frame.format.is_big_endian else '<'}u{_itemsize(frame)}")
    planes = [
        np.frombuffer(plane, stored).reshape(plane.height, -1)[:: np.sign(plane.line_size)] for plane in frame.planes
    ]
    if len(frame.format.components) == 2:  # grey and alpha take turns in one plane
        planes = [planes[0][:, 0::2], planes[0][:, 1::2]]
    return [np.ascontiguousarray(plane, stored.newbyteorder("=")) for plane in planes]


def _has_alpha(frame: Any) -> bool:
    return any(component.is_alpha for component in frame.format.components)


def _own_channels(frame: Any) -> int:
    is_grey = len(frame.format.components) < 3 and not frame.format.has_palette
    return (1 if is_grey else 3) + _has_alpha(frame)


def _bits(frame: Any) -> int:
    return max(component.bits for component in frame.format.components)


def _itemsize(frame: Any) -> int:
    return 1 if _bits(frame) <= 8 else 2


def _orientation(frame: Any) -> int:
    # `frame.side_data` would tie the frame into a cycle, and its pixels would wait for the garbage collector.
    matrix = import_av().sidedata.sidedata.SideDataContainer(frame).get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    corner = np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]].astype(float)
    signs = np.sign(corner) * (np.abs(corner) > np.abs(corner).max() / 100)
    return _ORIENTATIONS.get(tuple(signs.astype(int).tolist()), 1)
