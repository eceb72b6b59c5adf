"""Camera raw files, against the mosaics that they were written from."""

import contextlib
import io
import sys

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import rawpy
from raw_files import dng, packed_as_in_sid
from test_decode import assert_bad, assert_decodes, exif, noise, saved

from cropfeed.errors import BadExample, MissingExtra
from cropfeed.transforms.codecs.decode import Decoding, decode

MOSAIC = noise(48, 64, top=16383)
KEEP, DEVELOP = Decoding(keep_channels=True), Decoding(develop_raw=True)


def sixteen_bits(values):
    return np.floor(values * 65535 + 0.5).astype(np.uint16)


PACKED = sixteen_bits(packed_as_in_sid(MOSAIC))


def test_a_mosaic_is_packed_as_in_sid():
    assert_decodes(dng(MOSAIC), PACKED, keep_channels=True)
    assert_decodes(dng(MOSAIC, tile=(16, 32)), PACKED, keep_channels=True)
    assert_decodes(dng(np.pad(MOSAIC, ((0, 1), (0, 1)))), PACKED, keep_channels=True)


@pytest.mark.parametrize(("pattern", "flipped"), [("RGGB", ()), ("GRBG", (3,)), ("GBRG", (1,)), ("BGGR", (1, 3))])
def test_every_pattern_gives_the_same_planes_each_from_its_own_black(pattern, flipped):
    cells, blacks = MOSAIC.reshape(24, 2, 32, 2), np.array([500, 510, 520, 530]).reshape(1, 2, 1, 2)
    mosaic, black = np.flip(cells, flipped).reshape(48, 64), np.flip(blacks, flipped)
    expected = sixteen_bits(packed_as_in_sid(MOSAIC, [500, 510, 530, 520], 15000))
    for margins in ((0, 0), (2, 4)):
        assert_decodes(dng(mosaic, pattern, black, 15000, margins=margins), expected, keep_channels=True)


@pytest.mark.parametrize("margins", [(1, 0), (0, 3), (3, 1)])
def test_odd_margins_do_not_swap_the_colours(margins):
    mosaic = np.tile(np.uint16([[1000, 2000], [3000, 4000]]), (24, 32))
    packed = decode(dng(mosaic, black=0, white=65535, margins=margins), KEEP)
    assert np.unique(packed.reshape(-1, 4), axis=0).tolist() == [[1000, 2000, 4000, 3000]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_packed_and_developed_images_are_upright_like_the_camera_jpeg(orientation):
    places = np.arange(24 * 32, dtype=np.uint16).reshape(24, 32)
    upright = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(saved(places, "PNG", exif=exif(orientation)))))
    data = dng(MOSAIC, orientation=orientation)
    assert_decodes(data, PACKED.reshape(-1, 4)[np.asarray(upright)], keep_channels=True)
    with rawpy.imread(io.BytesIO(data)) as raw:
        target_of_sid = raw.postprocess(use_camera_wb=True, half_size=False, no_auto_bright=True, output_bps=16)
    assert_decodes(data, target_of_sid, develop_raw=True)
    assert_decodes(data, target_of_sid, develop_raw=True, keep_channels=True)


def test_other_sensors_are_not_packed():
    x_trans = dng(noise(516, 516, top=16383), "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG")
    for data in (x_trans, dng(MOSAIC, "RGBG")):
        assert_bad(data, "without a 2×2 Bayer mosaic", keep_channels=True)
    assert decode(x_trans, DEVELOP).shape == (516, 516, 3)


def test_the_message_for_a_raw_file_needs_no_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    assert_bad(dng(MOSAIC), "is a camera raw file; pass channels='keep' .* or develop_raw=True")
    with pytest.raises(MissingExtra, match=r"cropfeed\[raw\]"):
        decode(dng(MOSAIC), KEEP)


@pytest.mark.parametrize("options", [{}, {"tile": (16, 32)}])
def test_a_cut_file_is_bad_or_has_lost_no_pixel(options):
    data = dng(MOSAIC, **options)
    for end in {*range(0, len(data), 211), len(data) - 2}:
        with contextlib.suppress(BadExample):
            assert_decodes(data[:end], PACKED, keep_channels=True)
