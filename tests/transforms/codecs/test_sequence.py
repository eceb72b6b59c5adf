"""The pages of TIFF stacks and the frames of animations."""

import contextlib
import io

import av
import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageFile
import pytest
import tifffile
from test_bands import STORED, imagej, ome, pages, shaped
from test_decode import RGB, noise, on_white, saved, tiff, written

from cropfeed.errors import BadExample
from cropfeed.transforms.codecs.decode import Decoding, decode
from cropfeed.transforms.codecs.pictures import animation
from cropfeed.transforms.codecs.sequence import ImageSequence


def moving(count=6):
    """A patch that moves over a background, in few enough colours for a GIF. Writers store only what changes."""
    clip = np.repeat(noise(1, 24, 40, 3, top=3) * 85, count, axis=0)
    for number, frame in enumerate(clip):
        frame[4:12, 3 * number : 3 * number + 8] = noise(8, 8, 3, top=3, seed=number) * 85
    return clip


def animated(clip, kind, **options):
    return saved(clip[0], kind, save_all=True, append_images=[*map(PIL.Image.fromarray, clip[1:])], **options)


def all_frames(data, **options):
    with ImageSequence(io.BytesIO(data), Decoding(**options)) as frames:
        images = [frames.decode(number).image for number in range(len(frames))]
        assert [frames.header(n) for n in range(len(frames))] == [
            (*i.shape[:2], i.itemsize, i.shape[2]) for i in images
        ]
    return images


CLIP, DEEP_CLIP = moving(), noise(6, 24, 40, 3, top=65535)
PLANES = CLIP.transpose(0, 3, 1, 2)
SEQUENCES = {
    "gif": animated(CLIP, "GIF"),
    "gif that restores": animated(CLIP, "GIF", disposal=2),
    "webp": animated(CLIP, "WEBP", lossless=True),
    "png": animated(CLIP, "PNG"),
    # Pillow 13.0 wrote this from CLIP, with disposal=[0, 2, 0, 2, 0, 0]. Pillow 13.1 writes wrong frames for that.
    "png that restores": (STORED.parent / "restoring-frames.png").read_bytes(),
    "png with a cover": animated([RGB, *CLIP], "PNG", default_image=True),
    "tiff": tiff(CLIP, compression="zlib"),
    "tiff by pillow": animated(CLIP, "TIFF"),
    "tiff with previews": pages(*(page for f in CLIP for page in ((f, {}), (f[::4, ::4], {"subfiletype": 1})))),
    "imagej planes": imagej(PLANES, "TCYX", mode="composite"),
    "imagej with one directory": written(tifffile.imwrite, CLIP, imagej=True, truncate=True, metadata={"axes": "TYXS"}),
    "ome planes": ome(PLANES.swapaxes(0, 1), "CTYX", Name=["R", "G", "B"]),
    "planes between two axes": shaped(PLANES.reshape(2, 3, 3, 24, 40).swapaxes(1, 2), "TCZYX"),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_frames_equal_what_was_saved_in_any_order(name):
    np.testing.assert_array_equal(all_frames(SEQUENCES[name]), CLIP, strict=True)
    frames = ImageSequence(SEQUENCES[name])
    for number in (4, 4, 1, 5, 0):
        np.testing.assert_array_equal(frames.decode(number).image, CLIP[number])


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_cut_file_is_bad_or_has_lost_no_frame(name, monkeypatch, caplog):
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = SEQUENCES[name]
    for end in range(len(data) - 1, 0, -len(data) // 40):
        with contextlib.suppress(BadExample):
            np.testing.assert_array_equal(all_frames(data[:end]), CLIP)
    assert caplog.text == ""


def test_a_gif_equals_ffmpeg():
    data = animated(noise(4, 24, 40, 3), "GIF")
    with av.open(io.BytesIO(data)) as file:
        expected = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
    np.testing.assert_array_equal(all_frames(data), expected)


def test_depth_and_channels_are_kept():
    for data in (imagecodecs.apng_encode(DEEP_CLIP), tiff(DEEP_CLIP)):
        np.testing.assert_array_equal(all_frames(data), DEEP_CLIP, strict=True)
    grey, clear = CLIP[..., :1], noise(3, 24, 40, 4)
    for data in (tiff(grey[..., 0], "minisblack"), animated(grey[..., 0], "GIF"), animated(grey[..., 0], "PNG")):
        np.testing.assert_array_equal(all_frames(data, keep_channels=True), grey, strict=True)
    for data in (animated(clear, "PNG"), tiff(clear)):
        np.testing.assert_array_equal(all_frames(data, keep_channels=True), clear, strict=True)
        np.testing.assert_array_equal(all_frames(data), on_white(clear), strict=True)


def test_translucent_frames_of_a_png_are_blended_as_the_standard_says():
    clip = noise(2, 24, 40, 4)
    clip[0, ..., 3] = 255
    expected = PIL.Image.alpha_composite(*map(PIL.Image.fromarray, clip))
    blended = all_frames(animated(clip, "PNG", blend=1), keep_channels=True)[1]
    assert np.abs(blended - np.asarray(expected, int)).max() <= 1


def test_an_animation_is_decoded_once(monkeypatch):
    plays, play = [], animation.play_with_pillow
    monkeypatch.setattr(
        "cropfeed.transforms.codecs.pictures.gif.play_with_pillow", lambda *given: plays.append(1) or play(*given)
    )
    assert len(all_frames(SEQUENCES["gif"])) == 6
    assert plays == [1]


def test_a_page_is_read_without_the_others():
    class Counting(io.BytesIO):
        total = 0

        def read(self, size=-1):
            self.total += size
            return super().read(size)

    stack = noise(20, 200, 200)
    file = Counting(tiff(stack, "minisblack"))
    np.testing.assert_array_equal(ImageSequence(file).decode(11).image[..., 0], stack[11])
    assert file.total < 3 * stack[0].size


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP"])
def test_a_still_image_has_one_frame(kind):
    np.testing.assert_array_equal(all_frames(saved(RGB, kind)), [decode(saved(RGB, kind))])


def test_no_frame_of_another_format_is_lost_silently():
    with pytest.raises(BadExample, match="a sequence of 2 images"):
        all_frames(saved(RGB, "PPM") * 2)
