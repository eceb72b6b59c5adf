"""Only a file's bytes can make it bad. A fault of the machine or of cropfeed is raised as itself."""

import json
import os
import sys

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import simplejpeg
import tifffile
from making import run_python
from test_bands import STORED
from test_decode import SAMPLES, saved, tiff, written

import cropfeed
from cropfeed.transforms.codecs.pictures import png_kernel

CODECS = {
    "png": (png_kernel, "unfilter"),
    "jpeg": (simplejpeg, "decode_jpeg"),
    "webp": (imagecodecs, "webp_decode"),
    "gif": (PIL.Image, "frombytes"),
    "tiff": (tifffile.TiffPage, "asarray"),
    "npz": (np, "frombuffer"),
}
FAULTS = [RuntimeError("can't start new thread"), OSError(28, "No space left on device"), AttributeError("a bug")]


def break_codec(monkeypatch, name, fault):
    def fail(*arguments, **options):
        raise fault

    monkeypatch.setattr(*CODECS[name], fail)


@pytest.mark.parametrize("fault", FAULTS, ids=repr)
@pytest.mark.parametrize("name", CODECS)
def test_a_fault_in_a_codec_is_raised_as_itself(tmp_path, monkeypatch, name, fault):
    (tmp_path / "image").write_bytes(SAMPLES[name])
    break_codec(monkeypatch, name, fault)
    with pytest.raises(type(fault)) as caught:
        cropfeed.read_image(tmp_path / "image")
    assert caught.value is fault


def test_a_fault_does_not_make_a_dataset_damaged(monkeypatch):
    break_codec(monkeypatch, "png", RuntimeError("LLVM could not compile"))
    with pytest.raises(RuntimeError, match="LLVM"):
        cropfeed.open(STORED)["profile.png"]


def test_memory_that_another_thread_frees_leaves_the_file_good(tmp_path, monkeypatch):
    def fail_once(*arguments, **options):
        monkeypatch.undo()
        raise imagecodecs.WebpError("WebPDecodeRGBInto", None)

    (tmp_path / "image").write_bytes(SAMPLES["webp"])
    monkeypatch.setattr(imagecodecs, "webp_decode", fail_once)
    assert cropfeed.read_image(tmp_path / "image").shape == (24, 40, 3)


UNDER_RISING_CAPS = """
import json, resource, sys
from pathlib import Path
import cropfeed

outcomes = {}
for path in sorted(Path(sys.argv[1]).iterdir()):
    cropfeed.read_image(path)
    seen = outcomes[path.name] = []
    for spare in range(0, 64 << 20, 1 << 18):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + spare, resource.RLIM_INFINITY))
        try:
            cropfeed.read_image(path)
            outcome = "read"
        except Exception as error:
            outcome = "MemoryError" if isinstance(error, MemoryError) else repr(error)
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        if outcome not in seen:
            seen.append(outcome)
        if outcome == "read":
            break
print(json.dumps(outcomes))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_capped_memory_is_never_damage(tmp_path):
    ramp = np.add.outer(np.arange(700), np.arange(700)).astype(np.uint8)
    image = np.dstack([ramp, ramp[::-1], ~ramp])
    second = [PIL.Image.fromarray(~image)]
    files = {
        **{kind: saved(image, kind) for kind in ("PNG", "JPEG", "WEBP", "GIF", "BMP", "PPM")},
        "progressive": saved(image, "JPEG", progressive=True),
        "lossless webp": saved(image, "WEBP", lossless=True, method=0),
        "animated webp": saved(image, "WEBP", save_all=True, append_images=second),
        **{name: tiff(image, compression=name, rowsperstrip=700) for name in ("lzw", "zlib", "zstd", "lzma", "jpeg")},
        "npz": written(np.savez_compressed, image),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    # Without this, the allocator would serve each try from what the one before it freed.
    result = run_python("-c", UNDER_RISING_CAPS, tmp_path, env=os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"})
    assert result.returncode == 0, result.stderr
    outcomes = json.loads(result.stdout)
    # A file is read at the first try if the heap happens to have room for it, which depends on the libraries.
    assert [name for name in files if outcomes[name] not in (["MemoryError", "read"], ["read"])] == [], outcomes
    assert ["MemoryError", "read"] in outcomes.values()
