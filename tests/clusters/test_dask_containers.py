"""Each kind of container, read by the workers of a real Dask cluster."""

import numpy as np
import pytest
import tifffile
from making import noise, write_images
from oracle import same
from packing import contents_of, pack, stored_images, write_arrays, write_parquet
from test_dask import dask, forks  # noqa: F401

import cropfeed
from cropfeed.transforms.codecs.files import encode_png

SIZES = {"lq": (20, 24), "gt": (40, 48)}
IMAGES = {role: np.stack([noise(f"{role}/{n}.png", size) for n in range(10)]) for role, size in SIZES.items()}
PAIRED = {"input": "lq", "target": "gt", "scale": 2, "shard_size": 0.015}


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loose")
    write_images(folder / "in", {f"{role}/{n}.png": size for role, size in SIZES.items() for n in range(10)})
    cropfeed.build("paired", folder / "in", folder / "out", **PAIRED)
    return folder


def write_container(kind, files, source):
    """Gives the options that it needs."""
    if kind == "lmdb":
        for role in SIZES:
            pack(source / f"{role}.lmdb", contents_of(files / role))
        return {"input": "lq.lmdb", "target": "gt.lmdb"}
    if kind == "parquet":
        write_parquet(source / "a.parquet", {role: list(map(encode_png, own)) for role, own in IMAGES.items()}, 4)
    elif kind in ("h5", "mat 5", "mat 7.3"):
        suffix, _, version = kind.partition(" ")
        write_arrays(source / f"a.{suffix}", IMAGES, float(version) if version else None)
        return {"axes": "NHWC"}
    elif kind == "pages":
        for role, images in IMAGES.items():
            (source / role).mkdir(parents=True)
            tifffile.imwrite(source / role / "a.tif", images, photometric="rgb")
        return {"pages": True}
    else:
        pack(source / f"a.{kind}", contents_of(files))
    return {}


@pytest.mark.parametrize("kind", ["zip", "tar", "tar.gz", "lmdb", "parquet", "h5", "mat 5", "mat 7.3", "pages"])
def test_a_container_gives_the_pairs_of_loose_files(dask, loose, tmp_path, kind):  # noqa: F811
    options = PAIRED | write_container(kind, loose / "in", tmp_path / "in")
    report = cropfeed.build("paired", tmp_path / "in", tmp_path / "out", beam_args=dask.beam_args, **options)
    assert report.shards_written > 2
    assert same(list(stored_images(tmp_path / "out").values()), list(stored_images(loose / "out").values()))
