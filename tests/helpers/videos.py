"""Writes small videos with PyAV, and makes the frames for them."""

import io
from fractions import Fraction
from functools import cache
from itertools import pairwise

import av
import cv2
import numpy as np
import skimage.data

from cropfeed.transforms.codecs.decode import Decoding
from cropfeed.transforms.video.frames import read_frames, scan

SIZE = (96, 128)

# FFmpeg's number for each matrix, and the weights of red and blue in its luma.
MATRICES = {
    "bt601": (6, 0.299, 0.114),
    "bt709": (1, 0.2126, 0.0722),
    "bt2020": (9, 0.2627, 0.0593),
    "fcc": (4, 0.30, 0.11),
    "smpte240m": (7, 0.212, 0.087),
}


@cache
def photo(name):
    """One of the pictures that scikit-image ships, as RGB."""
    image = getattr(skimage.data, name)()
    return np.dstack([image] * 3) if image.ndim == 2 else image


def pan(name, count, step=2, size=SIZE):
    """Frames from a camera that moves right over a photo by `step` pixels a frame."""
    height, width = size
    image, needed = photo(name), width + step * count
    zoom = max(needed / image.shape[1], 1.5 * height / image.shape[0])
    image = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)
    top = (len(image) - height) // 2
    return [image[top : top + height, step * number : step * number + width].copy() for number in range(count)]


def to_yuv(rgb, matrix="bt601", full_range=False, pixel_format="yuv420p"):
    """A tagged PyAV frame, by the textbook's formulas."""
    tag, red, blue = MATRICES[matrix]
    frame = av.VideoFrame(rgb.shape[1], rgb.shape[0], pixel_format)
    frame.colorspace, frame.color_range = tag, 2 if full_range else 1
    bits = frame.format.components[0].bits
    unit, top = 2 ** (bits - 8), 2**bits - 1
    rgb = rgb / np.iinfo(rgb.dtype).max
    luma = rgb @ [red, 1 - red - blue, blue]
    chroma = [(rgb[..., 2] - luma) / (2 - 2 * blue), (rgb[..., 0] - luma) / (2 - 2 * red)]
    levels = [luma * top if full_range else (16 + 219 * luma) * unit]
    levels += [128 * unit + values * (top if full_range else 224 * unit) for values in chroma]
    for plane, values in zip(frame.planes, levels, strict=True):
        rows = np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16).reshape(plane.height, -1)
        values = cv2.resize(values, (plane.width, plane.height), interpolation=cv2.INTER_AREA)
        rows[:, : plane.width] = values.round().clip(0, top)
    return frame


def samples_of(frame):
    """Writable views of the planes of a planar frame."""
    dtype = np.uint8 if frame.format.components[0].bits == 8 else np.uint16
    return [np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes]


def by_the_standard(frame, matrix="bt601", full_range=False, siting=(0.5, 0), fields=1):
    """The unrounded RGB of a planar YUV frame by ITU-T H.273, on 0..255, or on 0..65535 for more than 8 bits.

    `siting` is where chroma lies among the rows and the columns that share it: 0 at the first, 1 at the last.
    """
    bits = frame.format.components[0].bits
    unit, top = 2 ** (bits - 8), 2**bits - 1
    luma, *chroma = (plane.astype(float) for plane in samples_of(frame)[:3])

    def upsampled(values, length, step, siting, fields):
        places, result = step * np.arange(len(values)) + siting * (step - 1), np.empty(length)
        for field in range(fields):
            wanted = np.arange(field, length, fields)
            result[wanted] = np.interp(wanted, places[field::fields], values[field::fields])
        return result

    down, across = 4 // frame.format.chroma_height(4), 4 // frame.format.chroma_width(4)
    chroma = [np.apply_along_axis(upsampled, 0, plane, frame.height, down, siting[0], fields) for plane in chroma]
    chroma = [np.apply_along_axis(upsampled, 1, plane, frame.width, across, siting[1], 1) for plane in chroma]
    y = luma / top if full_range else (luma / unit - 16) / 219
    span = top if full_range else (219 if matrix == "ycgco" else 224) * unit
    u, v = ((plane - 128 * unit) / span for plane in chroma)
    if matrix == "ycgco":
        r, g, b = y - u + v, y + u, y - u - v
    else:
        _, red, blue = MATRICES[matrix]
        r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
        g = (y - red * r - blue * b) / (1 - red - blue)
    return np.dstack([r, g, b]).clip(0, 1) * (255 if bits == 8 else 65535)


def write_video(
    path,
    frames,
    codec="libx264",
    *,
    options=None,
    container_options=None,
    pixel_format="yuv420p",
    matrix="bt601",
    full_range=False,
    tagged=True,
    times=None,
    rotation=None,
):
    """Encodes RGB frames in the container that the suffix names, with a keyframe every 8. Returns `path`.

    `times` are in 25ths of a second. `rotation` is (degrees anticlockwise, hflip, vflip).
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    defaults = {"g": "8", **({"crf": "12", "preset": "veryfast"} if codec == "libx264" else {})}
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, 25, defaults | (options or {}))
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], pixel_format
        stream.codec_context.thread_count = 1
        if tagged:
            stream.codec_context.colorspace = MATRICES[matrix][0]
            stream.codec_context.color_range = 2 if full_range else 1
        if rotation:
            stream.set_display_rotation(rotation[0], hflip=rotation[1], vflip=rotation[2])
        for time, rgb in zip(times or range(len(frames)), frames, strict=True):
            frame = to_yuv(rgb, matrix, full_range, pixel_format)
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def random_frame(pixel_format="yuv420p", size=(18, 22), seed=0):
    """A planar frame in which every sample is noise, over the whole range of its bits."""
    frame, rng = av.VideoFrame(size[1], size[0], pixel_format), np.random.default_rng(seed)
    for plane in samples_of(frame):
        plane[:] = rng.integers(0, 2 ** frame.format.components[0].bits, plane.shape)
    return frame


def encoded(frame, codec="ffv1", container_format="matroska", **options):
    """The bytes of a video of one PyAV frame. The options are the encoder's, which include the colour tags."""
    file = io.BytesIO()
    with av.open(file, "w", container_format) as container:
        stream = container.add_stream(codec, 25, options)
        stream.height, stream.width, stream.pix_fmt = frame.height, frame.width, frame.format.name
        container.mux(stream.encode(frame) + stream.encode())
    return file.getvalue()


def read_video(source, divided_at=(), every=1, threads=1, **decoding):
    """All wanted frames of a path or bytes, and the positions that a cut follows. Read in parts, if told where."""
    file = io.BytesIO(source if isinstance(source, bytes) else source.read_bytes())
    times = scan(file, Decoding(**decoding)).times[::every]
    bounds = sorted({0, *divided_at, len(times)})
    results = []
    for start, stop in pairwise(bounds):
        next_time = times[stop] if stop < len(times) else None
        results += read_frames(file, times[start:stop], next_time, Decoding(**decoding), threads)
    return np.stack([pixels() for pixels, _ in results]), [position for position, (_, cut) in enumerate(results) if cut]
