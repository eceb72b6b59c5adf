"""HEIC, AVIF, JPEG XL, JPEG 2000, TGA and OpenEXR, against what was saved and against other decoders."""

import contextlib
import inspect
import io
import struct
import sys

import av
import imagecodecs
import numpy as np
import OpenEXR
import PIL.Image
import PIL.ImageFile
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_bands import STORED, details
from test_decode import (
    DEEP,
    RGB,
    RGBA,
    assert_bad,
    assert_decodes,
    by_pillow,
    exif,
    noise,
    on_white,
    quick,
    saved,
    tiff,
    written,
)
from videos import by_the_standard, photo

from cropfeed.errors import BadExample, MissingExtra
from cropfeed.transforms.codecs import formats
from cropfeed.transforms.codecs.decode import Decoding, decode, probe
from cropfeed.transforms.codecs.profiles import is_srgb

PHOTO = np.ascontiguousarray(photo("astronaut")[100:164, 180:276])
JPEG_XL_IN_PQ = (
    "ff0a18100104e4d1230e0700000080080201007c004b18938e8385841354b700ebd103ec7d0000c0bd288a162c58f05e88102102"
)
ADOBE_RGB = imagecodecs.cms_profile("adobergb")


def stretched(samples, bits):
    return np.floor(samples / (2**bits - 1) * (255 if bits <= 8 else 65535) + 0.5).astype(samples.dtype)


def heic(pixels, bits=8, **options):
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[pixels.shape[2]] + f";{bits}" * (bits > 8)
    image = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    lossless = {"quality": -1, "chroma": 444, "matrix_coefficients": 0} if "quality" not in options else {}
    return written(image.save, enc_params={"preset": "ultrafast"}, **lossless, **options)


def avif(pixels, bits=8):
    return bytes(imagecodecs.avif_encode(pixels.squeeze(), 100, bitspersample=bits, speed=10, numthreads=1))


def jpegxl(pixels, bits=8, **options):
    settings = {"lossless": True, "effort": 1, "bitspersample": bits} | options
    # Deep samples are tagged as linear light. Older versions of imagecodecs do that unasked, and lack the argument.
    if bits and bits > 8 and "transfer" in inspect.signature(imagecodecs.jpegxl_encode).parameters:
        settings["transfer"] = 8
    return bytes(imagecodecs.jpegxl_encode(pixels.squeeze(), **settings))


def jpeg2000(pixels, bits=8, **options):
    return bytes(imagecodecs.jpeg2k_encode(pixels.squeeze(), 0, bitspersample=bits, **options))


def tga(pixels, bits=8, **options):
    return saved(pixels.squeeze(), "TGA", **options)


def exr(channels, **header):
    planes = {name: np.ascontiguousarray(plane) for name, plane in channels.items()}
    return written(OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION, **header}, planes).write)


def planes(names, pixels):
    return dict(zip(names, np.moveaxis(pixels, 2, 0), strict=True))


def by_ffmpeg(data, codec):
    decoder = av.CodecContext.create(codec, "r")
    (frame,) = decoder.decode(av.Packet(data)) + decoder.decode()
    return frame


LOSSLESS = [
    *((heic, bits, channels) for bits, channels in ((8, 1), (8, 3), (8, 4), (10, 3), (12, 4))),
    *((avif, bits, channels) for bits in (8, 10, 12) for channels in (1, 3, 4)),
    *((jpegxl, bits, channels) for bits in (4, 8, 12, 16) for channels in (1, 2, 3, 4)),
    *((jpeg2000, bits, channels) for bits in (4, 8, 12, 16) for channels in (1, 3)),
    *((tga, 8, channels) for channels in (1, 2, 3, 4)),
]


@pytest.mark.parametrize(("write", "bits", "channels"), LOSSLESS)
def test_lossless_files_give_what_was_saved_on_the_whole_range(write, bits, channels):
    samples = noise(37, 42, channels, top=2**bits - 1)
    data, pixels = write(samples, bits), stretched(samples, bits)
    assert_decodes(data, pixels, keep_channels=True)
    assert_decodes(data, pixels if channels % 2 else on_white(pixels))
    assert details(data)[1:3] == (b"", 1)
    is_linear = write is jpegxl and bits > 8
    assert ((profile := details(data).read_profile()) is None or is_srgb(profile)) != is_linear


def test_lossy_heic_and_avif_equal_ffmpeg_and_the_standard():
    for data in (heic(PHOTO, quality=60, chroma=444), saved(PHOTO, "AVIF", subsampling="4:4:4", speed=10)):
        with av.open(io.BytesIO(data)) as file:
            expected = by_the_standard(next(file.decode(video=0)), "bt601", full_range=True)
        assert np.abs(decode(data) - expected).max() < 1.5


def test_subsampled_heic_and_avif_are_near_ffmpeg_and_the_standard():
    for data in (heic(PHOTO, quality=60), saved(PHOTO, "AVIF", speed=10)):
        with av.open(io.BytesIO(data)) as file:
            expected = by_the_standard(next(file.decode(video=0)), "bt601", full_range=True, siting=(0.5, 0.5))
        assert np.abs(decode(data) - expected).mean() < 1


def test_jpeg_2000_and_tga_equal_ffmpeg():
    lossy = saved(PHOTO, "JPEG2000", irreversible=True, quality_layers=[10])
    assert np.abs(decode(lossy) - by_ffmpeg(lossy, "jpeg2000").to_ndarray(format="rgb24").astype(int)).max() <= 1
    for pixels in (RGBA[..., :2], RGBA):
        assert_decodes(saved(pixels, "JPEG2000"), pixels, keep_channels=True)
        assert_decodes(saved(pixels, "JPEG2000"), on_white(pixels))
    files = [(saved(RGB, "JPEG2000", no_jp2=True), "jpeg2000"), (tga(RGB // 128 * 255, rle=True), "targa")]
    files += [(tga(RGB, mode="P"), "targa"), (tga(RGB, orientation=1), "targa")]
    for data, codec in files:
        assert_decodes(data, by_ffmpeg(data, codec).to_ndarray(format="rgb24"))


def test_lossy_jpeg_xl_equals_the_library_s_own_binding_and_a_transcoded_jpeg():
    data = jpegxl(PHOTO, lossless=False, distance=1.0, effort=3)
    assert_decodes(data, imagecodecs.jpegxl_decode(data))
    jpeg = saved(PHOTO, "JPEG", quality=95, subsampling=0)
    assert np.abs(decode(bytes(imagecodecs.jpegxl_encode_jpeg(jpeg))) - by_pillow(jpeg).astype(int)).mean() < 1


def test_openexr_equals_ffmpeg():
    for dtype, compression in ((np.float32, OpenEXR.ZIP_COMPRESSION), (np.float16, OpenEXR.PIZ_COMPRESSION)):
        data = exr(planes("RGB", dtype(DEEP / 16384)), compression=compression)
        frame = by_ffmpeg(data, "exr")
        green, blue, red = (np.frombuffer(plane, dtype).reshape(24, -1)[:, :40] for plane in frame.planes)
        expected = np.floor(np.dstack([red, green, blue]).astype(float) / 4 * 65535 + 0.5).astype(np.uint16)
        assert_decodes(data, expected, float_range=(0, 4))
    assert_bad(data, "holds floats, from .* give black and white in float_range")
    assert_bad(data, "outside float_range", float_range=(0, 1))
    for value in (np.nan, -np.nan, np.inf, -np.inf):
        assert_bad(exr({"Y": np.float16([[-1, value, 1]])}), "NaN or infinite", float_range=(-1, 1))


@pytest.mark.parametrize("dtype", [np.float16, np.int16])
def test_large_images_of_16_bit_numbers_equal_the_same_values_in_doubles(dtype):
    values, options = (
        np.random.default_rng(0).uniform(-300, 700, (600, 500)).astype(dtype),
        {"float_range": (-300, 700)},
    )
    assert_decodes(
        tiff(values, "minisblack"), decode(tiff(np.float64(values), "minisblack"), Decoding(**options)), **options
    )
    for row, least, most in (([-9, -2], -9, -2), ([3, 8], 3, 8), ([-7, -1, 0, 2, 5], -7, 5)):
        assert_bad(tiff(dtype([row]), "minisblack"), f"from {least} to {most};")


def test_openexr_with_alpha_layers_and_bands():
    pixels = noise(24, 40, 5, top=65535)
    floats, options = np.float32(pixels / 65535), {"float_range": (0, 1)}
    assert_decodes(exr(planes("Y", floats[..., :1])), pixels[..., :1], **options)
    assert_decodes(exr(planes(["view.R", "view.G", "view.B"], floats[..., :3])), pixels[..., :3], **options)
    assert_decodes(exr(planes("RGBAZ", floats)), pixels, keep_channels=True, **options)
    assert_bad(exr(planes("RGBAZ", floats)), r"5 bands \(R, G, B, A, Z\)", **options)
    assert_decodes(exr(planes("RGBA", floats[..., :4])), pixels[..., :4], keep_channels=True, **options)
    premultiplied = np.dstack([floats[..., :3] * floats[..., 3:4], floats[..., 3]])
    composited = decode(exr(planes("RGBA", premultiplied)), Decoding(**options))
    assert np.abs(composited.astype(int) - on_white(pixels[..., :4])).max() <= 1


def window(left, top, right, bottom):
    return np.int32([left, top]), np.int32([right, bottom])


def test_openexr_shows_its_display_window():
    channels = planes("RGB", np.float32(DEEP / 65535))
    data = exr(channels, dataWindow=window(3, -2, 42, 21), displayWindow=window(0, 0, 39, 23))
    assert_decodes(data, np.pad(DEEP[2:, :37], ((0, 2), (3, 0), (0, 0))), float_range=(0, 1))


def test_floats_and_signed_values_take_their_range_from_the_option():
    assert_decodes(jpegxl(np.float32(DEEP / 65535), None), DEEP, float_range=(0, 1))
    assert_decodes(jpeg2000((DEEP.astype(int) - 32768).astype(np.int16), 16), DEEP, float_range=(-32768, 32767))


def test_unnamed_bands_are_not_taken_for_alpha():
    bands = noise(24, 40, 4)
    assert_bad(jpeg2000(bands, codecformat="j2k"), "4 bands")
    assert_decodes(jpeg2000(bands, codecformat="j2k"), bands, keep_channels=True)
    assert_bad(jpegxl(noise(5, 24, 40), planar=True, photometric="gray"), "5 bands")
    padded = tga(np.dstack([RGB, 0 * RGB[..., 0]]))
    for flags in (b"\0", b"\x08"):
        assert_decodes(padded[:17] + flags + padded[18:], RGB)
    assert_bad(tga(RGBA)[:17] + b"\0" + tga(RGBA)[18:], "4 bands")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(orientation):
    def upright(pixels):
        return by_pillow(saved(pixels, "PNG", exif=exif(orientation)))

    assert_decodes(heic(RGB, exif=exif(orientation)), upright(RGB))
    assert_decodes(saved(RGB, "AVIF", exif=exif(orientation), speed=10), upright(decode(saved(RGB, "AVIF", speed=10))))
    turned, plain = (imagecodecs.jpegxl_encode_jpeg(saved(RGB, "JPEG", exif=exif(n))) for n in (orientation, 1))
    assert_decodes(bytes(turned), upright(decode(bytes(plain))))


def test_a_tga_may_run_from_right_to_left():
    data = tga(RGB)
    assert_decodes(data[:17] + b"\x10" + data[18:], RGB[:, ::-1])


def with_icc(jp2, icc):
    start, box = jp2.index(b"colr") - 4, struct.pack(">I4s3B", 11 + len(icc), b"colr", 2, 0, 0) + icc
    header = jp2.index(b"jp2h") - 4
    size = int.from_bytes(jp2[header : header + 4]) + len(box) - 15
    return jp2[:header] + size.to_bytes(4) + jp2[header + 4 : start] + box + jp2[start + 15 :]


def test_profiles_are_read_and_applied_only_on_request():
    files = [heic(PHOTO, icc_profile=ADOBE_RGB), saved(PHOTO, "AVIF", icc_profile=ADOBE_RGB, quality=95, speed=10)]
    files += [with_icc(jpeg2000(PHOTO), ADOBE_RGB)]
    files += [bytes(imagecodecs.jpegxl_encode_jpeg(saved(PHOTO, "JPEG", quality=98, icc_profile=ADOBE_RGB)))]
    for data in files:
        stored = decode(data)
        assert np.abs(stored - PHOTO.astype(int)).mean() < 2
        assert not is_srgb(details(data).read_profile())
        assert_decodes(data, decode(saved(stored, "PNG", icc_profile=ADOBE_RGB), Decoding(to_srgb=True)), to_srgb=True)
    assert not is_srgb(details(exr(planes("RGB", np.float32(RGB))), float_range=(0, 255)).read_profile())


def test_lossy_jpeg_xl_with_an_icc_profile_gives_values_in_that_profile():
    """cjxl made the file from this ramp, in a PNG with wide primaries and a curve of its own."""
    ramp = np.dstack(np.broadcast_arrays(*np.ogrid[40:200:10, 60:220:10], 128))
    decoded = details((STORED.parent / "lossy-with-icc.jxl").read_bytes())
    assert np.abs(decoded.image - ramp).mean() < 1
    assert not is_srgb(decoded.read_profile())


def test_hdr_is_never_taken_for_srgb():
    deep = noise(24, 40, 3, top=1023)
    files = [heic(deep, 10, color_primaries=9, transfer_characteristics=16)]
    files += [bytes(imagecodecs.avif_encode(deep, 100, bitspersample=10, speed=10, primaries=9, transfer=16))]
    files += [bytes.fromhex(JPEG_XL_IN_PQ)]
    for data in files:
        assert_bad(data, "primaries 9 with transfer 16", to_srgb=True)


def test_frames_are_counted():
    clip = noise(3, 24, 40, 3)
    others = [pillow_heif.from_pillow(PIL.Image.fromarray(frame))[0] for frame in clip[1:]]
    burst = pillow_heif.from_pillow(PIL.Image.fromarray(clip[0]))
    files = [written(burst.save, append_images=others, quality=-1, chroma=444, matrix_coefficients=0), jpegxl(clip)]
    for data in [*files, avif(clip)]:
        assert details(data).frames == 3
        assert_decodes(data, clip[0])


SAMPLES = {
    "heic": heic(RGB),
    "avif": avif(RGB),
    "jpeg xl": jpegxl(RGB),
    "lossy jpeg xl": jpegxl(PHOTO, lossless=False, distance=1.0, effort=3, usecontainer=True),
    "jpeg 2000": jpeg2000(RGB),
    "tiled jpeg 2000": saved(RGB, "JPEG2000", no_jp2=True, tile_size=(16, 16), num_resolutions=2),
    "tga": tga(RGB),
    "run-length tga": tga(RGB, mode="P", rle=True),
    "openexr": exr(planes("RGB", np.float32(RGB))),
}
RANGE = {"float_range": (0, 255)}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_cut_file_is_bad_or_has_lost_no_pixel(name, monkeypatch):
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = SAMPLES[name]
    whole = decode(data, Decoding(**RANGE))
    tiles = [at for at in range(len(data)) if data.startswith(b"\xff\x90\0\x0a", at)]
    for end in {*range(0, len(data), len(data) // 50), *range(len(data))[-12:], *tiles}:
        with contextlib.suppress(BadExample):
            assert_decodes(data[:end], whole, **RANGE)


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_gives_a_reason_or_pixels_that_fit_the_header(name):
    @settings(quick, max_examples=40)
    @given(st.dictionaries(st.integers(0, 400) | st.integers(0, 9999), st.integers(1, 255), min_size=1, max_size=3))
    def check(flips):
        data = bytearray(SAMPLES[name])
        for position, bits in flips.items():
            data[position % len(data)] ^= bits
        with contextlib.suppress(BadExample):
            header = probe(io.BytesIO(data))
            if header.height * header.width < 100_000:
                assert decode(bytes(data), Decoding(**RANGE)).shape == (*header[:2], 3)

    check()


def test_a_header_is_enough_to_refuse_a_huge_image():
    def resized(name, fields):
        return SAMPLES[name].replace(struct.pack(fields, 40, 24), struct.pack(fields, 16000, 16000))

    files = [resized("tga", "<HH"), resized("jpeg 2000", ">II"), resized("avif", ">II")]
    files += [exr(planes("Y", np.float32(RGB[..., :1])), displayWindow=window(0, 0, 15999, 15999))]
    for data in files:
        with pytest.raises(BadExample, match="200 megapixels"):
            probe(io.BytesIO(data))


@pytest.mark.parametrize(("name", "extra", "library"), [("heic", "heic", "pillow_heif"), ("openexr", "exr", "OpenEXR")])
def test_a_missing_library_is_named(name, extra, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    for module in [module for module in sys.modules if module.endswith(f"s.{extra}")]:
        monkeypatch.delitem(sys.modules, module)
    formats._reader.cache_clear()
    with pytest.raises(MissingExtra, match=rf"cropfeed\[{extra}\]"):
        decode(SAMPLES[name])
