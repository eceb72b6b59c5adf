import io
import sys

import av
import numpy as np
import pytest
from making import run_python
from videos import SIZE, pan, read_video, write_video

from cropfeed.errors import BadExample, Error
from cropfeed.transforms.codecs.colour import to_grey
from cropfeed.transforms.codecs.decode import Decoding
from cropfeed.transforms.video.frames import read_frames, scan
from cropfeed.transforms.video.pixels import Converter

OPEN_GROUPS = {"x264-params": "open-gop=1:scenecut=0:b-adapt=0:bframes=3", "g": "10"}
KINDS = {
    "open.mp4": ("libx264", OPEN_GROUPS),
    "open.mkv": ("libx264", OPEN_GROUPS),
    "open.ts": ("libx264", OPEN_GROUPS),
    "open.avi": ("libx264", OPEN_GROUPS),
    "raw.h264": ("libx264", OPEN_GROUPS),
    "refresh.mp4": ("libx264", {"x264-params": "intra-refresh=1:bframes=0"}),
    "hevc.mp4": ("libx265", {"x265-params": "log-level=none:pools=none:hash=1", "preset": "ultrafast"}),
    "vp9.webm": ("libvpx-vp9", {"cpu-used": "8", "deadline": "realtime"}),
    "plain.avi": ("mpeg4", {}),
    "reordered.avi": ("mpeg4", {"bf": "2"}),
    "program.mpg": ("mpeg2video", {"bf": "2"}),
}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Gives the bytes of one of `KINDS`: 32 frames with a cut after the 20th."""
    folder, frames = tmp_path_factory.mktemp("videos"), pan("astronaut", 20) + pan("coffee", 12)

    def made(name):
        codec, options = KINDS[name]
        if not (folder / name).exists():
            write_video(folder / name, frames, codec, options=options)
        return (folder / name).read_bytes()

    return made


def played(data):
    """The frames that PyAV decodes from start to end."""
    with av.open(io.BytesIO(data)) as container:
        converter = Converter(Decoding(), container.streams.video[0].codec_context.name)
        return np.stack([converter.pixels(frame)() for frame in container.decode(video=0)])


def remux(data, path, change):
    """Copies packets without decoding them. `change` may alter one, and says whether to keep it."""
    with av.open(io.BytesIO(data)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            if change(number, packet):
                packet.stream = stream
                target.mux(packet)
    return path.read_bytes()


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("hflip", [False, True])
def test_frames_are_upright(tmp_path, degrees, hflip):
    stored, _ = read_video(write_video(tmp_path / "a.mp4", pan("astronaut", 2)))
    path = write_video(tmp_path / "b.mp4", pan("astronaut", 2), rotation=(degrees, hflip, False))
    frames, _ = read_video(path)
    np.testing.assert_array_equal(frames, np.rot90(stored, degrees // 90, (1, 2))[:, :, :: -1 if hflip else 1])
    assert scan(io.BytesIO(path.read_bytes()))[:3] == (*frames.shape[1:3], 1)


def test_frames_are_plain_arrays_and_grey_is_as_for_images(tmp_path):
    file = io.BytesIO(write_video(tmp_path / "a.mp4", pan("coffee", 1, size=(34, 50))).read_bytes())
    times = scan(file).times
    [(rgb, _)], [(grey, _)] = (read_frames(file, times, None, Decoding(grey=grey), 1) for grey in (False, True))
    rgb, grey = rgb(), grey()
    assert rgb.flags.carray and grey.flags.carray
    np.testing.assert_array_equal(grey, to_grey(rgb))


@pytest.mark.parametrize("name", KINDS)
def test_division_and_threads_change_nothing(video, name, capfd):
    data = video(name)
    index = scan(io.BytesIO(data))
    assert index[:3] == (*SIZE, 1) and index.keyframes[0] == 0 and len(index.keyframes) > 2
    capfd.readouterr()
    for divided_at, threads in (([], 1), (index.keyframes, 3), ([9, 19, 20, 31], 2)):
        frames, cuts = read_video(data, divided_at, threads=threads)
        np.testing.assert_array_equal(frames, played(data))
        assert cuts == [19]
    assert capfd.readouterr().err == ""


def test_cuts_are_sought_between_consecutive_frames_when_some_are_skipped(tmp_path):
    frames = pan("astronaut", 9, step=16) + pan("coffee", 1) + pan("astronaut", 12, step=16)
    path = write_video(tmp_path / "a.mp4", frames)
    for divided_at in ([], [1, 2]):
        wanted, cuts = read_video(path, divided_at, every=7)
        np.testing.assert_array_equal(wanted, played(path.read_bytes())[::7])
        assert cuts == [1]


def test_a_variable_rate_gives_each_frame_once(tmp_path):
    path = write_video(tmp_path / "a.mkv", pan("coffee", 12), times=[number**2 for number in range(12)])
    np.testing.assert_array_equal(read_video(path, [3, 8])[0], played(path.read_bytes()))


def test_an_edit_list_hides_frames(video, tmp_path):
    def start_later(_, packet):
        shift = round(13 / 25 / packet.time_base)
        packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
        return True

    frames, cuts = read_video(remux(video("open.mp4"), tmp_path / "a.mp4", start_later), [7])
    np.testing.assert_array_equal(frames, played(video("open.mp4"))[13:])
    assert cuts == [6]


def test_timestamps_in_the_order_of_decoding_are_not_believed(video, tmp_path):
    def restamp(number, packet):
        packet.pts = packet.dts = round(number / 25 / packet.time_base)
        return True

    frames, _ = read_video(remux(video("open.mkv"), tmp_path / "a.mkv", restamp), [9, 20])
    np.testing.assert_array_equal(frames, played(video("open.mkv")))


def test_a_recording_that_starts_midway_begins_at_its_first_keyframe(video, tmp_path):
    frames, _ = read_video(remux(video("open.ts"), tmp_path / "a.ts", lambda number, _: number > 3))
    np.testing.assert_array_equal(frames, played(video("open.ts"))[10:])


@pytest.mark.parametrize("name", ["open.mp4", "open.mkv", "open.ts", "open.avi", "vp9.webm"])
def test_a_truncated_file_is_bad(video, name):
    data = video(name)
    for size in (len(data) // 2 + 1, len(data) - 5):
        with pytest.raises(BadExample, match=r"^is truncated"):
            scan(io.BytesIO(data[:size]))


@pytest.mark.parametrize("flags", ["faststart", "frag_keyframe+empty_moov"])
def test_a_truncated_mp4_with_its_index_first_is_bad(tmp_path, flags):
    data = write_video(tmp_path / "a.mp4", pan("coffee", 20), container_options={"movflags": flags}).read_bytes()
    assert len(read_video(data, [8])[0]) == 20
    with pytest.raises(BadExample, match=r"^is truncated"):
        scan(io.BytesIO(data[: data.rindex(b"mdat") + 50]))


@pytest.mark.parametrize("name", ["open.mp4", "open.avi", "hevc.mp4", "reordered.avi"])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_damaged_frame_is_bad(video, name, threads, capfd):
    data = bytearray(video(name))
    with av.open(io.BytesIO(data)) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux() if packet.is_keyframe][1]
    data[start + size // 3 : start + size - 8] = b"\xff" * (size - 8 - size // 3)
    capfd.readouterr()
    with pytest.raises(BadExample, match=r"^is damaged"):
        read_video(bytes(data), threads=threads)
    assert capfd.readouterr().err == ""


def test_a_change_of_size_is_bad_even_between_parts(tmp_path):
    sizes = ((32, 32), (48, 32))
    data = b"".join(write_video(tmp_path / "a.h264", pan("coffee", 8, size=size)).read_bytes() for size in sizes)
    for divided_at in ([], [8]):
        with pytest.raises(BadExample, match="changes its frame size"):
            read_video(data, divided_at)


def test_a_time_without_a_frame_is_bad(video):
    file = io.BytesIO(video("open.mp4"))
    times = scan(file).times
    for wanted in ([times[3], times[4] + 1, times[6]], [times[-1] + 1]):
        with pytest.raises(BadExample, match="a frame is missing"):
            list(read_frames(file, wanted, None, Decoding(), 1))


@pytest.mark.parametrize("with_cover", [False, True])
def test_sound_is_no_video(tmp_path, with_cover):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        sound = container.add_stream("aac", 8000, layout="mono")
        if with_cover:
            cover = container.add_stream("png", width=8, height=8, pix_fmt="rgb24")
            cover.disposition = av.stream.Disposition.attached_pic.value
            container.mux(cover.encode(av.VideoFrame.from_ndarray(np.zeros((8, 8, 3), np.uint8))) + cover.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 2048), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux(sound.encode(silence) + sound.encode())
    with pytest.raises(BadExample, match="has no video stream"):
        scan(io.BytesIO((tmp_path / "a.mp4").read_bytes()))


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n",
        "not a video",
    ],
)
def test_playlists_and_other_text_are_refused(video, tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.ts").write_bytes(video("open.ts"))
    with pytest.raises(BadExample, match="is not a video"):
        scan(io.BytesIO(text.encode()))


@pytest.mark.parametrize("name", ["open.mp4", "open.ts", "open.avi"])
def test_a_failed_read_is_never_the_fault_of_the_video(video, name, capfd):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            self.reads_left -= 1
            if self.reads_left < 0:
                raise ConnectionResetError("the store went away")
            return super().read(size)

    def read_all(reads_left):
        file = Failing(video(name))
        file.reads_left = reads_left
        list(read_frames(file, scan(file).times[12:14], None, Decoding(), 1))
        return reads_left - file.reads_left

    for reads_left in range(read_all(1000)):
        with pytest.raises(ConnectionResetError, match="went away"):
            read_all(reads_left)
    assert capfd.readouterr().err == ""


def test_without_pyav_the_extra_is_named(video, monkeypatch):
    data = video("open.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(Error, match="extra `video`") as raised:
        scan(io.BytesIO(data))
    assert not isinstance(raised.value, BadExample)


@pytest.mark.parametrize("best", [0, 1])
def test_of_two_default_streams_the_one_that_ffmpeg_ranks_best_is_read(tmp_path, best):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        sizes = [SIZE if number == best else (16, 16) for number in range(2)]
        streams = [container.add_stream("libx264", 25, height=height, width=width) for height, width in sizes]
        for stream in streams:
            stream.disposition = av.stream.Disposition.default.value
        for stream, size in zip(streams, sizes, strict=True):
            for frame in pan("astronaut", 8, size=size):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
            container.mux(stream.encode())
    assert read_video(tmp_path / "a.mp4")[0].shape == (8, *SIZE, 3)


def test_a_title_that_is_not_utf8_does_no_harm(video):
    data = video("open.mkv")
    np.testing.assert_array_equal(read_video(data.replace(b"Lavf", b"L\xe4vf"))[0], read_video(data)[0])


SHORT_OF_MEMORY = """
import io, resource, sys
from cropfeed.transforms.codecs.decode import Decoding
from cropfeed.transforms.video.frames import read_frames, scan

file = io.BytesIO(open(sys.argv[1], "rb").read())
times = scan(file).times
list(read_frames(file, times, None, Decoding(), 1))
for threads in (1, 8):
    for megabytes in range(0, 40, 5):
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), -1))
        try:
            list(read_frames(file, times, None, Decoding(), threads))
        except Exception as error:
            print(isinstance(error, MemoryError) or repr(error))
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
"""


def test_a_lack_of_memory_or_threads_is_never_the_fault_of_the_video(tmp_path):
    path = write_video(tmp_path / "a.mp4", [np.zeros((1080, 1920, 3), np.uint8)] * 2)
    result = run_python("-c", SHORT_OF_MEMORY, path)
    assert (result.returncode, set(result.stdout.splitlines())) == (0, {"True"}), result.stderr
