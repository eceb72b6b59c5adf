"""Each recipe as a fast Dataset would do it, from decoded images in memory.

What the authors prepare once, such as the small inputs and the rescaled copies, is prepared before the timing. What
they do for each sample is timed. Images that are only copied are kept as planes, which OpenCV turns fastest.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

import cropfeed
from benchmarks.loading import real_esrgan as second_order
from benchmarks.loading.crops import orient
from benchmarks.papers import real_basicvsr as second_order_video
from benchmarks.papers.workers import Peer, as_floats

Rng = np.random.Generator
Example = Sequence[np.ndarray]
ROLES = ("input", "target")


def _images(path: str, roles: Sequence[str] = ("target",)) -> Iterator[list[np.ndarray]]:
    """The dataset only saves decoding the files again."""
    data = cropfeed.open(path)
    return ([np.array(example[role]) for role in roles] for example in map(data.__getitem__, range(len(data))))


def _planes(image: np.ndarray) -> np.ndarray:
    return np.stack(cv2.split(image))


def _planar(path: str, roles: Sequence[str] = ROLES) -> list[Example]:
    return [[_planes(image) for image in example] for example in _images(path, roles)]


def _clips(path: str, roles: Sequence[str] = ROLES, arrange: Callable[..., np.ndarray] = _planes) -> list[Example]:
    """For each clip and role, one array whose first axis is time."""
    frames = zip(cropfeed.open(path).keys, _images(path, roles), strict=True)
    clips = ([images for _, images in clip] for _, clip in groupby(frames, lambda frame: frame[0].rpartition("/")[0]))
    return [[np.stack([*map(arrange, images)]) for images in zip(*clip, strict=True)] for clip in clips]


def _copy(example: Example, outputs: Sequence[np.ndarray], down: float, across: float, flips: Sequence[bool]) -> None:
    """Copies the same place from each array of planes, or list of frames, to its output. The first is the smallest."""
    least = outputs[0].shape[-1]
    height, width = example[0][0].shape[-2:]
    top, left = int(down * (height - least + 1)), int(across * (width - least + 1))
    for planes, output in zip(example, outputs, strict=True):
        side = output.shape[-1]
        y, x = top * side // least, left * side // least
        for frame, result in zip(planes, output, strict=True) if output.ndim == 4 else [(planes, output)]:
            orient(frame[:, y : y + side, x : x + side], result, *flips)


def _copier(examples: Sequence[Example], odds: Sequence[float] = (0.5, 0.5, 0.5)) -> Callable[..., None]:
    """`odds` are those of the two flips and the transposition."""

    def fill(rng: Rng, *outputs: np.ndarray) -> None:
        pick, down, across, *flips = rng.random(6).tolist()
        flips = [flip < chance for flip, chance in zip(flips, odds, strict=True)]
        _copy(examples[int(pick * len(examples))], outputs, down, across, flips)

    return fill


def _crop(images: Sequence[np.ndarray], side: int, rng: Rng, turns: bool = True) -> np.ndarray:
    """A random crop in a random orientation, with the channels last. Without `turns` it is only flipped sideways."""
    pick, down, across, *flips = rng.random(6).tolist()
    image = images[int(pick * len(images))]
    top, left = int(down * (image.shape[-3] - side + 1)), int(across * (image.shape[-2] - side + 1))
    crop = image[..., top : top + side, left : left + side, :]
    result, (hflip, vflip, transposed) = np.empty(crop.shape, crop.dtype), (flip < 0.5 for flip in flips)
    frames = (crop, result) if crop.ndim == 4 else (crop[None], result[None])
    orient(*frames, hflip, vflip and turns, transposed and turns)
    return result


def _by_area(examples: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
    return [example for example, size in zip(examples, sizes, strict=True) for _ in range(round(8 * size / min(sizes)))]


def _squares(*sides: int, frames: tuple[int, ...] = (), kind: type = np.uint8) -> list[tuple[tuple[int, ...], type]]:
    return [((*frames, 3, side, side), kind) for side in sides]


def swinir() -> Peer:
    pairs = _planar("data/div2k")
    return Peer(4, _squares(48, 192), _copier(_by_area(pairs, [high.size for _, high in pairs])))


def edsr() -> Peer:
    halve = {"dsize": None, "fx": 0.5, "fy": 0.5, "interpolation": cv2.INTER_AREA}
    pairs = [(_planes(cv2.resize(high, **halve)), _planes(high)) for (high,) in _images("data/div2k")]
    return Peer(16, _squares(48, 96), _copier(_by_area(pairs, [high.size for _, high in pairs])))


def restormer() -> Peer:
    def mix(rng: Rng, *batch: np.ndarray) -> Sequence[np.ndarray]:
        if rng.random() < 0.5:
            return as_floats(rng, *batch)
        weight, partners = rng.beta(1.2, 1.2) / 255, rng.permutation(8)
        mixed = [np.empty(images.shape, np.float32) for images in batch]
        for images, results in zip(batch, mixed, strict=True):
            for image, partner, result in zip(images, partners, results, strict=True):
                one, other = image.reshape(-1, 128), images[partner].reshape(-1, 128)
                cv2.addWeighted(one, weight, other, 1 / 255 - weight, 0, result.reshape(-1, 128), cv2.CV_32F)
        return mixed

    return Peer(8, _squares(128, 128), _copier(_planar("data/sidd")), mix)


def dual_pixel() -> Peer:
    return Peer(8, [((6, 128, 128), np.uint16), ((3, 128, 128), np.uint16)], _copier(_planar("data/dpdd")))


def nafnet() -> Peer:
    return Peer(8, _squares(256, 256), _copier(_planar("data/gopro")))


def real_esrgan() -> Peer:
    """Sharpens and degrades the crop alone, which is less work than the published code's 400 pixels."""
    copies = [
        cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        for (image,) in _images("data/df2k")
        for factor in (1, 0.75, 0.5, 1 / 3)
    ]
    copies = [image for image in copies if min(image.shape[:2]) >= 256]
    images = _by_area(copies, [image.size for image in copies])

    def fill(rng: Rng, low: np.ndarray, target: np.ndarray, original: np.ndarray) -> None:
        crop = _crop(images, 256, rng, turns=False)
        sharp = second_order_video.sharpen(crop)
        cv2.split(second_order.degrade(sharp, 4, rng), list(low))
        cv2.split(sharp * np.float32(1 / 255), list(target))
        cv2.split(crop, list(original))

    return Peer(12, [*_squares(64), *_squares(256, kind=np.float32), *_squares(256)], fill, is_slow=True)


def liif() -> Peer:
    images = [image for (image,) in _images("data/div2k")]

    def fill(rng: Rng, low: np.ndarray, coord: np.ndarray, cell: np.ndarray, rgb: np.ndarray) -> None:
        side = round(48 * rng.uniform(1, 4))
        crop = _crop(images, side, rng)
        small = np.asarray(Image.fromarray(crop).resize((48, 48), Image.Resampling.BICUBIC))
        low[:] = small.transpose(2, 0, 1) * np.float32(2 / 255) - 1
        chosen = rng.choice(side * side, 2304, replace=False)
        rgb[:] = crop.reshape(-1, 3).take(chosen, axis=0) * np.float32(2 / 255) - 1
        coord[:, 0], coord[:, 1] = divmod(chosen, side)
        coord *= 2 / side
        coord += 1 / side - 1
        cell[:] = 2 / side

    return Peer(16, [(shape, np.float32) for shape in ((3, 48, 48), (2304, 2), (2304, 2), (2304, 3))], fill)


def basicvsr_reds() -> Peer:
    windows = [[each[t : t + 30] for each in clip] for clip in _clips("data/reds") for t in range(len(clip[0]) - 29)]
    return Peer(1, _squares(64, 256, frames=(30,)), _copier(windows))


def basicvsr_vimeo() -> Peer:
    """Sends seven frames, and mirrors them as it makes floats."""

    def mirror(_: Rng, *batch: np.ndarray) -> Sequence[np.ndarray]:
        results = [np.empty((2, 14, *frames.shape[2:]), np.float32) for frames in batch]
        for frames, result in zip(batch, results, strict=True):
            np.multiply(frames, np.float32(1 / 255), result[:, :7])
            np.multiply(frames, np.float32(1 / 255), result[:, :6:-1])
        return results

    return Peer(2, _squares(64, 256, frames=(7,)), _copier(_clips("data/vimeo")), mirror)


def basicvsr_test() -> Peer:
    clips, turn = _clips("data/vid4"), count()

    def fill(_: Rng, low: np.ndarray, high: np.ndarray) -> None:
        low[:], high[:] = clips[next(turn) % len(clips)]

    return Peer(1, [(frames.shape, np.uint8) for frames in clips[0]], fill)


def real_basicvsr() -> Peer:
    """Sharpens 15 frames and then mirrors them, where the published code sharpens all 30."""
    clips = _clips("data/reds", ["target"], np.asarray)
    windows = [frames[t : t + 15] for (frames,) in clips for t in range(len(frames) - 14)]

    def fill(rng: Rng, low: np.ndarray, target: np.ndarray, original: np.ndarray) -> None:
        crops = _crop(windows, 256, rng)
        sharp = [second_order_video.sharpen(crop) for crop in crops]
        for t, frame in enumerate(second_order_video.degrade(sharp + sharp[::-1], rng)):
            cv2.split(frame.clip(0, 255) * np.float32(1 / 255), list(low[t]))
        for t in range(15):
            cv2.split(sharp[t] * np.float32(1 / 255), list(target[t]))
            cv2.split(crops[t], list(original[t]))
        target[15:], original[15:] = target[14::-1], original[14::-1]

    outputs = [*_squares(64, 256, frames=(30,), kind=np.float32), *_squares(256, frames=(30,))]
    return Peer(2, outputs, fill, is_slow=True)


def drunet() -> Peer:
    copy = _copier(_planar("data/clean", ["target"]))

    def fill(rng: Rng, noisy: np.ndarray, sigma: np.ndarray, clean: np.ndarray) -> None:
        copy(rng, clean)
        sigma[:] = level = rng.uniform(0, 50 / 255)
        # PyTorch draws normal numbers faster than NumPy and OpenCV do.
        torch.from_numpy(noisy).normal_(0, level).add_(torch.from_numpy(clean), alpha=1 / 255)

    def add_map(rng: Rng, noisy: np.ndarray, sigma: np.ndarray, clean: np.ndarray) -> Sequence[np.ndarray]:
        return as_floats(rng, noisy, np.broadcast_to(sigma, (64, 1, 128, 128)).copy(), clean)

    return Peer(64, [*_squares(128, kind=np.float32), ((1, 1, 1), np.float32), *_squares(128)], fill, add_map)


def fbcnn() -> Peer:
    images = [image[..., ::-1].copy() for (image,) in _images("data/df2k")]

    def fill(rng: Rng, low: np.ndarray, high: np.ndarray, label: np.ndarray) -> None:
        crop, (rare, level, shifts, down, across) = _crop(images, 104, rng), rng.random(5).tolist()
        quality = 8 + int(89 * level) if rare < 0.25 else 10 + 10 * int(6 * level)
        top, left = (int(9 * down), int(9 * across)) if shifts < 0.5 else (0, 0)
        jpeg = cv2.imdecode(cv2.imencode(".jpg", crop, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)
        for image, output in ((jpeg, low), (crop, high)):
            cv2.split(image[top : top + 96, left : left + 96], list(output[::-1]))
        label[:] = 1 - quality / 100

    return Peer(64, [*_squares(96, 96), ((1,), np.float32)], fill)


def sid() -> Peer:
    """The authors amplify each input once and keep it in memory, so this does too."""
    exposures = cropfeed.open("data/sid").eval_batches(outputs=("long", "short"))
    pairs = [
        ((packed * np.minimum(long / short, 300)).clip(0, 65535).astype(np.uint16), target)
        for (packed, target), (long, short) in zip(_planar("data/sid"), exposures, strict=True)
    ]
    return Peer(1, [((4, 512, 512), np.uint16), *_squares(1024, kind=np.uint16)], _copier(pairs))


def promptir() -> Peer:
    clean, rain, haze = _planar("data/clean", ["target"]), _planar("data/rain"), _planar("data/haze")
    copiers = [_copier(examples) for examples in (clean, clean, clean, rain, haze)]
    tasks = np.repeat(range(5), [3 * len(clean)] * 3 + [120 * len(rain), len(haze)]).tolist()
    noise = torch.empty(3, 128, 128)

    def fill(rng: Rng, low: np.ndarray, high: np.ndarray, label: np.ndarray) -> None:
        label[:] = task = tasks[int(rng.random() * len(tasks))]
        if task >= 3:
            copiers[task](rng, low, high)
        else:
            copiers[task](rng, high)
            low[:] = noise.normal_(0, (15, 25, 50)[task]).add_(torch.from_numpy(high)).clamp_(0, 255).numpy()

    return Peer(8, [*_squares(128, 128), ((1,), np.int32)], fill)


def rife() -> Peer:
    clips = [frames for (frames,) in _clips("data/triplet", ["target"])]
    variants = [frames[::time, ::colour] for frames in clips for time in (1, -1) for colour in (1, -1)]
    copy = _copier([(frames[::2], frames[1]) for frames in variants], odds=(0.5, 0.5, 0))

    def fill(rng: Rng, ends: np.ndarray, middle: np.ndarray) -> None:
        copy(rng, ends.reshape(2, 3, 224, 224), middle)

    return Peer(16, [((6, 224, 224), np.uint8), *_squares(224)], fill)


def compressai() -> Peer:
    return Peer(16, _squares(256), _copier(_planar("data/images", ["target"]), odds=(0, 0, 0)))


def compressai_video() -> Peer:
    clips = [frames for (frames,) in _clips("data/vimeo", ["target"])]
    windows = [[frames[::interval][:3][::time]] for frames in clips for interval in (1, 2, 3) for time in (1, -1)]
    return Peer(16, _squares(256, frames=(3,)), _copier(windows, odds=(0, 0, 0)))
