"""The colours of video frames, against the standard's formulas in float64."""

import io
import os

import av
import numpy as np
import pytest
import videos
from hypothesis import given
from hypothesis import strategies as st
from making import run_python
from videos import MATRICES, by_the_standard, encoded, random_frame, read_video, samples_of

from cropfeed.errors import BadExample

TAGS = {name: str(tag) for name, (tag, _, _) in MATRICES.items()} | {"ycgco": "8"}
SITINGS = {"left": (0.5, 0), "center": (0.5, 0.5), "topleft": (0, 0), "top": (0, 0.5)}
PLANAR = ["yuv420p", "yuv422p", "yuv444p", "yuv420p10le", "yuv422p12le", "yuv444p16le", "yuv420p16le"]


def pixels(data, **decoding):
    return read_video(data, **decoding)[0][0]


def assert_rounded(image, exact):
    assert image.shape == exact.shape
    assert np.abs(image - exact).max() < 0.52


def decoded(data):
    with av.open(io.BytesIO(data)) as container:
        return next(container.decode(video=0))


@given(
    pixel_format=st.sampled_from(PLANAR),
    size=st.tuples(st.integers(1, 20), st.integers(1, 70)),
    matrix=st.sampled_from(list(TAGS)),
    full_range=st.booleans(),
    location=st.sampled_from(list(SITINGS)),
)
def test_every_pixel_is_within_rounding_of_the_standard(pixel_format, size, matrix, full_range, location):
    location = location if "420" in pixel_format else "left"
    frame = random_frame(pixel_format, size)
    tags = {"colorspace": TAGS[matrix], "color_range": "pc" if full_range else "tv", "chroma_sample_location": location}
    assert_rounded(
        pixels(encoded(frame, level="1", **tags)), by_the_standard(frame, matrix, full_range, SITINGS[location])
    )


@pytest.mark.parametrize("location", range(6))
def test_each_siting_that_h264_can_declare(location):
    frame = random_frame()
    data = encoded(frame, "libx264", "mp4", qp="0", **{"x264-params": f"chromaloc={location}"})
    assert_rounded(pixels(data), by_the_standard(frame, siting=((0.5, 0, 1)[location // 2], location % 2 / 2)))


@pytest.mark.parametrize(
    ("codec", "container", "pixel_format", "expected"),
    [
        ("libx264", "h264", "yuv420p", {}),
        ("libvpx-vp9", "webm", "yuv420p", {}),
        ("mpeg2video", "mpegts", "yuv420p", {}),
        ("mpeg4", "avi", "yuv420p", {}),
        ("prores", "mov", "yuv422p10le", {}),
        ("ffv1", "avi", "yuv411p", {}),
        ("ffv1", "avi", "yuv410p", {"siting": (0.5, 0.5)}),
        ("ffv1", "avi", "yuv440p", {}),
        ("mjpeg", "avi", "yuvj420p", {"siting": (0.5, 0.5), "full_range": True}),
        ("mjpeg", "avi", "yuvj422p", {"siting": (0.5, 0.5), "full_range": True}),
    ],
)
def test_chroma_without_a_tag_lies_where_its_format_puts_it(codec, container, pixel_format, expected):
    data = encoded(random_frame(pixel_format, (32, 48)), codec, container)
    assert_rounded(pixels(data), by_the_standard(decoded(data), **expected))


def test_the_fields_of_an_interlaced_frame_keep_their_own_chroma():
    frame = random_frame(size=(32, 48))
    data = encoded(frame, "libx264", "mp4", qp="0", flags="+ildct")
    assert_rounded(pixels(data), by_the_standard(frame, fields=2))


@pytest.mark.parametrize(("size", "red"), [((720, 1280), 255), ((578, 16), 255), ((16, 1280), 255), ((576, 1024), 233)])
def test_untagged_hd_is_bt709_and_anything_smaller_is_bt601(size, red):
    frame = random_frame(size=size)
    for plane, level in zip(samples_of(frame), (63, 102, 240), strict=True):
        plane[:] = level
    assert np.unique(pixels(encoded(frame, "libx264", "mp4", qp="0", preset="ultrafast"))[..., 0]).tolist() == [red]


def test_options_override_the_tags():
    frame = random_frame("yuv444p")
    data = encoded(frame, colorspace="bt709", color_range="pc")
    assert_rounded(pixels(data, colour_matrix="bt2020"), by_the_standard(frame, "bt2020", full_range=True))
    assert_rounded(pixels(data, colour_range="limited"), by_the_standard(frame, "bt709"))


@pytest.mark.parametrize("tag", range(10, 15))
def test_other_matrices_are_refused(tag):
    with pytest.raises(BadExample, match=r"has the colour matrix .* colour_matrix"):
        pixels(encoded(random_frame(), colorspace=str(tag)))


@pytest.mark.parametrize("stored", ["xyz12le", "bayer_rggb8"])
def test_samples_that_are_not_plain_colours_are_refused(stored):
    frame = av.VideoFrame(16, 16, stored)
    frame.planes[0].update(bytes(frame.planes[0].buffer_size))
    with pytest.raises(BadExample, match=f"has the pixel format {stored}"):
        pixels(encoded(frame, "rawvideo", "nut"))


def raw_video(pixel_format, size, *planes):
    frame = av.VideoFrame(size[1], size[0], pixel_format)
    for plane, samples in zip(frame.planes, planes, strict=True):
        rows = np.ascontiguousarray(samples).view(np.uint8).reshape(plane.height, -1)
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : rows.shape[1]] = rows
    return encoded(frame, "rawvideo", "nut")


def pairs(first, second):
    return np.dstack([first, second]).reshape(len(first), -1)


@pytest.mark.parametrize(
    ("stored", "planar", "pack"),
    [
        ("nv12", "yuv420p", lambda y, u, v: (y, pairs(u, v))),
        ("nv21", "yuv420p", lambda y, u, v: (y, pairs(v, u))),
        ("yuyv422", "yuv422p", lambda y, u, v: [pairs(y, pairs(u, v))]),
        ("uyvy422", "yuv422p", lambda y, u, v: [pairs(pairs(u, v), y)]),
        ("yvyu422", "yuv422p", lambda y, u, v: [pairs(y, pairs(v, u))]),
        ("yuv420p10be", "yuv420p10le", lambda *planes: [plane.byteswap() for plane in planes]),
    ],
)
def test_the_layout_of_the_samples_changes_nothing(stored, planar, pack):
    planes = samples_of(random_frame(planar, (16, 32)))
    expected = pixels(raw_video(planar, (16, 32), *planes))
    np.testing.assert_array_equal(pixels(raw_video(stored, (16, 32), *pack(*planes))), expected, strict=True)


@pytest.mark.parametrize(("stored", "dtype"), [("rgb24", "u1"), ("rgb48le", "<u2"), ("rgb48be", ">u2")])
def test_rgb_is_kept_as_it_is(stored, dtype):
    rgb = np.random.default_rng(0).integers(0, np.iinfo(dtype).max + 1, (7, 12, 3)).astype(dtype)
    np.testing.assert_array_equal(pixels(raw_video(stored, (7, 12), rgb), colour_range="limited"), rgb)


def test_deep_rgb_and_grey_reach_white():
    green, blue, red = samples_of(frame := random_frame("gbrp10le"))
    assert_rounded(pixels(encoded(frame)), np.dstack([red, green, blue]) / 1023 * 65535)
    (grey,) = samples_of(frame := random_frame("gray"))
    assert_rounded(pixels(encoded(frame)), np.dstack([grey] * 3).astype(float))
    assert_rounded(pixels(encoded(frame, color_range="tv")), np.dstack([((grey - 16.0) / 219).clip(0, 1) * 255] * 3))


@pytest.mark.parametrize(("pixel_format", "top", "white"), [("yuva420p", 255, 255), ("yuva444p10le", 1023, 65535)])
def test_alpha_is_composited_on_white_or_dropped(pixel_format, top, white):
    frame = random_frame(pixel_format)
    data, colours = encoded(frame, chroma_sample_location="left"), by_the_standard(frame)
    assert_rounded(pixels(data, alpha="drop"), colours)
    alpha = samples_of(frame)[3][..., None] / top
    assert np.abs(pixels(data) - (colours * alpha + white * (1 - alpha))).max() < 1.5


def test_the_alpha_of_webm_is_not_dropped_unasked():
    data = encoded(random_frame("yuva420p"), "libvpx-vp9", "webm")
    with pytest.raises(BadExample, match="alpha='drop'"):
        pixels(data)
    assert_rounded(pixels(data, alpha="drop"), by_the_standard(decoded(data)))


def test_grey_with_alpha():
    samples = np.array([[[10, 255], [20, 0]]] * 2, np.uint8)
    assert pixels(raw_video("ya8", (2, 2), samples))[0].tolist() == [[10] * 3, [255] * 3]


ON_A_PLAIN_PROCESSOR = """
import ctypes, sys, av
from videos import read_video

ctypes.CDLL(av._core.__file__).av_force_cpu_flags(0)
for path in sys.argv[1:]:
    read_video(open(path, "rb").read())[0].tofile(path + ".rgb")
"""


def test_a_processor_without_vector_instructions_gives_the_same_bytes(tmp_path):
    paths = [tmp_path / codec for codec in ("libx264", "mpeg2video", "mpeg4")]
    for path in paths:
        path.write_bytes(encoded(random_frame(size=(48, 208)), path.name))
    settings = {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.path.dirname(videos.__file__)}
    result = run_python("-c", ON_A_PLAIN_PROCESSOR, *paths, env=os.environ | settings)
    assert result.returncode == 0, result.stderr
    for path in paths:
        assert path.with_suffix(".rgb").read_bytes() == pixels(path.read_bytes()).tobytes()
