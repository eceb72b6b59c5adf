"""The options of a build. The command's flags and the signature of `cropfeed.build` both come from here."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, cast

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.messages import option
from cropfeed.options import Option, Options, declared_options
from cropfeed.results import BuildReport

RecipeName = Literal["sr", "paired", "triplets", "video", "denoise", "compress"]
LayoutName = Literal[
    "div2k",
    "flickr2k",
    "set5",
    "set5-mod12",
    "set5-srf",
    "realsr",
    "rain100",
    "rain100-test",
    "rain100-later",
    "rain1400",
    "rain800",
    "reside-its",
    "reside-ots",
    "sots-outdoor",
    "sots-indoor",
    "gopro",
    "realblur-j",
    "realblur-j-test",
    "sidd",
    "polyu",
    "lol",
    "lol-test",
    "dpdd",
    "facades",
    "reds",
    "vid4",
    "vimeo90k",
    "vimeo90k-test",
    "clic",
    "imagenet",
]
Path = str | os.PathLike[str]
Progress = Callable[[int, BuildReport], None]

SPLIT_NAME = re.compile(r"\w{1,64}", re.ASCII)
"""A split's name has no hyphen, so that `train-*.tfrecord` can match no other split."""


@dataclass(frozen=True)
class BuildOption(Option):
    metavar: str | None = None
    changes: Literal["pixels", "roles", "encoding", "nothing"] = "pixels"
    """Pixels and the encoding are part of each shard's fingerprint. To change pixels or roles needs `overwrite`."""
    for_all_recipes: bool = True


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise Error(f"{name} cannot be {value!r}. Give a path.")
    return os.fsdecode(value)


def _path(name: str, value: Any) -> str:
    """A relative path that leads nowhere from here stays as it is, since it may start at SOURCE."""
    path = os.path.expanduser(_text(name, value))
    return os.path.realpath(path) if os.path.lexists(path) else path


def _columns(name: str, value: Any) -> str:
    names = ",".join(map(str, value)) if isinstance(value, tuple | list) else value
    if not (isinstance(names, str) and names):
        raise Error(f"{name} cannot be {value!r}. Give names in the file's order, such as input,target,ratio.")
    return names


def _one_or_more(check: Callable[[str, Any], str]) -> Callable[[str, Any], tuple[str, ...]]:
    return lambda name, value: tuple(
        check(name, one) for one in (value if isinstance(value, tuple | list) else [value])
    )


def _split_name(name: str, value: Any) -> str:
    if not (isinstance(value, str) and SPLIT_NAME.fullmatch(value)):
        raise Error(f"{name} cannot be {value!r}. Give a name of letters, digits and _, such as val.")
    return value


def _megabytes(name: str, value: Any) -> float:
    if not (checks.is_number(value) and 0 < value <= 4096):
        raise Error(f"{name} cannot be {value!r}. Give megabytes above 0 and up to 4096, such as 256.")
    return float(value)


def _axes(name: str, value: Any) -> str:
    orders = value.upper().split(",") if isinstance(value, str) else [""]
    if not all(re.fullmatch("C?HN*W", "".join(sorted(order))) for order in orders):
        raise Error(
            f"{name} cannot be {value!r}. Give a letter for each axis: H, W, C, and N for examples, as in NHWC."
        )
    return ",".join(orders)


def _fraction(name: str, value: Any) -> float:
    if not (checks.is_number(value) and 0 <= value < 1):
        raise Error(f"{name} cannot be {value!r}. Give a number from 0 to below 1, such as 0.05.")
    return float(value)


def _frame_size(name: str, value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch("[1-9][0-9]{0,4}x[1-9][0-9]{0,4}", value)):
        raise Error(f"{name} cannot be {value!r}. Give the width and the height, such as 1920x1080.")
    return value


def _pixel_format(name: str, value: Any) -> str:
    known = r"(yuv4(20|22|44)p|gray)((10|12|14|16)[lb]e)?|nv12|nv21|p010le|yuyv422|uyvy422"
    if not (isinstance(value, str) and re.fullmatch(known, value)):
        raise Error(f"{name} cannot be {value!r}. Give FFmpeg's name, such as yuv420p, yuv444p10le, nv12 or gray.")
    return value


def _chop(name: str, value: Any) -> str:
    return checks.one_of(name, "centre" if value == "center" else value, ("centre", "top-left"))


def _of_some_recipes(help: str, *settings: Any) -> BuildOption:
    return replace(BuildOption(help, *settings), for_all_recipes=False)


@dataclass(frozen=True, kw_only=True)
class BuildOptions(Options):
    """A recipe may have other defaults than these."""

    scale: Annotated[
        int, _of_some_recipes("The target's size over the input's. sr needs it.", checks.whole_number_from(1, 64), "N")
    ] = 1
    input: Annotated[
        Sequence[str],
        _of_some_recipes("The inputs' folder or template. Several are stacked.", _one_or_more(_text), "T", "roles"),
    ] = ()
    target: Annotated[
        str | None, BuildOption("The targets' folder, or a template such as HR/{id}.png.", _text, "T", "roles")
    ] = None
    layout: Annotated[
        LayoutName | None,
        BuildOption("A public dataset, such as div2k, in place of templates.", None, "NAME", "nothing"),
    ] = None
    side_by_side: Annotated[
        Literal["input-left", "input-right"] | None, _of_some_recipes("Each file holds an input beside its target.")
    ] = None
    pairs: Annotated[
        Path | None, _of_some_recipes("A CSV file with the columns input and target.", _path, "FILE", "roles")
    ] = None
    columns: Annotated[
        str | Sequence[str] | None,
        _of_some_recipes("The columns of pairs, such as target,input,id:text.", _columns, "NAMES", "roles"),
    ] = None
    no_target: Annotated[bool, _of_some_recipes("Store inputs alone, such as test images.")] = False
    chop: Annotated[
        Literal["centre", "top-left"] | None, _of_some_recipes("Keep this part of a target that is too large.", _chop)
    ] = None
    min_size: Annotated[
        int | None, _of_some_recipes("The shortest side in training (256).", checks.whole_number_from(1, 8192), "N")
    ] = None
    small: Annotated[
        Literal["resize", "squash", "drop"] | None, _of_some_recipes("What becomes of smaller images.")
    ] = None
    warp: Annotated[bool, _of_some_recipes("Warp the neighbours onto the middle frame by optical flow.")] = False
    every: Annotated[int, _of_some_recipes("Keep every Nth frame.", checks.whole_number_from(1, 1 << 20), "N")] = 1
    colour_matrix: Annotated[
        Literal["bt601", "bt709", "bt2020"] | None, _of_some_recipes("Overrides the matrix that video files declare.")
    ] = None
    colour_range: Annotated[
        Literal["limited", "full"] | None, _of_some_recipes("Overrides the range that video files declare.")
    ] = None
    axes: Annotated[str | None, BuildOption("The axes of .h5 and .mat arrays, such as NHWC.", _axes, "AXES")] = None
    pages: Annotated[bool, BuildOption("Make an example of each page or frame of an image file.")] = False
    yuv_size: Annotated[
        str | None, _of_some_recipes("The frames' size in .yuv files, such as 1920x1080.", _frame_size, "WxH")
    ] = None
    yuv_format: Annotated[
        str | None, _of_some_recipes("The samples in .yuv files, such as yuv420p10le.", _pixel_format, "NAME")
    ] = None
    list: Annotated[Path | None, BuildOption("Take only what this file names.", _path, "FILE", "nothing")] = None
    exclude: Annotated[
        Path | Sequence[Path], BuildOption("Leave out what these files name.", _one_or_more(_path), "FILE", "nothing")
    ] = ()
    split: Annotated[str | None, BuildOption("Add all of SOURCE as this split.", _split_name, "NAME", "nothing")] = None
    val_fraction: Annotated[float, BuildOption("Move this share of train to val.", _fraction, "F", "nothing")] = 0
    channels: Annotated[
        Literal["rgb", "keep"], BuildOption("Store colours, or keep the channels that each template's files have.")
    ] = "rgb"
    grey: Annotated[bool, BuildOption("Store one channel.")] = False
    alpha: Annotated[Literal["white", "drop"], BuildOption("Composite on white, or ignore alpha.")] = "white"
    float_range: Annotated[
        tuple[float, float] | None, BuildOption("Black and white in files of floats.", checks.interval, "LOW HIGH")
    ] = None
    develop_raw: Annotated[bool, BuildOption("Turn camera raw targets into 16-bit RGB.")] = False
    to_srgb: Annotated[bool, BuildOption("Convert files that have a colour profile to sRGB.")] = False
    ignore_profiles: Annotated[bool, BuildOption("Pair files as they are, even if their profiles differ.")] = False
    encoding: Annotated[
        Literal["auto", "raw", "tiles", "source"],
        BuildOption("How pixels are stored. auto keeps OUT's, or is raw below 4 GB, else tiles.", changes="encoding"),
    ] = "auto"
    shard_size: Annotated[float, BuildOption("The megabytes in an average shard.", _megabytes, "MB", "nothing")] = 256
    skip_bad: Annotated[bool, BuildOption("Publish without the bad examples.", changes="nothing")] = False
    overwrite: Annotated[bool, BuildOption("Allow the changes that a rerun refuses.", changes="nothing")] = False
    dry_run: Annotated[bool, BuildOption("Show what would be built, and write nothing.", changes="nothing")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.columns and not self.pairs:
            raise Error(f"{option('columns')} names the columns of {option('pairs')}. Give that too, or drop it.")
        for first, second in (
            ("split", "val_fraction"),
            ("to_srgb", "ignore_profiles"),
            ("no_target", "side_by_side"),
            ("no_target", "chop"),
        ):
            if getattr(self, first) and getattr(self, second):
                raise Error(f"{option(first)} cannot go with {option(second)}. Drop one of them.")

    @property
    def exclude_files(self) -> tuple[str, ...]:
        return cast(tuple[str, ...], self.exclude)

    def that_change(self, *what: str) -> dict[str, Any]:
        """The options of these kinds that are not at their defaults, as JSON values."""
        values = {
            name: getattr(self, name)
            for name, declared in declared_options(BuildOptions).items()
            # Readers of the manifest have always needed alpha.
            if declared.about.changes in what and (getattr(self, name) != declared.default or name == "alpha")
        }
        return {name: [*value] if isinstance(value, tuple) else value for name, value in values.items()}


@dataclass(frozen=True, kw_only=True)
class BuildArguments(BuildOptions):
    """What `cropfeed.build` takes beside the options of the command."""

    beam_args: Annotated[Sequence[str], Option("Options for Beam, such as ['--runner=FlinkRunner'].")] = ()
    progress: Annotated[
        Progress | None, Option("Is called from another thread, with the examples done and the report so far.")
    ] = None
