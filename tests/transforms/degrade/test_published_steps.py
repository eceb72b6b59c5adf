"""The steps that published recipes need, against the libraries that their authors used."""

import io
import sys
from dataclasses import dataclass

import av
import cv2
import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from making import save
from oracle import EVERYTHING, cut, same
from PIL import Image
from scipy import ndimage
from skimage import data as photographs

import cropfeed
from cropfeed import (
    Blur,
    Clip,
    GaussianNoise,
    Jpeg,
    OneOf,
    PoissonNoise,
    RealBasicVSR,
    RealESRGAN,
    Resize,
    Sharpen,
    VideoCodec,
)
from cropfeed.transforms.bicubic import resize, shrink
from cropfeed.transforms.degrade.base import StepContext

PHOTO = photographs.astronaut()[20:140, 160:304]
OPTIONS = {"crop": (48, 72), "batch_size": 8, "augment": ("hflip", "rot90"), "value_range": (0, 255)}
WINDOWS = {"crop": 48, "batch_size": 3, "frames": 6, "stack": "time", "value_range": (0, 255), "outputs": EVERYTHING}


def clean_dataset(image, folder):
    save(folder / "in/photo.png", image)
    cropfeed.build("denoise", folder / "in", folder / "out", min_size=8)
    return cropfeed.open(folder / "out")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return clean_dataset(PHOTO, tmp_path_factory.mktemp("clean"))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    for number in range(8):
        save(folder / f"in/clip/{number}.png", PHOTO[:64, number : number + 80])
    cropfeed.build("video", folder / "in", folder / "out")
    return cropfeed.open(folder / "out")


def degraded(data, steps, *extras, **options):
    return data.batches(**OPTIONS | options, degrade=steps, outputs=EVERYTHING | {name: name for name in extras})[0]


def assert_cut_from(whole, batch, name, scale=1, tolerance=0):
    for found, box, flips in zip(batch[name], batch["info"]["box"], batch["info"]["flips"], strict=True):
        np.testing.assert_allclose(found, cut(whole, box, flips, scale), atol=tolerance, rtol=0)


def applied(step, image, size=None):
    keys = np.arange(1)
    return step.apply(image[None].astype(np.float32), step.draw(keys), StepContext(keys, size or image.shape[:2]))[0]


def random_image(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(np.float32)


def unsharp_masked(image):
    def blurred(values):
        return cv2.GaussianBlur(values, (51, 51), 0, borderType=cv2.BORDER_REFLECT)

    residual = image - blurred(image := image.astype(float))
    mask = blurred((np.abs(residual) > 10).astype(float))
    return mask * (image + 0.5 * residual).clip(0, 255) + (1 - mask) * image


def test_sharpening_changes_the_target_only_if_asked(clean):
    batch = degraded(clean, Sharpen())
    assert_cut_from(unsharp_masked(PHOTO), batch, "input", tolerance=0.05)
    assert_cut_from(PHOTO, batch, "target")


@pytest.mark.parametrize(
    "steps", [RealESRGAN(), [Jpeg(20), *RealESRGAN()], [lambda image, rng: image / 2, RealESRGAN()]]
)
def test_the_preset_sharpens_the_target_and_has_scale_4(clean, steps):
    batch = degraded(clean, steps, "target_original")
    assert batch["input"].shape == (8, 12, 18, 3)
    assert_cut_from(unsharp_masked(PHOTO), batch, "target", tolerance=0.05)
    assert_cut_from(PHOTO, batch, "target_original")


def test_the_input_is_made_from_the_sharpened_target(clean):
    batch = degraded(clean, [Sharpen(target=True, probability=0.5), Clip()], "target_original")
    np.testing.assert_array_equal(batch["input"], batch["target"].clip(0, 255))
    is_sharpened = (batch["target"] != batch["target_original"]).any(axis=(1, 2, 3))
    assert is_sharpened.tolist() == (batch["info"]["parameters"]["amount"] > 0).tolist()
    assert 0 < is_sharpened.sum() < 8


def test_scale_1_needs_no_resize(tmp_path):
    save(tmp_path / "in/photo.png", PHOTO)
    cropfeed.build("sr", tmp_path / "in", tmp_path / "out", scale=2)
    assert degraded(cropfeed.open(tmp_path / "out"), Jpeg(50), scale=1)["input"].shape == (8, 48, 72, 3)
    assert degraded(cropfeed.open(tmp_path / "out"), RealESRGAN())["input"].shape == (8, 24, 36, 3)


def test_the_preset_takes_the_authors_settings(clean):
    preset = RealESRGAN(sharpen=False, noise_range=(2, 3), gaussian_noise_prob=1, jpeg_range2=[90, 91], sinc_prob=0)
    batch = degraded(clean, preset, scale=2, crop=16, batch_size=40)
    drawn = batch["info"]["parameters"]
    assert batch["input"].shape == (40, 8, 8, 3)
    assert_cut_from(PHOTO, batch, "target")
    assert 2 <= drawn["sigma"].min() < drawn["sigma"].max() <= 3 < drawn["sigma_2"].max()
    assert (set(drawn["quality_2"]), set(drawn["method"]), drawn["kernel"].min()) == ({90, 91}, {1, 2, 4}, 0)
    assert degraded(clean, preset, scale=1)["input"].shape == (8, 48, 72, 3)


def adaptive_average(image, size):
    for new in size:
        old = len(image)
        means = [image[n * old // new : -(-(n + 1) * old // new)].mean(axis=0) for n in range(new)]
        image = np.stack(means).swapaxes(0, 1)
    return image


SIDES = st.integers(1, 70)
FLAGS = {"area": cv2.INTER_AREA, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}


@settings(max_examples=80)
@given(st.tuples(SIDES, SIDES, st.sampled_from([1, 2, 3, 4, 5, 31])), st.tuples(SIDES, SIDES))
def test_resizing_any_shape(shape, size):
    image = random_image(*shape)
    wanted = {"adaptive": adaptive_average(image, size), "matlab": resize(image, *size)}
    for method, flag in FLAGS.items():
        wanted[method] = np.dstack(
            [cv2.resize(one, size[::-1], interpolation=flag) for one in image.transpose(2, 0, 1)]
        )
    for method, expected in wanted.items():
        np.testing.assert_allclose(applied(Resize(method=method), image, size), expected, atol=0.05, err_msg=method)


@settings(max_examples=60)
@given(st.tuples(SIDES, SIDES, st.sampled_from([1, 2, 3, 4, 5, 31])), st.integers(0, 6), st.integers(0, 6))
def test_blurring_any_shape(shape, down, across):
    image, kernel = random_image(*shape), random_image(2 * down + 1, 2 * across + 1).astype(float) + 1
    wanted = np.pad(image, [(down, down), (across, across), (0, 0)], "reflect")
    wanted = ndimage.convolve(wanted, kernel[..., None] / kernel.sum())[down:, across:][: shape[0], : shape[1]]
    np.testing.assert_allclose(applied(Blur(kernel=kernel), image), wanted, atol=0.01)


@pytest.mark.parametrize("scale", [2, 3, 4, 6])
def test_a_rounding_resize_gives_the_inputs_of_a_build(clean, scale):
    batch = degraded(clean, Resize(rounds=True), scale=scale, crop=(96, 108), batch_size=24)
    assert_cut_from(shrink(PHOTO, scale), batch, "input", scale)


def test_a_rounding_resize_keeps_16_bits(tmp_path):
    image = np.random.default_rng(0).integers(0, 65536, (36, 48, 3), np.uint16)
    options = {"scale": 3, "crop": 30, "dtype": "uint16", "value_range": None}
    assert_cut_from(
        shrink(image, 3), degraded(clean_dataset(image, tmp_path), Resize(rounds=True), **options), "input", 3
    )


def through_pillow(image, quality, **options):
    Image.fromarray(image.astype(np.uint8).squeeze(2) if image.shape[2] == 1 else image.astype(np.uint8)).save(
        file := io.BytesIO(), "JPEG", quality=int(quality), **options
    )
    return np.atleast_3d(Image.open(file))


@settings(max_examples=300)
@given(
    st.tuples(SIDES, SIDES, st.sampled_from([1, 3, 3])),
    st.integers(1, 100),
    st.sampled_from(["4:2:0", "4:2:2", "4:4:4"]),
    st.sampled_from([1, 255]),
)
def test_jpeg_of_any_shape_equals_pillow_s(shape, quality, subsampling, step):
    image = np.rint(random_image(*shape) / step) * step
    wanted = through_pillow(image, quality, subsampling=subsampling)
    np.testing.assert_array_equal(applied(Jpeg(quality, subsampling=subsampling), image), wanted)


@pytest.mark.parametrize("subsampling", ["4:2:0", "4:2:2"])
def test_jpeg_with_repeated_chroma(subsampling):
    Image.fromarray(PHOTO[:45, :51]).save(file := io.BytesIO(), "JPEG", quality=70, subsampling=subsampling)
    wanted = simplejpeg.decode_jpeg(file.getvalue(), fastdct=False, fastupsample=True)
    np.testing.assert_array_equal(
        applied(Jpeg(70, subsampling=subsampling, smooth_chroma=False), PHOTO[:45, :51]), wanted
    )


@pytest.mark.parametrize(("levels", "peak"), [(1, 1), (5, 8), (128, 128), (129, 256)])
@pytest.mark.parametrize("grey", [False, True])
def test_poisson_noise_can_take_its_peak_from_the_levels(levels, peak, grey):
    whole = (100 + np.arange(96 * 96) % levels).reshape(96, 96, 1).repeat(3, axis=2)
    found = applied(PoissonNoise("levels", 2, grey=grey), whole + 0.25)
    np.testing.assert_allclose(found, applied(PoissonNoise(peak, 2, grey=grey), whole) + 0.25, atol=1e-3)


def test_a_crop_off_the_jpeg_grid(clean):
    batch = degraded(clean, Jpeg((10, 60), off_grid=0.5), crop=32, batch_size=200, augment=())
    drawn, padded = batch["info"]["parameters"], np.pad(PHOTO, [(8, 8), (8, 8), (0, 0)], "symmetric")
    for found, box, (y, x), quality in zip(
        batch["input"], batch["info"]["box"], drawn["grid_offset"], drawn["quality"], strict=True
    ):
        larger = padded[box[0] + 8 - y :, box[1] + 8 - x :][:40, :40]
        np.testing.assert_array_equal(found, through_pillow(larger, quality)[y : y + 32, x : x + 32])
    assert set(drawn["grid_offset"].ravel()) == set(range(9))
    assert 75 < drawn["grid_offset"].any(axis=1).sum() < 125


def test_the_test_noise_of_published_scores(clean):
    noisy, _ = clean.eval_batches(degrade=GaussianNoise(25, numpy_seed=0), seed=5)[0]
    np.testing.assert_allclose(
        noisy[0], PHOTO / 255 + np.random.RandomState(0).normal(0, 25 / 255, PHOTO.shape), atol=1e-6
    )


def test_the_noise_map_is_the_deviation_of_the_noise(clean):
    steps = [GaussianNoise((5, 50)), GaussianNoise(20, probability=0.5)]
    batch = degraded(clean, steps, "noise_map", value_range=(-1, 1), layout="NCHW")
    assert batch["noise_map"].shape == (8, 1, 48, 72)
    deviations = (batch["input"] - batch["target"]).std(axis=(1, 2, 3), keepdims=True)
    np.testing.assert_allclose(batch["noise_map"] / deviations, 1, rtol=0.03)


def test_clip_can_round_down():
    image = np.array([[[-3, 0.9, 7.5, 254.9, 300]]])
    assert applied(Clip(rounds="down"), image).ravel().tolist() == [0, 0, 7, 254, 255]


@pytest.mark.parametrize("channels", [2, 4, 5, 31])
def test_other_numbers_of_channels(clean, channels):
    image = random_image(24, 24, channels)
    for step in (GaussianNoise(9, grey=True), PoissonNoise(50, grey=True)):
        noise = applied(step, image) - image
        assert np.ptp(noise, axis=2).max() < 1e-3 < noise.std()
    alone = np.dstack([applied(Sharpen(), image[..., [channel]]) for channel in range(channels)])
    np.testing.assert_array_equal(applied(Sharpen(), image), alone)
    for step in (Jpeg(50), VideoCodec(10_000)):
        with pytest.raises(cropfeed.Error, match=f"takes 1 or 3 channels, and the images have {channels}"):
            degraded(clean, [lambda image, rng: image[..., [0] * channels], step])


def test_a_subclass_of_a_compiled_step_keeps_its_own_apply(clean):
    @dataclass(frozen=True)
    class Inverted(GaussianNoise):
        def apply(self, images, parameters, context):
            return 255 - super().apply(images, parameters, context)

    np.testing.assert_array_equal(
        degraded(clean, Inverted(9))["input"], 255 - degraded(clean, GaussianNoise(9))["input"]
    )


def test_a_function_between_compiled_steps_changes_nothing_else(clean):
    def chain(middle):
        return [Blur((1, 2)), Resize((0.5, 1.4), "bicubic"), middle, Jpeg(50), Resize(), GaussianNoise(3)]

    in_python = degraded(clean, chain(lambda image, rng: image.clip(0, 255)), scale=2)
    assert same(in_python, degraded(clean, chain(Clip()), scale=2))


def test_parameters_drift_in_small_steps_within_their_range(clip):
    steps = [
        Blur((1, 1.5), anisotropic=True, drift={"sigma": 0.1, "angle": 0.3}),
        Jpeg((30, 40), drift={"quality": 3}),
    ]
    batch = clip.batches(**WINDOWS | {"batch_size": 30}, degrade=steps)[0]
    drawn = batch["info"]["parameters"]
    assert (drawn["quality"].shape, drawn["quality"].min(), drawn["quality"].max()) == ((30, 6), 30, 40)
    assert set(np.diff(drawn["quality"]).ravel()) == set(range(-3, 4))
    assert 0.09 < np.abs(np.diff(drawn["blur_sigmas"], axis=1)).max() < 0.1001
    assert (drawn["blur_sigmas"].min(), drawn["blur_sigmas"].max()) == (1, 1.5)
    blurred = clip.batches(**WINDOWS, degrade=steps[0])[0]
    for found, target, kernel in zip(
        blurred["input"][0], blurred["target"][0], blurred["info"]["parameters"]["kernel"][0], strict=True
    ):
        np.testing.assert_allclose(
            found[6:-6, 6:-6], ndimage.convolve(target, kernel[..., None])[6:-6, 6:-6], atol=0.01
        )


def through_a_file(frames, codec, bitrate):
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream(codec, rate=1, height=48, width=48, pix_fmt="yuv420p", bit_rate=int(bitrate))
        stream.thread_count, stream.options = 1, {"x264-params": "cpu-independent=1"}
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.astype(np.uint8), "rgb24")))
        container.mux(stream.encode())
    with av.open(io.BytesIO(file.getvalue())) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def test_a_video_codec_equals_writing_and_reading_a_file(clip):
    codecs = ("libx264", "mpeg4")
    batch = clip.batches(**WINDOWS | {"batch_size": 6}, degrade=VideoCodec((1000, 9000), codecs))[0]
    drawn = batch["info"]["parameters"]
    assert set(drawn["codec"]) == {0, 1}
    for found, target, codec, bitrate in zip(
        batch["input"], batch["target"], drawn["codec"], drawn["bitrate"], strict=True
    ):
        np.testing.assert_array_equal(found, through_a_file(target, codecs[codec], bitrate))


@pytest.mark.parametrize("shape", [(33, 21, 3), (32, 31, 1), (1, 1, 3)])
def test_a_video_codec_takes_odd_sides_and_grey(shape):
    image = PHOTO[: shape[0], : shape[1], : shape[2]]
    assert np.abs(applied(VideoCodec(10**6), image) - image).mean() < 4


def test_real_basic_vsr_repeats_exactly(clip):
    batches = clip.batches(**WINDOWS, degrade=RealBasicVSR(), threads=3)
    streamed = [batch for _, batch in zip(range(3), batches, strict=False)]
    assert same(streamed, [batches[step] for step in range(3)])
    low, high = streamed[0]["input"], streamed[0]["target"]
    assert (low.shape, high.shape) == ((3, 6, 12, 12, 3), (3, 6, 48, 48, 3))
    assert np.abs(low.mean(axis=(2, 3)) - high.mean(axis=(2, 3))).max() < 12


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Jpeg(9, subsampling="420"), "subsampling cannot be '420'"),
        (lambda: Jpeg(9, drift=3), "drift cannot be 3.*quality"),
        (lambda: Jpeg(9, drift={"quality": (3, 0, 200)}), "drift cannot be"),
        (lambda: Blur(1, drift={"cutoff": 1}), "sigma, angle, beta"),
        (lambda: Resize(method="area", rounds=True), 'rounds is for method="matlab"'),
        (lambda: Sharpen(size=50), "size cannot be 50"),
        (lambda: Clip(rounds="up"), "rounds cannot be 'up'"),
        (lambda: GaussianNoise(5, numpy_seed=-1), "numpy_seed cannot be -1"),
        (lambda: VideoCodec(10**5, "aac"), "codec cannot be 'aac'"),
        (lambda: VideoCodec(10**5, "nothing"), "codec cannot be 'nothing'"),
        (lambda: [Jpeg(9, off_grid=True), VideoCodec(10**5)], "off_grid needs 8 pixels"),
        (lambda: RealESRGAN(noise_rang=(1, 5)), "noise_range"),
        (lambda: RealESRGAN(resize_prob=(1, 0)), "resize_prob cannot be.*3 probabilities"),
        (lambda: RealESRGAN(resize_range=(0.2, 0.5)), "includes 1"),
        (lambda: OneOf(PoissonNoise(9), Jpeg(9)), "'noise_map' shows the sigma of a GaussianNoise"),
    ],
)
def test_mistakes(clean, make, message):
    with pytest.raises(cropfeed.Error, match=message):
        degraded(clean, make(), "noise_map")


def test_a_rare_choice_that_ends_at_another_size_is_refused(clean):
    batches = clean.batches(crop=4, batch_size=30_000, degrade=OneOf(Clip(), Resize(2), weights=(8000, 1)))
    with pytest.raises(cropfeed.Error, match="does not always end at the input's size"):
        batches[0]


def test_a_named_choice_is_reported(clean):
    inner = OneOf(GaussianNoise(1), GaussianNoise(2), name="level")
    drawn = degraded(clean, OneOf(inner, (), name="kind"), batch_size=30)["info"]["parameters"]
    assert (drawn["level"] + 1).tolist() == (drawn["sigma"] + drawn["sigma_2"]).tolist()
    assert drawn["kind"].tolist() == (drawn["level"] == -1).tolist()
    assert set(drawn["level"]) == {-1, 0, 1}


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(cropfeed.Error, match=r"cropfeed\[video\]"):
        VideoCodec(10**5)
