"""The recipe video on files that are whole clips: paired videos, raw .yuv files, animations and TIFF stacks."""

import io
import re

import av
import numpy as np
import PIL.Image
import pytest
import tifffile
from making import write_images
from oracle import same
from videos import by_the_standard, encoded, pan, random_frame, read_video, samples_of, to_yuv, write_video

import cropfeed
from cropfeed.errors import BadExample
from cropfeed.transforms.codecs.decode import Decoding
from cropfeed.transforms.codecs.pictures import gif
from cropfeed.transforms.video import yuv
from cropfeed.transforms.video.clips import read_clip, scan_clip

FILM = pan("astronaut", 10, size=(48, 64)) + pan("coffee", 10, size=(48, 64))
SMALL = [frame[::2, ::2] for frame in FILM]


def built(source, out, **options):
    cropfeed.build("video", source, out, **options)
    return cropfeed.open(out)


def bad_of(source, out, **options):
    report = cropfeed.build("video", source, out, skip_bad=True, **options)
    return dict(report.bad)


def windows(data):
    (info,) = data.batches(crop=8, batch_size=99, epochs=1, frames=2, shuffle=False, outputs="info")
    return info["frames"].tolist()


def raw_bytes(frames):
    return b"".join(plane.tobytes() for frame in frames for plane in samples_of(frame))


def write_yuv(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(raw_bytes(map(to_yuv, frames)))


def clip_of(path, data=None, **options):
    file, decoding = io.BytesIO(data or path.read_bytes()), Decoding(**options)
    times = scan_clip(file, str(path), decoding).times
    return np.stack([read().image for read, _ in read_clip(file, str(path), times, None, decoding, 1, False)])


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """The two files of a pair differ in their containers, timestamps and keyframes."""
    source = tmp_path_factory.mktemp("pairs")
    write_video(source / "gt/a.mp4", FILM)
    write_video(source / "lq/a.mkv", SMALL, options={"g": "5"}, times=range(7, 67, 3))
    return source


@pytest.mark.parametrize("every", [1, 3])
def test_paired_videos_pair_frame_by_frame_however_the_shards_fall(pairs, tmp_path, every):
    options = {"input": "lq/{clip}.mkv", "target": "gt/{clip}.mp4", "scale": 2, "every": every, "shard_size": 0.01}
    assert cropfeed.build("video", pairs, tmp_path, **options).shards_written > 1
    data = cropfeed.open(tmp_path)
    assert data.keys == [f"lq/a.mkv#{number:08}" for number in range(0, 20, every)]
    for role, path in (("input", "lq/a.mkv"), ("target", "gt/a.mp4")):
        np.testing.assert_array_equal([one[role] for one in data], read_video(pairs / path)[0][::every])
    assert windows(data) == [[n, n + every] for n in range(0, 20 - every, every) if n // 10 == (n + every) // 10]


def test_unequal_counts_and_other_faults_of_pairs_are_bad(tmp_path):
    for name, count in (("good", 4), ("longer", 5), ("alone", 4), ("cut", 4)):
        write_video(tmp_path / f"in/lq/{name}.mp4", FILM[:count])
    for name in ("good", "longer", "cut"):
        path = write_video(tmp_path / f"in/gt/{name}.mp4", FILM[:4])
    path.write_bytes(path.read_bytes()[:-200])
    bad = bad_of(tmp_path / "in", tmp_path / "out", input="lq/{clip}.mp4", target="gt/{clip}.mp4")
    assert {key: reason.split(";")[0].split(":")[0] for key, reason in bad.items()} == {
        "lq/longer.mp4": "has 5 frames, but its partner gt/longer.mp4 has 4",
        "lq/alone.mp4": "has no partner",
        "lq/cut.mp4": "its partner gt/cut.mp4 is truncated",
    }
    assert len(cropfeed.open(tmp_path / "out")) == 4


def test_a_pair_without_tags_has_one_matrix_whatever_its_sizes(tmp_path):
    for folder, side in (("lq", 10), ("gt", 20)):
        (tmp_path / folder).mkdir()
        frame = to_yuv(np.full((side, 80 * side, 3), [200, 30, 90], np.uint8), "bt709")
        (tmp_path / folder / f"a_{80 * side}x{side}.yuv").write_bytes(raw_bytes([frame]))
    (example,) = built(
        tmp_path, tmp_path / "out", input="lq/{clip}_800x10.yuv", target="gt/{clip}_1600x20.yuv", scale=2
    )
    assert example["input"][0, 0].tolist() == example["target"][0, 0].tolist()


def test_two_folders_pair_compressed_videos_with_their_yuv_originals(tmp_path):
    write_yuv(tmp_path / "in/gt/a.yuv", FILM[:4])
    write_yuv(tmp_path / "in/small/a.yuv", SMALL[:4])
    write_video(tmp_path / "in/lq/a.mp4", SMALL[:4])
    original = clip_of(tmp_path / "in/gt/a.yuv", yuv_size="64x48")
    for folder in ("lq", "small"):
        data = built(tmp_path / "in", tmp_path / folder, input=folder, target="gt", scale=2, yuv_size="64x48")
        np.testing.assert_array_equal([one["target"] for one in data], original)
        assert np.abs(np.int16([one["input"] for one in data]) - SMALL[:4]).mean() < 8


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Beauty_1920x1080_120fps_420_8bit_YUV.yuv", "1920x1080 yuv420p"),
        ("ShakeNDry_3840x2160_120fps_420_10bit_YUV.yuv", "3840x2160 yuv420p10le"),
        ("CityAlley_3840x2160_50fps_10bit.yuv", "3840x2160 yuv420p10le"),
        ("416x240/BasketballPass_416x240_50.YUV", "416x240 yuv420p"),
        ("Kimono1_1920x1080_24_10bit_444.yuv", "1920x1080 yuv444p10le"),
        ("sc_map_1280x720_60_8bit_422.yuv", "1280x720 yuv422p"),
        ("akiyo_cif.yuv", "352x288 yuv420p"),
        ("park_joy_1080p50.yuv", "1920x1080 yuv420p"),
        ("out-64x48-yuv444p12be.yuv", "64x48 yuv444p12be"),
        ("depth_64x48_yuv400p_16bit.yuv", "64x48 gray16le"),
        ("phone_64x48_NV12.yuv", "64x48 nv12"),
    ],
)
def test_the_name_of_a_yuv_file_gives_its_size_and_samples(name, expected):
    assert str(yuv.format_of(name, Decoding())) == expected
    assert str(yuv.format_of(name, Decoding(yuv_size="8x6", yuv_format="gray"))) == "8x6 gray"


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le", "yuv422p", "yuv444p12le"])
@pytest.mark.parametrize("size", [(18, 22), (17, 21)])
def test_yuv_follows_the_standard_and_equals_the_same_samples_in_a_container(pixel_format, size):
    frames = [random_frame(pixel_format, size, seed) for seed in range(3)]
    clip = clip_of(f"a_{size[1]}x{size[0]}_{pixel_format}.yuv", raw_bytes(frames))
    assert np.abs(clip - np.stack([by_the_standard(frame) for frame in frames])).max() < 0.52
    np.testing.assert_array_equal(clip[2], read_video(encoded(frames[2], chroma_sample_location="left"))[0][0])


@pytest.mark.parametrize(
    ("packed", "planar"), [("nv12", "yuv420p"), ("nv21", "yuv420p"), ("uyvy422", "yuv422p"), ("p010le", "yuv420p10le")]
)
def test_packed_yuv_equals_planar(packed, planar):
    frame, encoder = random_frame(planar), av.CodecContext.create("rawvideo", "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, packed
    (packet,) = encoder.encode(frame.reformat(format=packed))
    expected = clip_of("a_22x18.yuv", raw_bytes([frame]), yuv_format=planar)
    np.testing.assert_array_equal(clip_of("a_22x18.yuv", bytes(packet), yuv_format=packed), expected)


def test_a_yuv_file_that_does_not_fit_its_name_is_bad():
    shallow, deep = (raw_bytes([random_frame(name)] * 2) for name in ("yuv420p", "yuv420p10le"))
    for name, data, reason in (
        ("a.yuv", shallow, "does not name its size.* yuv_size="),
        ("a_22x18_from_44x36.yuv", shallow, "names several sizes"),
        ("a_22x18_420_444.yuv", shallow, "give yuv_format"),
        ("a_22x18.yuv", shallow[:-1], "whole number of frames of 22x18 yuv420p"),
        ("a_22x18.yuv", deep, "has over 8 bits"),
        ("a_22x18_10bit.yuv", shallow, "values that yuv420p10le cannot hold"),
        ("a_60000x60000.yuv", shallow, "200 megapixels"),
    ):
        with pytest.raises(BadExample, match=reason):
            clip_of(name, data)


def test_a_folder_of_yuv_files_builds_with_its_cuts_and_yields_to_videos_beside_it(tmp_path):
    write_yuv(path := tmp_path / "in/Film_64x48_120fps_420_8bit_YUV.yuv", FILM)
    data = built(tmp_path / "in", tmp_path / "out", shard_size=0.03)
    np.testing.assert_array_equal([one["target"] for one in data], clip_of(path))
    assert windows(data) == [[n, n + 1] for n in range(19) if n != 9]
    write_video(tmp_path / "in/film.mp4", FILM[:1])
    PIL.Image.fromarray(FILM[0]).save(tmp_path / "in/preview.gif")
    assert built(tmp_path / "in", tmp_path / "video").keys == ["film.mp4#00000000"]
    with pytest.raises(cropfeed.Error, match=r"yuv_size is for \.yuv files"):
        cropfeed.build("video", tmp_path / "in", tmp_path / "refused", yuv_size="64x48")


def write_stack(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    first, *others = map(PIL.Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others, lossless=True, method=0)


POSTERISED = [frame // 52 * 52 for frame in FILM]


def test_animations_and_stacks_are_clips_and_each_is_decoded_once(tmp_path, monkeypatch):
    names = ["1.gif", "2.png", "3.tif", "4.webp"]
    for name in names:
        write_stack(tmp_path / "in" / name, POSTERISED)
    plays, play = [], gif.play_with_pillow
    monkeypatch.setattr(gif, "play_with_pillow", lambda *given: plays.append(1) or play(*given))
    data = built(tmp_path / "in", tmp_path / "out", shard_size=0.05)
    assert data.keys == [f"{name}#{number:08}" for name in names for number in range(20)]
    np.testing.assert_array_equal([one["target"] for one in data], POSTERISED * 4)
    assert plays == [1]
    assert [first for first, _ in windows(data)].count(9) == 1  # only the TIFF stack is one scene


def test_paired_stacks_keep_their_depth_and_channels(tmp_path):
    stacks = {
        role: np.random.default_rng(len(role)).integers(0, 65536, (5, 9, 12), np.uint16) for role in ("input", "target")
    }
    for role, stack in stacks.items():
        (tmp_path / "in" / role).mkdir(parents=True)
        tifffile.imwrite(tmp_path / "in" / role / "cell.tif", stack)
    data = built(tmp_path / "in", tmp_path / "out", input="input", target="target", channels="keep")
    for role, stack in stacks.items():
        np.testing.assert_array_equal([one[role] for one in data], stack[..., None], strict=True)


def test_a_grey_video_keeps_one_channel():
    frame = random_frame("gray")
    assert same(clip_of("a.mkv", encoded(frame), keep_channels=True)[0], samples_of(frame)[0][..., None])


def test_animations_beside_frames_are_clips_only_on_request(tmp_path):
    frames = list(write_images(tmp_path / "in", ["walk/0.png", "walk/1.png"]))
    write_stack(tmp_path / "in/a1.gif", POSTERISED[:3])
    (reason,) = bad_of(tmp_path / "in", tmp_path / "frames").values()
    assert cropfeed.open(tmp_path / "frames").keys == frames
    (target,) = re.findall(r"target='(.*)'", reason)
    assert built(tmp_path / "in", tmp_path / "clips", target=target).keys == [f"a1.gif#{n:08}" for n in range(3)]
