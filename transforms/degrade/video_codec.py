"""The step that compresses a window of frames as a video."""

import importlib
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from cropfeed.errors import Error, needs_extra
from cropfeed.transforms.compiling import kernel
from cropfeed.transforms.degrade.base import Degradation, Parameter, Parameters, StepContext, channels_error


@dataclass(frozen=True, repr=False)
class VideoCodec(Degradation):
    """Encodes the frames of a window with 4:2:0 chroma, and decodes them. It needs the extra `video`.

    `bitrate` is in bits a second, at `fps` frames a second. `codec` is the name of one of FFmpeg's encoders, or a
    tuple to draw from. The bits are all for the crop, so no step of the chain sees pixels beyond it.
    """

    bitrate: Parameter
    codec: str | tuple[str, ...] = "libx264"
    fps: float = field(default=1, kw_only=True)
    takes_window = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_number("bitrate", 1000, 1e9)
        self.check_number("fps", 0.1, 1000, ranges=False)
        av = _import_av()
        for name in self._codecs:
            try:
                formats = {one.name for one in av.Codec(name, "w").video_formats or ()}
            except (ValueError, TypeError, AttributeError):
                formats = set()
            if "yuv420p" not in formats:
                raise Error(
                    f"VideoCodec: codec cannot be {name!r}. "
                    "Give a video encoder that PyAV has and that takes yuv420p, such as 'libx264' or 'mpeg4'."
                )

    @property
    def _codecs(self) -> tuple[Any, ...]:
        return tuple(self.codec) if isinstance(self.codec, tuple | list) and self.codec else (self.codec,)

    def draw(self, keys: np.ndarray) -> Parameters:
        codecs = self.integers((0, len(self._codecs) - 1), keys, 1)
        return {"bitrate": self.integers(self.bitrate, keys, 0), "codec": codecs}

    def report(self, parameters: Parameters, applied: np.ndarray) -> Parameters:
        return super().report(parameters, applied) | {"codec": np.where(applied, parameters["codec"], np.int32(-1))}

    def apply(self, images: np.ndarray, parameters: Parameters, context: StepContext) -> np.ndarray:
        height, width, channels = images[0].shape
        if channels not in (1, 3):
            raise channels_error(self, channels)
        av, name, bitrate = _import_av(), self._codecs[parameters["codec"][0]], int(parameters["bitrate"][0])
        results = np.empty((len(images), height, width, channels), np.float32)
        try:
            decoded = self._encode_and_decode(av, images, name, bitrate)
        except av.FFmpegError as error:
            raise Error(
                f"VideoCodec: {name} cannot encode {width}x{height} pixels at {bitrate} bits a second: {error}. "
                "Change the crop, the bitrate or the codec."
            ) from error
        if len(decoded) != len(images):
            raise Error(f"VideoCodec: {name} dropped frames at {bitrate} bits a second. Raise the bitrate.")
        converter = av.video.reformatter.VideoReformatter()
        for frame, result in zip(decoded, results, strict=True):
            (plane,) = converter.reformat(frame, format=_FORMATS[channels], threads=1).planes
            _to_floats(np.frombuffer(plane, np.uint8), plane.line_size, result)
        return results

    def _encode_and_decode(self, av: Any, images: np.ndarray, name: str, bitrate: int) -> list[Any]:
        height, width, channels = images[0].shape
        encoder = av.CodecContext.create(name, "w")
        # Chroma at half the size needs even sides. With more threads, the result would depend on their number.
        encoder.height, encoder.width, encoder.pix_fmt = height + height % 2, width + width % 2, "yuv420p"
        encoder.framerate = rate = Fraction(self.fps).limit_denominator(1001)
        encoder.time_base, encoder.bit_rate, encoder.thread_count = 1 / rate, bitrate, 1
        # As in an MP4 file, the headers take none of the frames' bits.
        encoder.flags |= av.codec.context.Flags.global_header
        encoder.options = dict(_OPTIONS.get(encoder.name, {}))
        converter, packets = av.video.reformatter.VideoReformatter(), []
        for number, image in enumerate(images):
            frame = av.VideoFrame(image.shape[1] + width % 2, len(image) + height % 2, _FORMATS[channels])
            (plane,) = frame.planes
            _to_bytes(image, np.frombuffer(plane, np.uint8), plane.line_size, frame.height, frame.width)
            # A frame whose size has drifted is scaled here too.
            frame = converter.reformat(frame, encoder.width, encoder.height, "yuv420p", threads=1)
            frame.pts = number
            packets += encoder.encode(frame)
        packets += encoder.encode(None)
        decoder = av.CodecContext.create(encoder.codec.canonical_name, "r")
        decoder.thread_count, decoder.extradata = 1, encoder.extradata
        return [frame for packet in (*packets, None) for frame in decoder.decode(packet)]


_FORMATS = {1: "gray", 3: "rgb24"}
_OPTIONS = {
    # Otherwise x264 gives other pixels from run to run on a processor with AVX-512.
    "libx264": {"x264-params": "cpu-independent=1"},
    "libx265": {"x265-params": "log-level=none:pools=none:frame-threads=1"},
}


def _import_av() -> Any:
    with needs_extra("video", "VideoCodec"):
        return importlib.import_module("av")


@kernel()
def _to_bytes(image: Any, plane: Any, line_size: int, height: int, width: int) -> None:
    """Clips and rounds into a plane that may have one more row and column, which repeat the last."""
    rows, channels = image.reshape((len(image), -1)), image.shape[2]
    for y in range(height):
        row, line = rows[min(y, len(rows) - 1)], plane[y * line_size :]
        for i in range(np.uint64(len(row))):
            value = row[i] if row[i] > 0 else np.float32(0)
            line[i] = np.int32(np.rint(value if value < 255 else np.float32(255)))
        for i in range(len(row), width * channels):
            line[i] = line[i - channels]


@kernel()
def _to_floats(plane: Any, line_size: int, image: Any) -> None:
    rows = image.reshape((len(image), -1))
    for y in range(len(rows)):
        row, line = rows[y], plane[y * line_size :]
        for i in range(np.uint64(len(row))):
            row[i] = line[i]
