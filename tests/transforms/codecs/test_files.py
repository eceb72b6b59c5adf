"""Reading and writing single image files."""

import cv2
import ml_dtypes
import numpy as np
import PIL.Image
import pytest

from cropfeed.errors import Error
from cropfeed.transforms.codecs.files import encode_png, read_image, write_image

DEEP = np.random.default_rng(0).integers(0, 65536, (9, 14, 3), np.uint16)
RGB = (DEEP >> 8).astype(np.uint8)


@pytest.mark.parametrize("suffix", ["png", "PNG", "tif", "bmp", "webp", "ppm"])
@pytest.mark.parametrize("image", [RGB, RGB[::-1, ::2], RGB[..., :1], RGB[..., 0], RGB[:1, :3, 0]])
def test_eight_bits_are_written_without_loss(tmp_path, suffix, image):
    path = tmp_path / f"image.{suffix}"
    write_image(path, image)
    expected = np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3))
    with PIL.Image.open(path) as picture:
        np.testing.assert_array_equal(picture.convert("RGB"), expected)
    np.testing.assert_array_equal(read_image(path), expected, strict=True)


@pytest.mark.parametrize("suffix", ["png", "tiff", "npy"])
@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_kept(tmp_path, suffix, channels):
    write_image(tmp_path / f"image.{suffix}", DEEP[..., :channels])
    image = read_image(tmp_path / f"image.{suffix}", grey=channels == 1)
    np.testing.assert_array_equal(image, DEEP[..., :channels], strict=True)


def test_another_decoder_reads_a_sixteen_bit_png():
    bgr = cv2.imdecode(np.frombuffer(encode_png(DEEP), np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(bgr[..., ::-1], DEEP, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, ml_dtypes.bfloat16])
def test_floats_are_rounded_and_clipped(tmp_path, dtype):
    floats = np.array([[-np.inf, -0.5, 0.25, 0.5, 7]], dtype)
    write_image(tmp_path / "a.png", floats)
    write_image(tmp_path / "b.png", floats, value_range=(-1, 1))
    assert read_image(tmp_path / "a.png", grey=True).ravel().tolist() == [0, 0, 64, 128, 255]
    assert read_image(tmp_path / "b.png", grey=True).ravel().tolist() == [0, 64, 159, 191, 255]


@pytest.mark.parametrize(
    ("name", "image", "reason"),
    [
        ("a.xyz", RGB, "use one of .png"),
        ("a.jpg", DEEP, "has 16; use .png"),
        ("a.png", RGB[None], "shape"),
        ("a.png", RGB.astype(int), "int64"),
        ("a.png", [[np.nan]], "NaN"),
        ("absent/a.png", RGB[:0], "shape"),
    ],
)
def test_a_failed_write_names_the_path_and_leaves_nothing(tmp_path, name, image, reason):
    with pytest.raises(Error, match=f"{name}: .*{reason}"):
        write_image(tmp_path / name, image)
    assert not list(tmp_path.iterdir())


def test_channels_may_come_first_and_the_folder_is_made(tmp_path):
    write_image(tmp_path / "new/a.png", RGB.transpose(2, 0, 1))
    np.testing.assert_array_equal(read_image(tmp_path / "new/a.png"), RGB)
    with pytest.raises(Error, match=r"b\.png: cannot be written"):
        write_image(tmp_path / "new/a.png/b.png", RGB)


def test_a_failed_read_names_the_path(tmp_path):
    with pytest.raises(Error, match=r"a\.png: cannot be read"):
        read_image(tmp_path / "a.png")
    (tmp_path / "a.png").touch()
    with pytest.raises(Error, match=r"a\.png: is empty"):
        read_image(tmp_path / "a.png")
