"""The batch kernel on other numbers of channels than those of pictures."""

import itertools

import numpy as np
import pytest
from oracle import converted, cut

from cropfeed.loader.crops import BatchWriter, crop_table
from cropfeed.loader.outputs import ImageFormat


@pytest.mark.parametrize(
    ("channels", "stored", "layout", "frames", "dtype"),
    [
        (2, np.uint8, "NCHW", 1, "float32"),
        (4, np.uint16, "NCHW", 1, "float32"),
        (5, np.uint8, "NHWC", 3, "float32"),
        (31, np.uint16, "NHWC", 1, "float32"),
        (3, np.uint8, "NHWC", 100, "float32"),
        (3, np.uint8, "NHWC", 40, "uint8"),
        (1, np.uint16, "NHWC", 33, "float16"),
    ],
)
def test_every_orientation_and_width_has_the_right_values(channels, stored, layout, frames, dtype):
    images = np.random.default_rng(0).integers(0, np.iinfo(stored).max, (frames, 40, 40, channels), stored)
    levels = (0,), (255 if dtype == "uint8" else 1,)
    writer = BatchWriter(channels, [images.itemsize], ImageFormat(dtype, levels, layout), frames)
    addresses = np.array([image.ctypes.data for image in images])
    for size, bits in itertools.product([(5, 7), (16, 32), (21, 19)], range(8)):
        flips = bits & 1, bits & 2, bits & 4
        wanted = np.dstack([cut(image, (0, 0, *(size[::-1] if flips[2] else size)), flips) for image in images])
        (found,) = writer.write(crop_table(addresses, images.strides[1], images.itemsize, bits), *size)
        np.testing.assert_array_equal(found, converted(wanted, dtype, layout=layout))
