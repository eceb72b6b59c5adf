"""The recipes for video, other than RealBasicVSR, against plain versions."""

from pathlib import Path

import numpy as np
import pytest
from paper_recipes.plain import (
    assert_corners,
    assert_equally_likely,
    assert_levels,
    assert_orientations,
    assert_shares,
    crop,
    matlab_shrink,
    read,
)

PAIR = ("input", "target")
LISTED_CLIPS = ("sequences/00001/0001", "sequences/00001/0002")


def vimeo_frames(folder, sample):
    return [read(Path(folder, sample["key"]).with_name(f"im{t}.png")) for t in sample["info"]["frames"]]


def assert_listed_clips_are_equally_likely(draws):
    assert_equally_likely([key.rpartition("/")[0] for key in draws["key"]], LISTED_CLIPS)


def test_basicvsr_on_reds(page):
    call = page["basicvsr_reds"]
    for step in range(3):
        (sample,) = call.step(step, *PAIR)
        info = sample["info"]
        for role, folder, scale in (("input", "train_sharp_bicubic/X4", 4), ("target", "train_sharp", 1)):
            frames = [read(f"REDS/{folder}/000/{t:08}.png") for t in info["frames"]]
            assert_levels(sample[role], [crop(frame, info, scale) for frame in frames])
    draws = call.draws(2000)
    assert_equally_likely(draws["frames"], [tuple(range(first, first + 30)) for first in range(4)])
    assert_corners(draws["box"], (264, 272), 256, step=4)
    assert_orientations(draws)


def test_basicvsr_with_basicsr_s_interval_list(page):
    frames = page["basicvsr_reds"].draws(6000, frames=11, interval=(1, 2, 3))["frames"]
    starts = {interval: range(33 - 10 * interval) for interval in (1, 2, 3)}
    assert_shares(
        frames,
        {
            tuple(range(first, first + 11 * interval, interval)): 1 / len(firsts)
            for interval, firsts in starts.items()
            for first in firsts
        },
    )


def test_basicvsr_on_vimeo(page):
    call = page["basicvsr_vimeo"]
    samples = call.step(0, *PAIR)
    assert len(samples) == 2
    for sample in samples:
        frames, info = vimeo_frames("vimeo_septuplet", sample), sample["info"]
        assert_levels(sample["target"], [crop(frame, info) for frame in frames])
        assert_levels(sample["input"], [crop(matlab_shrink(frame, 4), info, 4) for frame in frames])
    draws = call.draws(2000)
    assert (draws["frames"] == [1, 2, 3, 4, 5, 6, 7, 7, 6, 5, 4, 3, 2, 1]).all()
    assert_listed_clips_are_equally_likely(draws)
    assert_corners(draws["box"], (256, 268), 256, step=4)
    assert_orientations(draws)


def test_basicvsr_is_evaluated_on_whole_clips(page):
    call = page["basicvsr_test"]
    for batches in (call.batches(), call.dataset().as_numpy_iterator()):
        for batch, clip in zip(batches, ("calendar", "city"), strict=True):
            for frames, role in zip(batch, ("BIx4", "GT"), strict=True):
                assert_levels(frames, [[read(path) for path in sorted(Path("Vid4", role, clip).iterdir())]])


def test_basicvsr_s_test_on_vimeo_mirrors_the_clip(page):
    call = page["basicvsr_test"]
    (low, _), (mirrored, _) = call.batches()[0], call.batches(augment="mirror")[0]
    assert np.array_equal(mirrored, np.concatenate([low, low[:, ::-1]], axis=1))


def test_rife(page):
    call = page["rife"]
    samples = call.step(0, *PAIR)
    assert len(samples) == 16
    for sample in samples:
        frames = np.array([crop(frame, sample["info"]) for frame in vimeo_frames("vimeo_triplet", sample)])
        first, middle, last = frames[..., ::-1] if sample["info"]["bgr"] else frames
        assert_levels(sample["input"], np.dstack([first, last]))
        assert_levels(sample["target"], middle)
    draws = call.draws(4000)
    assert_equally_likely(draws["bgr"], (False, True))
    assert_equally_likely(draws["frames"], [(1, 2, 3), (3, 2, 1)])
    assert_listed_clips_are_equally_likely(draws)
    assert_corners(draws["box"], (228, 232), 224)
    assert_orientations(draws, transposed=False)


def test_compressai_on_video(page):
    call = page["compressai_video"]
    samples = call.step(0, "target")
    assert len(samples) == 16
    for sample in samples:
        frames = vimeo_frames("vimeo_septuplet", sample)
        assert_levels(sample["target"], [crop(frame, sample["info"]) for frame in frames])
    draws = call.draws(6000)
    steps = np.diff(draws["frames"])
    assert_equally_likely(steps, [(step, step) for step in (1, 2, 3, -1, -2, -3)])
    # The page says how many start at the first frame, as all of CompressAI's do.
    assert (draws["frames"].min(axis=1) == 1).mean() == pytest.approx(0.51, abs=0.02)
    assert_listed_clips_are_equally_likely(draws)
    assert_corners(draws["box"], (256, 268), 256)
    assert_orientations(draws, False, False, False)
