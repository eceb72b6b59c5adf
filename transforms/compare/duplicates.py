"""Fingerprints of pictures, which survive resizing, squashing, recompression and a change of depth."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from cropfeed.transforms.compare.flatness import sample_grid
from cropfeed.transforms.compare.thumbnails import brightness, gaussian_blur
from cropfeed.transforms.image import Image

_SIDE = 32
_MOST_ROWS = 256
_FREQUENCIES = 12
PATTERN_LENGTH = _FREQUENCIES**2 - 1

FINGERPRINT = np.dtype([("pattern", np.int8, PATTERN_LENGTH), ("brightness", np.float32), ("contrast", np.float32)])
"""The direction of a picture's lowest frequencies, and its thumbnail's mean and deviation on 0..255."""

_LEAST_CORRELATION = 0.8
_BRIGHTNESS_TOLERANCE = 0.15
"""This is a share of the contrast. One more level is allowed for rounding."""
_CONTRAST_TOLERANCE = 0.1
_LEAST_CONTRAST = 0.25

_CLOSE_SIDE = 512
# Resizing and JPEG change a copy by at most this many levels of 255: the luma anywhere after a slight blur, and the
# mean luma and the chroma anywhere after a wide blur.
_LOCAL_DIFFERENCE = 36
_MEAN_DIFFERENCE = 3
_CHROMA_DIFFERENCE = 12
_WIDE_BLUR = (15, 15)

_STEPS = np.arange(_FREQUENCIES)
_COSINES = np.cos(np.pi * np.outer(_STEPS, np.arange(_SIDE) + 0.5) / _SIDE)
# A photograph's amplitudes fall as 1/f. Without this weight, any two pictures with a bright sky would be alike.
_WEIGHTS = np.hypot(*np.meshgrid(_STEPS, _STEPS)).ravel()[1:]


def thumbnail(image: Image) -> np.ndarray:
    """Returns a small grey square on 0..255, whatever the shape and depth. It reads only some rows of a tall image."""
    # OpenCV averages several times as fast by a whole factor, and nearly every pixel of a small image still counts.
    side = min(-(-max(image.shape[:2]) // _SIDE) * _SIDE, _MOST_ROWS)
    return brightness(np.atleast_3d(cv2.resize(np.require(image, requirements="A"), (side, side))), _SIDE, _SIDE)


def fingerprints(thumbnails: Sequence[np.ndarray]) -> np.ndarray:
    stack = np.array(thumbnails, np.float64)
    spectra = (_COSINES @ stack @ _COSINES.T).reshape(len(stack), -1)[:, 1:] * _WEIGHTS
    # The root raises the weak frequencies. The few strong ones are the same in any two horizons or gradients.
    spectra = np.copysign(np.sqrt(np.abs(spectra)), spectra)
    prints = np.empty(len(stack), FINGERPRINT)
    prints["pattern"] = np.rint(127 * spectra / np.maximum(np.abs(spectra).max(1, keepdims=True), 1e-3))
    prints["brightness"], prints["contrast"] = stack.mean((1, 2)), stack.std((1, 2))
    return prints


def has_pattern(prints: np.ndarray) -> np.ndarray:
    """Says which fingerprints hold more than rounding errors."""
    return prints["contrast"] >= _LEAST_CONTRAST


def are_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Says which pairs, from two equally long arrays of fingerprints, are of one picture.

    >>> ramp = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    >>> a, b, c = np.split(fingerprints([thumbnail(x) for x in (ramp, ramp.repeat(3, 1), ramp[::-1])]), 3)
    >>> are_alike(a, b).item(), are_alike(a, c).item()
    (True, False)
    """
    contrast = np.maximum(first["contrast"], second["contrast"])
    alike = np.abs(first["brightness"] - second["brightness"]) <= 1 + _BRIGHTNESS_TOLERANCE * contrast
    alike &= np.abs(first["contrast"] - second["contrast"]) <= _CONTRAST_TOLERANCE * contrast
    a, b = (prints["pattern"][alike].astype(np.float32) for prints in (first, second))
    ab, aa, bb = (np.einsum("ij,ij->i", *pair) for pair in ((a, b), (a, a), (b, b)))
    alike[alike] = ab > _LEAST_CORRELATION * np.sqrt(aa * bb)
    return alike


def checksum(image: Image, small: np.ndarray | None = None) -> int:
    """Returns a number that exact copies share, from the shape, a grid of pixels and the thumbnail, if given."""
    of_grid = zlib.crc32(str(image.shape).encode() + sample_grid(image, 16).tobytes())
    return of_grid << 32 | zlib.crc32(b"" if small is None else small.data)


def prepare_comparison(image: Image) -> Image:
    """Prepares an image for `are_copies`, at a size that still shows small print."""
    size = [min(side, _CLOSE_SIDE) for side in image.shape[1::-1]]
    return np.atleast_3d(cv2.resize(np.require(image, requirements="A"), size, interpolation=cv2.INTER_AREA))


def are_copies(first: Image, second: Image) -> bool:
    """Whether two prepared images agree everywhere, and in colour too unless one of them is grey."""
    height, width = np.minimum(first.shape[:2], second.shape[:2]).tolist()
    difference = brightness(first, height, width) - brightness(second, height, width)
    # Fingerprints have already bounded the difference in brightness.
    difference -= difference.mean()
    # Most pictures that are only similar fail here, before the colours are looked at.
    if np.abs(cv2.blur(difference, _WIDE_BLUR)).mean() > _MEAN_DIFFERENCE:
        return False
    if np.abs(gaussian_blur(difference, 1.5)).max() > _LOCAL_DIFFERENCE:
        return False
    a, b = (_chroma(image, height, width) for image in (first, second))
    return a is None or b is None or bool(np.abs(cv2.blur(a - b, _WIDE_BLUR)).max() <= _CHROMA_DIFFERENCE)


def _chroma(image: Image, height: int, width: int) -> np.ndarray | None:
    """Returns Cr and Cb on the scale 0..255, or None for a grey picture."""
    if image.shape[2] != 3:
        return None
    planes = cv2.cvtColor(image * np.float32(1 if image.itemsize == 1 else 1 / 257), cv2.COLOR_RGB2YCrCb)[..., 1:]
    return cv2.resize(planes, (width, height), interpolation=cv2.INTER_AREA) if np.abs(planes).max() > 2 else None


TABLES = 24
_CODE_BITS = 32
_BUCKET_BITS = 12
_ROUNDS_PER_BIT = 2
_HASHED_AT_ONCE = 4096

# Signs from a hash are the same with every NumPy, and their sums are exact in float32: all workers agree on each bit.
_BITS = hashlib.shake_128(b"planes").digest(PATTERN_LENGTH * TABLES * _CODE_BITS // 8)
_PLANES = np.unpackbits(np.frombuffer(_BITS, np.uint8)).reshape(PATTERN_LENGTH, -1) * np.float32(2) - 1


def _codes(prints: np.ndarray) -> np.ndarray:
    """Returns a locality-sensitive hash for each fingerprint and table."""
    codes = np.empty((len(prints), TABLES), np.int64)
    for start in range(0, len(prints), _HASHED_AT_ONCE):
        some = slice(start, start + _HASHED_AT_ONCE)
        codes[some] = np.packbits(prints["pattern"][some].astype(np.float32) @ _PLANES > 0, axis=1).view(">u4")
    return codes


def _parts_of(codes: np.ndarray, parts: int) -> np.ndarray:
    return ((codes >> (_CODE_BITS - _BUCKET_BITS)) * TABLES + np.arange(TABLES)) * 2654435761 // 65536 % parts


def partition(prints: np.ndarray, parts: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the number of each part of the search, with the positions of the fingerprints in its buckets."""
    owners = _parts_of(_codes(prints), parts)
    part, position = np.divmod(np.unique(owners * len(prints) + np.arange(len(prints))[:, None]), len(prints) or 1)
    numbers, starts = np.unique(part, return_index=True)
    return zip(numbers.tolist(), np.split(position, starts)[1:], strict=True)


def find_groups(prints: np.ndarray, part: int = 0, parts: int = 1) -> np.ndarray:
    """Returns for each fingerprint the lowest position that this part's buckets connect it with."""
    codes = _codes(prints)
    is_ours = _parts_of(codes, parts) == part
    groups = np.arange(len(prints))
    for table in range(TABLES):
        members = np.flatnonzero(is_ours[:, table])
        groups = join_groups(groups, *_links(prints, groups, members, codes[:, table]))
    return groups


def _links(prints: np.ndarray, groups: np.ndarray, members: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Finds similar pairs. Each round compares a bucket's first member with the rest, and removes it and its matches.

    Any number of copies thus take one round. Later rounds halve the buckets, so many different pictures take few.
    """
    members = members[np.argsort(codes[members], kind="stable")]
    links = [np.empty((2, 0), np.int64)]
    for unused_bits in np.arange(_CODE_BITS - _BUCKET_BITS, -1, -1).repeat(_ROUNDS_PER_BIT):
        leads = np.diff(codes[members] >> unused_bits, prepend=-1) != 0
        leaders, members = members[leads][np.cumsum(leads) - 1][~leads], members[~leads]
        if not len(members):
            break
        alike = groups[leaders] == groups[members]
        # For records, `take` is several times as fast as indexing.
        alike[~alike] = are_alike(prints.take(leaders[~alike]), prints.take(members[~alike]))
        links.append(np.stack([leaders[alike], members[alike]]))
        members = members[~alike]
    return np.hstack(links)


def join_groups(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Links the items `first` to the items `second`. A group is named by the lowest position among its items.

    >>> join_groups(np.arange(5), np.array([4, 3]), np.array([3, 1])).tolist()
    [0, 1, 2, 1, 1]
    """
    groups = groups.copy()
    while (groups[first] != groups[second]).any():
        ends = groups[first], groups[second]
        np.minimum.at(groups, np.maximum(*ends), np.minimum(*ends))
        while (groups[groups] != groups).any():
            groups = groups[groups]
    return groups
