"""The options of a build, checked once before any work."""

import os
import re
from dataclasses import dataclass, fields
from typing import Any

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.records.encodings import ENCODINGS
from cropfeed.transforms.codecs.decode import Decoding

SPLIT_NAME = re.compile(r"\w{1,64}", re.ASCII)
"""No hyphen, so that `train-*.tfrecord` can match no other split."""

_CHOICES = {
    "side_by_side": ("input-left", "input-right"),
    "chop": ("centre", "top-left"),
    "small": ("resize", "squash", "drop"),
    "encoding": tuple(ENCODINGS),
    "alpha": ("white", "drop"),
    "colour_matrix": ("bt601", "bt709", "bt2020"),
    "colour_range": ("limited", "full"),
}
_CHANGE_PIXELS = (
    "scale",
    "side_by_side",
    "chop",
    "min_size",
    "small",
    "warp",
    "grey",
    "alpha",
    "float_range",
    "to_srgb",
    "ignore_profiles",
    "colour_matrix",
    "colour_range",
)
_ASSIGN_ROLES = ("input", "target", "pairs")


def flag_name(option: str) -> str:
    return "--" + option.replace("_", "-")


@dataclass(frozen=True)
class BuildOptions:
    """See docs/command.md for their meanings."""

    # Only some recipes take these.
    scale: int = 1
    input: tuple[str, ...] = ()
    side_by_side: str | None = None
    pairs: str | None = None
    chop: str | None = None
    min_size: int | None = None
    small: str | None = None
    warp: bool = False
    every: int = 1
    colour_matrix: str | None = None
    colour_range: str | None = None
    # All take these.
    target: str | None = None
    encoding: str = "raw"
    shard_size: float = 256
    list: str | None = None
    exclude: tuple[str, ...] = ()
    split: str | None = None
    val_fraction: float = 0
    grey: bool = False
    alpha: str = "white"
    float_range: tuple[float, float] | None = None
    to_srgb: bool = False
    ignore_profiles: bool = False
    skip_bad: bool = False
    overwrite: bool = False
    dry_run: bool = False

    @classmethod
    def checked(cls, given: dict[str, Any]) -> "BuildOptions":
        options = cls(**{name: _checked(name, value) for name, value in given.items()})
        if options.split and options.val_fraction:
            raise Error("--split takes all of SOURCE as one split, so it cannot go with --val-fraction. Drop one.")
        if options.to_srgb and options.ignore_profiles:
            raise Error("--to-srgb converts by the profiles, so it cannot go with --ignore-profiles. Drop one.")
        return options

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.grey, self.alpha, self.float_range, self.to_srgb, self.colour_matrix, self.colour_range)

    def that_change_pixels(self) -> dict[str, Any]:
        return self._as_json(_CHANGE_PIXELS + ("every",) * (self.every > 1))

    def that_assign_roles(self) -> dict[str, Any]:
        return self._as_json(_ASSIGN_ROLES)

    def _as_json(self, names: tuple[str, ...]) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in names}
        return {name: [*value] if isinstance(value, tuple) else value for name, value in values.items() if value}


OPTION_NAMES = [field.name for field in fields(BuildOptions)]
RECIPE_OPTIONS = OPTION_NAMES[: OPTION_NAMES.index("target")]


def _checked(name: str, value: Any) -> Any:
    flag = flag_name(name)
    match name:
        case "scale":
            return checks.whole_number(flag, value, 1, 64)
        case "every":
            return checks.whole_number(flag, value, 1, 1 << 20)
        case "min_size":
            return checks.whole_number(flag, value, 1, 8192)
        case "input":
            return tuple(_text(flag, one) for one in (value if isinstance(value, tuple | list) else [value]))
        case "target":
            return _text(flag, value)
        case "list" | "pairs":
            return _path(flag, value)
        case "exclude":
            return tuple(_path(flag, one) for one in (value if isinstance(value, tuple | list) else [value]))
        case "float_range":
            return checks.interval(flag, value)
        case "split" if not (isinstance(value, str) and SPLIT_NAME.fullmatch(value)):
            raise Error(f"{flag} cannot be {value!r}. Give a name of letters, digits and _, such as val.")
        case "shard_size" if not (checks.is_number(value) and 0 < value <= 4096):
            raise Error(f"{flag} cannot be {value!r}. Give megabytes above 0 and up to 4096, such as 256.")
        case "val_fraction" if not (checks.is_number(value) and 0 <= value < 1):
            raise Error(f"{flag} cannot be {value!r}. Give a number from 0 to below 1, such as 0.05.")
        case "split" | "shard_size" | "val_fraction":
            return value
        case _ if name in _CHOICES:
            return checks.one_of(flag, "centre" if value == "center" else value, _CHOICES[name])
    return checks.flag(flag, value)


def _text(flag: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise Error(f"{flag} cannot be {value!r}. Give a path.")
    return os.fsdecode(value)


def _path(flag: str, value: Any) -> str:
    return os.path.realpath(os.path.expanduser(_text(flag, value)))
