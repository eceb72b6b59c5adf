"""Colour profiles: pairs that disagree, and conversion to sRGB, against the standards' formulas and Pillow."""

import io
import re
import struct

import imagecodecs
import numpy as np
import PIL.Image
import pytest
from PIL import ImageCms
from skimage import data_dir
from test_decode import DEEP, RGB, RGBA, bmp, chunk, on_white, saved, tiff, written

import cropfeed

D65, D50 = (0.3127, 0.329), (0.3457, 0.3585)
SRGB_PRIMARIES, P3_PRIMARIES = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06), (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
ADOBE_PRIMARIES = (0.64, 0.33, 0.21, 0.71, 0.15, 0.06)


def rgb_profile(name, white, primaries, gamma):
    icc = imagecodecs.cms_profile("rgb", whitepoint=white, primaries=primaries, gamma=gamma)
    return icc.replace("RGB built-in".encode("utf-16-be"), name.ljust(12).encode("utf-16-be"))


def profile_of(name):
    with PIL.Image.open(f"{data_dir}/{name}") as picture:
        return picture.info["icc_profile"]


def cmyk_profile():
    """A press profile whose table has only the corners, in which each ink darkens and tints."""
    cyan, magenta, yellow, black = np.indices((2,) * 4).reshape(4, -1)
    lightness = 255 - 50 * cyan - 50 * magenta - 20 * yellow - 130 * black
    corners = np.column_stack([lightness, 128 + 30 * (magenta - cyan), 128 + 40 * yellow - 20 * cyan])
    ramp, identity = bytes(range(256)), (np.eye(3) * 65536).astype(">i4").tobytes()
    table = b"mft1\0\0\0\0\4\3\2\0" + identity + ramp * 4 + corners.astype(np.uint8).tobytes() + ramp * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"scnrCMYKLab ", b"acsp")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


PROPHOTO = rgb_profile("ProPhoto RGB", D50, (0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001), 1.8)
ADOBE, HP_SRGB, LCMS_SRGB = profile_of("rocket.jpg"), profile_of("astronaut.png"), imagecodecs.cms_profile("srgb")
LINEAR_GREY = imagecodecs.cms_profile("gray", whitepoint=D50, gamma=1.0)
INKS = PIL.Image.frombytes("CMYK", (40, 24), RGBA.tobytes())


def tagged(icc, kind="PNG", mode=None):
    return saved(RGB, kind, mode, icc_profile=icc)


def with_chunks(**chunks):
    data = saved(RGB, "PNG")
    return data[:33] + b"".join(chunk(kind.encode(), contents) for kind, contents in chunks.items()) + data[33:]


def numbers(*values):
    return np.round(np.multiply(values, 100_000)).astype(">u4").tobytes()


def camera_jpeg(index):
    """EXIF with an uncalibrated colour space, and the interoperability index that says which one."""
    first = struct.pack("<HHHIII", 1, 0x8769, 4, 1, 26, 0)
    exif = struct.pack("<HHHIIHHIII", 2, 0xA001, 3, 1, 0xFFFF, 0xA005, 4, 1, 56, 0)
    interoperability = struct.pack("<HHHI4sI", 1, 1, 2, 4, index, 0)
    return saved(RGB, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + first + exif + interoperability)


def tagged_bmp(icc):
    pixels = RGB[::-1, :, ::-1].tobytes()
    data = bmp(40, 24, 24, pixels + icc, struct.pack("<16x4s52xII4x", b"DEBM", 124 + len(pixels), len(icc)))
    return data[:14] + struct.pack("<I", 124) + data[18:]


PLAIN = saved(RGB, "PNG")
AGREEING = {
    "two makers of sRGB": (tagged(HP_SRGB), tagged(LCMS_SRGB)),
    "untagged and sRGB": (PLAIN, tagged(HP_SRGB, "JPEG")),
    "the same profile in two formats": (tagged(PROPHOTO), tagged(PROPHOTO, "TIFF")),
    "sRGB by gamma": (PLAIN, with_chunks(gAMA=numbers(0.45455), cHRM=numbers(*D65, *SRGB_PRIMARIES))),
    "the sRGB chunk wins": (PLAIN, with_chunks(sRGB=b"\0", gAMA=numbers(1))),
    "a video frame": (PLAIN, with_chunks(cICP=b"\1\1\0\1", gAMA=numbers(0.50994))),
    "P3 in two ways": (with_chunks(cICP=b"\x0c\x0d\0\1"), with_chunks(cHRM=numbers(*D65, *P3_PRIMARIES))),
    "Adobe RGB in two ways": (camera_jpeg(b"R03"), tagged(ADOBE)),
    "a camera in sRGB": (camera_jpeg(b"R98"), PLAIN),
    "a broken profile": (PLAIN, tagged(PROPHOTO[:200])),
    "a profile for other channels": (PLAIN, tagged(LINEAR_GREY)),
    "the same greys": (tagged(LINEAR_GREY, mode="L"), with_chunks(gAMA=numbers(1))),
    "untagged inks": (PLAIN, written(INKS.save, "JPEG")),
}
DISAGREEING = {
    **{kind: (tagged(HP_SRGB), tagged(PROPHOTO, kind), "sRGB.*ProPhoto") for kind in ("PNG", "JPEG", "TIFF", "WEBP")},
    "BMP": (PLAIN, tagged_bmp(PROPHOTO), "no colour profile.*ProPhoto"),
    "a profile in pieces": (PLAIN, tagged(PROPHOTO + bytes(100_000), "JPEG"), "ProPhoto"),
    "a camera in Adobe RGB": (camera_jpeg(b"R03"), PLAIN, "Adobe RGB.*no colour profile"),
    "a name that is not ASCII": (PLAIN, tagged(ADOBE.replace(b"Adobe RGB", b"Ad\xf6be RGB")), "the colour profile"),
    "linear": (PLAIN, with_chunks(gAMA=numbers(1)), "gamma 1"),
    "P3": (PLAIN, with_chunks(cHRM=numbers(*D65, *P3_PRIMARIES)), "red at x=0.68"),
    "HDR": (PLAIN, with_chunks(cICP=b"\x09\x10\0\1"), "transfer 16"),
    "grey": (PLAIN, tagged(profile_of("page.png"), mode="L"), "Dot Gain 20%"),
    "inks": (PLAIN, written(INKS.save, "TIFF", icc_profile=cmyk_profile()), "unnamed"),
}


def build_pairs(folder, examples, roles=("low", "high"), **options):
    for name, files in examples.items():
        for role, data in zip(roles, files, strict=False):
            (folder / "in" / role).mkdir(parents=True, exist_ok=True)
            (folder / "in" / role / f"{name}.png").write_bytes(data)
    *inputs, target = (f"{role}/{{name}}.png" for role in roles)
    report = cropfeed.build("paired", folder / "in", folder / "out", input=inputs, target=target, **options)
    return report, cropfeed.open(folder / "out")


@pytest.fixture(scope="module")
def reasons(tmp_path_factory):
    report, _ = build_pairs(tmp_path_factory.mktemp("pairs"), AGREEING | DISAGREEING, skip_bad=True)
    return {key.partition("/")[2].removesuffix(".png"): reason for key, reason in report.bad}


def test_profiles_that_give_the_same_colours_agree(reasons):
    assert {name: reasons[name] for name in AGREEING if name in reasons} == {}


@pytest.mark.parametrize("name", DISAGREEING)
def test_a_pair_in_two_colour_spaces_is_bad_and_both_are_named(reasons, name):
    assert re.search(DISAGREEING[name][2], reasons[name])
    assert re.search(f"low/{name}.png has .* but high/{name}.png has .*to_srgb=True", reasons[name])


def test_every_stacked_input_is_compared(tmp_path):
    examples = {"good": (PLAIN, PLAIN, PLAIN), "odd": (PLAIN, tagged(PROPHOTO), PLAIN)}
    report, _ = build_pairs(tmp_path, examples, ("left", "right", "high"), skip_bad=True)
    [(_, reason)] = report.bad
    assert reason.startswith("right/odd.png has the colour profile 'ProPhoto RGB'")


def by_pillow(picture, icc):
    options = {"outputMode": "RGB", "renderingIntent": 1, "flags": ImageCms.Flags.BLACKPOINTCOMPENSATION}
    return np.asarray(ImageCms.profileToProfile(picture, io.BytesIO(icc), ImageCms.createProfile("sRGB"), **options))


def assert_near(image, expected, levels):
    assert np.abs(image.astype(float) - expected).max() <= levels


def test_a_converted_pair_is_stored_converted(tmp_path):
    examples = {"a": (tagged(HP_SRGB), tagged(PROPHOTO))}
    _, data = build_pairs(tmp_path, examples, to_srgb=True, encoding="source")
    np.testing.assert_array_equal(data[0]["input"], RGB)
    assert_near(data[0]["target"], by_pillow(PIL.Image.fromarray(RGB), PROPHOTO), 1)


@pytest.fixture
def converted(tmp_path):
    def read(data, **options):
        (tmp_path / "image").write_bytes(data)
        return cropfeed.read_image(tmp_path / "image", to_srgb=True, **options)

    return read


def to_xyz(primaries):
    x, y = np.reshape([*primaries, *D65], (4, 2)).T
    columns = np.array([x / y, np.ones(4), (1 - x - y) / y])
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])


def srgb_curve(linear):
    linear = linear.clip(0, 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def test_conversion_keeps_sixteen_bits_and_follows_the_formula(converted):
    image = converted(tiff(DEEP, iccprofile=rgb_profile("Adobe", D65, ADOBE_PRIMARIES, 2.2), byteorder=">"))
    linear = (DEEP / 65535) ** 2.2 @ np.linalg.solve(to_xyz(SRGB_PRIMARIES), to_xyz(ADOBE_PRIMARIES)).T
    assert image.dtype == np.uint16
    assert_near(image, srgb_curve(linear) * 65535, 40)  # a sixth of one step of 8 bits


def test_conversion_of_grey_alpha_and_inks(converted):
    grey = RGB[..., 0]
    expected = srgb_curve(grey / 255)[..., None] * 255
    assert_near(converted(saved(grey, "PNG", icc_profile=LINEAR_GREY), grey=True), expected, 0.6)
    assert_near(converted(tiff(grey * np.uint16(257), "minisblack", iccprofile=LINEAR_GREY)) / 257, expected, 0.1)
    colours = by_pillow(PIL.Image.fromarray(RGBA[..., :3]), ADOBE)
    assert_near(converted(saved(RGBA, "PNG", icc_profile=ADOBE)), on_white(np.dstack([colours, RGBA[..., 3]])), 1)
    for kind in ("TIFF", "JPEG"):
        data = written(INKS.save, kind, icc_profile=cmyk_profile())
        difference = converted(data).astype(int) - by_pillow(PIL.Image.open(io.BytesIO(data)), cmyk_profile())
        assert np.abs(difference).mean() < 0.5


def test_srgb_is_left_alone_and_hdr_is_refused(converted):
    for data in (PLAIN, tagged(HP_SRGB), AGREEING["sRGB by gamma"][1]):
        np.testing.assert_array_equal(converted(data), RGB)
    with pytest.raises(cropfeed.Error, match="cannot convert"):
        converted(DISAGREEING["HDR"][1])


def test_an_input_that_has_lost_its_target_s_profile_can_be_paired_as_it_is(tmp_path):
    report, _ = build_pairs(tmp_path, {"a": (PLAIN, tagged(PROPHOTO))}, ignore_profiles=True)
    assert (report.examples, report.bad) == (1, [])
