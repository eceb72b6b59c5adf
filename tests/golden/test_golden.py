"""What must never move: the shard bytes of each recipe, and the batches of a seed.

`expected.json` holds what the first release gave. A change that needs other values there breaks users' datasets or
runs, and needs an upgrade step in CHANGELOG.md. Running this file prints the present values.
"""

import hashlib
import json
import struct
import sys
import tempfile
import zlib
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

import cropfeed

EXPECTED = Path(__file__).with_name("expected.json")


def picture(number, height, width, bits=8):
    """Ramps under a little grain, from integer arithmetic alone."""
    y, x, channel = np.ogrid[:height, :width, :3]
    grain = (y * 7919 + x * 104729 + channel * 1299709 + number * 15485863) * 2654435761 >> 13 & 31
    values = np.abs((y * (2 + number % 3) + x * (3 + channel) + 40 * number) % 440 - 220) + grain
    return (values * 259 + grain).astype(">u2") if bits == 16 else values.astype(np.uint8)


def write_png(path, image):
    """Uncompressed, so that the file's bytes depend on no library's version."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    rows = b"".join(b"\0" + row.tobytes() for row in image)
    stream = b"\x78\x01\x01" + struct.pack("<HH", len(rows), len(rows) ^ 0xFFFF) + rows
    header = struct.pack(">IIBBBBB", image.shape[1], image.shape[0], 8 * image.itemsize, 2, 0, 0, 0)
    chunks = (
        chunk(b"IHDR", header) + chunk(b"IDAT", stream + struct.pack(">I", zlib.adler32(rows))) + chunk(b"IEND", b"")
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def write_sources(root):
    for number in range(12):
        size = (50 + 3 * number, 85 - 2 * number)
        write_png(root / f"photos/{number:02d}.png", picture(number, *size, bits=16 if number == 5 else 8))
        write_png(root / f"pairs/low/{number}.png", picture(number, 24, 30))
        write_png(root / f"pairs/high/{number}.png", picture(number + 20, 49, 60))
    for number in range(3):
        for offset, role in enumerate(("prev", "frame", "nxt")):
            write_png(root / f"quads/{number}_{role}.png", picture(number, 40, 48)[:, offset : offset + 44])
        write_png(root / f"quads/{number}_res.png", picture(number, 80, 88))
    for clip in range(2):
        for number in range(8):
            write_png(root / f"frames/clip{clip}/im{number}.png", picture(clip, 40, 64)[:, number : number + 48])


PAIRED = {"input": "low/{id}.png", "target": "high/{id}.png", "scale": 2}
BUILDS = {
    "sr": ("sr", "photos", {"scale": 2}),
    "sr x3 in small shards": ("sr", "photos", {"scale": 3, "shard_size": 0.03, "val_fraction": 0.3}),
    "sr grey": ("sr", "photos", {"scale": 4, "grey": True}),
    "sr tiles": ("sr", "photos", {"scale": 2, "encoding": "tiles"}),
    "paired": ("paired", "pairs", PAIRED),
    "paired source": ("paired", "pairs", PAIRED | {"encoding": "source"}),
    "side by side": ("paired", "pairs", {"input": "high/{id}.png", "side_by_side": "input-right"}),
    "triplets": ("triplets", "quads", {}),
    "video": ("video", "frames", {"scale": 2}),
    "video every": ("video", "frames", {"target": "{clip}/im{t:d}.png", "every": 2}),
    "denoise": ("denoise", "photos", {"min_size": 60}),
    "denoise squash": ("denoise", "photos", {"min_size": 60, "small": "squash"}),
    "compress": ("compress", "photos", {"min_size": 60}),
    "compress source": ("compress", "photos", {"min_size": 60, "encoding": "source"}),
}

ALL = {name: name for name in ("input", "target", "key", "info")}
TWICE = ALL | {"input2": "input2"}
EVERY_OPTION = {
    "crop": (16, 24),
    "batch_size": 3,
    "split": "train",
    "seed": 2**63 + 5,
    "start_step": 2,
    "start_pass": 3,
    "epochs": 4,
    "shuffle": True,
    "drop_remainder": True,
    "shard": (1, 2),
    "augment": ("hflip", "vflip", "rot90"),
    "outputs": ALL,
    "dtype": "float16",
    "value_range": (-1, 1),
    "normalize": False,
    "layout": "NCHW",
    "small": "skip",
    "threads": 3,
}
USUAL = {"crop": 24, "batch_size": 4, "seed": 7, "outputs": ALL}


def darken(image, rng):
    return image * np.float32(rng.integers(1, 8) / 8)


def noise_steps():
    choice = cropfeed.OneOf(cropfeed.PoissonNoise((5, 200), (0.5, 2), grey=0.5), darken, weights=(2, 1))
    return [choice, cropfeed.GaussianNoise((1, 30), grey=0.5, probability=0.7), cropfeed.Clip(rounds=True)]


STREAMS = {
    "sr": ("sr", USUAL),
    "every option": ("sr", EVERY_OPTION),
    "tiles": ("sr tiles", EVERY_OPTION),
    "in order": ("sr x3 in small shards", USUAL | {"shuffle": False, "epochs": 1, "dtype": "uint16"}),
    "skipping": ("sr grey", USUAL | {"crop": 60, "small": "skip", "dtype": "bfloat16", "augment": "rot90"}),
    "whole": ("sr", USUAL | {"crop": None, "batch_size": 1, "dtype": "uint8"}),
    "list": (["sr x3 in small shards", "sr x3 in small shards"], USUAL),
    "paired": ("paired source", USUAL | {"value_range": (0, 255)}),
    "triplets": ("triplets", USUAL | {"augment": ("hflip",)}),
    "windows": ("video", USUAL | {"frames": 5, "ends": "mirror"}),
    "sequences": ("video", USUAL | {"frames": 4, "stack": "time", "augment": ("reverse", "vflip")}),
    "noisy windows": ("video every", USUAL | {"degrade": cropfeed.GaussianNoise((5, 50))}),
    "gaussian": ("denoise", USUAL | {"outputs": TWICE}),
    "poisson": ("denoise", USUAL | {"crop": 56, "outputs": TWICE, "degrade": cropfeed.PoissonNoise((0.001, 50))}),
    "chain": ("denoise", EVERY_OPTION | {"degrade": noise_steps()}),
    "subsample": ("denoise", USUAL | {"scale": 4, "degrade": cropfeed.Subsample()}),
    "jpeg": ("denoise", USUAL | {"degrade": cropfeed.Jpeg((10, 90))}),
    "compress": ("compress", {"crop": 64, "batch_size": 2}),
    "evaluation": ("sr x3 in small shards", {"outputs": ALL}),
    "evaluation of centres": ("sr", {"crop": 16, "batch_size": 5, "shard": (0, 2), "outputs": ALL}),
    "evaluation of noise": ("denoise", {"seed": 3, "outputs": ALL}),
    "evaluation of video": ("video", {"frames": 5, "outputs": ALL}),
}


def first_real_esrgan():
    """The steps that the preset had in the first release."""

    def blurs(sigma, probability):
        blur = partial(cropfeed.Blur, size=(7, 21), probability=probability)
        choices = [blur(kind="sinc", size=(7, 11)), blur(kind="sinc", size=(13, 21), cutoff=(np.pi / 5, np.pi))]
        kinds = (("gaussian", 1), ("generalised", (0.5, 1)), ("generalised", (1, 4)), ("plateau", (1, 2)))
        choices += [
            blur(sigma, anisotropic=both, kind=kind, beta=beta) for both in (False, True) for kind, beta in kinds
        ]
        return cropfeed.OneOf(
            *choices, weights=(0.0375, 0.0625, 0.405, 0.054, 0.054, 0.108, 0.225, 0.0135, 0.0135, 0.027)
        )

    def resizes(low, high, of, weights):
        return cropfeed.OneOf(
            *(cropfeed.Resize(one, methods, of=of) for one in ((1, high), (low, 1), 1)), weights=weights
        )

    def noises(sigma, strength):
        poisson = [cropfeed.Clip(rounds=True), cropfeed.PoissonNoise(256, (0.05, strength), grey=0.4)]
        return cropfeed.OneOf(cropfeed.GaussianNoise((1, sigma), grey=0.4), poisson)

    methods, jpeg = ("area", "bilinear", "bicubic"), cropfeed.Jpeg((30, 95))
    to_input = [cropfeed.Resize(method=methods), cropfeed.Blur(kind="sinc", size=(7, 21), probability=0.8)]
    return [
        [blurs((0.2, 3), 1), resizes(0.15, 1.5, "image", (0.2, 0.7, 0.1)), noises(30, 3), jpeg],
        [blurs((0.2, 1.5), 0.8), resizes(0.3, 1.2, "input", (0.3, 0.4, 0.3)), noises(25, 2.5)],
        cropfeed.OneOf([cropfeed.Clip(), *to_input, jpeg], [jpeg, *to_input]),
        cropfeed.Clip(rounds=True),
    ]


# Filters in floats differ in their last bits between processors, so these are compared by the means of blocks.
FILTERED = {
    "blur": [cropfeed.Blur((0.5, 3), anisotropic=True), cropfeed.Blur(kind="sinc"), cropfeed.Resize()],
    "resize": [cropfeed.Resize((0.5, 1.5), ("area", "bilinear", "bicubic")), cropfeed.Resize(method="area")],
    "real-esrgan": first_real_esrgan(),
    "real-esrgan, sharpened": cropfeed.RealESRGAN(),
}


class Datasets:
    def __init__(self, root):
        write_sources(root)
        self._root = root
        self.built = cache(self._build)

    def _build(self, name):
        recipe, source, options = BUILDS[name]
        cropfeed.build(recipe, self._root / source, self._root / name, **options)
        return self._root / name

    def path_of_stream(self, name):
        which = STREAMS[name][0]
        return [self.built(one) for one in which] if isinstance(which, list) else self.built(which)


def digest_of_files(out):
    files = sorted(path for path in out.iterdir() if path.suffix in (".tfrecord", ".index"))
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:20] for path in files}


def bytes_of(nest):
    if isinstance(nest, dict):
        return b"".join(name.encode() + bytes_of(nest[name]) for name in sorted(nest))
    array = np.asarray(nest)
    if array.dtype.kind in "UO":
        return b"\n".join(key if isinstance(key, bytes) else key.encode() for key in array)
    return f"{array.dtype.name}{array.shape}".encode() + array.tobytes()


def digests_of_two_passes(batches):
    passes = (b"".join(bytes_of(batch) for _, batch in zip(range(3), batches, strict=False)) for _ in range(2))
    return [hashlib.sha256(content).hexdigest()[:20] for content in passes]


def numpy_stream(datasets, name):
    data = cropfeed.open(datasets.path_of_stream(name))
    return (data.eval_batches if name.startswith("evaluation") else data.batches)(**STREAMS[name][1])


def block_means(datasets, name):
    options = {"crop": 48, "batch_size": 4, "seed": 11, "scale": 2, "value_range": (0, 255)}
    inputs, _ = cropfeed.open(datasets.built("denoise")).batches(degrade=FILTERED[name], **options)[1]
    return [round(float(mean), 2) for mean in inputs.reshape(4, 2, 12, 2, 12, 3).mean(axis=(2, 4, 5)).ravel()]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    return Datasets(tmp_path_factory.mktemp("golden"))


@pytest.fixture(scope="module")
def expected():
    return json.loads(EXPECTED.read_text())


@pytest.mark.parametrize("name", BUILDS)
def test_shard_bytes(datasets, expected, name):
    assert digest_of_files(datasets.built(name)) == expected["shards"][name]


@pytest.mark.parametrize("name", STREAMS)
def test_numpy_batches(datasets, expected, name):
    assert digests_of_two_passes(numpy_stream(datasets, name)) == expected["batches"][name]


@pytest.mark.parametrize("name", ["sr", "list", "sequences", "gaussian", "compress", "evaluation of noise"])
def test_tf_data_batches(datasets, expected, name):
    load = cropfeed.eval_dataset if name.startswith("evaluation") else cropfeed.train_dataset
    batches = load(datasets.path_of_stream(name), **STREAMS[name][1])
    assert digests_of_two_passes(batches) == expected["batches"][name]


@pytest.mark.parametrize("name", FILTERED)
def test_filtered_batches(datasets, expected, name):
    tolerance = 0.5 if name.startswith("real-esrgan") else 0.02
    np.testing.assert_allclose(block_means(datasets, name), expected["filtered"][name], atol=tolerance)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        made = Datasets(Path(folder))
        values = {
            "shards": {name: digest_of_files(made.built(name)) for name in BUILDS},
            "batches": {name: digests_of_two_passes(numpy_stream(made, name)) for name in STREAMS},
            "filtered": {name: block_means(made, name) for name in FILTERED},
        }
    json.dump(values, sys.stdout, indent=1)
    print()
