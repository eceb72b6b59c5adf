"""Real-ESRGAN's and RealBasicVSR's degradations in plain steps, on 0..255. Nothing here uses cropfeed.

`draw_...` makes a recipe's random choices, and `degrade_...` applies them. The choices have the names that `info` gives
them, so a test can also apply those that cropfeed made.
"""

import io

import av
import cv2
import numpy as np
from scipy import fft, special

from paper_recipes.plain import jpeg

# The quantisation tables of the JPEG standard, annex K.
LUMA = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
CHROMA = np.pad([[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]], (0, 4), constant_values=99)
TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


def sharpen(image):
    """Unsharp masking, which fades out where the detail is under 10 levels."""

    def blurred(values):
        return cv2.GaussianBlur(values.astype(np.float32), (51, 51), 8)

    detail = image - blurred(image)
    share = blurred(np.abs(detail) > 10)
    return share * np.clip(image + detail / 2, 0, 255) + (1 - share) * image


def blur(image, kernel):
    return cv2.filter2D(image.astype(np.float32), -1, np.asarray(kernel, np.float32))


def torch_resize(image, side, method, factor=None):
    """PyTorch's `interpolate` of a square. Given a `scale_factor`, it places the pixels by that, not by the size."""
    old, new = len(image), np.arange(side)
    weights = np.zeros((side, old), np.float32)
    if method == "adaptive":
        for row in new:
            weights[row, row * old // side : -(-(row + 1) * old // side)] = 1
    else:
        centres = (new + 0.5) / (factor or side / old) - 0.5
        for tap in np.floor(centres).astype(int) + np.arange(-1, 3)[:, None]:
            x = np.abs(tap - centres)
            cubic = np.where(x <= 1, 1.25 * x**3 - 2.25 * x**2 + 1, -0.75 * (x**3 - 5 * x**2 + 8 * x - 4))
            weights[new, tap.clip(0, old - 1)] += cubic if method == "bicubic" else np.maximum(1 - x, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    return (weights @ np.ascontiguousarray(image.transpose(2, 0, 1), np.float32) @ weights.T).transpose(1, 2, 0)


def float_jpeg(image, quality):
    """Real-ESRGAN's JPEG: it rounds only the coefficients, transposes the tables, and repeats the chroma."""

    def quantised(plane, table):
        steps = table.T * (50 / quality if quality < 50 else 2 - quality / 50)
        blocks = fft.dctn(plane.reshape(len(plane) // 8, 8, -1, 8), axes=(1, 3), norm="ortho") / steps[:, None]
        return fft.idctn(np.rint(blocks) * steps[:, None], axes=(1, 3), norm="ortho").reshape(plane.shape)

    side = len(image)
    padded = np.pad(image.clip(0, 255), ((0, -side % 16), (0, -side % 16), (0, 0)))
    luma, *chroma = np.moveaxis(padded @ TO_YCBCR.T, 2, 0)
    halves = [cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for plane in chroma]
    planes = [
        quantised(luma - 128, LUMA) + 128,
        *(quantised(half, CHROMA).repeat(2, 0).repeat(2, 1) for half in halves),
    ]
    return (np.dstack(planes) @ np.linalg.inv(TO_YCBCR).T).clip(0, 255)[:side, :side].astype(np.float32)


def poisson_levels(pixels):
    return 2 ** np.ceil(np.log2(np.count_nonzero(np.bincount(pixels.astype(int).ravel()))))


def add_noise(image, sigma, strength, is_grey, rng):
    """Gaussian noise if there is a `sigma`, and otherwise Poisson noise."""
    base = image @ TO_YCBCR[:1].T if is_grey else image
    if sigma:
        return (image + rng.normal(0, sigma, base.shape)).astype(np.float32)
    base = np.rint(base).clip(0, 255)
    photons = poisson_levels(base) / 255
    return (image + strength * (rng.poisson(base * photons) / photons - base)).astype(np.float32)


def encode(frames, codec, bitrate):
    """Through an MP4 file at one frame a second. The encoder scales every frame to the size of the first."""
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        # Without the option, x264's result varies from run to run on some processors.
        stream = container.add_stream(codec, 1, {"x264-params": "cpu-independent=1"} if codec == "libx264" else {})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt, stream.bit_rate, stream.codec_context.thread_count = "yuv420p", int(bitrate), 1
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.clip(0, 255).astype(np.uint8), "rgb24")))
        container.mux(stream.encode())
    file.seek(0)
    with av.open(file, "r") as container:
        return [frame.to_ndarray(format="rgb24").astype(np.float32) for frame in container.decode(video=0)]


def walk(rng, low, high, step, frames, start=None):
    """A parameter for each frame, which drifts within its range."""
    values = [rng.uniform(low, high) if start is None else start]
    for change in rng.uniform(-step, step, frames - 1):
        values.append(min(max(values[-1] + change, low), high))
    return np.array(values)


def normalised(kernels):
    """Each sums to 1, and is padded to 21 by 21."""
    border = (21 - kernels.shape[-1]) // 2
    return np.pad(kernels / kernels.sum(axis=(1, 2), keepdims=True), ((0, 0), (border, border), (border, border)))


def draw_sinc(rng, frames, is_last):
    radius = rng.integers(3, 11)
    cutoffs = walk(rng, np.pi / (3 if is_last or 2 * radius + 1 < 13 else 5), np.pi, 0.0628, frames)
    phase = np.multiply.outer(cutoffs, np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1])) + 1e-12
    return normalised(special.j1(phase) / phase)


def draw_kernels(rng, most_sigma, frames):
    """For a still image, beta is at most 1 half of the time. For video it drifts, without MMagic's second draw."""
    if rng.random() < 0.1:
        return draw_sinc(rng, frames, is_last=False)
    kind, is_anisotropic = divmod(rng.choice(6, p=(0.45, 0.25, 0.12, 0.03, 0.12, 0.03)), 2)
    least, most, step = ((1, 1, 0), (0.5, 4, 0.05), (1, 2, 0.1))[kind]
    if frames == 1:
        least, most = (least, 1) if rng.random() < 0.5 else (1, most)
    spans = [(0.2, most_sigma, 0.02), (0.2, most_sigma, 0.02), (-np.pi, np.pi, 0.31416), (least, most, step)]
    *sigmas, angle, beta = (walk(rng, *span, frames)[:, None, None] for span in spans)
    radius = rng.integers(3, 11)
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    turned = (x + 1j * y) * np.exp(-1j * angle)
    power = ((turned.real / sigmas[0]) ** 2 + (turned.imag / sigmas[is_anisotropic]) ** 2) ** beta
    return normalised(1 / (1 + power) if kind == 2 else np.exp(-power / 2))


def draw_choices(rng, frames):
    """Real-ESRGAN's for one frame, and RealBasicVSR's for more. Each but the scalars has an axis of frames."""
    no_blur, methods = (
        normalised(np.ones((frames, 1, 1))),
        ("area" if frames > 1 else "adaptive", "bilinear", "bicubic"),
    )
    choices = {
        "kernel": draw_kernels(rng, 3, frames),
        "kernel_2": draw_kernels(rng, 1.5, frames) if rng.random() < 0.8 else no_blur,
        "kernel_3": draw_sinc(rng, frames, is_last=True) if rng.random() < 0.8 else no_blur,
        "method_3": methods[rng.integers(3)],
        "compresses_last": rng.random() < 0.5,
    }
    for suffix, (least, most, step), up_down_keep, most_sigma, most_strength in (
        ("", (0.15, 1.5, 0.015), (0.2, 0.7, 0.1), 30, 3),
        ("_2", (0.3, 1.2, 0.03), (0.3, 0.4, 0.3), 25, 2.5),
    ):
        factor = rng.choice([rng.uniform(1, most), rng.uniform(least, 1), 1], p=up_down_keep)
        is_gaussian = rng.random() < 0.5
        stage = {
            "factor": walk(rng, least, most, step, frames, factor),
            "method": methods[rng.integers(3)],
            "sigma": walk(rng, 1, most_sigma, 0.1, frames) * is_gaussian,
            "strength": walk(rng, 0.05, most_strength, 0.005, frames) * (not is_gaussian),
            "grey": rng.random() < 0.4,
            "quality": np.rint(walk(rng, 30, 95, 3, frames)),
            "codec": ("libx264", "libx264", "mpeg4")[rng.integers(3)],
            "bitrate": rng.integers(10_000, 100_001),
        }
        choices |= {name + suffix: value for name, value in stage.items()}
    return choices


def _noisy(image, choices, suffix, frame, rng):
    sigma, strength = (choices[name + suffix][frame] for name in ("sigma", "strength"))
    return add_noise(image, sigma, strength, choices["grey" + suffix], rng)


def degrade_still(image, choices, rng):
    """Real-ESRGAN's input, from a sharpened square."""
    side, (factor,), (second_factor,) = len(image) // 4, choices["factor"], choices["factor_2"]
    image = torch_resize(blur(image, choices["kernel"][0]), int(len(image) * factor), choices["method"], factor)
    image = float_jpeg(_noisy(image, choices, "", 0, rng), choices["quality"][0])
    image = torch_resize(blur(image, choices["kernel_2"][0]), int(side * second_factor), choices["method_2"])
    last_steps = [
        lambda image: float_jpeg(image, choices["quality_2"][0]),
        lambda image: blur(torch_resize(image, side, choices["method_3"]), choices["kernel_3"][0]),
    ]
    image = _noisy(image, choices, "_2", 0, rng).clip(0, 255)
    for step in last_steps[:: -1 if choices["compresses_last"] else 1]:
        image = step(image)
    return np.rint(image).clip(0, 255)


def degrade_window(frames, choices, rng):
    """RealBasicVSR's input, from sharpened squares."""
    methods = {"area": cv2.INTER_AREA, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}

    def resize(frame, side, suffix):
        return cv2.resize(frame.astype(np.float32), (side, side), interpolation=methods[choices["method" + suffix]])

    def stage(frames, suffix):
        for t, frame in enumerate(frames):
            side = int(len(frames[0]) * choices["factor" + suffix][t]) // 2 * 2
            frame = resize(blur(frame, choices["kernel" + suffix][t]), side, suffix)
            yield jpeg(_noisy(frame, choices, suffix, t, rng), choices["quality" + suffix][t])

    last_steps = [
        lambda frames: encode(frames, choices["codec_2"], choices["bitrate_2"]),
        lambda frames: [blur(resize(frame, 64, "_3"), choices["kernel_3"][t]) for t, frame in enumerate(frames)],
    ]
    frames = list(stage(encode(list(stage(frames, "")), choices["codec"], choices["bitrate"]), "_2"))
    for step in last_steps[:: -1 if choices["compresses_last"] else 1]:
        frames = step(frames)
    return np.clip(frames, 0, 255)
