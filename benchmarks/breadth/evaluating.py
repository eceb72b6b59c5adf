"""The cells of `evaluate`. The model only enlarges its input, so that all the time is the evaluation's own.

The peer holds the images decoded. A thread on each core runs the model and scores its result with OpenCV, in float32,
which is faster than the float64 of cropfeed and of the papers.
"""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count, product
from multiprocessing.pool import ThreadPool
from pathlib import Path

import cv2
import numpy as np

import cropfeed
from benchmarks.breadth.cells import Cell, Turn
from benchmarks.children import run_python
from benchmarks.corpus import link_images, list_images
from benchmarks.loading.crops import as_floats
from benchmarks.machine import CORES, keep_freed_memory

SCALE = 4
IMAGES = {"photos": 12, "small": 200}
PROTOCOLS = {"Y": (True, False), "RGB": (False, False), "Y, saved": (True, True)}  # y, and whether results are saved.
STRIP = 96  # Rows that are scored at once, so that they stay in the processor's cache.
_WINDOW = cv2.getGaussianKernel(11, 1.5, cv2.CV_32F)
_TO_Y = np.array([[65.481, 128.553, 24.966]], np.float32) / 255


def cells(folders: Mapping[str, Path], work: Path) -> Iterator[Cell]:
    names = [name for name in IMAGES if name in folders]
    for name in names:
        link_images(list_images(folders[name])[: IMAGES[name]], source := work / f"{name}-files")
        run_python("-m", "cropfeed", "build", "sr", source, work / name, f"--scale={SCALE}")
    for name, (protocol, choices) in product(names, PROTOCOLS.items()):
        ours = Turn("cropfeed in numpy", f"{__name__}:time_cropfeed", (work / name, *choices))
        peer = Turn("peer in OpenCV", f"{__name__}:time_peer", (work / name, *choices))
        yield Cell("evaluate", f"{name}/, {protocol}", ours, {"threads and OpenCV": peer})


def model(images: np.ndarray) -> np.ndarray:
    return cv2.resize(images[0], None, fx=SCALE, fy=SCALE, interpolation=cv2.INTER_NEAREST)[None]


def time_cropfeed(dataset: Path, y: bool, is_saved: bool) -> float:
    def run(save: Path | None) -> int:
        return len(cropfeed.evaluate(model, dataset, "train", y=y, shave=SCALE, save=save).by_key)

    return _images_per_second(run, dataset, is_saved)


def time_peer(dataset: Path, y: bool, is_saved: bool) -> float:
    keep_freed_memory()
    cv2.setNumThreads(0)
    pairs = read_pairs(dataset)
    return _images_per_second(lambda save: len(peer_scores(pairs, y, save)), dataset, is_saved)


def read_pairs(dataset: Path) -> list[list[np.ndarray]]:
    batches = cropfeed.open(dataset).eval_batches(split="train", dtype="uint8")
    return [[part[0].copy() for part in batch] for batch in batches]


def _images_per_second(run: Callable[[Path | None], int], dataset: Path, is_saved: bool) -> float:
    """The second run counts."""
    for _ in range(2):
        with tempfile.TemporaryDirectory(dir=dataset.parent) as folder:
            start = time.perf_counter()
            rate = run(Path(folder) if is_saved else None) / (time.perf_counter() - start)
    return rate


def peer_scores(pairs: Sequence[Sequence[np.ndarray]], y: bool, save: Path | None) -> list[tuple[float, float]]:
    with ThreadPool(CORES) as threads:
        return threads.starmap(partial(_score, y, save), zip(count(), pairs), chunksize=1)


def _score(y: bool, save: Path | None, number: int, pair: Sequence[np.ndarray]) -> tuple[float, float]:
    floats = model(as_floats(pair[0])[None])[0]
    result = cv2.addWeighted(floats, 255, floats, 0, 0, dtype=cv2.CV_8U)
    if save:
        cv2.imwrite(str(save / f"{number}.png"), cv2.cvtColor(result, cv2.COLOR_RGB2BGR))
    images = [image[SCALE:-SCALE, SCALE:-SCALE] for image in (result, pair[1])]
    height, error, similarity = len(images[0]), 0.0, 0.0
    for top in range(0, height - 10, STRIP):
        a, b = (image[top : top + STRIP + 10].astype(np.float32) for image in images)
        if y:
            a, b = (cv2.transform(image, _TO_Y) + 16 for image in (a, b))
        first = 10 if top else 0  # The strip above has counted these rows.
        error += cv2.norm(a[first:], b[first:], cv2.NORM_L2SQR) / a[0].size
        similarity += _ssim(a, b) * (len(a) - 10)
    return 10 * math.log10(255**2 * height / max(error, 1e-12)), similarity / (height - 10)


def _ssim(a: np.ndarray, b: np.ndarray) -> float:
    """Only the sum of the two variances is needed, so four filters do."""
    mean_a, mean_b, squares, products = (
        cv2.sepFilter2D(image, -1, _WINDOW, _WINDOW)[5:-5, 5:-5] for image in (a, b, a * a + b * b, a * b)
    )
    both, own, c1, c2 = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b, (0.01 * 255) ** 2, (0.03 * 255) ** 2
    return float(np.mean((2 * both + c1) * (2 * (products - both) + c2) / ((own + c1) * (squares - own + c2))))
