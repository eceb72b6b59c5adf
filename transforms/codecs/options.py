"""The options that decide a file's pixels."""

from dataclasses import dataclass
from typing import Literal, get_args

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.messages import option

Alpha = Literal["white", "drop"]


@dataclass(frozen=True)
class Decoding:
    """The options that decide a file's pixels.

    Attributes:
        grey: Give one channel in place of three.
        alpha: "white" composites on white; "drop" keeps the colours that are stored under transparent pixels.
        float_range: The values of black and white in a file of floats, which is given in 16 bits.
        to_srgb: Convert the colours of a file that has a colour profile to sRGB.
        colour_matrix, colour_range: These override the tags of video files.
        keep_channels: Give the channels that the file has, such as alpha, bands or the four of a Bayer mosaic.
        develop_raw: Turn a camera raw file into RGB.
        yuv_size, yuv_format: These say what a raw .yuv file holds, as "1920x1080" and "yuv420p10le" do.
        input_scale: How many times smaller a video is than its target, to which `yuv_size` and an assumed matrix refer.
    """

    grey: bool = False
    alpha: Alpha = "white"
    float_range: tuple[float, float] | None = None
    to_srgb: bool = False
    colour_matrix: Literal["bt601", "bt709", "bt2020"] | None = None
    colour_range: Literal["limited", "full"] | None = None
    keep_channels: bool = False
    develop_raw: bool = False
    yuv_size: str | None = None
    yuv_format: str | None = None
    input_scale: int = 1

    def __post_init__(self) -> None:
        checks.one_of(option("alpha"), self.alpha, get_args(Alpha))
        if self.float_range is not None:
            object.__setattr__(self, "float_range", checks.interval(option("float_range"), self.float_range))
        if self.keep_channels and (self.grey or self.alpha == "drop"):
            other = option("grey", True) if self.grey else option("alpha", "drop")
            raise Error(f"{option('channels', 'keep')} cannot go with {other}. Drop one of them.")

    @property
    def channels(self) -> int:
        """The channels of every image, unless `keep_channels` is set."""
        return 1 if self.grey else 3

    def channels_for(self, own_channels: int) -> int:
        """The channels that a file is given, if it has so many itself."""
        return own_channels if self.keep_channels else self.channels


USUAL = Decoding()
