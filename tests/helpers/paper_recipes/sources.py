"""Small folders with the file names of the papers' datasets.

Images are noise, in which any wrong pixel shows, except where a degradation's strength is judged.
"""

from functools import partial

import cv2
import numpy as np
from making import noise, save, write_images
from packing import pack
from raw_files import dng
from skimage import data


def _noise(sizes, bits=8):
    return partial(write_images, sizes=sizes, dtype=f"uint{bits}")


def _named(templates, sizes):
    return {template.format(number): size for template in templates for number, size in enumerate(sizes)}


def _photographs(folder):
    for name, size in (("astronaut", (800, 784)), ("coffee", (1020, 808))):
        save(folder / f"{name}.png", cv2.resize(getattr(data, name)(), size, interpolation=cv2.INTER_CUBIC))


def _reds(folder):
    """A pan across a photograph."""
    photo = data.coffee()
    for t in range(33):
        frame = photo[60 + t : 324 + t, 100 + 3 * t : 372 + 3 * t]
        save(folder / f"train_sharp/000/{t:08}.png", frame)
        small = cv2.resize(frame, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
        save(folder / f"train_sharp_bicubic/X4/000/{t:08}.png", small)


def _vid4(folder):
    for clip, frames, (height, width) in (("calendar", 11, (9, 12)), ("city", 5, (10, 8))):
        for role, scale in (("BIx4", 1), ("GT", 4)):
            write_images(folder, {f"{role}/{clip}/{t:08}.png": (height * scale, width * scale) for t in range(frames)})


def _vimeo(listing, frames, size, folder):
    """The last clip is not in the list."""
    clips = ("00001/0001", "00001/0002", "00002/0001")
    write_images(folder, {f"sequences/{clip}/im{t + 1}.png": size for clip in clips for t in range(frames)})
    (folder / listing).write_text("\n".join(clips[:2]) + "\n")


def _gopro(folder):
    """As BasicSR writes them. The same images lie beside the folder as files, for the plain version."""
    for role in ("blur_crops", "sharp_crops"):
        files = folder.parent / "unpacked"
        names = write_images(files, {f"{role}/GOPR0372_07_00-000047_s00{part}.png": (260, 264) for part in (1, 2)})
        pack(folder / f"{role}.lmdb", {name.partition("/")[2]: (files / name).read_bytes() for name in names})
        lines = [f"{name.partition('/')[2]} (260,264,3) 1\n" for name in names]
        (folder / f"{role}.lmdb/meta_info.txt").write_text("".join(lines))


def _sony(folder):
    """The last three files are a later shot of a burst, and a scene of the test set."""
    trained = ["long/00001_00_10s", "short/00001_00_0.1s", "short/00001_00_0.033s", "short/00001_00_0.04s"]
    for name in (*trained, "short/00001_01_0.1s", "short/10003_00_0.1s", "long/10003_00_10s"):
        # A short exposure is so dark that some of it is below black, and the ratio takes some beyond white.
        darkest, levels = (500, 120) if "short" in name else (512, 9000)
        mosaic = darkest + noise(name, (1028, 1032), np.uint16)[..., 0] % levels
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.ARW").write_bytes(dng(mosaic))


_HAZY = [f"synthetic/part1/000{number}_0.8_{beta}.jpg" for number in (0, 1) for beta in (0.04, 0.1, 0.2)]
SOURCES = {
    "DIV2K_train_HR": _noise({"0001.png": (204, 216), "0002.png": (264, 420), "0003.png": (300, 240)}),
    "DF2K_HR": _photographs,
    "clean": _noise({"a.png": (264, 260), "b.png": (257, 263), "c.png": (131, 136)}),
    "Datasets/train/SIDD": _noise(_named(["input_crops/{}.png", "target_crops/{}.png"], [(392, 388), (150, 400)])),
    "Datasets/train/DPDD": _noise(
        _named(["inputL_crops/{}.png", "inputR_crops/{}.png", "target_crops/{}.png"], [(388, 392)] * 2), bits=16
    ),
    "datasets/GoPro/train": _gopro,
    "Sony": _sony,
    "Derain": _noise(_named(["rainy/rain-{}.png", "gt/norain-{}.png"], [(133, 140)])),
    "Dehaze": _noise(dict.fromkeys([*_HAZY, "original/0000.jpg", "original/0001.jpg"], (140, 130))),
    "REDS": _reds,
    "Vid4": _vid4,
    "vimeo_septuplet": partial(_vimeo, "sep_trainlist.txt", 7, (256, 268)),
    "vimeo_triplet": partial(_vimeo, "tri_trainlist.txt", 3, (228, 232)),
}
