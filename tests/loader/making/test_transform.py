"""The option transform."""

import numpy as np
import pytest
from oracle import EVERYTHING, converted, same

import cropfeed

USUAL = {"crop": 8, "batch_size": 3}


def unchanged(sample, rng):
    return sample


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layout": "NCHW", "dtype": "uint8"},
        {"normalize": ((0.4, 0.5, 0.6), 0.2), "degrade": cropfeed.GaussianNoise((0, 50))},
        {"crop": None, "batch_size": 1},
        {"crop": 40, "batch_size": 300},
    ],
)
def test_a_transform_that_changes_nothing_gives_the_same_batches(clean, x2, options):
    for data in map(cropfeed.open, (x2, clean)):
        given = USUAL | options | {"outputs": EVERYTHING}
        if "degrade" in given and data.scale > 1:
            given["degrade"] = (given["degrade"], cropfeed.Resize())
        assert same(data.batches(**given, transform=unchanged)[1], data.batches(**given)[1])


def test_it_passes_on_what_a_degradation_provides(clean):
    outputs = ("input", "input2", "target", "target_original", "noise_map")
    degrade = cropfeed.Sharpen(size=5, target=True), cropfeed.GaussianNoise((5, 50))
    data, options = cropfeed.open(clean), USUAL | {"outputs": outputs, "degrade": degrade, "value_range": (-1, 1)}
    assert same(data.batches(**options, transform=unchanged)[0], data.batches(**options)[0])
    with pytest.raises(cropfeed.Error, match="'noise_map' comes from a degradation"):
        data.batches(**USUAL, degrade=(), outputs="noise_map")


@pytest.mark.parametrize("options", [{}, {"stack": "time"}, {"input_frames": (0, 2), "target_frames": 0}])
def test_it_gets_the_whole_window_and_the_frames_are_chosen_afterwards(film, options):
    def check(sample, rng):
        assert (sample["input"].shape, sample["target"].shape) == ((3, 4, 4, 3), (3, 8, 8, 3))
        assert len(sample["info"]["frames"]) == 3

    data = cropfeed.open(film)
    assert same(data.batches(**USUAL, **options, transform=check)[0], data.batches(**USUAL, **options)[0])


def test_it_gets_floats_the_key_the_info_and_the_values(rain):
    seen, data = [], cropfeed.open(rain)
    outputs = ("input", "target", "key", "info", "iso", "ratio", "camera")
    inputs, targets, keys, info, *values = data.batches(**USUAL, outputs=outputs, dtype="uint8")[0]
    data.batches(**USUAL, transform=lambda sample, rng: seen.append(sample))[0]
    for number, sample in enumerate(seen[-3:]):
        assert same((sample["input"], sample["target"]), (np.float32(inputs[number]), np.float32(targets[number])))
        assert type(sample["key"]) is str and sample["key"] == keys[number]
        assert same(sample["info"], {name: info[name][number] for name in ("box", "flips")})
        assert [sample[name] for name in outputs[4:]] == [column[number] for column in values]


def test_it_may_resize_images_and_add_outputs(x2):
    def change(sample, rng):
        return {
            "target": sample["target"][2:, :5, ::-1],
            "input_grey": sample["input"][..., :1],
            "target_pixels": sample["target"].reshape(-1, 3)[::7],
            "level": sample["target"].max(axis=(0, 1)).astype(float),
            "top": int(sample["info"]["box"][0]),
            "name": sample["key"].upper(),
        }

    data, form = cropfeed.open(x2), {"value_range": (-1, 1), "layout": "NCHW"}
    inputs, targets, keys, info = data.batches(**USUAL, dtype="uint8", outputs=tuple(EVERYTHING))[0]
    wanted = {
        "input": np.array([converted(image, **form) for image in inputs]),
        "target": np.array([converted(image[2:, :5, ::-1], **form) for image in targets]),
        "input_grey": np.array([converted(image[..., :1], **form) for image in inputs]),
        "target_pixels": converted(targets.reshape(3, -1, 3)[:, ::7], value_range=(-1, 1)),
        "level": np.float32(targets.max(axis=(1, 2))),
        "top": np.int64(info["box"][:, 0]),
        "name": np.char.upper(keys),
    }
    found = data.batches(**USUAL, **form, transform=change, outputs={name: name for name in wanted})[0]
    assert [name for name in wanted if not same(found[name], wanted[name])] == []


def test_each_sample_has_random_numbers_of_its_own_and_evaluation_goes_by_the_key(x2):
    def draw(sample, rng):
        sample["number"] = rng.integers(1 << 60)

    def numbers(batches):
        return np.concatenate(list(batches)).tolist()

    data, options = cropfeed.open(x2), {"crop": 8, "transform": draw, "outputs": "number"}
    batches = data.batches(**options, batch_size=3, epochs=2)
    first, second = numbers(batches), numbers(batches)
    assert len({*first, *second, *numbers(data.batches(**options, batch_size=3, epochs=2, seed=1))}) == 42
    assert numbers(data.batches(**options, batch_size=5, epochs=2, threads=3)) == first
    twice = numbers(cropfeed.open([x2, x2]).eval_batches(**options))
    assert twice == 2 * numbers(data.eval_batches(**options, batch_size=2)) and len(set(twice)) == 7


def varying(sample, rng):
    sample["target"] = sample["target"][: 1 + int(sample["key"][0])]


def test_sizes_may_vary_in_batches_of_one(x2):
    batches = cropfeed.open(x2).eval_batches(crop=8, transform=varying, outputs="target")
    assert [batch.shape for batch in batches] == [(1, height, 8, 3) for height in range(1, 8)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": 3}, r"transform cannot be 3. Give a function of \(sample, rng\)"),
        ({"transform": lambda sample, rng: sample["input"]}, "returned a value of type ndarray"),
        ({"transform": unchanged, "outputs": "imput"}, "only these after transform: .*Did you mean 'input'"),
        ({"transform": lambda *_: {"input": np.zeros(3)}}, r"gave 'input' the shape \(3,\)"),
        ({"transform": lambda *_: {"x": [[1], []]}, "outputs": "x"}, "gave 'x' a value of type list"),
        ({"transform": lambda *_: {"x": None}, "outputs": "x"}, "gave 'x' a value of type NoneType"),
        ({"transform": varying}, r"'target' as float32 of the shape \(1, 8, 3\) for 0.png, but as .* for \d.png"),
        ({"transform": lambda s, _: {"x": int(s["key"][0]) and 0.5}, "outputs": "x"}, "as int64 .* but as float32"),
    ],
)
def test_a_wrong_transform_is_named(x2, options, message):
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.open(x2).batches(**USUAL, **options)[0]
