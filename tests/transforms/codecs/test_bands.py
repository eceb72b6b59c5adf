"""Files whose pages or bands are not one plain picture, and how a dataset that stores such files reads them."""

import struct
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from test_decode import DEEP, RGB, RGBA, assert_bad, assert_decodes, bmp, noise, on_white, saved, tiff, written

import cropfeed
from cropfeed.transforms.codecs import decode as decoding

PLANES = RGB.transpose(2, 0, 1)
STORED = Path(__file__).parents[2] / "data" / "stored-files"


def imagej(pixels, axes="CYX", **metadata):
    return written(tifffile.imwrite, pixels, imagej=True, metadata={"axes": axes, **metadata})


def ome(pixels, axes="CYX", **channels):
    return tiff(pixels, "minisblack", ome=True, metadata={"axes": axes, "Channel": channels})


def shaped(pixels, axes):
    return tiff(pixels, "minisblack", metadata={"axes": axes})


def tables(*colours):
    return [np.outer(colour, np.arange(256)).astype(np.uint8) for colour in colours]


def without_alpha_tag(pixels):
    """Renames the tag ExtraSamples to a private one."""
    return tiff(pixels, extrasamples=["unassalpha"]).replace(
        struct.pack("<HH", 338, 3), struct.pack("<HH", 65000, 3), 1
    )


def pages(*arrays_and_options):
    def write(file):
        with tifffile.TiffWriter(file) as writer:
            for array, options in arrays_and_options:
                writer.write(array, metadata=None, **options)

    return written(write)


def details(data, **options):
    return decoding.decode_file(data, decoding.Decoding(**options))


COLOUR_PLANES = {
    "imagej": imagej(PLANES),
    "imagej composite": imagej(PLANES, mode="composite"),
    "imagej with tables": imagej(PLANES[::-1], mode="composite", LUTs=tables((0, 0, 1), (0, 1, 0), (1, 0, 0))),
    "imagej rgb stack": imagej(PLANES, "ZYX", Labels=["Red", "Green", "Blue"]),
    "imagej slices": imagej(np.stack([PLANES, ~PLANES]), "ZCYX", mode="composite"),
    "ome names": ome(PLANES[::-1], Name=["Blue", "Green", "Red"]),
    "ome colours": ome(PLANES, Color=[-16776961, 16711935, 65535]),
    "ome slices": ome(np.stack([PLANES, ~PLANES], axis=1), "CZYX", Name=["R", "G", "B"]),
    "shaped": shaped(PLANES, "CYX"),
    "shaped slices": shaped(np.stack([PLANES, ~PLANES], axis=1), "CZYX"),
}


@pytest.mark.parametrize("name", COLOUR_PLANES)
def test_pages_that_are_colour_planes_give_the_colours(name):
    assert_decodes(COLOUR_PLANES[name], RGB)
    assert details(COLOUR_PLANES[name]).frames == (2 if "slices" in name else 1)


def test_colour_planes_keep_their_depth():
    assert_decodes(imagej(DEEP.transpose(2, 0, 1)), DEEP)
    assert_decodes(imagej(np.float32(DEEP / 65535).transpose(2, 0, 1)), DEEP, float_range=(0, 1))


UNKNOWN_BANDS = {
    "bands last": (written(tifffile.imwrite, noise(60, 40, 5)), r"5 bands .*\(60, 40, 5\)"),
    "two bands last": (written(tifffile.imwrite, noise(60, 40, 2)), "2 bands"),
    "named bands last": (shaped(noise(8, 9, 31), "YXC"), "31 bands"),
    "bands first": (shaped(noise(5, 8, 9), "CYX"), r"5 bands \(channel 1, channel 2"),
    "five samples": (tiff(noise(8, 9, 5), planarconfig="contig"), r"5 bands \(red, green, blue and 2 more"),
    "infrared": (without_alpha_tag(noise(8, 9, 4, top=4095)), r"4 bands \(red, green, blue and 1 more"),
    "unspecified": (tiff(RGBA, extrasamples=["unspecified"]), "4 bands"),
    "grey and another": (tiff(RGB[..., :2], "minisblack", extrasamples=["unspecified"]), r"2 bands \(grey and"),
    "imagej two": (imagej(PLANES[:2], mode="composite"), "2 bands"),
    "imagej hsb": (
        imagej(PLANES, mode="grayscale", Labels=["Hue", "Saturation", "Brightness"]),
        "Hue, Saturation, Brightness",
    ),
    "imagej magenta": (imagej(PLANES, mode="composite", LUTs=tables((1, 0, 1), (0, 1, 0), (0, 0, 1))), "3 bands"),
    "ome stains": (ome(PLANES, Name=["DAPI", "GFP", "Cy5"]), r"3 bands \(DAPI, GFP, Cy5"),
    "bmp": (bmp(40, 24, 32, RGBA.tobytes()), "4 bands"),
    "pam": (b"P7\nWIDTH 1\nHEIGHT 1\nDEPTH 4\nMAXVAL 255\nTUPLTYPE CMYK\nENDHDR\n1234", r"4 bands \(CMYK"),
}


@pytest.mark.parametrize("name", UNKNOWN_BANDS)
def test_no_band_is_dropped_or_taken_for_alpha(name):
    for alpha in ("white", "drop"):
        assert_bad(*UNKNOWN_BANDS[name], alpha=alpha)


def test_padding_and_plain_pages_are_no_bands():
    opaque = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])
    assert_decodes(without_alpha_tag(opaque), RGB)
    assert_decodes(tiff(opaque, extrasamples=["unspecified"]), RGB)
    assert_decodes(bmp(40, -24, 32, np.dstack([RGB[..., ::-1], 0 * RGB[..., 0]]).tobytes()), RGB)
    assert_decodes(written(tifffile.imwrite, RGB[..., :1]), RGB[..., 0])
    assert_decodes(shaped(noise(60, 40, 5), "ZYX"), noise(60, 40, 5)[0])
    assert_decodes(tiff(RGB, ome=True), RGB)
    assert_decodes(tiff(RGB, description="ImageJ=1.54\nimages=3\nchannels=3\nmode=composite\n", metadata=None), RGB)


def test_missing_colour_planes_are_damage():
    data = COLOUR_PLANES["imagej"]
    assert_bad(data[: data.index(PLANES[2].tobytes())], "planes are missing")


def test_an_unknown_arrangement_of_samples_is_damage():
    tag = struct.pack("<HH", 284, 3)
    assert_bad(tiff(RGB).replace(tag + b"\1", tag + b"\0", 1), "how its samples are arranged")


def animation(kind, count=3, **options):
    others = [PIL.Image.fromarray(noise(24, 40, 3, seed=seed)) for seed in range(1, count)]
    return saved(RGB, kind, save_all=True, append_images=others, **options)


def mpo(second_type):
    data = animation("MPO", 2)
    second_entry = data.index(struct.pack("<I", 0x030000), data.index(b"MPF\0") + 50) + 16
    return data[:second_entry] + struct.pack("<I", second_type) + data[second_entry + 4 :]


SLICES = noise(20, 24, 40)
FRAMES = {
    "tiff": (written(tifffile.imwrite, SLICES), 20),
    "imagej": (imagej(SLICES, "ZYX"), 20),
    "imagej with one directory": (
        written(tifffile.imwrite, SLICES, imagej=True, truncate=True, metadata={"axes": "ZYX"}),
        20,
    ),
    "ome": (ome(SLICES, "TYX"), 20),
    "tiff by pillow": (animation("TIFF"), 3),
    "thumbnail": (pages((RGB, {}), (RGB[::4, ::4], {"subfiletype": 1})), 1),
    "pyramid": (pages((RGB, {"tile": (16, 16)}), (RGB[::2, ::2], {"tile": (16, 16)})), 1),
    "gif": (animation("GIF"), 3),
    "apng": (animation("PNG"), 3),
    "apng with a cover": (animation("PNG", default_image=True), 3),
    "webp": (animation("WEBP"), 3),
    "stereo mpo": (mpo(0x020002), 2),
    "mpo with a preview": (mpo(0x010001), 1),
    "npz": (written(np.savez, RGB, ~RGB, label=[1], camera=np.eye(3)), 2),
    "ppm": (saved(RGB, "PPM") * 2, 2),
    **{f"one {kind}": (saved(RGB, kind), 1) for kind in ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "PPM")},
}


@pytest.mark.parametrize("name", FRAMES)
def test_frames_are_counted(name):
    data, count = FRAMES[name]
    assert details(data).frames == count


def test_compositing_is_noted_only_where_it_changed_a_pixel():
    assert details(saved(RGBA, "PNG")).was_composited
    assert not details(saved(RGBA, "PNG"), alpha="drop").was_composited
    assert not details(saved(RGB, "PNG", "RGBA")).was_composited
    assert not details(saved(RGBA | np.uint8([255, 255, 255, 0]), "PNG")).was_composited


def test_a_new_dataset_of_stored_files_has_the_colours(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/planes.tif").write_bytes(COLOUR_PLANES["imagej composite"])
    (tmp_path / "in/slices.tif").write_bytes(FRAMES["tiff"][0])
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2, encoding="source")
    data = cropfeed.open(tmp_path / "out")
    np.testing.assert_array_equal(data["planes.tif"]["target"], RGB)
    np.testing.assert_array_equal(data["slices.tif"]["target"], np.dstack([SLICES[0]] * 3))


def stored_picture():
    """What the files in `data/stored-files` were made from. Version 0.1.0 built it; never build it again."""
    y, x, band = np.ogrid[:12, :10, :5]
    return (y * 17 + x * 7 + band * 41).astype(np.uint8)


def test_a_released_dataset_of_stored_files_keeps_its_pixels():
    picture = stored_picture()
    expected = {
        "bands-last.tif": picture[0, :, :4, None],
        "fourth-byte.bmp": picture[..., :3],
        "no-alpha-tag.tif": on_white(picture[..., :4]),
        "planes.tif": picture[..., :1],
        "profile.png": picture[..., :3],
        "stains.tif": picture[..., :1],
        "unspecified.tif": picture[..., :3],
    }
    data = cropfeed.open(STORED)
    assert cropfeed.verify(STORED) == []
    assert data.keys == list(expected)
    for key, pixels in expected.items():
        np.testing.assert_array_equal(data[key]["target"], np.broadcast_to(pixels, (*pixels.shape[:2], 3)), strict=True)
