"""Writes small DNG files."""

import io

import numpy as np
import tifffile


def dng(mosaic, pattern="RGGB", black=512, white=16383, orientation=1, margins=(0, 0), **options):
    """A file as a camera writes it: a preview, and the sensor's data behind it.

    `pattern` has 4 or 36 letters. `black` is one level, or one for each of the first 2×2 pixels. `margins` are masked
    rows and columns before the mosaic.
    """
    side, blacks = round(len(pattern) ** 0.5), np.ravel(black).tolist()
    stored = np.pad(mosaic, [(margin, 0) for margin in margins])
    matrix = [part for value in (32, -15, -5, -10, 19, 0, 1, -2, 11) for part in (value, 10)]
    camera = [
        (274, "H", 1, orientation),
        (271, "s", 0, "Test"),
        (272, "s", 0, "Camera"),
        (50706, "B", 4, b"\1\4\0\0"),
        (50721, "2i", 9, matrix),
        (50728, "2I", 3, (1, 2, 1, 1, 2, 3)),
    ]
    sensor = [
        (33421, "H", 2, (side, side)),
        (33422, "B", len(pattern), bytes(map("RGB".index, pattern))),
        (50713, "H", 2, (2, 2) if len(blacks) == 4 else (1, 1)),
        (50714, "H", len(blacks), blacks),
        (50717, "H", 1, white),
        (50829, "I", 4, (*margins, *stored.shape)),
    ]
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(np.zeros((8, 8, 3), np.uint8), subfiletype=1, subifds=1, extratags=camera, metadata=None)
        writer.write(stored, photometric="cfa", extratags=sensor, metadata=None, **options)
    return file.getvalue()


def packed_as_in_sid(mosaic, black=512, white=16383):
    """The input of "Learning to See in the Dark" for an RGGB mosaic, on 0..1 and before its exposure ratio."""
    planes = [mosaic[row::2, column::2] for row, column in ((0, 0), (0, 1), (1, 1), (1, 0))]
    return ((np.dstack(planes) - np.float64(black)) / (white - np.float64(black))).clip(0, 1)
