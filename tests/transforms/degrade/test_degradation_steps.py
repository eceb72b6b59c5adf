"""Each step against an independent oracle, and chains against the truth that they must not move the picture."""

import io
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from making import command, save
from oracle import EVERYTHING, cut, oriented, same
from PIL import Image
from scipy import ndimage, special, stats
from skimage import data as photographs

import cropfeed
from cropfeed import Blur, Clip, GaussianNoise, Jpeg, OneOf, PoissonNoise, RealESRGAN, Resize, Sharpen, Subsample

PHOTO = photographs.astronaut()[20:140, 160:304]


def dataset_of(image, folder, **options):
    save(folder / "in/photo.png", image)
    cropfeed.build("sr", folder / "in", folder / "out", scale=4, **options)
    return cropfeed.open(folder / "out")


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    return dataset_of(PHOTO, tmp_path_factory.mktemp("photo"))


def degraded(data, steps, **options):
    options = {"crop": (64, 96), "batch_size": 12, "augment": ("hflip", "rot90"), "value_range": (0, 255)} | options
    return data.batches(**options, degrade=steps, outputs=EVERYTHING)[0]


def assert_equals_degrading_the_whole_image(batch, oracle, scale=1, tolerance=0.01):
    """So the steps saw real pixels beyond the crop, and mirrored ones beyond the image."""
    info = batch["info"]
    for number, (box, flips) in enumerate(zip(info["box"], info["flips"], strict=True)):
        whole = oracle(
            oriented(PHOTO, flips).astype(float), {name: one[number] for name, one in info["parameters"].items()}
        )
        unturned = oriented(whole.swapaxes(0, 1) if flips[2] else whole, (flips[0], flips[1], False))
        np.testing.assert_allclose(batch["input"][number], cut(unturned, box, flips, scale), atol=tolerance)


def convolved(image, drawn):
    return ndimage.convolve(image, drawn["kernel"][..., None].astype(float), mode="reflect")


def test_gaussian_blur_equals_scipy_s(photo):
    def oracle(image, drawn):
        return ndimage.gaussian_filter(image, (*drawn["blur_sigmas"], 0), truncate=6)

    assert_equals_degrading_the_whole_image(degraded(photo, Blur((0.3, 4))), oracle, tolerance=0.03)


@pytest.mark.parametrize(
    "blur",
    [
        Blur((0.5, 4), anisotropic=True, probability=0.7),
        Blur((0.5, 3), kind="generalised", beta=(0.5, 4), size=(1, 21), anisotropic=True),
        Blur((0.5, 3), kind="plateau", beta=(1, 2), size=13),
        Blur(kind="sinc", size=(7, 21)),
        Blur(kernel=np.arange(15).reshape(3, 5) ** 2),
        Blur(kernel=np.outer([1, 2, 5], [3, 1, 0])),
        OneOf(Blur(1), Blur(kind="sinc")),
    ],
)
def test_a_blur_convolves_with_the_kernel_that_it_reports(photo, blur):
    assert_equals_degrading_the_whole_image(degraded(photo, blur), convolved)


def test_kernels_follow_their_formulas(photo):
    def assert_kernel(blur, wanted):
        found = degraded(photo, blur, batch_size=1)["info"]["parameters"]["kernel"][0]
        np.testing.assert_allclose(found, wanted / wanted.sum(), atol=1e-6)

    r = np.hypot(*np.ogrid[-10:11, -10:11]).clip(1e-9)
    assert_kernel(Blur(2, kind="generalised", beta=0.7), stats.gennorm.pdf(r / 2 / 2 ** (1 / 1.4), 1.4))
    assert_kernel(Blur(2, kind="plateau", beta=1.5), 1 / (1 + (r / 2) ** 3))
    for cutoff in (0.7, np.pi):
        assert_kernel(Blur(kind="sinc", cutoff=cutoff), special.j1(cutoff * r) / r)
    assert_kernel(Blur(kernel=[[1, 2, 3]]), np.array([[0, 0, 0], [1, 2, 3], [0, 0, 0]]))
    drawn = degraded(photo, Blur((1, 4), anisotropic=True))["info"]["parameters"]
    places = np.mgrid[-16:17, -16:17].reshape(2, -1)
    for kernel, sigmas in zip(drawn["kernel"], drawn["blur_sigmas"], strict=True):
        spreads = np.sqrt(np.linalg.eigvalsh(np.cov(places, aweights=kernel.ravel(), ddof=0)))
        np.testing.assert_allclose(spreads, np.sort(sigmas), rtol=0.01)


def keys_cubic(image):
    """At a quarter of the size every centre lies halfway between two pixels; these are the weights for a = -0.75."""
    for axis in (0, 1):
        image = ndimage.correlate1d(image, np.array([-3, 19, 19, -3]) / 32, axis)
    return image[2::4, 2::4]


@pytest.mark.parametrize(
    ("method", "oracle"),
    [
        ("area", lambda image: image.reshape(len(image) // 4, 4, -1, 4, 3).mean(axis=(1, 3))),
        ("bilinear", lambda image: ndimage.zoom(image, (0.25, 0.25, 1), order=1, grid_mode=True, mode="reflect")),
        ("bicubic", keys_cubic),
        (
            "matlab",
            lambda image: tf.image.resize(
                np.pad(image, [(8, 8), (8, 8), (0, 0)], "symmetric"),
                np.array(image.shape[:2]) // 4 + 4,
                "bicubic",
                antialias=True,
            ).numpy()[2:-2, 2:-2],
        ),
    ],
)
def test_resizing(photo, method, oracle):
    assert_equals_degrading_the_whole_image(degraded(photo, Resize(method=method)), lambda image, _: oracle(image), 4)


def test_a_blur_and_a_resize_in_a_row(photo):
    def oracle(image, drawn):
        return ndimage.convolve(convolved(image, drawn)[::4, ::4], drawn["kernel_2"][..., None].astype(float))

    batch = degraded(
        photo, [Blur((1, 2), anisotropic=True), Subsample(), Blur(kind="sinc", size=7)], crop=16, batch_size=60
    )
    inner = (batch["info"]["box"][:, :2] >= 16).all(axis=1) & (batch["info"]["box"][:, :2] <= (88, 112)).all(axis=1)
    assert inner.sum() > 10
    assert_equals_degrading_the_whole_image(tf.nest.map_structure(lambda values: values[inner], batch), oracle, 4)


@pytest.mark.parametrize("grey", [False, True])
def test_jpeg_equals_pillow_s(tmp_path, grey):
    batch = degraded(dataset_of(PHOTO, tmp_path, grey=grey), Jpeg((5, 100)), crop=(52, 44), dtype="uint8")
    for low, high, quality in zip(batch["input"], batch["target"], batch["info"]["parameters"]["quality"], strict=True):
        Image.fromarray(high.squeeze()).save(file := io.BytesIO(), "JPEG", quality=int(quality))
        np.testing.assert_array_equal(low.squeeze(), Image.open(file))


@pytest.mark.parametrize(
    ("step", "deviation"), [(GaussianNoise(10, grey=0.5), 10), (PoissonNoise(255, 2, grey=0.5), 20)]
)
def test_grey_noise_is_the_same_in_every_channel(tmp_path, step, deviation):
    batch = degraded(dataset_of(np.full((96, 96, 3), 100, np.uint8), tmp_path), step)
    noise = batch["input"] - 100
    is_grey = np.ptp(noise, axis=3).max(axis=(1, 2)) < 1e-3
    assert is_grey.tolist() == batch["info"]["parameters"]["grey"].tolist()
    assert 0 < is_grey.sum() < 12
    np.testing.assert_allclose(noise.std(axis=(1, 2, 3)), deviation, rtol=0.04)


@pytest.fixture(scope="module")
def blob(tmp_path_factory):
    """A smooth bump, away from the centre so that a wrong size would show too."""
    y, x = np.ogrid[:400, :400]
    bump = 60 + 150 * np.exp(-((y - 185) ** 2 + (x - 211) ** 2) / (2 * 16**2))
    return dataset_of(np.dstack([bump * 257] * 3).round().astype(np.uint16), tmp_path_factory.mktemp("blob"))


def shifts(batch):
    """In the input's pixels, from the centres of mass."""
    for low, high in zip(batch["input"], batch["target"], strict=True):
        zoom = len(high) / len(low)
        ours, theirs = (
            np.add(ndimage.center_of_mass((image[..., 1] - 60).astype(float).clip(0) ** 2), 0.5)
            for image in (low, high)
        )
        yield np.abs(ours - theirs / zoom).max()


METHODS = st.sampled_from(["area", "bilinear", "bicubic", "matlab"])
STEPS = st.one_of(
    st.builds(
        Blur,
        st.just((0.2, 3)),
        kind=st.sampled_from(["gaussian", "generalised", "plateau", "sinc"]),
        anisotropic=st.booleans(),
        size=st.just((3, 11)),
    ),
    st.builds(Resize, st.sampled_from([(0.5, 1), (1, 1.5), 0.5]), METHODS),
    st.builds(Resize, st.just((0.8, 2)), METHODS, of=st.just("input")),
    st.just(Jpeg((90, 100))),
    st.just(Clip(rounds=True)),
)


@settings(max_examples=60)
@given(steps=st.lists(STEPS, max_size=4), method=METHODS, seed=st.integers(0, 99))
def test_no_chain_shifts_the_input(blob, steps, method, seed):
    batch = degraded(blob, [*steps, Resize(method=method)], crop=(320, 336), batch_size=2, seed=seed)
    assert max(shifts(batch)) < 0.1


def test_the_preset_shifts_nothing_on_average(blob):
    """One sample's noise moves its centre of mass, so this looks at the mean of many."""
    batch = degraded(blob, RealESRGAN(), crop=None, batch_size=100, augment=())
    assert next(shifts({role: batch[role].mean(axis=0, keepdims=True) for role in ("input", "target")})) < 0.1


def test_the_preset_draws_from_its_ranges(photo):
    batch = degraded(photo, RealESRGAN(), crop=16, batch_size=300, augment=())
    assert (batch["input"] == batch["input"].round().clip(0, 255)).all()
    drawn = batch["info"]["parameters"]
    assert [drawn[name].shape for name in ("kernel", "kernel_2", "kernel_3")] == [(300, 21, 21)] * 3
    assert 0.15 <= drawn["factor"].min() < 0.2 and 1.4 < drawn["factor"].max() <= 1.5
    assert (drawn["quality_2"].min(), drawn["quality_2"].max()) == (30, 95)
    assert (drawn["sigma"] > 0).tolist() == (drawn["peak"] == 0).tolist()
    assert 40 < (drawn["kernel_3"][:, 10, 10] == 1).sum() < 80


def test_degraded_batches_resume_and_are_the_same_everywhere(photos, x2, tmp_path):
    options = {"crop": 32, "batch_size": 3, "degrade": RealESRGAN(), "outputs": ("input", "input2", "target", "info")}
    batches = cropfeed.open(x2).batches(**options)
    assert same(
        list(cropfeed.train_dataset(x2, **options, start_step=5).take(3)), [batches[step] for step in (5, 6, 7)]
    )
    assert same(cropfeed.open(x2).batches(**options | {"outputs": ("input", "target")})[5], batches[5][::2])
    cropfeed.build("sr", photos / "[36].png", tmp_path, scale=2, encoding="tiles")
    evaluations = [cropfeed.open(path).eval_batches(degrade=RealESRGAN())[-1] for path in (x2, tmp_path)]
    assert same(*evaluations)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Blur(), "Blur: sigma cannot be None"),
        (lambda: Blur(1, size=4), "even one would shift"),
        (lambda: Blur(kernel=np.ones((2, 2))), r"shape \(2, 2\)"),
        (lambda: Blur(1, kind="box"), "kind cannot be 'box'"),
        (lambda: Resize(method="lanczos"), "method cannot be 'lanczos'"),
        (lambda: Jpeg(0), "quality cannot be 0"),
        (lambda: OneOf(Jpeg(9), weights=[1, 2]), "one weight"),
        (lambda: RealESRGAN, r"Call it, as in RealESRGAN\("),
        (lambda: Resize((0.3, 0.6)), r"End it with cropfeed.Resize\(\)"),
        (lambda: Resize(probability=0.9), "ends at 0.25 to 1 times"),
        (lambda: [lambda image, rng: image[::2, ::2], Blur(1)], "changes the size"),
    ],
)
def test_mistakes(photo, make, message):
    with pytest.raises(cropfeed.Error, match=message):
        photo.batches(crop=16, batch_size=1, degrade=make())


def test_blurs_are_equal_only_if_their_kernels_are():
    assert Blur(kernel=[[1, 2, 1]]) != Blur(kernel=[[1, 1, 1]])
    assert len({Blur(kernel=[[1, 2, 1]]), Blur(kernel=np.array([[1, 2, 1]]))}) == 1


def test_a_repr_is_the_call_that_makes_the_same_steps(photo):
    assert repr(OneOf(Blur(2), [Jpeg(9)], weights=[1, 2])) == "OneOf(Blur(sigma=2), [Jpeg(quality=9)], weights=[1, 2])"
    preset = RealESRGAN()
    names = {step.__name__: step for step in (Blur, Clip, GaussianNoise, Jpeg, OneOf, PoissonNoise, Resize, Sharpen)}
    for copy in (eval(repr(preset), names), pickle.loads(pickle.dumps(preset))):
        assert same(degraded(photo, copy, crop=16), degraded(photo, preset, crop=16))


def test_a_subclass_draws_applies_and_reports(photo):
    @dataclass(frozen=True)
    class Tint(cropfeed.Degradation):
        is_pointwise = True

        def draw(self, keys):
            return {"gains": np.column_stack([self.uniform((0.5, 1), keys, channel) for channel in range(3)])}

        def apply(self, images, parameters, context):
            return images * parameters["gains"][:, None, None]

    batch = degraded(photo, Tint(probability=0.5))
    gains = batch["info"]["parameters"]["gains"][:, None, None]
    assert 0 < np.count_nonzero(gains[..., 0]) < len(gains)
    np.testing.assert_allclose(batch["input"], batch["target"] * np.where(gains, gains, 1), rtol=1e-5)


def test_preview_and_bench_take_a_preset(x2, tmp_path, capsys):
    assert command("preview", x2, "--out", tmp_path / "plain.png") == 0
    assert command("preview", x2, "--out", tmp_path / "preset.png", "--preset=realesrgan") == 0
    plain, preset = (cropfeed.read_image(tmp_path / name) for name in ("plain.png", "preset.png"))
    # The first cell: an input, and beside it the first target of the first batch, four times enlarged.
    first = cropfeed.open(x2).batches(crop=40, batch_size=16, dtype="uint8")[0]
    np.testing.assert_array_equal(plain[38:198:8, 10:170:8], first[0][0])
    sharpened = cropfeed.open(x2).batches(crop=40, batch_size=16, dtype="uint8", degrade=RealESRGAN())[0]
    np.testing.assert_array_equal(preset[38:198:4, 172:332:4], sharpened[1][0])
    assert not np.array_equal(plain, preset)
    assert command("bench", x2, "--preset=RealESRGAN", "--seconds=0.1", "--batch-size=2") == 0
    assert "samples/s" in capsys.readouterr().out
    assert cropfeed.open(x2)._repr_png_() == (tmp_path / "plain.png").read_bytes()
