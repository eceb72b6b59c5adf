"""Kernels work where nothing can be cached, and on a processor without any extension."""

import os

import numpy as np
from making import published_bytes, run_python, save

import cropfeed

NOWHERE_TO_CACHE = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}

BUILD_AND_LOAD = """
import sys, cropfeed
cropfeed.build("compress", sys.argv[1], sys.argv[2], min_size=8)
print(cropfeed.open(sys.argv[2]).batches(crop=8, batch_size=2, dtype="uint8")[0].tolist())
"""

ONE_KERNEL = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
from cropfeed.transforms.random import derive
print(derive(1, 2))
"""


def test_a_build_and_the_loader_work_where_no_folder_can_be_written(photos, tmp_path):
    result = run_python("-c", BUILD_AND_LOAD, photos, tmp_path / "uncached", env=os.environ | NOWHERE_TO_CACHE)
    assert result.returncode == 0, result.stderr
    cropfeed.build("compress", photos, tmp_path / "usual", min_size=8)
    assert published_bytes(tmp_path / "uncached") == published_bytes(tmp_path / "usual")
    wanted = cropfeed.open(tmp_path / "usual").batches(crop=8, batch_size=2, dtype="uint8")[0]
    assert result.stdout.splitlines()[-1] == str(wanted.tolist())


def test_a_full_or_damaged_cache_only_makes_kernels_compile_again(tmp_path):
    from cropfeed.transforms.random import derive

    def run(room=-1):
        result = run_python("-c", ONE_KERNEL.format(room=room), env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
        assert (result.returncode, result.stdout) == (0, f"{derive(1, 2)}\n"), result.stderr

    # There is room for an index, but not for the code that it names.
    run(room=4000)
    assert list(tmp_path.rglob("*.nbi"))
    assert not list(tmp_path.rglob("*.nbc"))
    run()
    damaged = [*tmp_path.rglob("*permuted*.nbi"), *tmp_path.rglob("*mix_into*.nbc")]
    assert len(damaged) == 2
    for path in damaged:
        os.truncate(path, 100)
    run()
    assert all(path.stat().st_size > 100 for path in damaged), "the cache is mended"


HALF_FLOATS = """
import sys, cropfeed, numpy as np
data = cropfeed.open(sys.argv[1])
np.save(sys.argv[2], [data.eval_batches(dtype="float16", value_range=one)[0] for one in {ranges}])
"""
# These have ties, subnormal numbers and both ends of float16.
RANGES = [(0, 1), (-1, 1), (-1e-4, 1e-4), (0, 65535 / 2**25), (0, 65535 / 16), (-65504, 65504)]


def test_float16_is_rounded_as_in_numpy_on_any_processor(tmp_path):
    save(tmp_path / "in/levels.png", np.arange(65536, dtype=np.uint16).reshape(256, 256, 1).repeat(3, axis=2))
    cropfeed.build("compress", tmp_path / "in", tmp_path / "out", grey=True)
    program, environment = HALF_FLOATS.format(ranges=RANGES), os.environ | {"NUMBA_CPU_NAME": "generic"}
    result = run_python("-c", program, tmp_path / "out", tmp_path / "found.npy", env=environment)
    assert result.returncode == 0, result.stderr
    data = cropfeed.open(tmp_path / "out")
    wanted = np.array([data.eval_batches(value_range=one)[0] for one in RANGES]).astype(np.float16)
    np.testing.assert_array_equal(np.load(tmp_path / "found.npy").view(np.uint16), wanted.view(np.uint16))


FILTERS = """
import sys, numpy as np
from cropfeed import Blur, Resize
from cropfeed.transforms.degrade.base import StepContext
rng, keys, results = np.random.default_rng(0), np.arange(1), []
for channels in (1, 2, 3, 4, 31) * 6:
    size, new_size = map(tuple, rng.integers(1, 70, (2, 2)).tolist())
    images = rng.uniform(0, 255, (1, *size, channels)).astype(np.float32)
    for step, wanted in (Blur(2, kind="plateau"), size), (Resize(), new_size), (Resize(method="area"), new_size):
        results += list(step.apply(images, step.draw(keys), StepContext(keys, wanted)).reshape(1, -1))
results = np.concatenate(results)
"""


def test_filters_give_the_same_pixels_with_narrow_vectors(tmp_path):
    environment, here = os.environ | {"NUMBA_CPU_NAME": "generic"}, {}
    result = run_python("-c", FILTERS + "np.save(sys.argv[1], results)", tmp_path / "found.npy", env=environment)
    assert result.returncode == 0, result.stderr
    exec(FILTERS, here)
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), here["results"], atol=1e-3)
