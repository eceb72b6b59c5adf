"""Decoding against Pillow, files built here byte by byte, and public test suites."""

import contextlib
import csv
import io
import struct
import subprocess
import sys
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.ImageOps
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

import cropfeed
from cropfeed.errors import BadExample, Error
from cropfeed.messages import for_command
from cropfeed.transforms.codecs.decode import IMAGE_SUFFIXES, Decoding, decode, decode_file, decode_stored, probe

FORMATS = Path(__file__).resolve().parents[4] / "shared" / "data" / "formats"
pytestmark = pytest.mark.filterwarnings("error")
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def noise(*shape, top=255, seed=0):
    return np.random.default_rng(seed).integers(0, top, shape, np.uint8 if top < 256 else np.uint16, endpoint=True)


RGB, RGBA, DEEP = noise(24, 40, 3), noise(24, 40, 4), noise(24, 40, 3, top=65535)


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def saved(pixels, kind, mode=None, **options):
    return written(PIL.Image.fromarray(pixels).convert(mode).save, kind, **options)


def tiff(pixels, photometric="rgb", **options):
    return written(tifffile.imwrite, pixels, photometric=photometric, **options)


def by_pillow(data):
    return np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data))).convert("RGB"))


def on_white(pixels):
    top = np.iinfo(pixels.dtype).max
    alpha = pixels[..., -1:] / top
    return np.round(pixels[..., :-1] * alpha + top * (1 - alpha)).astype(pixels.dtype)


def assert_decodes(data, expected, **options):
    image, expected = decode(data, Decoding(**options)), np.atleast_3d(expected)
    shape = (*expected.shape[:2], Decoding(**options).channels_for(expected.shape[2]))
    np.testing.assert_array_equal(image, np.broadcast_to(expected, shape), strict=True)
    assert image.flags.carray
    if stored := decode_file(data, Decoding(**options)).file:
        np.testing.assert_array_equal(decode_stored(stored, Decoding(**options)), image, strict=True)
    assert probe(io.BytesIO(data), Decoding(**options)) == (*image.shape[:2], image.itemsize, image.shape[2])


def assert_bad(data, reason, **options):
    with pytest.raises(BadExample, match=reason):
        decode(data, Decoding(**options))


def exif(orientation):
    tags = PIL.Image.Exif()
    tags[274] = orientation
    return tags.tobytes()


def chunk(kind, contents=b""):
    return struct.pack(">I", len(contents)) + kind + contents + struct.pack(">I", zlib.crc32(kind + contents))


def png(width, height, bits, colour_type, rows, *, before=b"", after=b"", interlaced=False, piece=50):
    stream = zlib.compress(rows)
    pixels = b"".join(chunk(b"IDAT", stream[start : start + piece]) for start in range(0, len(stream), piece))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + chunk(b"IEND")


def filtered(pixels, kinds):
    """PNG's filters as the standard words them, with the types in `kinds` in turn."""
    raw = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8).astype(int)
    padded = np.pad(raw, ((1, 0), (1, 0), (0, 0)))
    near = np.stack([padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]])
    paeth = np.choose(np.abs(near[0] + near[1] - near[2] - near).argmin(axis=0), near)
    guesses = [0 * raw, near[0], near[1], (near[0] + near[1]) // 2, paeth]
    rows = zip(range(len(raw)), kinds * len(raw), strict=False)
    return b"".join(bytes([kind]) + (raw[y] - guesses[kind][y]).astype(np.uint8).tobytes() for y, kind in rows)


def segment(marker, contents):
    return struct.pack(">BBH", 0xFF, marker, len(contents) + 2) + contents


def bmp(width, height, bits, pixels, table=b"", compression=0):
    info = struct.pack("<IiiHHIIiiII", 40, width, height, 1, bits, compression, 0, 0, 0, 0, 0) + table
    return struct.pack("<2sI4xI", b"BM", 14 + len(info) + len(pixels), 14 + len(info)) + info + pixels


def npy_header(shape, dtype="|u1"):
    return written(np.lib.format.write_array_header_1_0, {"descr": dtype, "fortran_order": False, "shape": shape})


def zipped(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("arr_0.npy", member)
    return file.getvalue()


JPEG = saved(RGB, "JPEG")
ORDINARY = {
    "png": saved(RGB, "PNG"),
    "indexed png": saved(RGB, "PNG", "P", bits=4),
    "1-bit png": saved(RGB, "PNG", "1"),
    "jpeg": JPEG,
    "4:2:2 jpeg": saved(RGB[:13, :7], "JPEG", subsampling=1),
    "grey jpeg": saved(RGB, "JPEG", "L"),
    "progressive jpeg": saved(RGB, "JPEG", progressive=True),
    "restarting jpeg": saved(RGB, "JPEG", restart_marker_blocks=2),
    "bmp": saved(RGB[:, :39], "BMP"),
    "1-bit bmp": saved(RGB, "BMP", "1"),
    "gif": saved(RGB, "GIF"),
    "webp": saved(RGB, "WEBP"),
    "lossless webp": saved(RGB, "WEBP", lossless=True),
    "ppm": saved(RGB, "PPM"),
    "pbm": saved(RGB[:, :37], "PPM", "1"),
    "tiff": saved(RGB, "TIFF"),
    "indexed tiff": saved(RGB, "TIFF", "P"),
    "lzw tiff": saved(RGB, "TIFF", compression="tiff_lzw"),
    "jpeg tiff": saved(RGB, "TIFF", compression="jpeg"),
    "fax tiff": saved(RGB, "TIFF", "1", compression="group4"),
}
SAMPLES = {
    **ORDINARY,
    "tiled tiff": tiff(DEEP, tile=(16, 16), compression="zlib"),
    "npy": written(np.save, RGB),
    "npz": written(np.savez_compressed, DEEP),
    "plain pgm": b"P2 2 2 1000\n1 20\n300 1000\n",
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_files_equal_pillow(name):
    expected = by_pillow(ORDINARY[name])
    assert_decodes(ORDINARY[name], expected)
    assert_decodes(ORDINARY[name], np.asarray(PIL.Image.fromarray(expected).convert("L")), grey=True)


@pytest.mark.skipif(not FORMATS.is_dir(), reason="the public test suites are absent")
def test_public_suites():
    for row in csv.DictReader((FORMATS / "expected.tsv").read_text().splitlines(), delimiter="\t"):
        data = (FORMATS / "public" / row["path"]).read_bytes()
        with np.load(FORMATS / "expected" / f"{row['path']}.npz") as arrays:
            image, expected = decode(data), arrays["pixels"]
        assert (image.shape, image.dtype) == (expected.shape, expected.dtype), row["path"]
        assert probe(io.BytesIO(data)) == (*image.shape[:2], image.itemsize, 3), row["path"]
        error = np.abs(image.astype(float) - expected).mean() * 255 / np.iinfo(image.dtype).max
        assert error <= float(row["tolerance"]), row["path"]


@quick
@given(
    st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(1, 4)),
    st.sampled_from([3, 255, 65535]),
    st.lists(st.integers(0, 4), min_size=1, max_size=9),
    st.booleans(),
    st.integers(0, 999),
)
def test_png_of_any_size_depth_and_filters(shape, top, kinds, interlaced, seed):
    pixels = noise(*shape, top=top, seed=seed)
    adam7 = np.s_[::8, ::8], np.s_[::8, 4::8], np.s_[4::8, ::4], np.s_[::4, 2::4], np.s_[2::4, ::2]
    passes = (*adam7, np.s_[::2, 1::2], np.s_[1::2]) if interlaced else (np.s_[:],)
    rows = b"".join(filtered(pixels[place], kinds) for place in passes if pixels[place].size)
    data = png(shape[1], shape[0], 8 * pixels.itemsize, (0, 4, 2, 6)[shape[2] - 1], rows, interlaced=interlaced)
    assert_decodes(data, pixels[..., : 1 if shape[2] < 3 else 3], alpha="drop")
    assert_decodes(data, pixels if shape[2] % 2 else on_white(pixels))


def test_a_transparent_colour_is_white():
    key = chunk(b"tRNS", struct.pack(">3H", 1, 2, 3))
    assert_decodes(png(2, 1, 8, 2, b"\0\1\2\3\1\2\4", before=key), np.uint8([[[255] * 3, [1, 2, 4]]]))
    for kind in ("PNG", "GIF"):
        data = saved(RGB, kind, "P", transparency=52)
        assert_decodes(data, on_white(np.asarray(PIL.Image.open(io.BytesIO(data)).convert("RGBA"))))


def test_png_with_flaws_that_touch_no_pixel():
    rows = filtered(RGB, [4])
    assert_decodes(png(40, 24, 8, 2, rows, before=chunk(b"iCCP", b"junk")[:-1] + b"?") + b"trailing", RGB)
    assert_decodes(png(40, 24, 8, 2, rows + b"surplus", before=chunk(b"eXIf", b"MM\0*\xff\xff")), RGB)


def test_png_with_good_checksums_and_bad_pixels():
    assert_bad(png(40, 25, 8, 2, filtered(RGB, [0])), "too few pixels")
    assert_bad(png(1, 1, 8, 0, b"\5\0"), "unknown filter")
    assert_bad(png(1, 1, 8, 3, b"\0\1", before=chunk(b"PLTE", b"rgb")), "palette")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied(orientation):
    upright = by_pillow(saved(RGB, "PNG", exif=exif(orientation)))
    for kind in ("PNG", "WEBP", "TIFF"):
        assert_decodes(saved(RGB, kind, exif=exif(orientation), lossless=True), upright)
    for piece in (50, 1000, 10000):
        behind = chunk(b"eXIf", exif(orientation)[6:])
        assert_decodes(png(40, 24, 8, 2, filtered(RGB, [1]), after=behind, piece=piece), upright)
    jpeg = saved(RGB, "JPEG", exif=exif(orientation))
    assert_decodes(jpeg, by_pillow(jpeg))


@pytest.mark.parametrize("kind", ["PNG", "GIF", "WEBP", "TIFF", "MPO"])
def test_the_first_frame_counts(kind):
    data = saved(RGB, kind, save_all=True, append_images=[PIL.Image.fromarray(~RGB)])
    assert_decodes(data, by_pillow(data))


HARMLESS_TO_JPEG = {
    "a video behind": JPEG + b"\0\0\0\x18ftypmp42" + RGB.tobytes(),
    "junk between segments": JPEG.replace(b"\xff\xdb", b"junk\0\xff\xdb", 1),
    "filling before a marker": JPEG.replace(b"\xff\xda", b"\xff\xff\xff\xda", 1),
    "padding before the end": JPEG[:-2] + bytes(100) + JPEG[-2:],
    "a newer JFIF": JPEG.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "odd ICC chunks": JPEG[:2] + segment(0xE2, b"ICC_PROFILE\0\7\2junk") + JPEG[2:],
    "broken EXIF": JPEG[:2] + segment(0xE1, b"Exif\0\0II*\0\xff\xff\xff\x7f") + JPEG[2:],
    "a thumbnail": JPEG[:2] + segment(0xE1, exif(1) + saved(RGB[:8, :8], "JPEG")) + JPEG[2:],
    "zeros in the scan header": JPEG.replace(b"\3\x11\0\x3f\0", b"\3\x11\0\0\0"),
}


@pytest.mark.parametrize("flaw", HARMLESS_TO_JPEG)
def test_jpeg_as_cameras_save_it(flaw):
    assert HARMLESS_TO_JPEG[flaw] != JPEG
    assert_decodes(HARMLESS_TO_JPEG[flaw], by_pillow(JPEG))


@pytest.mark.parametrize("name", ["jpeg", "progressive jpeg", "restarting jpeg"])
def test_jpeg_that_was_cut_and_closed_is_bad(name):
    data = SAMPLES[name]
    for end in range(3, len(data) - 2):
        assert_bad(data[:end] + b"\xff\xd9", "truncated|damaged")


def test_jpeg_with_a_hole_or_a_repeat_is_bad():
    assert_bad(JPEG[:-300] + JPEG[-100:], "truncated|damaged")
    assert_bad(JPEG[:-100] + JPEG[-300:], "damaged")
    assert_bad(SAMPLES["progressive jpeg"].replace(b"\xff\xda", b"\xff\xff", 1), "truncated|damaged")


def test_cmyk_jpeg():
    data = written(PIL.Image.frombytes("CMYK", (40, 24), RGBA.tobytes()).save, "JPEG")
    assert_decodes(data, by_pillow(data))
    assert_bad(saved(RGB, "JPEG", "CMYK", subsampling=2), "unusual chroma subsampling")


def test_webp_with_alpha_and_a_first_frame_smaller_than_the_canvas():
    framed = np.pad(RGBA, ((4, 6), (8, 2), (0, 0)))
    assert_decodes(saved(framed, "WEBP", lossless=True), on_white(framed))
    animation = saved(framed, "WEBP", lossless=True, save_all=True, append_images=[PIL.Image.fromarray(~framed)])
    assert_decodes(animation, on_white(framed))


def test_bmp_with_runs_masks_and_a_short_palette():
    black_and_white = b"\0\0\0\0\xff\xff\xff\0"
    assert_decodes(bmp(3, -1, 8, b"\1\0\1\0", black_and_white), np.uint8([[255, 0, 255]]))
    runs = b"\3\1\0\0" + b"\0\3\0\1\0\0" + b"\0\1"
    assert_decodes(bmp(3, 2, 8, runs, black_and_white, compression=1), np.uint8([[0, 255, 0], [255] * 3]))
    empty_row = b"\3\1\0\0" + b"\0\0" + b"\3\1\0\1"
    assert_decodes(bmp(3, 3, 8, empty_row, black_and_white, compression=1), np.uint8([[255] * 3, [0] * 3, [255] * 3]))
    masks = struct.pack("<3I", 0xF800, 0x07E0, 0x001F)
    assert_decodes(bmp(2, 1, 16, b"\0\xf8\x1f\x04", masks, compression=3), np.uint8([[[255, 0, 0], [0, 130, 255]]]))


def test_netpbm_is_scaled_by_its_maximum():
    assert_decodes(b"P2 # comment\n3 1\n15\n0 5 15\n", np.uint8([[0, 85, 255]]))
    assert_decodes(b"P5 2 1 1023\n\x03\xff\x01\x55", np.uint16([[65535, 21845]]))
    assert_decodes(b"P1 3 1\n10 1", np.uint8([[0, 255, 0]]))
    assert_decodes(b"P5\r\n2 1\r\n255\r\n\1\2", np.uint8([[1, 2]]))
    pam = b"P7\nWIDTH 40\nHEIGHT 24\nDEPTH 4\nMAXVAL 255\nTUPLTYPE RGB_ALPHA\nENDHDR\n"
    assert_decodes(pam + RGBA.tobytes(), on_white(RGBA))
    assert_bad(b"P2 1 1 255 256\n", "over its maximum")


def test_tiff_layouts_and_meanings():
    assert_decodes(tiff(DEEP, byteorder=">", tile=(16, 16), compression="lzw", predictor=True), DEEP)
    assert_decodes(tiff(DEEP.transpose(2, 0, 1), planarconfig="separate", bigtiff=True), DEEP)
    assert_decodes(tiff(DEEP[..., 0], "miniswhite"), 65535 - DEEP[..., 0])
    assert_decodes(tiff(RGBA, extrasamples=["unassalpha"]), on_white(RGBA))
    premultiplied = np.dstack([np.minimum(RGB, RGBA[..., 3:]), RGBA[..., 3]])
    assert_decodes(tiff(premultiplied, extrasamples=["assocalpha"]), premultiplied[..., :3] + ~RGBA[..., 3:])
    assert_decodes(tiff(np.float32(DEEP / 65535)), DEEP, float_range=(0, 1))
    assert_bad(tiff(DEEP.astype(np.int64)), "64-bit samples of the kind INT")
    assert_bad(tiff(RGB, "minisblack", planarconfig="contig"), "3 bands")


def test_camera_raw_is_not_taken_for_its_preview():
    def with_preview(file, **options):
        with tifffile.TiffWriter(file) as writer:
            writer.write(RGB, subifds=1, **options)
            writer.write(DEEP[..., 0], photometric="cfa")

    assert_bad(written(with_preview), "camera raw")
    assert_bad(tiff(RGB, subfiletype=1), "camera raw")
    assert_bad(tiff(RGB, extratags=[(50706, "B", 4, b"\1\4\0\0")]), "camera raw")
    assert_bad(b"II*\0\x10\0\0\0CR\2\0" + bytes(100), "camera raw")
    assert {"dng", "nef", "cr2", "arw", "heic"} < IMAGE_SUFFIXES


def test_numpy_arrays():
    assert_decodes(written(np.save, np.asfortranarray(DEEP.astype(">u2"))), DEEP)
    assert_decodes(written(np.save, RGB[..., 0] > 127), np.uint8(255) * (RGB[..., 0] > 127))
    assert_decodes(written(np.savez, RGB, label=[1]), RGB)
    assert_decodes(written(np.savez_compressed, image=RGB), RGB)
    floats = np.array([[-1.0001, 0, 1]])
    assert_decodes(written(np.save, floats), np.uint16([[0, 32768, 65535]]), float_range=(-1, 1))
    assert_bad(written(np.save, floats), "from -1.0001 to 1; give black and white in float_range")
    assert_bad(written(np.save, floats), r"outside float_range=\(0.0, 1.0\)", float_range=(0, 1))
    assert_bad(written(np.save, floats * np.nan), "NaN", float_range=(0, 1))


def test_every_version_of_the_npy_header_is_read():
    for version in ((1, 0), (2, 0), (3, 0)):
        assert_decodes(written(np.lib.format.write_array, RGB, version), RGB)
    from_python_2 = SAMPLES["npy"].replace(b"(24, 40, 3), }   ", b"(24L, 40L, 3L), }")
    assert from_python_2 != SAMPLES["npy"]
    assert_decodes(from_python_2, RGB)


def test_read_image_keeps_both_spellings_of_an_option(tmp_path):
    np.save(tmp_path / "floats.npy", np.ones((2, 2)))
    with pytest.raises(BadExample, match=r" float_range$") as caught:
        cropfeed.read_image(tmp_path / "floats.npy")
    assert for_command(caught.value.text).endswith(" --float-range")


REFUSED_BY_HEADER = [
    (b"", "is empty"),
    (b"some text", "is not PNG, JPEG"),
    (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    (b"8BPS\0\1", "is a Photoshop file, which cropfeed cannot read; export it to PNG"),
    (png(60000, 60000, 8, 2, b""), "60000x60000 pixels, over the limit of 200 megapixels"),
    (JPEG.replace(b"\x08\0\x18\0\x28", struct.pack(">BHH", 8, 60000, 60000)), "200 megapixels"),
    (bmp(60000, 60000, 24, b""), "200 megapixels"),
    (b"P6 60000 60000 255\n", "200 megapixels"),
    (zipped(npy_header((60000, 60000))), "200 megapixels"),
    (zipped(npy_header((2, 2)) + bytes(1 << 20)), "not of the size"),
    (b"\x93NUMPY\2\0\xff\xff\xff\xff{", "is damaged"),
    (written(np.save, np.array([[{}]])), "pickled"),
    (written(np.save, RGB.astype(int)), "int64 values"),
    (written(np.save, RGB.transpose(2, 0, 1)), "shape .3, 24, 40.*transpose"),
    (written(np.savez, noisy=RGB, clean=RGB), "2 arrays .'noisy', 'clean'"),
]


@pytest.mark.parametrize(("data", "reason"), REFUSED_BY_HEADER, ids=[reason for _, reason in REFUSED_BY_HEADER])
def test_a_header_is_enough_to_refuse(data, reason):
    assert_bad(data, reason)
    with pytest.raises(BadExample, match=reason):
        probe(io.BytesIO(data))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_cut_file_is_bad_or_has_lost_no_pixel(name, monkeypatch, capfd, caplog):
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 1)
    data = SAMPLES[name]
    whole = decode(data)
    for end in {*range(0, len(data), 23), *range(len(data))[-40:]}:
        with contextlib.suppress(BadExample):
            assert_decodes(data[:end], whole)
    assert (capfd.readouterr().err, caplog.text) == ("", "")


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_gives_a_reason_or_pixels_that_fit_the_header(name, capfd, caplog):
    has_checksums = "png" in name or name == "npz"

    @settings(quick, max_examples=40)
    @given(st.dictionaries(st.integers(0, 200) | st.integers(0, 9999), st.integers(1, 255), min_size=1, max_size=3))
    def check(flips):
        data = bytearray(SAMPLES[name])
        for position, bits in flips.items():
            data[position % len(data)] ^= bits
        with contextlib.suppress(BadExample):
            assert_decodes(bytes(data), decode(SAMPLES[name] if has_checksums else bytes(data)))

    check()
    assert (capfd.readouterr().err, caplog.text) == ("", "")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_failed_read_is_never_a_bad_example(name):
    class Flaky(io.BytesIO):
        def read(self, size=-1):
            self.reads_left -= 1
            if self.reads_left == -1:
                raise OSError("the disk is gone")
            return super().read(min(size, 300))

    for good_reads in range(12):
        file = Flaky(SAMPLES[name])
        file.reads_left = good_reads
        try:
            header = probe(file)
        except OSError as error:
            assert str(error) == "the disk is gone"
        else:
            assert file.reads_left >= 0
            assert header == probe(io.BytesIO(SAMPLES[name]))


def test_threads_decode_what_one_thread_does():
    files = list(SAMPLES.values()) * 4
    with ThreadPoolExecutor(8) as pool:
        for data, image in zip(files, pool.map(decode, files), strict=True):
            assert_decodes(data, image)


def test_wrong_options_name_the_option():
    with pytest.raises(Error, match=r"^alpha cannot be 'black'"):
        Decoding(alpha="black")
    with pytest.raises(Error, match=r"^float_range cannot be"):
        Decoding(float_range=(1, 1))


def test_importing_loads_no_codec():
    heavy = {"PIL", "cv2", "imagecodecs", "numba", "tifffile"}
    code = f"import sys, cropfeed.transforms.codecs.decode; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
