"""Intervals, mirrored windows, whole clips, and the choice of frames."""

from collections import Counter

import numpy as np
import pytest
from oracle import EVERYTHING, cut, same

import cropfeed

BYTES = {"dtype": "uint8", "outputs": EVERYTHING}


def assert_frames_are_right(data, batch):
    info = batch["info"]
    for number, key in enumerate(batch["key"]):
        for role, scale in (("input", 2), ("target", 1)):
            frames = (data[f"{key[0]}/{frame}.png"][role] for frame in info["frames"][number])
            wanted = [cut(frame, info["box"][number], info["flips"][number], scale) for frame in frames]
            np.testing.assert_array_equal(batch[role][number], wanted)


def test_each_interval_that_fits_is_equally_likely_and_so_is_each_start(film):
    data = cropfeed.open(film)
    assert_frames_are_right(data, data.batches(crop=8, batch_size=30, interval=(1, 2, 3), stack="time", **BYTES)[0])
    keys, info = data.batches(crop=8, batch_size=28_000, interval=(3, 1, 2), outputs=("key", "info"))[0]
    for clip, length, intervals in (("a", 9, (1, 2, 3)), ("b", 7, (1, 2, 3)), ("c", 4, (1,))):
        windows = Counter(map(tuple, info["frames"][np.char.startswith(keys, clip)].tolist()))
        wanted = {
            (start, start + step, start + 2 * step): 2000 * (length - 2) / len(intervals) / (length - 2 * step)
            for step in intervals
            for start in range(length - 2 * step)
        }
        assert dict(windows) == pytest.approx(wanted, rel=0.12)


def test_one_interval_gives_each_window_once_and_evaluation_mirrors_the_ends(film):
    data = cropfeed.open(film)
    with pytest.warns(UserWarning, match="frames=3 at interval=3 is too long for 1 whole clip"):
        (info,) = data.batches(crop=8, batch_size=9, interval=3, epochs=1, shuffle=False, outputs="info")
    assert info["frames"].tolist() == [[0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 3, 6]]
    info = data.eval_batches(batch_size=20, interval=2, outputs="info")[0]
    assert info["frames"][-4:].tolist() == [[2, 0, 2], [1, 1, 3], [0, 2, 2], [1, 3, 1]]


def test_mirror_follows_the_window_with_its_reverse(film):
    data = cropfeed.open(film)
    batch = data.batches(crop=8, batch_size=9, augment=("mirror", "rot90"), stack="time", **BYTES)[0]
    assert_frames_are_right(data, batch)
    frames = batch["info"]["frames"]
    assert (frames - frames[:, :1] == [0, 1, 2, 2, 1, 0]).all()
    whole = data.eval_batches(frames="clip", augment="mirror", outputs="info")[2]
    assert whole["frames"].tolist() == [[0, 1, 2, 3, 3, 2, 1, 0]]


def test_whole_clips(film):
    data = cropfeed.open(film)
    batches = list(data.eval_batches(frames="clip", **BYTES))
    assert [batch["info"]["frames"].tolist() for batch in batches] == [[list(range(n))] for n in (9, 7, 4)]
    for batch in [*batches, *data.batches(frames="clip", crop=8, batch_size=1, epochs=2, **BYTES)]:
        assert_frames_are_right(data, batch)
    for small, large in data.eval_batches(frames="clip", degrade=cropfeed.Subsample(), dtype="uint8"):
        np.testing.assert_array_equal(small, large[:, :, ::2, ::2])
    shortened = data.eval_batches(frames="clip", transform=lambda sample, _: {"input": sample["input"][1:]}, **BYTES)
    assert same([batch["input"] for batch in shortened], [batch["input"][:, 1:] for batch in batches])


@pytest.mark.parametrize(
    "more", [{}, {"scale": 1}, {"scale": 4}, {"degrade": (cropfeed.Sharpen(size=5, target=True), cropfeed.Subsample())}]
)
def test_the_input_and_the_target_hold_the_chosen_frames(film, more):
    data, options = cropfeed.open(film), {"crop": 8, "batch_size": 9, "frames": 4, "dtype": "uint8", **more}
    inputs, targets = data.batches(**options, stack="time")[0]
    wanted = np.concatenate([inputs[:, 3], inputs[:, 0], inputs[:, 1]], axis=-1), targets[:, 2]
    assert same(data.batches(**options, input_frames=(3, 0, 1), target_frames=2)[0], wanted)
    in_time = data.batches(**options, input_frames=1, target_frames=(0, 3), stack="time")[0]
    assert same(in_time, (inputs[:, 1], targets[:, [0, 3]]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interval": 0}, "interval cannot be 0"),
        ({"interval": 5}, "frames=3 at interval=5 is more than any clip"),
        ({"input_frames": (0, 3)}, r"input_frames=\(0, 3\) goes past the window, whose frames are 0 to 2"),
        ({"frames": "clips"}, "Did you mean 'clip'"),
        ({"frames": "clip"}, "Whole clips cannot fill batch_size=2: they have 4 to 9 frames"),
        ({"frames": "clip", "interval": 2}, 'interval=2 has no place beside frames="clip"'),
        ({"frames": "clip", "stack": "channels"}, "stack='channels' has no place"),
    ],
)
def test_a_wrong_window_is_named(film, options, message):
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.open(film).batches(crop=8, batch_size=2, **options)


def test_images_have_no_windows_and_evaluation_draws_no_interval(x2, film):
    for options in ({"interval": 2}, {"augment": "mirror"}, {"frames": "clip"}, {"target_frames": 0}):
        with pytest.raises(cropfeed.Error, match="is for the recipe video"):
            cropfeed.open(x2).batches(crop=8, batch_size=2, **options)
    with pytest.raises(cropfeed.Error, match="so interval cannot be"):
        cropfeed.open(film).eval_batches(interval=(1, 2))
