"""Makes folders with the names and image sizes of the papers' datasets, from the corpus's photographs.

A clip is a pan across a photograph. Files hold BMP whatever their suffix, which is quick to write and to read.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from benchmarks.corpus import link_images

Writer = Callable[[Path, list[Path]], None]


def _save(path: Path, image: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".bmp" if image.dtype == np.uint8 else ".ppm", image)[1])


def _clips(photos: list[Path], count: int, frames: int, height: int, width: int) -> Iterator[list[np.ndarray]]:
    """Takes as many clips from each photograph as fit in it side by side."""

    def endless() -> Iterator[list[np.ndarray]]:
        for path in cycle(photos):
            photo, span = cv2.imread(str(path)), width + 2 * frames
            photo = cv2.resize(photo, (max(photo.shape[1], span), max(photo.shape[0], height)))
            for top in range(0, len(photo) - height + 1, height):
                for left in range(0, photo.shape[1] - span + 1, span):
                    yield [photo[top : top + height, left + 2 * t : left + 2 * t + width] for t in range(frames)]

    return islice(endless(), count)


def _stills(photos: list[Path], count: int, height: int, width: int) -> Iterator[tuple[int, np.ndarray]]:
    return enumerate(image for (image,) in _clips(photos, count, 1, height, width))


def _blurred(image: np.ndarray) -> np.ndarray:
    return cv2.blur(image, (3, 3))


def _photographs(folder: Path, photos: list[Path]) -> None:
    link_images(photos, folder)


def _clean(folder: Path, photos: list[Path]) -> None:
    for number, image in _stills(photos, 400, 381, 501):
        _save(folder / f"{number}.png", image)


def _pairs(*templates: str, size: tuple[int, int], bits: int = 8) -> Writer:
    """The last template is the target's."""

    def write(folder: Path, photos: list[Path]) -> None:
        for number, image in _stills(photos, 1600 // bits, *size):
            image = image if bits == 8 else image * np.uint16(257)
            for template in templates:
                _save(folder / template.format(number), image if template == templates[-1] else _blurred(image))

    return write


def _video(low: str, high: str, count: int, frames: int, size: tuple[int, int]) -> Writer:
    def write(folder: Path, photos: list[Path]) -> None:
        for clip, images in enumerate(_clips(photos, count, frames, *size)):
            for t, image in enumerate(images):
                _save(folder / high / f"{clip:03}/{t:08}.png", image)
                small = cv2.resize(image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
                _save(folder / low / f"{clip:03}/{t:08}.png", small)

    return write


def _vimeo(listing: str, frames: int, folder: Path, photos: list[Path]) -> None:
    names = [f"00001/{shot:04}" for shot in range(1050 // frames)]
    for name, images in zip(names, _clips(photos, len(names), frames, 256, 448), strict=True):
        for t, image in enumerate(images, 1):
            _save(folder / "sequences" / name / f"im{t}.png", image)
    (folder / listing).write_text("\n".join(names))


def _gopro(folder: Path, photos: list[Path]) -> None:
    import lmdb

    folder.mkdir(parents=True)
    for name, change in (("blur_crops.lmdb", _blurred), ("sharp_crops.lmdb", np.asarray)):
        with lmdb.open(str(folder / name), map_size=1 << 32) as database, database.begin(write=True) as writing:
            for number, image in _stills(photos, 200, 512, 512):
                writing.put(str(number).encode(), cv2.imencode(".bmp", change(image))[1].tobytes())


def _sony(folder: Path, photos: list[Path]) -> None:
    """The smallest DNG that LibRaw reads, at a quarter of the camera's pixels. The tags give its pattern and levels."""
    import tifffile

    tags = [(50706, "B", 4, b"\1\4\0\0"), (33421, "H", 2, (2, 2)), (33422, "B", 4, b"\0\1\1\2")]
    tags += [(50714, "H", 1, 512), (50717, "H", 1, 16383), (271, "s", 0, "Test"), (272, "s", 0, "Camera")]
    for number, image in _stills(photos, 12, 1424, 2128):
        for name, gain in ((f"long/{number:05}_00_10s.ARW", 60), (f"short/{number:05}_00_0.1s.ARW", 0.6)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            mosaic = (512 + image[..., 1] * float(gain)).astype(np.uint16)
            tifffile.imwrite(folder / name, mosaic, photometric="cfa", extratags=tags, metadata=None)


SOURCES: dict[str, Writer] = {
    "DIV2K_train_HR": _photographs,
    "DF2K_HR": _photographs,
    "clean": _clean,
    "Datasets/train/SIDD": _pairs("input_crops/{}.png", "target_crops/{}.png", size=(512, 512)),
    "Datasets/train/DPDD": _pairs(
        "inputL_crops/{}.png", "inputR_crops/{}.png", "target_crops/{}.png", size=(512, 512), bits=16
    ),
    "datasets/GoPro/train": _gopro,
    "Sony": _sony,
    "Derain": _pairs("rainy/rain-{}.png", "gt/norain-{}.png", size=(321, 481)),
    "Dehaze": _pairs("synthetic/part1/{}_0.8_0.2.jpg", "original/{}.jpg", size=(413, 550)),
    "REDS": _video("train_sharp_bicubic/X4", "train_sharp", 5, 40, (720, 1280)),
    "Vid4": _video("BIx4", "GT", 4, 41, (480, 720)),
    "vimeo_septuplet": partial(_vimeo, "sep_trainlist.txt", 7),
    "vimeo_triplet": partial(_vimeo, "tri_trainlist.txt", 3),
}
