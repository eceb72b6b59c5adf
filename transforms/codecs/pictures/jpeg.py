"""Reads JPEG with libjpeg-turbo, through simplejpeg, which reports the warnings that other bindings swallow.

A warning is all that libjpeg gives when it pads a damaged image, so every warning refuses the file. Flaws that
cannot touch a pixel are taken out of the bytes, and the file is tried again.
"""

import re
import struct
from collections.abc import Callable, Iterator

import simplejpeg

from cropfeed.transforms.codecs import colour
from cropfeed.transforms.codecs.header import (
    FileBytes,
    Layout,
    damaged,
    exif_orientation,
    exif_value,
    truncated,
    unreadable,
)
from cropfeed.transforms.codecs.profiles import Profile, embedded_profile, exif_profile
from cropfeed.transforms.image import Image

_END, _SCAN, _JFIF, _EXIF, _APP2, _ADOBE = 0xD9, 0xDA, 0xE0, 0xE1, 0xE2, 0xEE
_PROGRESSIVE = 0xC2
_FRAMES = (0xC0, 0xC1, _PROGRESSIVE)
# libjpeg cannot tell a whole arithmetic-coded image from a cut one.
_OTHER_FRAMES = {
    0xC3: "a lossless JPEG",
    **dict.fromkeys((0xC5, 0xC6, 0xC7), "a hierarchical JPEG"),
    **dict.fromkeys((0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF), "an arithmetic-coded JPEG"),
    0xF7: "a JPEG-LS file",
}
_COLOUR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
# This matches a marker that ends a scan or has a segment, but not a stuffed byte, a restart marker or a fill byte.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_SEARCH_BLOCK = 1 << 14
_SURPLUS_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_MOST_PADDINGS = 64
_ICC = b"ICC_PROFILE\0"
# These are in the index of an MPO file. Pictures of the other classes are previews, gain maps or depth maps.
_PICTURE_COUNT_TAG, _PICTURE_LIST_TAG, _MULTI_FRAME_CLASS = 0xB001, 0xB002, 2


def read_layout(source: FileBytes) -> Layout:
    return _read_header(source)[0]


def read_samples(data: bytes, from_cmyk: Callable[[Image], Image] = colour.from_inverted_cmyk) -> Image:
    source = FileBytes(data)
    _, components, has_more_scans = _read_header(source)
    if has_more_scans:
        _require_all_scans(source)
    try:
        samples = _decode_strictly(data, components)
    except ValueError:
        samples = _decode_without_padding(_without_metadata(source), components)
    return from_cmyk(samples) if components == 4 else samples


def count_frames(data: bytes) -> int:
    """Counts the views of a stereo, multi-angle or panorama MPO file."""
    for marker, start, length in _segments(FileBytes(data)):
        if marker < _JFIF:
            break
        if marker == _APP2 and data.startswith(b"MPF\0", start):
            index = data[start + 4 : start + length]
            count, first = exif_value(index, _PICTURE_COUNT_TAG), exif_value(index, _PICTURE_LIST_TAG, field="I")
            if count and first:
                classes = index[first + (2 if index.startswith(b"II") else 1) :: 16][:count]
                return 1 + classes[1:].count(_MULTI_FRAME_CLASS)
    return 1


def read_profile(data: bytes) -> Profile | None:
    pieces, exif, components = [], b"", 0
    for marker, start, length in _segments(FileBytes(data)):
        if marker == _APP2 and data.startswith(_ICC, start):
            pieces.append(data[start + len(_ICC) : start + length])  # each begins with its number and their count
        elif marker == _EXIF and not exif and data.startswith(b"Exif\0\0", start):
            exif = data[start : start + length]
        elif marker in _FRAMES:
            components = data[start + 5]
        elif marker == _SCAN and components:
            break
    icc = b"".join(piece[2:] for piece in sorted(pieces))
    return embedded_profile(icc, components) or (exif_profile(exif) if components == 3 else None)


def _segments(source: FileBytes) -> Iterator[tuple[int, int, int]]:
    """Yields the marker of each segment up to the image's end, and the start and length of its contents."""
    position = 2
    while True:
        head = source.up_to(position, 4)
        if not _MARKER.match(head):
            position = _next_marker(source, position)
            head = source.up_to(position, 4)
        if head[1] == _END:
            return
        if len(head) < 4:
            raise truncated()
        length = max(int.from_bytes(head[2:]) - 2, 0)
        yield head[1], position + 4, length
        position += 4 + length


def _next_marker(source: FileBytes, position: int) -> int:
    while len(block := source.up_to(position, _SEARCH_BLOCK)) > 1:
        if found := _MARKER.search(block):
            return position + found.start()
        position += len(block) - 1
    raise truncated()


def _read_header(source: FileBytes) -> tuple[Layout, int, bool]:
    """Returns the layout, the number of components, and whether more scans must follow the first."""
    orientation = height = width = components = 0
    progressive = False
    for marker, start, length in _segments(source):
        if marker == _EXIF and not orientation and source.up_to(start, 6) == b"Exif\0\0":
            orientation = exif_orientation(source.exactly(start, length))
        elif marker in _FRAMES:
            bits, height, width, components = source.unpack(">BHHB", start)
            progressive = marker == _PROGRESSIVE
            if length != 6 + 3 * components:
                raise damaged("its frame header has the wrong length")
            if bits != 8 or components not in _COLOUR_SPACES:
                raise unreadable(f"a JPEG with {components} channels of {bits} bits")
        elif marker in _OTHER_FRAMES:
            raise unreadable(_OTHER_FRAMES[marker])
        elif marker == _SCAN and components:
            has_more_scans = progressive or source.exactly(start, 1)[0] < components
            return Layout(height, width, 1, orientation or 1, channels=min(components, 3)), components, has_more_scans
    raise damaged("it has no pixels")


def _require_all_scans(source: FileBytes) -> None:
    """Refuses a file that was cut between two scans and closed: libjpeg gives a blurred image without a warning."""
    unfinished: list[tuple[int, set[int]]] = []
    progressive = False
    for marker, start, length in _segments(source):
        if marker in _FRAMES:
            progressive = marker == _PROGRESSIVE
            unfinished = [(component, set(range(64))) for component in source.exactly(start, length)[6::3]]
        elif marker == _SCAN:
            scan = source.exactly(start, length)
            if length < 3:
                raise damaged("a scan's header is too short")
            first, last, precision = scan[-3:] if progressive else (0, 63, 0)
            for component, coefficients in unfinished:
                if component in scan[1:-3:2] and precision & 0x0F == 0:
                    coefficients.difference_update(range(first, last + 1))
    if any(coefficients for _, coefficients in unfinished):
        raise truncated()


def _without_metadata(source: FileBytes) -> bytes:
    """Rewrites a file without its metadata and the junk between its segments, and corrects unused fields."""
    parts, progressive = [b"\xff\xd8"], False
    for marker, start, length in _segments(source):
        contents, scan = source.exactly(start, length), b""
        progressive |= marker == _PROGRESSIVE
        if marker == _JFIF and contents.startswith(b"JFIF\0"):
            contents = b"JFIF\0\1\1\0\0\1\0\1\0\0"
        elif marker >= _JFIF and marker != _ADOBE:
            continue
        elif marker == _SCAN:
            if not progressive:
                contents = contents[:-3] + b"\0\x3f\0"  # Samsung's phones leave these at zero
            scan = source.exactly(start + length, _next_marker(source, start + length) - start - length)
        parts += [struct.pack(">BBH", 0xFF, marker, len(contents) + 2), contents, scan]
    return b"".join([*parts, b"\xff\xd9"])


def _decode_without_padding(data: bytes, components: int) -> Image:
    """Decodes a file in which bytes that a scan leaves over are padding: one value, repeated.

    Any other leftover bytes are refused, since a decoder that has lost step with the data leaves the same.
    """
    for _ in range(_MOST_PADDINGS):
        try:
            return _decode_strictly(data, components)
        except ValueError as error:
            warning = re.sub(r"^\w+\(\): |Corrupt JPEG data: ", "", str(error))
        padding = _find_padding(data, warning)
        if padding is None:
            break
        data = data[: padding.start] + data[padding.stop :]
    if "subsampling" in warning:
        raise unreadable("a JPEG with unusual chroma subsampling")
    raise truncated() if "premature end" in warning.lower() else damaged(warning)


def _find_padding(data: bytes, warning: str) -> slice | None:
    if surplus := _SURPLUS_WARNING.search(warning):
        count = int(surplus[1])
        for marker in re.finditer(re.escape(bytes([0xFF, int(surplus[2], 16)])), data):
            end = marker.start()
            # A short run of anything but zeros is as likely to be the end of real data.
            shortest = 4 if data[end - 1] else 1
            if data.endswith(data[end - 1 : end] * max(count, shortest), 0, end):
                return slice(end - count, end)
    return None


def _decode_strictly(data: bytes, components: int) -> Image:
    return simplejpeg.decode_jpeg(data, _COLOUR_SPACES[components], fastdct=False, fastupsample=False, strict=True)
