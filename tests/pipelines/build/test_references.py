"""The five hand-written pipelines that cropfeed replaces: each against a plain version, and each of their faults."""

import os
from itertools import islice

import numpy as np
import pytest
import tensorflow as tf
from making import SHARED_DATA, needs_shared_data, noise, run_python, save, write_images
from oracle import cut, same
from PIL import Image

import cropfeed

WITH_PLACES = ("input", "target", "key", "info")


def write_records(path, records):
    def feature(value):
        if isinstance(value, bytes):
            return {"bytes_list": {"value": [value]}}
        return {"int64_list": {"value": value}}

    with tf.io.TFRecordWriter(os.fspath(path)) as writer:
        for record in records:
            features = {name: feature(value) for name, value in record.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    return path


def layout_a(image):
    return {"shape": list(image.transpose(2, 0, 1).shape), "data": image.transpose(2, 0, 1).tobytes()}


def layout_b(rainy, clean):
    return {"O": rainy.tobytes(), "B": clean.tobytes(), "height": [len(clean)], "width": [clean.shape[1]]}


def decoded(path):
    return tf.io.decode_png(tf.io.read_file(os.fspath(path)), 3).numpy()


def samples(dataset):
    for low, high, key, info in dataset.unbatch().as_numpy_iterator():
        assert low.dtype == high.dtype == np.float32
        yield low, high, key.decode(), info["box"], info["flips"]


def test_video_super_resolution(tmp_path):
    # The folder's name holds a role's, which broke pairing by substring.
    folder = tmp_path / "my_frames"
    sizes = {"prev": (20, 24), "frame": (20, 24), "nxt": (20, 24), "res": (40, 48)}
    write_images(folder, {f"{n}_{role}.png": size for n in (1, 2, 10) for role, size in sizes.items()})
    cropfeed.build("triplets", folder, tmp_path / "out")
    dataset = cropfeed.train_dataset(
        tmp_path / "out", crop=16, batch_size=2, epochs=2, shuffle=False, outputs=WITH_PLACES
    )
    served = list(samples(dataset))
    assert [key for _, _, key, _, _ in served] == ["10_frame.png", "1_frame.png", "2_frame.png"] * 2
    for low, high, key, (top, left, _, _), _ in served:
        *frames, res = (decoded(folder / key.replace("frame", role)).astype(np.float32) / 255 for role in sizes)
        np.testing.assert_array_equal(low, np.dstack(frames)[top // 2 :, left // 2 :][:8, :8], strict=True)
        np.testing.assert_array_equal(high, res[top:, left:][:16, :16], strict=True)

    for name in ("1_prev.png", "2_res.png"):
        (folder / name).unlink()
    with pytest.raises(cropfeed.BadExamples, match=r"1_res.png: has no partner(.|\n)*2_nxt.png: has no partner"):
        cropfeed.build("triplets", folder, tmp_path / "out")


def test_super_resolution(tmp_path):
    images = write_images(tmp_path / "in", {"train/a.png": (40, 50), "val/b.png": (30, 30), "test/c.png": (23, 34)})
    images |= {name: noise(name, (40, 40)) for name in ("train/d.bmp", "train/e.npz", "train/f.jpg")}
    np.savez(tmp_path / "in/train/e.npz", images["train/e.npz"])
    for name in ("train/d.bmp", "train/f.jpg"):
        Image.fromarray(images[name]).save(tmp_path / "in" / name)
        images[name] = np.asarray(Image.open(tmp_path / "in" / name))
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=4)
    assert cropfeed.open(tmp_path / "out").steps_per_epoch(3) == 2

    options = {"degrade": cropfeed.Subsample(), "value_range": (0, 255), "outputs": WITH_PLACES}
    for low, high, key, box, flips in samples(
        cropfeed.train_dataset(tmp_path / "out", crop=24, batch_size=16, **options).take(2)
    ):
        np.testing.assert_array_equal(high, cut(images[key], box, flips))
        np.testing.assert_array_equal(low, tf.compat.v1.image.resize_bicubic(high[None], (6, 6))[0])
    ((low, high, *_),) = samples(cropfeed.eval_dataset(tmp_path / "out", split="test", **options))
    np.testing.assert_array_equal(high, images["test/c.png"][:20, :32])
    np.testing.assert_array_equal(low, high[::4, ::4])


@needs_shared_data
def test_the_stored_input_scores_as_papers_say_and_the_subsampled_one_does_not(tmp_path):
    from cropfeed.transforms.bicubic import resize

    def mean_psnr(**options):
        scores = []
        for (low,), (high,) in cropfeed.open(tmp_path).eval_batches(dtype="uint8", **options):
            error = (resize(low, *high.shape[:2]) - high.astype(float)) @ [65.481, 128.553, 24.966] / 255
            scores.append(-10 * np.log10(np.mean(error[4:-4, 4:-4] ** 2) / 255**2))
        return np.mean(scores)

    cropfeed.build("sr", SHARED_DATA / "set5/HR", tmp_path, scale=4)
    assert mean_psnr() == pytest.approx(28.42, abs=0.03)
    assert mean_psnr(degrade=cropfeed.Subsample()) < 24.5


def test_noise2noise(tmp_path):
    images = [noise("a", (70, 80)), noise("b", (20, 90)), noise("c", (64, 64))[..., :1]]
    source = write_records(tmp_path / "imagenet.tfrecords", map(layout_a, images))
    cropfeed.build("denoise", source, tmp_path / "out", min_size=64, small="squash")
    data = cropfeed.open(tmp_path / "out")
    assert data.keys == [f"imagenet.tfrecords#0000000{n}" for n in range(3)]
    assert [example["target"].shape for example in data] == [(70, 80, 3), (64, 64, 3), (64, 64, 3)]
    np.testing.assert_array_equal(data[0]["target"], images[0])
    np.testing.assert_array_equal(data[2]["target"], images[2].repeat(3, axis=2))

    options = {"outputs": ("input", "input2", "target", "key", "info"), "value_range": (-0.5, 0.5), "layout": "NCHW"}
    rng = np.random.default_rng(0)
    for degrade, name, plain in [
        (None, "sigma", lambda x, sigma: x + rng.normal(0, sigma / 255, x.shape)),
        (cropfeed.PoissonNoise((0.001, 50)), "peak", lambda x, peak: rng.poisson(peak * (x + 0.5)) / peak - 0.5),
    ]:
        dataset = cropfeed.train_dataset(tmp_path / "out", crop=64, batch_size=4, degrade=degrade, **options)
        for *copies, clean, key, info in dataset.take(2).unbatch().as_numpy_iterator():
            wanted = cut(data[key.decode()]["target"], info["box"], (0, 0, 0)).transpose(2, 0, 1)
            np.testing.assert_array_equal(clean, wanted.astype(np.float32) / 255 - 0.5, strict=True)
            for noisy, drawn in zip(copies, ("parameters", "parameters2"), strict=True):
                theirs = plain(clean.astype(float), info[drawn][name])
                assert (noisy - clean).std() == pytest.approx((theirs - clean).std(), rel=0.08)
                assert abs((noisy - clean).mean()) < 0.04 * (theirs - clean).std()


def test_enlarged_images_keep_their_shape_and_never_overshoot(tmp_path):
    edge = np.zeros((8, 16, 3), np.uint8)
    edge[:, 8:] = 255
    for split in ("train", "val"):
        save(tmp_path / f"in/{split}/edge.png", edge)
    cropfeed.build("denoise", tmp_path / "in", tmp_path / "out", min_size=32)
    enlarged = cropfeed.open(tmp_path / "out")[0]["target"]
    assert enlarged.shape == (32, 64, 3)
    assert (np.diff(enlarged.astype(int), axis=1) >= 0).all()
    np.testing.assert_array_equal(cropfeed.open(tmp_path / "out", "val")[0]["target"], edge)


def test_deraining(tmp_path):
    pairs = [(noise(f"o{size}", size), noise(f"b{size}", size)) for size in ((21, 31), (31, 21))]
    (tmp_path / "in").mkdir()
    write_records(tmp_path / "in/rain-00000-of-00001", (layout_b(*pair) for pair in pairs))
    cropfeed.build("paired", tmp_path / "in", tmp_path / "out")
    whole = cropfeed.eval_dataset(tmp_path / "out")
    assert same(list(whole), [[image[None].astype(np.float32) / 255 for image in pair] for pair in pairs])
    for rainy, clean, key, box, flips in samples(
        cropfeed.train_dataset(tmp_path / "out", crop=8, batch_size=8, outputs=WITH_PLACES).take(1)
    ):
        assert not flips.any()
        assert same([rainy, clean], [cut(image, box, flips).astype(np.float32) / 255 for image in pairs[int(key[-1])]])
    with pytest.raises(cropfeed.Error, match="Set a crop, or use batch_size=1"):
        cropfeed.eval_dataset(tmp_path / "out", batch_size=2)


def test_compression(tmp_path):
    images = write_images(
        tmp_path / "in", {"a.png": (40, 50), "b.png": (33, 33), "tiny.png": (31, 90), "c.jpg": (50, 50)}
    )
    report = cropfeed.build("compress", tmp_path / "in/*.png", tmp_path / "out", min_size=32)
    assert (report.examples, report.dropped_small) == (2, 1)
    options = {"crop": 36, "batch_size": 3, "value_range": (0, 255), "dtype": "float16"}
    crops = cropfeed.train_dataset(tmp_path / "out", **options)
    assert crops.element_spec == tf.TensorSpec([3, 36, 36, 3], tf.float16)
    info = cropfeed.open(tmp_path / "out").batches(**options, outputs="info")[0]
    np.testing.assert_array_equal(next(iter(crops)), [cut(images["a.png"], box, (0, 0, 0)) for box in info["box"]])
    assert len(list(cropfeed.eval_dataset(tmp_path / "out", crop=32))) == 2
    cropfeed.write_image(tmp_path / "copy.png", cropfeed.read_image(tmp_path / "in/a.png"))
    np.testing.assert_array_equal(decoded(tmp_path / "copy.png"), images["a.png"])


def test_grey_and_transparent_images_are_converted(tmp_path):
    (tmp_path / "in").mkdir()
    Image.new("L", (8, 8), 7).save(tmp_path / "in/grey.png")
    Image.new("RGBA", (8, 8), (1, 2, 3, 0)).save(tmp_path / "in/rgba.png")
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2)
    (batch,) = islice(cropfeed.open(tmp_path / "out").eval_batches(batch_size=2, dtype="uint8", outputs="target"), 1)
    assert batch[:, 0, 0].tolist() == [[7, 7, 7], [255, 255, 255]]


def test_records_of_another_layout_name_the_features_found(tmp_path):
    image = noise("a", (4, 4))
    source = write_records(tmp_path / "a.tfrecord", [layout_a(image)])
    with pytest.raises(cropfeed.Error, match=r"a.tfrecord has the features data, shape; this recipe needs O \(bytes\)"):
        cropfeed.build("paired", source, tmp_path / "out")


def test_damaged_records_are_bad_examples(tmp_path):
    image = noise("a", (4, 4))
    records = [
        layout_a(image),
        {"x": [1]},
        layout_a(image) | {"shape": [3, 4, 5]},
        layout_a(image[::-1]),
        layout_a(image),
    ]
    source = write_records(tmp_path / "a.tfrecord", records)
    source.write_bytes(source.read_bytes().replace(records[3]["data"], bytes(48))[:-9])
    report = cropfeed.build("denoise", source, tmp_path / "out", min_size=1, skip_bad=True)
    assert report.examples == 1
    for bad, reason in zip(report.bad, ("features x", "48 bytes", "checksum", "cut short"), strict=True):
        assert reason in bad.reason
    source.write_bytes(b"\x1f\x8b" + bytes(50))
    with pytest.raises(cropfeed.Error, match="must be an uncompressed TFRecord"):
        cropfeed.build("denoise", source, tmp_path / "other")


PREPARE_WITH_TFDS = """
import sys, numpy as np, tensorflow_datasets as tfds
tfds.core.utils.gcs_utils._is_gcs_disabled = True

class TinyPairs(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"lr": tfds.features.Image(), "hr": tfds.features.Image(), "label": np.int64}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, _):
        return {"train": self._generate_examples(range(5)), "validation": self._generate_examples([9])}

    def _generate_examples(self, numbers):
        for n in numbers:
            yield n, {"lr": np.full((4, 6, 3), n, np.uint8), "hr": np.full((8, 12, 3), n + 100, np.uint8), "label": n}

offline = tfds.download.DownloadConfig(try_download_gcs=False)
TinyPairs(data_dir=sys.argv[1]).download_and_prepare(download_config=offline)
"""


def test_tfds(tmp_path, monkeypatch):
    (tmp_path / "prepare.py").write_text(PREPARE_WITH_TFDS)
    monkeypatch.setenv("TFDS_DATA_DIR", os.fspath(tmp_path / "tfds"))
    prepared = run_python(tmp_path / "prepare.py", tmp_path / "tfds")
    assert prepared.returncode == 0, prepared.stderr
    report = cropfeed.build("paired", "tfds:tiny_pairs", tmp_path / "out", input="lr", target="hr", scale=2)
    assert report.splits == {"train": 5, "val": 1}
    values = [(example["input"].max(), example["target"].min()) for example in cropfeed.open(tmp_path / "out")]
    assert sorted(values) == [(n, n + 100) for n in range(5)]
    with pytest.raises(cropfeed.Error, match=r"has the image features: hr, lr.*target='NAME'"):
        cropfeed.build("compress", "tfds:tiny_pairs", tmp_path / "other")
    with pytest.raises(cropfeed.Error, match="TFDS cannot provide 'absent'"):
        cropfeed.build("compress", "tfds:absent", tmp_path / "other", dry_run=True)
