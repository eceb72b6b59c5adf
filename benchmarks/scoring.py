"""The time of one SSIM, beside scikit-image's, on one core."""

import time
from collections.abc import Callable

import numpy as np
from skimage.color import rgb2ycbcr
from skimage.metrics import structural_similarity

import cropfeed
from benchmarks.corpus import find_folders, list_images
from benchmarks.settings import Settings
from benchmarks.tables import print_table

_IMAGES = 5
_PAPERS = {"data_range": 255, "gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "channel_axis": 2}


def run(settings: Settings) -> None:
    folders, rows = find_folders(settings.corpus), []
    for name in settings.chosen([name for name in ("photos", "small") if name in folders]):
        pairs = [(image, image // 8 * 8) for image in map(cropfeed.read_image, list_images(folders[name])[:_IMAGES])]
        for y in (False, True):
            (ours, our_time), (theirs, their_time) = (_timed(ssim, pairs, y) for ssim in (cropfeed.ssim, _peer))
            times = {"cropfeed, ms": f"{our_time * 1000:.1f}", "scikit-image, ms": f"{their_time * 1000:.1f}"}
            gaps = {"speed-up": f"{their_time / our_time:.1f}×", "difference": f"{np.abs(ours - theirs).max():.0e}"}
            rows.append({"images": f"{name}/, {'Y' if y else 'RGB'}"} | times | gaps)
    print_table("SSIM of one image", rows)


def _peer(a: np.ndarray, b: np.ndarray, y: bool) -> float:
    return structural_similarity(*(rgb2ycbcr(image)[..., :1] if y else image for image in (a, b)), **_PAPERS)


def _timed(ssim: Callable[..., float], pairs: list[tuple[np.ndarray, ...]], y: bool) -> tuple[np.ndarray, float]:
    ssim(*pairs[0], y)
    start = time.process_time()
    return np.array([ssim(*pair, y) for pair in pairs]), (time.process_time() - start) / len(pairs)
