"""Kernels work through addresses, and Numba frees an array after its last mention. This shows any later use."""

import os
import subprocess
import sys

PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from cropfeed import Blur, GaussianNoise, Jpeg, PoissonNoise, Resize, Sharpen
from cropfeed.transforms.degrade.base import StepContext

keys, images = np.arange(1), np.full((1, 300, 700, 3), 99, np.float32)
steps = [Blur(2, kind="plateau"), Blur(kernel=[[1, 2, 1]]), Sharpen(), Resize(), Resize(rounds=True), Jpeg(90)]
steps += [GaussianNoise(1), PoissonNoise("levels", 0.01), PoissonNoise((900, 999), 0.1)]
sizes = [(200, 600) if isinstance(step, Resize) else (300, 700) for step in steps]
jobs = [(step, step.draw(keys), StepContext(keys, size)) for step, size in zip(steps, sizes)]

def check():
    for step, parameters, context in jobs:
        assert abs(step.apply(images, parameters, context).mean() - 99) < 0.1, step

check()
# A new thread has a heap of its own, without the free blocks that compiling has left.
ThreadPoolExecutor().submit(check).result()
"""


def test_no_step_uses_memory_that_was_freed():
    """With these settings, glibc unmaps a large block when it is freed, and overwrites a small one."""
    settings = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_TOP_PAD_": "0", "MALLOC_PERTURB_": "66"}
    run = subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | settings, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
