"""The loader's options, as users give them. What depends on the datasets is resolved later, in settings.py."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import numpy as np

from cropfeed import checks
from cropfeed.checks import whole_number_from
from cropfeed.errors import Error
from cropfeed.loader.outputs import AxisOrder, DType, Nest, Outputs, Stacking, dtype_name
from cropfeed.options import Option, Options
from cropfeed.storage.addresses import Address

if TYPE_CHECKING:
    # These would import Numba.
    from cropfeed.transforms.degrade.base import Degradation
    from cropfeed.transforms.degrade.chain import OneOf

    Degrade = Degradation | OneOf | Callable[[np.ndarray, np.random.Generator], Any] | Sequence["Degrade"]

Augmentation = Literal["hflip", "vflip", "rot90", "reverse"]

_USUAL_CROP = 192
_HARMLESS_IN_EVALUATION: dict[str, Any] = {"epochs": [1], "shuffle": [False], "augment": [(), []], "start_pass": [0]}


def usual_crop(shortest_side: int | None, scale: int) -> int:
    """Suggests a crop that fits every image of a dataset."""
    return max(min(_USUAL_CROP, shortest_side or _USUAL_CROP) // scale, 1) * scale


def _crop(name: str, crop: Any) -> int | tuple[int, ...] | None:
    if not isinstance(crop, tuple | list):
        return None if crop is None else checks.whole_number(name, crop, 1)
    if len(crop) != 2:
        raise Error(f"{name} cannot be {crop!r}. Give a side, or (height, width).")
    return tuple(checks.whole_number(name, side, 1) for side in crop)


def _shard(name: str, shard: Any) -> tuple[int, int]:
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise Error(f"{name} cannot be {shard!r}. Give (index, count), such as (0, 4) for the first of four hosts.")
    count = checks.whole_number(f"In {name}={shard!r}, the count", shard[1], 1, 1 << 20)
    return checks.whole_number(f"In {name}={shard!r}, the index", shard[0], 0, count - 1), count


def _augment(name: str, given: Any) -> tuple[str, ...]:
    values = given if isinstance(given, tuple | list | set | frozenset) else [given]
    return tuple(checks.one_of(name, value, get_args(Augmentation)) for value in values)


def _dtype(name: str, dtype: Any) -> str:
    return checks.one_of(name, dtype_name(dtype), get_args(DType))


def _normalize(name: str, value: Any) -> Any:
    if isinstance(value, str | os.PathLike | bool | np.bool_ | int):
        return value if isinstance(value, str | os.PathLike) else checks.flag(name, value)
    with suppress(TypeError, ValueError):
        mean, std = np.broadcast_arrays(*(np.asarray(part, float).ravel() for part in value))
        if mean.size and np.isfinite([mean, std]).all() and (std > 0).all():
            if np.abs(mean).max() > 1 or std.max() > 1:
                raise Error(f"{name} takes a mean and a std on 0..1. If yours are on 0..255, divide both by 255.")
            return tuple(mean.tolist()), tuple(std.tolist())
    # Only the type is shown, since an address inside the value may hold a secret.
    raise Error(
        f"{name} cannot be this value of type {type(value).__name__}. Give True, the path of a dataset, or "
        "(mean, std), where each is a number or has one for each channel, and std is above 0."
    )


_Crop = Annotated[
    int | tuple[int, int] | None,
    Option(
        "A side or (height, width) in target pixels, such as 192, which must be a multiple of the scale. "
        "None gives whole images. Training crops at random, and evaluation crops the centre.",
        _crop,
    ),
]
_BatchSize = Annotated[int, Option("The number of samples in a batch on each host.", whole_number_from(1, 1 << 20))]
Epochs = Annotated[
    int | None, Option("How often a pass shows each example. None is endless.", whole_number_from(1, 1 << 30))
]
Layout = Annotated[AxisOrder, Option("Whether the channels come last or first.")]


@dataclass(frozen=True, kw_only=True)
class LoaderOptions(Options):
    """The options that training and evaluation share."""

    crop: _Crop = None
    batch_size: _BatchSize = 1
    split: Annotated[
        str | None, Option("The split to read. Training takes train; evaluation takes val, test or the only one.")
    ] = None
    seed: Annotated[int, Option("Decides the order, the crops and the noise.", whole_number_from(0, 2**64 - 1))] = 0
    start_step: Annotated[int | None, Option("Resumes with the batch of this step.", whole_number_from(0, 1 << 36))] = (
        None
    )
    start_sample: Annotated[
        int | None,
        Option(
            "Resumes after this many samples of the pass, counted over all hosts. Unlike start_step, it stays right "
            "if the batch size or the number of hosts changes.",
            whole_number_from(0, 1 << 56),
        ),
    ] = None
    drop_remainder: Annotated[bool, Option("Leaves out the last batch if it is short.")] = False
    shard: Annotated[
        tuple[int, int] | None,
        Option(
            "This host's (index, count). It gets every count-th batch of the stream. In training, except with tf.data, "
            "the default is this process's rank, and (0, 1) gives it the whole stream.",
            _shard,
        ),
    ] = None
    degrade: Annotated[
        "Degrade | None",
        Option(
            "Makes the input from the target crop: a step such as cropfeed.Blur, a function of (image, rng), or a "
            "list of those. Datasets of the recipe denoise get Gaussian noise by default, and () turns that off."
        ),
    ] = None
    scale: Annotated[
        int | None, Option("How much degrade shrinks, if the dataset stores no input.", whole_number_from(1, 64))
    ] = None
    outputs: Annotated[
        Nest | None,
        Option(
            "What a batch holds: input, input2, target, key or info, alone or in tuples and dicts. The default is "
            '("input", "target"), or "target" for the recipe compress.',
            lambda _, nest: Outputs(nest).nest,
        ),
    ] = None
    dtype: Annotated[DType, Option("The type of the images. Integers are rounded and clipped.", _dtype)] = "float32"
    value_range: Annotated[
        tuple[float, float] | None,
        Option("The values of black and white. The default is (0, 1), or an integer type's range.", checks.interval),
    ] = None
    normalize: Annotated[
        bool | Address | tuple[float | Sequence[float], float | Sequence[float]],
        Option(
            "Standardizes by a (mean, std) on 0..1, by the statistics of this dataset if True, or by those of the "
            "dataset at this path.",
            _normalize,
        ),
    ] = False
    layout: Layout = "NHWC"
    small: Annotated[
        Literal["error", "skip"] | None,
        Option(
            "What to do about images that are smaller than the crop, and in evaluation about clips that are shorter "
            "than the window. The default is an error, except in training on the recipe compress."
        ),
    ] = None
    frames: Annotated[
        int | None, Option("The length of a window of video, 3 by default.", whole_number_from(1, 1000))
    ] = None
    stack: Annotated[
        Stacking, Option("Stacks the inputs on channels and serves the middle target, or gives both an axis of time.")
    ] = "channels"
    ends: Annotated[
        Literal["drop", "mirror"] | None,
        Option("Drops windows that cross a clip's end, as training does, or mirrors the clip, as evaluation does."),
    ] = None
    threads: Annotated[
        int | None, Option("How many threads make batches. It never changes a batch.", whole_number_from(1, 256))
    ] = None

    @classmethod
    def refuse_unknown(cls, name: str, value: Any) -> None:
        if name in ("cache", "cache_size"):
            raise Error("cache and cache_size belong to cropfeed.open, as in cropfeed.open(path, cache=folder).")
        super().refuse_unknown(name, value)


@dataclass(frozen=True, kw_only=True)
class TrainOptions(LoaderOptions):
    crop: _Crop = field()
    batch_size: _BatchSize = field()
    epochs: Epochs = None
    start_pass: Annotated[int | None, Option("Resumes in this pass.", checks.whole_number)] = None
    shuffle: Annotated[bool, Option("Shows each epoch in a new order, and not in the order of the keys.")] = True
    augment: Annotated[
        Augmentation | Collection[Augmentation] | None,
        Option(
            "The random flips, quarter turns and reversals of time. By default only the recipe sr has any.", _augment
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class EvalOptions(LoaderOptions):
    @classmethod
    def refuse_unknown(cls, name: str, value: Any) -> None:
        if name not in _HARMLESS_IN_EVALUATION:
            super().refuse_unknown(name, value)
        elif value not in (None, *_HARMLESS_IN_EVALUATION[name]):
            raise Error(f"Evaluation is the same every time, so {name} cannot be {value!r}. Leave it out.")


@dataclass(frozen=True, kw_only=True)
class CacheOptions(Options):
    """The options of a front end that opens the dataset itself."""

    cache: Annotated[Address | None, Option("A local folder that keeps what is read of a remote dataset.")] = None
    cache_size: Annotated[float | None, Option("The most megabytes in the cache, 20,000 by default.")] = None


@dataclass(frozen=True, kw_only=True)
class CachedTrainOptions(CacheOptions, TrainOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class CachedEvalOptions(CacheOptions, EvalOptions):
    pass
