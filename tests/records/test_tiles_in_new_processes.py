"""The tile kernels stay in bounds whatever the bytes, and give the same results on a processor without extensions."""

import os

import numpy as np
from making import ROOT, run_python, save
from tile_tools import varied

import cropfeed

ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join(str(ROOT / "tests" / name) for name in ("helpers", "records"))
}


def test_100000_forged_tiles_between_guard_pages_cause_no_crash():
    result = run_python("-m", "tiles_between_guards", "100000", env=ENVIRONMENT)
    assert result.returncode == 0, result.stderr
    decoded, refused = map(int, result.stdout.split())
    assert decoded + refused == 100_000
    # A forgery tests the unpacking only if the checks let it through.
    assert min(decoded, refused) > 25_000


EQUAL_BATCHES = """
import pathlib, sys, cropfeed
from hypothesis import given, settings, strategies as st
from oracle import same
from cropfeed.records.encodings import tiles

folder = pathlib.Path(sys.argv[1])
raw, tiled, source = (cropfeed.open(folder / name) for name in ("raw", "tiles", "source"))
shard = next(folder.glob("tiles/*.tfrecord")).read_bytes()
for key in raw.keys:
    assert tiles.encode(raw[key]["target"], "target", key.encode()).tobytes() in shard

@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(crop=st.tuples(st.integers(1, 100), st.integers(1, 100)), seed=st.integers(0, 999))
def check(crop, seed):
    options = {"crop": crop, "seed": seed, "batch_size": 4, "augment": ("hflip", "rot90"), "dtype": "uint16"}
    wanted = raw.batches(**options)[0]
    assert same(tiled.batches(**options)[0], wanted) and same(source.batches(**options)[0], wanted)

check()
print("equal")
"""


def test_a_generic_processor_writes_the_same_tiles_and_serves_the_same_batches(tmp_path):
    save(tmp_path / "in/a.png", varied((530, 150, 3), np.uint8))
    save(tmp_path / "in/b.png", varied((101, 200, 3), np.uint16))
    for encoding in ("raw", "tiles", "source"):
        cropfeed.build("compress", tmp_path / "in", tmp_path / encoding, min_size=1, encoding=encoding)
    result = run_python("-c", EQUAL_BATCHES, tmp_path, env=ENVIRONMENT | {"NUMBA_CPU_NAME": "generic"}, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "equal\n"), result.stderr
