"""Parquet tables, arrays and pages give the pixels and pairs that their images give as loose files."""

import sys
from itertools import permutations
from pathlib import Path

import h5py
import numpy as np
import PIL.Image
import pytest
import scipy.io
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from making import noise, write_images
from oracle import same
from packing import contents_of, pack, stored_images, write_arrays, write_parquet

import cropfeed
from cropfeed.pipelines.build.job import describe_job
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.sources.containers import arrays
from cropfeed.pipelines.sources.containers.array_files import opened_arrays
from cropfeed.results import Bad
from cropfeed.transforms.codecs.files import encode_png

LQ = np.stack([noise(f"lq/{n}.png", (6, 8)) for n in range(6)])
GT = np.stack([noise(f"gt/{n}.png", (12, 16)) for n in range(6)])
COLUMNS = {"lq": list(map(encode_png, LQ)), "gt": list(map(encode_png, GT))}
PAIRED = {"input": "lq", "target": "gt", "scale": 2, "shard_size": 0.002}


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loose")
    write_images(folder / "in", {f"lq/{n}.png": (6, 8) for n in range(6)} | {f"gt/{n}.png": (12, 16) for n in range(6)})
    cropfeed.build("paired", folder / "in", folder / "out", **PAIRED)
    return list(stored_images(folder / "out").values())


def found_in(source, recipe="denoise", **options):
    """Gives the source and what it finds, by key, without the cost of a Beam job."""
    job, _ = describe_job(recipe, source, source.parent / "out", source.parent / "scratch", **options)
    groups = {}
    for task in job.source.tasks():
        for key, item in job.source.search(task, BuildCounts()):
            groups.setdefault(key, []).append(item)
    found = [one.example for items in groups.values() for one in job.source.join(items)]
    return job.source, {one.key: one for one in sorted(found, key=lambda one: one.key)}


def reasons_in(source, recipe="denoise", **options):
    return {key: one.reason for key, one in found_in(source, recipe, **options)[1].items() if isinstance(one, Bad)}


def test_parquet_as_on_the_hub(loose, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    write_parquet(source / "data/train-00000-of-00001.parquet", COLUMNS, rows_in_a_group=4)
    write_parquet(source / "data/validation-00000-of-00001.parquet", {name: own[::-1] for name, own in COLUMNS.items()})
    write_images(source, ["teaser.png"])
    assert cropfeed.build("paired", source, out, **PAIRED).shards_written > 2
    assert same(list(stored_images(out).values()), loose) and same(
        list(stored_images(out, "val").values()), loose[::-1]
    )
    assert cropfeed.open(out).keys[5] == "data/train-00000-of-00001.parquet#00000005"
    write_parquet(source / "data/test-00000-of-00001.parquet", COLUMNS, rows_in_a_group=6)
    (tmp_path / "exclude.txt").write_text("data/test-00000-of-00001.parquet#00000002")
    report = cropfeed.build("paired", source, out, exclude=tmp_path / "exclude.txt", **PAIRED)
    assert report.added == 5 and report.shards_reused > 2
    assert same(list(stored_images(out, "test").values()), loose[:2] + loose[3:])


def test_a_column_is_chosen_only_if_it_is_the_one(tmp_path):
    with pytest.raises(cropfeed.Error, match=r"columns of encoded images: lq, gt\. Choose with target='NAME'"):
        found_in(write_parquet(tmp_path / "two.parquet", COLUMNS))
    assert len(found_in(write_parquet(tmp_path / "one.parquet", {"photo": COLUMNS["gt"]}))[1]) == 6


def test_bad_rows_and_files_are_bad_examples(tmp_path):
    write_parquet(tmp_path / "in/a.parquet", {"gt": [COLUMNS["gt"][0], None, b"text"]})
    write_parquet(tmp_path / "in/b.parquet", {"other": COLUMNS["gt"]})
    data = write_parquet(tmp_path / "in/c.parquet", {"gt": COLUMNS["gt"]}).read_bytes()
    (tmp_path / "in/c.parquet").write_bytes(data[:4] + bytes(20) + data[24:])
    (tmp_path / "in/d.parquet").write_bytes(data[:-50])
    wanted = {
        "a.parquet#00000001": "its column gt holds no bytes",
        "a.parquet#00000002": "its column gt is not",
        "b.parquet": "has no column of encoded images named gt",
        "c.parquet#00000000": "rows 0 to 1 are lost",
        "d.parquet": "is damaged",
    }
    reasons = reasons_in(tmp_path / "in")
    assert reasons.keys() == wanted.keys() and all(wanted[key] in reasons[key] for key in wanted), reasons


@pytest.mark.parametrize("matlab", [5, 7.3])
def test_blocks_in_two_mat_files_as_in_sidd(loose, tmp_path, matlab):
    for name, images in (("Noisy", LQ), ("Gt", GT)):
        write_arrays(tmp_path / f"{name}.mat", {name: images.reshape(2, 3, *images.shape[1:])}, matlab)
    archive = pack(tmp_path / "sidd.zip", contents_of(tmp_path))
    options = PAIRED | {"input": "Noisy.mat", "target": "Gt.mat:Gt", "axes": "NNHWC"}
    assert (
        cropfeed.build(
            "paired", archive if matlab == 5 else tmp_path / "*.mat", tmp_path / "out", **options
        ).shards_written
        > 1
    )
    stored = stored_images(tmp_path / "out")
    assert same(list(stored.values()), loose) and list(stored)[4] == "Noisy.mat#00000004"


def test_two_arrays_in_each_h5_file(loose, tmp_path):
    for name in ("train.h5", "val.h5"):
        write_arrays(tmp_path / "in" / name, {"lq": LQ.transpose(0, 3, 1, 2), "gt": GT.transpose(0, 3, 1, 2)})
    report = cropfeed.build("paired", tmp_path / "in", tmp_path / "out", axes="nchw", **PAIRED)
    assert report.splits == {"train": 6, "val": 6} and same(list(stored_images(tmp_path / "out").values()), loose)


@pytest.mark.parametrize("name", ["a.parquet", "a.h5"])
def test_a_container_in_a_bucket(loose, tmp_path, gcs, name):
    write_parquet(tmp_path / "in/a.parquet", COLUMNS)
    write_arrays(tmp_path / "in/a.h5", {"lq": LQ, "gt": GT})
    source = f"{gcs.upload(tmp_path / 'in', 'in')}/{name}"
    cropfeed.build("paired", source, tmp_path / "out", axes="NHWC" if name == "a.h5" else None, **PAIRED)
    assert same(list(stored_images(tmp_path / "out").values()), loose)


def test_files_of_one_image_each_with_their_own_channels(tmp_path):
    cube = np.random.default_rng(0).random((4, 6, 31))
    write_arrays(tmp_path / "in/gt/a.mat", {"cube": cube, "bands": np.arange(31.0)}, 5)
    write_arrays(tmp_path / "in/lq/a.mat", {"mask": cube[..., 0] > 0.5}, 5)
    options = {"input": "lq/{id}.mat", "target": "gt/{id}.mat", "axes": "HW,HWC", "float_range": (0, 1)}
    assert "31 bands" in reasons_in(tmp_path / "in", "paired", **options)["lq/a.mat"]
    cropfeed.build("paired", tmp_path / "in", tmp_path / "out", channels="keep", **options)
    wanted = {"input": np.uint8(255) * (cube[..., :1] > 0.5), "target": np.rint(cube * 65535).astype(np.uint16)}
    assert same(stored_images(tmp_path / "out"), {"lq/a.mat": wanted})


@given(
    axes=st.sampled_from(sorted({"".join(order) for order in permutations("NNHWC")})),
    matlab=st.sampled_from([None, 5, 7.3]),
    images_at_once=st.integers(1, 13),
    wanted=st.sets(st.integers(0, 11), min_size=1),
)
def test_any_images_in_any_order_of_axes(tmp_path_factory, axes, matlab, images_at_once, wanted):
    images = noise("all", (12 * 2, 5), np.uint16).reshape(12, 2, 5, 3)
    letters = axes.replace("N", "A", 1).replace("N", "B")
    array = np.einsum(f"ABHWC->{letters}", images.reshape(3, 4, 2, 5, 3))
    source, found = found_in(write_arrays(tmp_path_factory.mktemp("axes") / "a.mat", {"x": array}, matlab), axes=axes)
    examples = [found[f"a.mat#{position:08d}"] for position in sorted(wanted)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_BYTES_AT_ONCE", images_at_once * images[0].nbytes)
        loads = [load for _, load in source.loaders(examples, 1)]
    assert same([load().target for load in loads], list(images[sorted(wanted)]))


def test_files_that_matlab_itself_wrote():
    """SciPy ships them for its own tests, and its source gives their values."""
    folder = Path(scipy.io.matlab.__file__).parent / "tests/data"
    wanted = {
        "test3dmatrix_6.1_SOL2.mat": np.arange(1.0, 25).reshape((2, 3, 4), order="F"),
        "test3dmatrix_7.4_GLNX86.mat": np.arange(1.0, 25).reshape((2, 3, 4), order="F"),
        "testhdf5_7.4_GLNX86.mat": np.pi / 4 * np.arange(9.0).reshape(1, 9),
    }
    if not folder.is_dir():
        pytest.skip("this SciPy comes without its tests")
    for name, values in wanted.items():
        with (folder / name).open("rb") as file, opened_arrays(file, 10_000) as found:
            (array,) = found.values()
            assert array.shape == values.shape and same(array.read((slice(None),) * values.ndim), values)


def test_axes_are_never_guessed(tmp_path):
    source = write_arrays(tmp_path / "a.h5", {"lq": LQ, "gt": GT})
    with pytest.raises(cropfeed.Error, match=r"holds gt \(6, 12, 16, 3\) uint8, lq .*\nSay what the axes are"):
        found_in(source)
    with pytest.raises(cropfeed.Error, match="axes cannot be 'NHC'"):
        found_in(source, axes="NHC")
    assert "has 2 arrays with the 4 axes NHWC; name one" in reasons_in(source, axes="NHWC")["a.h5"]
    assert "has no array gt with the 3 axes NHW" in reasons_in(source, axes="NHW", target="gt")["a.h5"]
    assert "12 bands" in reasons_in(source, axes="NCHW", target="gt")["a.h5"]


def test_arrays_that_cannot_give_the_right_pixels(tmp_path):
    (tmp_path / "raw").write_bytes(GT.tobytes())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["lq"], file["short"], file["signed"] = LQ, GT[:5], GT.astype(np.int32)
        file.create_dataset("half", GT.shape, np.uint8, chunks=GT[:1].shape)[:3] = GT[:3]
        file.create_dataset("huge", (10**12, 12, 16, 3), np.uint8, chunks=GT.shape)
        file.create_dataset("elsewhere", GT.shape, np.uint8, external=str(tmp_path / "raw"))
        file["link"] = h5py.ExternalLink(str(write_arrays(tmp_path / "b.h5", {"gt": GT})), "gt")
    for name, reason in {
        "short": r"counts (6,) images in lq, but a.h5 counts (5,) in short",
        "signed": "has int32 in signed, whose range is unknown",
        "half": "never written to its end",
        "huge": "over 1,000 times the file's size",
        "elsewhere": "has its values in other files",
        "link": "has no array link",
    }.items():
        assert reason in reasons_in(tmp_path / "a.h5", "paired", input="lq", target=name, axes="NHWC")["a.h5"]


def test_a_truncated_mat_file_is_one_bad_example(tmp_path):
    source = write_arrays(tmp_path / "a.mat", {"gt": noise("big", (6 * 300, 64)).reshape(6, 300, 64, 3)}, 5)
    source.write_bytes(source.read_bytes()[:-100])
    with pytest.raises(cropfeed.BadExamples, match=r"(?s)^1 bad example.*is damaged"):
        cropfeed.build("denoise", source, tmp_path / "out", axes="NHWC", min_size=1)


@pytest.mark.parametrize(("library", "matlab"), [("h5py", None), ("scipy.io", 5)])
def test_the_libraries_for_arrays_are_an_extra(tmp_path, monkeypatch, library, matlab):
    source = write_arrays(tmp_path / "a.mat", {"gt": GT}, matlab)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(cropfeed.Error, match=r"pip install 'cropfeed\[arrays\]'"):
        found_in(source, axes="NHWC")


def test_pages_pair_by_their_number(loose, tmp_path):
    source = tmp_path / "in"
    for folder in ("lq", "gt"):
        (source / folder).mkdir(parents=True)
    first, *others = map(PIL.Image.fromarray, LQ)
    first.save(source / "lq/a.png", save_all=True, append_images=others)
    for path, images in (("gt/a.tif", GT), ("lq/b.tif", LQ), ("gt/b.tif", GT[:5])):
        tifffile.imwrite(source / path, images, photometric="rgb")
    report = cropfeed.build("paired", source, tmp_path / "out", pages=True, skip_bad=True, **PAIRED)
    stored = stored_images(tmp_path / "out")
    assert same(list(stored.values()), loose) and list(stored)[1] == "lq/a.png#00000001"
    assert [(key, reason[:44]) for key, reason in report.bad] == [
        ("lq/b.tif", "has unequal numbers of pages, 6 in lq/b.tif ")
    ]
    assert report.several_frames == 0 and report.shards_written > 1
