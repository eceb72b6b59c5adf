"""The recipe video, and windows of frames."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import SHARED_DATA, command, needs_shared_data, noise, published_bytes, save, write_images
from oracle import EVERYTHING, converted, cut, same
from PIL import Image
from videos import encoded, random_frame, samples_of

import cropfeed

CLIPS = {"a": range(12), "b": range(1, 9), "c": [*range(47, 55), *range(56, 59), 60], "short": range(2), "one": [5]}


def numbered(clip, number):
    return np.full((8, 12, 3), [list(CLIPS).index(clip), number, 0], np.uint8)


@pytest.fixture(scope="module", params=[None, "{clip}/im{t:d}.png"])
def clips(request, tmp_path_factory):
    source, out = tmp_path_factory.mktemp("frames"), tmp_path_factory.mktemp("clips")
    for clip, numbers in CLIPS.items():
        for number in numbers:
            save(source / clip / f"im{number}.png", numbered(clip, number))
    cropfeed.build("video", source, out, target=request.param, shard_size=0.001)
    return out


def windows_served(batches):
    """Of each window, every frame's clip and number, read from its pixels."""
    return [tuple(map(tuple, window[:, 0, 0, :2].tolist())) for batch in batches for window in batch]


@pytest.mark.parametrize("frames", range(1, 8))
def test_an_epoch_shows_every_window_once_and_no_other(clips, frames):
    wanted = [
        tuple((clip, first + step) for step in range(frames))
        for clip, numbers in enumerate(CLIPS.values())
        for first in numbers
        if all(first + step in numbers for step in range(frames))
    ]
    data, options = (
        cropfeed.open(clips),
        {"crop": 4, "batch_size": 5, "epochs": 1, "dtype": "uint8", "frames": frames, "small": "skip"},
    )
    assert sorted(windows_served(data.batches(**options, stack="time", outputs="target"))) == wanted
    assert data.steps_per_epoch(1, frames=frames) == len(wanted)
    stacked, middle = (np.concatenate(parts) for parts in zip(*data.batches(**options), strict=True))
    assert sorted(windows_served([stacked[:, :1, :1].reshape(-1, frames, 1, 1, 3)])) == wanted
    np.testing.assert_array_equal(middle, stacked[..., frames // 2 * 3 :][..., :3])


def test_evaluation_shows_every_frame_with_windows_mirrored_at_the_ends(clips):
    data, options = cropfeed.open(clips), {"frames": 5, "stack": "time", "dtype": "uint8"}
    served = [
        [number for _, number in window] for window in windows_served(data.eval_batches(**options, outputs="input"))
    ]
    stretches = [CLIPS["a"], CLIPS["b"], range(47, 55), range(56, 59), [60], [5], range(2)]
    assert served == [np.pad(one, 2, "reflect")[n : n + 5].tolist() for one in stretches for n in range(len(one))]
    assert [key[0] for key in data.eval_batches(outputs="key")] == data.keys
    assert data.keys[9:11] == ["a/im9.png", "a/im10.png"]
    assert len(data.eval_batches(**options, ends="drop", small="skip")) == 8 + 4 + 4


def test_inspect_shows_clips_gaps_and_windows(clips, capsys):
    command("inspect", clips, "--json")
    train = json.loads(capsys.readouterr().out)["splits"]["train"]
    assert (train["examples"], train["clips"], train["gaps"], train["windows"]["7"]) == (35, 5, 2, 10)
    command("inspect", clips)
    assert "5 clip(s), 0 cut(s), 2 gap(s); windows: 23 of 3" in capsys.readouterr().out


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    source, out = tmp_path_factory.mktemp("pairs"), tmp_path_factory.mktemp("out")
    for clip, dtype in (("x", np.uint8), ("y", np.uint16)):
        write_images(source, {f"low/{clip}/{t:03}.png": (33, 40) for t in range(8)}, dtype)
        write_images(source, {f"high/{clip}/{t}.png": (66, 80) for t in range(8)})
    for encoding in ("raw", "tiles"):
        options = {"input": "low/{clip}/{t:d}.png", "target": "high/{clip}/{t:d}.png", "scale": 2}
        cropfeed.build("video", source, out / encoding, encoding=encoding, **options)
    return out


@settings(max_examples=25)
@given(
    frames=st.sampled_from([2, 7]),
    stack=st.sampled_from(["channels", "time"]),
    layout=st.sampled_from(["NHWC", "NCHW"]),
    crop=st.sampled_from([6, 42, 64]),
    step=st.integers(0, 99),
)
def test_one_box_and_one_orientation_serve_a_whole_window(pairs, frames, stack, layout, crop, step):
    options = {"frames": frames, "stack": stack, "layout": layout, "crop": crop, "batch_size": 12}
    options |= {"augment": ("hflip", "rot90", "reverse"), "outputs": EVERYTHING}
    data = cropfeed.open(pairs / "raw")
    batch = data.batches(**options)[step]
    assert same(cropfeed.open(pairs / "tiles").batches(**options)[step], batch)
    info, join = batch["info"], np.stack if stack == "time" else np.concatenate
    for sample, key in enumerate(batch["key"]):
        numbers = info["frames"][sample]
        assert set(np.diff(numbers)) in ({1}, {-1})
        assert key.endswith(f"{numbers[frames // 2]:03}.png")
        for role, scale in (("input", 2), ("target", 1)):
            images = [data[f"{key[:6]}{number:03}.png"][role] for number in numbers]
            images = [
                converted(cut(one, info["box"][sample], info["flips"][sample], scale), layout=layout) for one in images
            ]
            images = images[frames // 2 :][:1] if (role, stack) == ("target", "channels") else images
            axis = 2 if (stack, layout) == ("channels", "NHWC") else 0
            np.testing.assert_array_equal(batch[role][sample], join(images, axis), strict=True)


def test_reverse_turns_half_of_the_windows_and_tf_data_agrees(pairs):
    options = {"crop": 4, "batch_size": 400, "augment": "reverse", "stack": "time", "outputs": ("input", "info")}
    batch = cropfeed.open(pairs / "raw").batches(**options)[0]
    assert 160 < (np.diff(batch[1]["frames"])[:, 0] < 0).sum() < 240
    dataset = cropfeed.train_dataset(pairs / "raw", **options)
    assert dataset.element_spec[0].shape == (400, 3, 2, 2, 3)
    assert same(next(iter(dataset)), batch)


def test_a_window_shares_its_parameters_but_not_its_noise(clips):
    def brighten(image, rng):
        return image + rng.uniform(0, 100)

    options = {"crop": 8, "batch_size": 6, "stack": "time", "value_range": (0, 255)}
    noisy, clean = cropfeed.open(clips).batches(**options, degrade=cropfeed.GaussianNoise((1, 50)))[0]
    deviations = (noisy - clean).std(axis=(2, 3, 4))
    assert np.ptp(deviations, axis=1).max() < 0.25 * deviations.max() < np.ptp(deviations[:, 0])
    assert abs(np.corrcoef((noisy - clean)[:, 0].ravel(), (noisy - clean)[:, 1].ravel())[0, 1]) < 0.15
    bright, clean = cropfeed.open(clips).batches(**options, degrade=brighten)[0]
    assert np.ptp((bright - clean).reshape(6, -1), axis=1).max() < 0.001


@needs_shared_data
def test_inputs_equal_the_published_vid4(tmp_path):
    cropfeed.build("video", SHARED_DATA / "vid4/hr", tmp_path, scale=4)
    (window,) = cropfeed.open(tmp_path).batches(
        crop=None, batch_size=1, epochs=1, frames=5, dtype="uint8", outputs="input"
    )
    published = [Image.open(path) for path in sorted((SHARED_DATA / "vid4/lr_x4").iterdir())]
    np.testing.assert_array_equal(window[0], np.dstack(published), strict=True)


def test_validation_takes_whole_clips_and_every_thins_frames(tmp_path):
    write_images(tmp_path / "in", [f"{clip}/{number}.png" for clip in range(20) for number in (0, 5, 10, 15)])
    cropfeed.build("video", tmp_path / "in", tmp_path / "out", val_fraction=0.3)
    train, val = (
        {key.split("/")[0] for key in cropfeed.open(tmp_path / "out", split).keys} for split in ("train", "val")
    )
    assert val and not train & val
    with pytest.raises(cropfeed.Error, match=r"frames=3 is more than any clip .* at most 1.* every set to N"):
        cropfeed.open(tmp_path / "out").batches(crop=4, batch_size=1)
    cropfeed.build("video", tmp_path / "in", tmp_path / "out", every=5, overwrite=True)
    assert cropfeed.open(tmp_path / "out").steps_per_epoch(1) == 40


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (["a/1.png", "a/01.png"], {}, "same frame number as a/1.png"),
        (["a/1.png", "a/cover.png"], {}, "a/cover.png: has no frame number"),
        (["a/1.png"], {"target": "a/{n}.png"}, r"needs the frame number \{t:d\}"),
        (["l/1.png", "h/1.png", "h/2.png"], {"input": "l/{t:d}.*", "target": "h/{t:d}.*"}, "h/2.png: has no partner"),
    ],
)
def test_faults(tmp_path, files, options, message):
    write_images(tmp_path / "in", files)
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.build("video", tmp_path / "in", tmp_path / "out", **options)


def test_video_options_are_refused_elsewhere(x2):
    for options in ({"frames": 3}, {"stack": "time"}, {"augment": "reverse"}):
        with pytest.raises(cropfeed.Error, match="is for the recipe video"):
            cropfeed.open(x2).batches(crop=8, batch_size=1, **options)


def panning(scene, count, step=3):
    from skimage import data

    picture = getattr(data, scene)()
    return [picture[100:196, 60 + step * n :][:, :128] for n in range(count)]


def test_warp_moves_the_neighbours_onto_the_middle_frame_however_the_shards_fall(tmp_path):
    frames = panning("astronaut", 6)
    for number, frame in enumerate(frames):
        save(tmp_path / f"frames/{number}.png", frame)
    for role, frame in zip(("prev", "frame", "nxt", "res"), [*frames[:3], frames[1]], strict=True):
        save(tmp_path / f"quads/0_{role}.png", frame)
    cropfeed.build("triplets", tmp_path / "quads", tmp_path / "triplets", scale=1, warp=True)
    for name, size in (("whole", 256), ("pieces", 0.01)):
        cropfeed.build("video", tmp_path / "frames", tmp_path / name, warp=True, shard_size=size)
    data = cropfeed.open(tmp_path / "whole")
    assert same(list(data), list(cropfeed.open(tmp_path / "pieces")))
    assert same(data[1], cropfeed.open(tmp_path / "triplets")[0])
    for number, ((stacked,), (target,)) in enumerate(data.eval_batches(value_range=(0, 255))):
        np.testing.assert_array_equal(stacked[..., 3:6], target)
        unwarped = np.abs(target - frames[abs(number - 1)]).mean()
        assert max(np.abs(stacked[..., part : part + 3] - target).mean() for part in (0, 6)) < unwarped / 4
    assert data.steps_per_epoch(1) == 4
    with pytest.raises(cropfeed.Error, match="frames=5 cannot be served from warp=True"):
        data.eval_batches(frames=5)


@pytest.fixture
def film(tmp_path):
    """Three scenes of 14 frames, with a key frame every 10."""
    import av

    (tmp_path / "in").mkdir()
    with av.open(tmp_path / "in/film.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, {"x264-params": "keyint=10:scenecut=0", "crf": "12"})
        stream.width, stream.height = 128, 96
        for frame in panning("astronaut", 14, 12) + panning("coffee", 14) + panning("chelsea", 14):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode())
    return tmp_path / "in/film.mp4"


@pytest.mark.parametrize("every", [1, 3])
def test_a_video_file_is_split_among_shards_and_no_window_crosses_a_cut(film, tmp_path, every):
    cropfeed.build("video", film, tmp_path / "whole", scale=2, every=every)
    assert (
        cropfeed.build("video", film.parent, tmp_path / "pieces", scale=2, every=every, shard_size=0.05).shards_written
        > 3
    )
    data = cropfeed.open(tmp_path / "pieces")
    assert data.keys == [f"film.mp4#{number:08}" for number in range(0, 42, every)]
    assert same(list(data), list(cropfeed.open(tmp_path / "whole")))
    (info,) = data.batches(crop=8, batch_size=99, epochs=1, frames=2, shuffle=False, outputs="info")
    assert info["frames"].tolist() == [
        [n, n + every] for n in range(0, 42 - every, every) if n // 14 == (n + every) // 14
    ]
    assert np.abs(data[15 // every]["target"].astype(int) - panning("coffee", 2)[1]).mean() < 4


def test_warping_a_file_never_reaches_across_a_cut(film, tmp_path):
    for name, size in (("whole", 256), ("pieces", 0.1)):
        cropfeed.build("video", film, tmp_path / name, warp=True, shard_size=size)
    data = cropfeed.open(tmp_path / "pieces")
    assert same(list(data), list(cropfeed.open(tmp_path / "whole")))
    assert [n for n, one in enumerate(data) if same(one["input"][..., :3], one["input"][..., 6:])] == [
        0,
        13,
        14,
        27,
        28,
        41,
    ]


def test_a_truncated_video_is_a_named_bad_example(film, tmp_path):
    film.with_name("cut.mp4").write_bytes(film.read_bytes()[:-3000])
    save(film.with_name("poster.png"), noise("poster", (8, 8)))
    with pytest.raises(cropfeed.BadExamples) as caught:
        cropfeed.build("video", film.parent, tmp_path / "out")
    assert re.findall(r"^  (\S+):", str(caught.value), re.MULTILINE) == ["cut.mp4"]
    assert not published_bytes(tmp_path / "out")
    assert cropfeed.build("video", film.parent, tmp_path / "out", skip_bad=True).passed_over == {"not videos": 1}


def keys_built(source, out, **options):
    cropfeed.build("video", source, out, **options)
    return cropfeed.open(out).keys


@pytest.mark.parametrize("target", [None, "{clip}/{t:d}.png"])
def test_every_counts_from_the_first_frame_of_each_clip(tmp_path, target):
    numbers = {"a": (1, 6, 11), "b": (0, 5, 10), "c": range(3, 15)}
    write_images(tmp_path / "in", [f"{clip}/{number}.png" for clip in numbers for number in numbers[clip]])
    kept = [f"{clip}/{first + step}.png" for clip, first in (("a", 1), ("b", 0), ("c", 3)) for step in (0, 5, 10)]
    assert keys_built(tmp_path / "in", tmp_path / "out", every=5, target=target) == kept
    assert cropfeed.open(tmp_path / "out").steps_per_epoch(1, frames=3) == 3

    (tmp_path / "in/a/1.png").write_bytes(b"damaged")
    (tmp_path / "exclude.txt").write_text("c/3.png")
    options = {"every": 5, "target": target, "skip_bad": True, "exclude": tmp_path / "exclude.txt"}
    assert keys_built(tmp_path / "in", tmp_path / "fewer", **options) == kept[1:6] + kept[7:]


def test_every_counts_from_the_first_pair_of_each_kind_of_input(tmp_path):
    blurred, noisy = [f"blur/{number}.png" for number in (1, 4)], [f"noise/{number}.png" for number in (2, 5)]
    write_images(tmp_path / "in/low", blurred + noisy)
    write_images(tmp_path / "in/high", [f"{number}.png" for number in range(6)])
    options = {"input": "low/{kind}/{t:d}.png", "target": "high/{t:d}.png", "every": 3, "skip_bad": True}
    assert keys_built(tmp_path / "in", tmp_path / "out", **options) == [f"low/{key}" for key in blurred + noisy]


def test_frames_beside_a_video_file_need_a_choice_and_the_advice_works(tmp_path):
    frames = list(write_images(tmp_path / "in", [f"walk/im{number:02}.png" for number in range(30)]))
    (tmp_path / "in/preview.mkv").write_bytes(encoded(random_frame()))
    with pytest.raises(cropfeed.Error, match=r"such as preview.mkv, and also frames, such as walk/im") as caught:
        cropfeed.build("video", tmp_path / "in", tmp_path / "out")
    for_frames, for_videos = re.findall(r"target='(.*)'", str(caught.value))
    assert keys_built(tmp_path / "in", tmp_path / "frames", target=for_frames) == frames
    assert keys_built(tmp_path / "in", tmp_path / "videos", target=for_videos) == ["preview.mkv#00000000"]


def test_a_template_with_a_number_can_pick_video_files(tmp_path):
    write_images(tmp_path / "in", ["1.png"])
    (tmp_path / "in/1.mkv").write_bytes(encoded(random_frame()))
    assert keys_built(tmp_path / "in", tmp_path / "out", target="./{t:d}.mkv") == ["1.mkv#00000000"]


@pytest.mark.parametrize("target", [None, "{t:d}.*"])
def test_a_file_of_several_frames_is_not_taken_for_one(tmp_path, target):
    first, *others = (Image.fromarray(noise(name, (8, 12))) for name in "abc")
    write_images(tmp_path / "in", ["0.png"])
    names = ["1.gif", "2.webp", "3.png", "4.tif"]
    for name in names:
        first.save(tmp_path / "in" / name, save_all=True, append_images=others)
    report = cropfeed.build("video", tmp_path / "in", tmp_path / "out", target=target, skip_bad=True)
    assert [(key, reason.split(";")[0]) for key, reason in report.bad] == [(name, "holds 3 frames") for name in names]
    assert cropfeed.open(tmp_path / "out").keys == ["0.png"]


def test_the_colour_options_reach_video_files_and_are_refused_for_frames(tmp_path):
    frame = random_frame()
    for plane, level in zip(samples_of(frame), (54, 99, 255), strict=True):
        plane[:] = level
    (tmp_path / "a.mkv").write_bytes(encoded(frame, colorspace="ictcp", color_range="tv"))
    cropfeed.build("video", tmp_path / "a.mkv", tmp_path / "out", colour_matrix="bt709", colour_range="full")
    assert cropfeed.open(tmp_path / "out")[0]["target"][0, 0].tolist() == [254, 0, 0]
    write_images(tmp_path / "frames", ["1.png"])
    for option, value in (("colour_matrix", "bt709"), ("colour_range", "full")):
        with pytest.raises(cropfeed.Error, match=f"{option} is for video files"):
            cropfeed.build("video", tmp_path / "frames", tmp_path / "refused", **{option: value})


def test_a_wrong_split_and_a_dangling_link_are_named_bad_examples(tmp_path):
    for name in ("train/a.mkv", "not a split/b.mkv", "train/._a.mkv"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(encoded(random_frame()))
    (tmp_path / "in/train/c.mkv").symlink_to("gone.mkv")
    report = cropfeed.build("video", tmp_path / "in", tmp_path / "out", target="{split}/{name}.mkv", skip_bad=True)
    assert [(key, reason.split(";")[0]) for key, reason in report.bad] == [
        ("not a split/b.mkv", "has {split} = 'not a split'"),
        ("train/c.mkv", "is a link that leads nowhere"),
    ]
    assert report.passed_over == {"hidden": 1}
    assert cropfeed.open(tmp_path / "out").keys == ["train/a.mkv#00000000"]
