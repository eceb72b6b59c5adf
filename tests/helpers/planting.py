"""Makes degraded pairs from photographs, with a known shift or none, and resized and recompressed copies."""

import cv2
import numpy as np

from cropfeed.transforms.bicubic import shrink

LONGEST_SHIFT = 10
_FILTERS = (cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4)


def _noise(image, rng):
    return image + rng.uniform(10, 50) * rng.standard_normal(image.shape, np.float32)


def _poisson(image, rng):
    # At the lowest peak, white has a deviation of 50.
    peak = rng.uniform(26, 200)
    return rng.poisson(image * (peak / 255)) * (255 / peak)


def _blur(image, rng):
    return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.8, 3))


def _motion(image, rng):
    reach, angle = rng.uniform(1, 7), rng.uniform(0, np.pi)
    down, across = np.mgrid[-8:9, -8:9]
    along, aside = down * np.sin(angle) + across * np.cos(angle), down * np.cos(angle) - across * np.sin(angle)
    smear = (1 - np.abs(aside)).clip(0) * (reach + 0.5 - np.abs(along)).clip(0, 1)
    return cv2.filter2D(image, -1, smear / smear.sum())


def _defocus(image, rng):
    disc = (rng.uniform(1.5, 4.5) - np.hypot(*np.mgrid[-4:5, -4:5])).clip(0, 1)
    return cv2.filter2D(image, -1, disc / disc.sum())


def _jpeg(image, rng):
    _, encoded = cv2.imencode(
        ".jpg", image[..., ::-1].astype(np.uint8), (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(10, 50)))
    )
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)[..., ::-1]


def _rain(image, rng):
    drops = rng.random(image.shape[:2], np.float32) < rng.uniform(0.002, 0.015)
    streak, slant = np.zeros((21, 21), np.float32), int(rng.integers(-6, 7))
    cv2.line(streak, (10 - slant, 0), (10 + slant, 20), 1)
    streaks = cv2.GaussianBlur(cv2.filter2D(drops.astype(np.float32), -1, streak), (0, 0), 0.6)
    return image + rng.uniform(80, 200) * streaks[..., None]


def _haze(image, rng):
    clearness = cv2.resize(rng.uniform(0.1, 0.6, (3, 3)), image.shape[1::-1])[..., None]
    return image * clearness + rng.uniform(180, 255) * (1 - clearness)


def _darkness(image, rng):
    dark = 255 * rng.uniform(0.05, 0.3) * (image / 255) ** rng.uniform(1.5, 2.5)
    return dark + rng.uniform(0.5, 2) * rng.standard_normal(image.shape, np.float32)


DEGRADATIONS = {
    "none": lambda image, rng: image,
    "noise": _noise,
    "Poisson": _poisson,
    "blur": _blur,
    "motion": _motion,
    "defocus": _defocus,
    "JPEG": _jpeg,
    "rain": _rain,
    "haze": _haze,
    "darkness": _darkness,
}

FLIPS = (np.fliplr, np.flipud, lambda image: image[::-1, ::-1])


def draw_shift(rng):
    """Whole pixels in any direction. Short shifts are the hard ones, and come more often."""
    length, angle = LONGEST_SHIFT ** rng.random(), rng.uniform(0, 2 * np.pi)
    return round(length * np.sin(angle)), round(length * np.cos(angle))


def cut(photo, scale, shift=(0, 0), margin=LONGEST_SHIFT):
    """The middle of a photograph, with its content moved down and right by `shift`."""
    top, left = margin - shift[0], margin - shift[1]
    height, width = ((side - 2 * margin) // scale * scale for side in photo.shape[:2])
    return photo[top : top + height, left : left + width]


def degrade(image, scale, degradation, rng):
    """Degrades after shrinking, where it does the most harm."""
    small = shrink(image, scale).astype(np.float32)
    return np.rint(DEGRADATIONS[degradation](small, rng)).clip(0, 255).astype(np.uint8)


def disguise(other, photo):
    """Gives another photograph the size of `photo`, and the mean and deviation of its colours."""
    other = cv2.resize(other, photo.shape[1::-1], interpolation=cv2.INTER_AREA)
    (mean, deviation), (new_mean, new_deviation) = (np.squeeze(cv2.meanStdDev(image)) for image in (other, photo))
    gain = new_deviation / (deviation + 1e-6)
    return cv2.transform(other, np.column_stack((np.diag(gain), new_mean - gain * mean)))


def spoiled_copy(image: np.ndarray, rng: np.random.Generator) -> bytes:
    """A JPEG of quality 40 to 95, at 0.3 to 1.5 times the size. Every third is also squashed."""
    factors = rng.uniform(0.3, 1.5, 2 if rng.random() < 1 / 3 else 1)
    width, height = np.maximum(np.rint(factors * image.shape[1::-1]), 1).astype(int).tolist()
    resized = cv2.resize(image, (width, height), interpolation=_FILTERS[rng.integers(len(_FILTERS))])
    return cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 96))])[1].tobytes()
