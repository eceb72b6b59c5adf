"""Builds a super-resolution dataset, pulls batches through tf.data, prints the rate and saves a picture of a batch.

Usage: python examples/demo.py OUT [FOLDER_OF_IMAGES]
"""

import shutil
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path

import numpy as np

import cropfeed

PHOTOGRAPHS = ["astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg", "ihc.png"]
SCALE, BATCH_SIZE, STEPS = 4, 16, 2000


def shipped_photographs(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name in PHOTOGRAPHS:
        if not (folder / name).exists():
            shutil.copy(str(files("skimage.data") / name), folder)
    return folder


def main(out: Path, images: Path | None = None) -> None:
    dataset = out / "x4"
    command = ("build", "sr", images or shipped_photographs(out / "photos"), dataset, f"--scale={SCALE}", "--overwrite")
    if subprocess.run([sys.executable, "-m", "cropfeed", *command]).returncode:
        sys.exit(1)

    batches = iter(cropfeed.train_dataset(dataset, crop=192, batch_size=BATCH_SIZE, small="skip"))
    low, high = next(batches)
    start = time.perf_counter()
    for _ in range(STEPS):
        next(batches)
    rate = STEPS * BATCH_SIZE / (time.perf_counter() - start)
    print(f"\n{rate:,.0f} samples a second through tf.data: inputs {low.shape}, targets {high.shape}")

    enlarged = np.repeat(np.repeat(low, SCALE, axis=1), SCALE, axis=2)
    pairs = [np.hstack(pair) for pair in zip(enlarged, high, strict=True)]
    cropfeed.write_image(out / "batch.png", np.vstack([np.hstack(pairs[row::4]) for row in range(4)]))
    print(f"A batch, each input beside its target: {out / 'batch.png'}")


if __name__ == "__main__":
    try:
        main(*map(Path, sys.argv[1:]))
    except cropfeed.Error as error:
        sys.exit(f"Error: {error}")
