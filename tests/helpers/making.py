"""Makes source folders, and runs cropfeed as a user would."""

import os
import re
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the published reference data is not here")


def noise(name, size, dtype=np.uint8):
    """An RGB image that its name decides."""
    rng = np.random.default_rng(zlib.crc32(os.fsencode(name)))
    return rng.integers(0, np.iinfo(dtype).max, (*size, 3), dtype, endpoint=True)


def save(path, image):
    """Lossless whatever the suffix says, since cropfeed goes by content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", image[..., ::-1])[1].tobytes())


def write_images(folder, sizes, dtype=np.uint8):
    """`sizes` is a dict of names and (height, width), or only names."""
    sizes = sizes if isinstance(sizes, dict) else dict.fromkeys(sizes, (8, 12))
    images = {name: noise(name, size, dtype) for name, size in sizes.items()}
    for name, image in images.items():
        save(folder / name, image)
    return images


def run_python(*arguments, timeout=180, **options):
    command = [sys.executable, *map(os.fspath, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def without_progress(stderr):
    """A build prints a line of progress every ten seconds, so whether there is one depends on the machine's load."""
    return re.sub(r"(?m)^[\d,]+ of [\d,]+ examples.*\n", "", stderr)


def run_cropfeed(*arguments, **options):
    result = run_python("-m", "cropfeed", *arguments, **options)
    result.stderr = without_progress(result.stderr)
    return result


def published_bytes(out):
    """The shards and indexes of a dataset, by name."""
    return {path.name: path.read_bytes() for path in Path(out).iterdir() if path.suffix in (".tfrecord", ".index")}


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def command(*arguments):
    """Runs the command in this process, which is quicker. Returns its exit status."""
    from cropfeed.cli.main import app

    return app([*map(os.fspath, arguments)], standalone_mode=False, obj=[]) or 0
