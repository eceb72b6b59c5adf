"""The batch kernel on other numbers of channels than those of pictures."""

import itertools

import numpy as np
import pytest
from oracle import converted, cut

from cropfeed.loader.crops import BatchWriter, crop_table
from cropfeed.loader.outputs import ImageFormat


@pytest.mark.parametrize(
    ("channels", "stored", "layout", "frames"),
    [(2, np.uint8, "NCHW", 1), (4, np.uint16, "NCHW", 1), (5, np.uint8, "NHWC", 3), (31, np.uint16, "NHWC", 1)],
)
def test_every_orientation_and_width_has_the_right_values(channels, stored, layout, frames):
    images = np.random.default_rng(0).integers(0, np.iinfo(stored).max, (frames, 40, 40, channels), stored)
    writer = BatchWriter(channels, [images.itemsize], ImageFormat("float32", ((0,), (1,)), layout), frames)
    addresses = np.array([image.ctypes.data for image in images])
    for size, bits in itertools.product([(5, 7), (16, 32), (21, 19)], range(8)):
        flips = bits & 1, bits & 2, bits & 4
        wanted = np.dstack([cut(image, (0, 0, *(size[::-1] if flips[2] else size)), flips) for image in images])
        (found,) = writer.write(crop_table(addresses, images.strides[1], images.itemsize, bits), *size)
        np.testing.assert_array_equal(found, converted(wanted, layout=layout))
