"""With `keep_channels`, a file gives the channels that it has, and its header says how many."""

import contextlib
import csv
import io

import numpy as np
import PIL.Image
import pytest
import tifffile
from test_bands import COLOUR_PLANES, details, imagej, ome, pages, shaped
from test_decode import (
    DEEP,
    FORMATS,
    RGB,
    RGBA,
    SAMPLES,
    assert_bad,
    assert_decodes,
    exif,
    noise,
    on_white,
    saved,
    tiff,
    written,
)

from cropfeed.errors import BadExample, Error
from cropfeed.transforms.codecs.decode import Decoding, decode, decode_stored, probe
from cropfeed.transforms.codecs.files import encode_png

KEEP = Decoding(keep_channels=True)


def assert_keeps(data, expected, **options):
    assert_decodes(data, expected, keep_channels=True, **options)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_pictures_keep_their_channels(channels):
    for pixels in (noise(24, 40, channels), noise(24, 40, channels, top=65535)):
        assert_keeps(encode_png(pixels), pixels)
        np.testing.assert_array_equal(decode_stored(details(encode_png(pixels), keep_channels=True).file, KEEP), pixels)
    pixels = noise(24, 40, channels).squeeze()
    assert_keeps(saved(pixels, "TIFF"), pixels)
    assert_keeps(saved(pixels, "PNG", exif=exif(6)), np.rot90(pixels, -1))
    if channels > 2:
        assert_keeps(saved(pixels, "WEBP", lossless=True, exact=True), pixels)


def test_a_palette_gives_its_colours_and_a_mask_one_channel():
    mask = np.uint8(255) * (RGB[..., 0] > 127)
    for kind in ("PNG", "BMP", "GIF", "TIFF"):
        for mode in ("1", "L", "P"):
            assert_keeps(saved(mask, kind, mode), mask)
        data = saved(RGB, kind, "P")
        assert_keeps(data, np.asarray(PIL.Image.open(io.BytesIO(data)).convert("RGB")))
    for kind in ("PNG", "GIF"):
        data = saved(RGB, kind, "P", transparency=52)
        assert_keeps(data, np.asarray(PIL.Image.open(io.BytesIO(data)).convert("RGBA")))


def test_cmyk_is_never_taken_for_rgba():
    for kind in ("JPEG", "TIFF"):
        data = written(PIL.Image.frombytes("CMYK", (40, 24), RGBA.tobytes()).save, kind)
        assert_keeps(data, decode(data))


def first(bands):
    return bands.transpose(2, 0, 1)


BAND_FILES = {
    "npy": lambda bands: written(np.save, bands),
    "npz": lambda bands: written(np.savez_compressed, np.asfortranarray(bands)),
    "samples": lambda bands: tiff(bands, "minisblack", planarconfig="contig", compression="zlib"),
    "planes": lambda bands: tiff(first(bands), "minisblack", planarconfig="separate"),
    "array with bands last": lambda bands: written(tifffile.imwrite, bands),
    "array with bands first": lambda bands: tiff(first(bands), "minisblack"),
    "plain pages": lambda bands: pages(*((band, {}) for band in first(bands))),
    "named axes": lambda bands: shaped(first(bands), "CYX"),
    "imagej": lambda bands: imagej(first(bands)),
    "ome": lambda bands: ome(first(bands)),
}


@pytest.mark.parametrize("name", BAND_FILES)
def test_bands_are_kept_in_their_order(name):
    for count in (2, 4, 5, 31):
        bands = noise(64, 70, count, top=65535)
        assert_keeps(BAND_FILES[name](bands), bands)
        assert details(BAND_FILES[name](bands), keep_channels=True)[1:3] == (b"", 1)
    assert_keeps(BAND_FILES[name](np.float32(bands / 65535)), bands, float_range=(0, 1))


@pytest.mark.parametrize("name", COLOUR_PLANES)
def test_named_colour_planes_are_still_rgb(name):
    assert_keeps(COLOUR_PLANES[name], RGB)


def test_slices_are_not_bands():
    slices = noise(5, 24, 40)
    for data in (shaped(slices, "ZYX"), imagej(slices, "TYX"), ome(slices, "ZYX")):
        assert_keeps(data, slices[0])
        assert details(data, keep_channels=True).frames == 5


def test_doubtful_axes_and_lost_bands_are_refused():
    assert_bad(written(tifffile.imwrite, noise(48, 48, 31)), "which axis holds its bands", keep_channels=True)
    assert_bad(written(np.save, noise(31, 48, 48)), "transpose", keep_channels=True)
    assert_bad(pages((RGB[..., 0], {}), (RGB[1:, :, 0], {})), "different sizes", keep_channels=True)
    assert_bad(written(np.save, noise(40, 24, 5)), "5 bands .* pass channels='keep'")
    bands = noise(12, 14, 5)
    for write in BAND_FILES.values():
        data = write(bands)
        for end in range(0, len(data), 41):
            with contextlib.suppress(BadExample):
                assert_keeps(data[:end], bands)


def test_options_that_contradict_it_are_refused():
    for options in ({"grey": True}, {"alpha": "drop"}):
        with pytest.raises(Error, match="channels='keep' cannot go with"):
            Decoding(keep_channels=True, **options)


def assert_same_picture(data):
    kept = decode(data, KEEP)
    assert probe(io.BytesIO(data), KEEP) == (*kept.shape[:2], kept.itemsize, kept.shape[2])
    assert_decodes(data, kept if kept.shape[2] % 2 else on_white(kept))


@pytest.mark.parametrize("name", SAMPLES)
def test_kept_channels_show_the_same_picture(name):
    assert_same_picture(SAMPLES[name])


@pytest.mark.skipif(not FORMATS.is_dir(), reason="the public test suites are absent")
def test_headers_count_the_channels_of_the_public_suites():
    for row in csv.DictReader((FORMATS / "expected.tsv").read_text().splitlines(), delimiter="\t"):
        data = (FORMATS / "public" / row["path"]).read_bytes()
        if details(data).frames == 1 and b"II" not in data[:2] and b"MM" not in data[:2]:
            assert_same_picture(data)


def test_signed_and_32_bit_tiff_take_their_range_from_the_option():
    assert_decodes(tiff((DEEP.astype(int) - 32768).astype(np.int16)), DEEP, float_range=(-32768, 32767))
    assert_decodes(tiff((RGB.astype(int) - 128).astype(np.int8)), RGB * np.uint16(257), float_range=(-128, 127))
    for dtype in (np.int32, np.uint32):
        assert_decodes(tiff(DEEP.astype(dtype), compression="lzw"), DEEP, float_range=(0, 65535))
    assert_decodes(tiff(DEEP * np.uint32(65537)), DEEP, float_range=(0, 2**32 - 1))
    assert_bad(tiff(np.int16([[[-5, 0, 900]]])), "int16 values, from -5 to 900; give black and white in float_range")
    assert_bad(tiff(np.int16([[[-1, 0, 900]]])), "from -1 to 900, outside", float_range=(0, 4095))


def test_the_alpha_of_floats_is_on_0_to_1_whatever_their_range():
    pixels = noise(24, 40, 4, top=65535)
    floats = np.float32(pixels / 65535 * [255, 255, 255, 1])
    assert_keeps(tiff(floats, extrasamples=["unassalpha"]), pixels, float_range=(0, 255))
    assert_decodes(tiff(floats, extrasamples=["unassalpha"]), on_white(pixels), float_range=(0, 255))
    assert_bad(tiff(floats * 2, extrasamples=["unassalpha"]), "alpha outside", float_range=(0, 510))
