"""The loader's options, as users give them. What depends on the datasets is resolved later, in `settings`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from cropfeed import checks
from cropfeed.checks import whole_number_from
from cropfeed.errors import Error
from cropfeed.loader import option_checks
from cropfeed.loader.option_checks import Augmentation, number_from, one_or_several
from cropfeed.loader.outputs import AxisOrder, DType, FrameChoice, LibraryType, Nest, Outputs, Stacking
from cropfeed.options import Option, Options
from cropfeed.storage.addresses import Address

if TYPE_CHECKING:
    # These would import Numba.
    from cropfeed.transforms.degrade.base import Degradation
    from cropfeed.transforms.degrade.chain import OneOf

    Degrade = Degradation | OneOf | Callable[[np.ndarray, np.random.Generator], Any] | Sequence["Degrade"]

Transform = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any] | None]

_REQUIRED: Any = ...
"""The default of an option that must be given, unless another option says the same."""
_USUAL_CROP = 192
_HARMLESS_IN_EVALUATION: dict[str, Any] = {
    "epochs": [1],
    "shuffle": [False],
    "start_pass": [0],
    "sample": ["uniform"],
    "schedule": [],
    "rescale": [1],
    "mixup": [],
    "mixup_probability": [1],
}
_HINTS = {
    ("gt_size", "patch_size", "crop_size"): "Use crop, which counts target pixels, or input_crop for input pixels.",
    ("lq_size", "inp_size"): "Use input_crop.",
    ("sample_q",): "Use points.",
    ("gt_sizes", "mini_batch_sizes", "iters"): 'Use schedule={0: {"crop": 128, "batch_size": 8}, 92_000: {...}}.',
    ("use_hflip", "use_flip"): 'Use augment="hflip".',
    ("use_rot", "geometric_augs"): 'Use augment=("hflip", "vflip", "rot90"), which the recipe sr has by default.',
    ("use_shuffle",): "Use shuffle, which is on by default.",
    ("mixing_augs", "mixup_beta", "use_identity"): "Use mixup=1.2, with mixup_probability=0.5 for use_identity.",
    ("meta_info", "meta_info_file"): "The build chooses the files: give it --list, or --pairs for a list of pairs.",
    ("dataroot_gt", "dataroot_lq", "io_backend", "filename_tmpl"): (
        "The build reads the files: give it --target and --input, and give the loader its OUT."
    ),
    ("dataset_enlarge_ratio", "enlarge_ratio"): "Use epochs for a longer pass, or epochs=None for an endless one.",
    ("batch_size_per_gpu", "samples_per_gpu"): "Use batch_size, which counts the samples of each rank.",
    (
        "num_workers",
        "num_worker_per_gpu",
        "workers_per_gpu",
        "persistent_workers",
        "prefetch_mode",
        "prefetch_factor",
    ): ("Leave it out: threads work ahead in place of worker processes, and the option threads sets their number."),
    ("pin_memory",): "Use the option device of cropfeed.torch, which pins batches and sends them ahead.",
    ("drop_last",): "Use drop_remainder.",
    ("num_frame", "num_input_frames"): "Use frames.",
    ("interval_list",): "Use interval.",
    ("random_reverse",): 'Use augment="reverse".',
    ("flip_sequence",): 'Use augment="mirror".',
    ("mean", "std"): "Use normalize=(mean, std).",
}
"""What to say to those who use the names of BasicSR, mmagic or a DataLoader."""


def usual_crop(shortest_side: int | None, scale: int) -> int:
    """Suggests a crop that fits every image of a dataset."""
    return max(min(_USUAL_CROP, shortest_side or _USUAL_CROP) // scale, 1) * scale


_Crop = Annotated[
    int | tuple[int, int] | None,
    Option(
        "A side or (height, width) in target pixels, such as 192, which must be a multiple of the scale. "
        "None gives whole images. Training crops at random, and evaluation crops the centre.",
        option_checks.crop,
    ),
]
_BatchSize = Annotated[int, Option("The number of samples in a batch on each host.", option_checks.batch_size)]
Epochs = Annotated[
    int | None, Option("How often a pass shows each example. None is endless.", whole_number_from(1, 1 << 30))
]
Layout = Annotated[AxisOrder, Option("Whether the channels come last or first.")]


@dataclass(frozen=True, kw_only=True)
class LoaderOptions(Options):
    """The options that training and evaluation share."""

    crop: _Crop = None
    input_crop: Annotated[
        int | tuple[int, int] | None, Option("The crop in input pixels, in place of crop.", option_checks.crop)
    ] = None
    batch_size: _BatchSize = 1
    align: Annotated[
        int,
        Option("A crop's top and left are multiples of so many target pixels.", whole_number_from(1, 4096)),
    ] = 1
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
            option_checks.shard,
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
        int | tuple[float, float] | None,
        Option(
            "How much smaller the input is than the target. If that is not the dataset's scale, the input is made "
            "from the target, by degrade or else by bicubic resizing. A (low, high) range is drawn from for each "
            "sample, and needs input_crop.",
            option_checks.scale,
        ),
    ] = None
    points: Annotated[
        int | None,
        Option(
            "Serves so many random pixels of each target, and their places as the outputs coord and cell.",
            whole_number_from(1, 1 << 30),
        ),
    ] = None
    transform: Annotated[
        Transform | None,
        Option(
            "A function of (sample, rng) that is called after cropping and degrading. The sample is a dict, with "
            "float32 images on 0..255. The function may change it, and add entries for outputs to name.",
            option_checks.transform,
        ),
    ] = None
    outputs: Annotated[
        Nest | None,
        Option(
            "What a batch holds, alone or in tuples and dicts: input, input2, target, key, task, info, a value of the "
            'examples, or what degrade or transform adds. The default is ("input", "target"), or "target" for the '
            "recipe compress.",
            lambda _, nest: Outputs(nest).nest,
        ),
    ] = None
    dtype: Annotated[
        DType | LibraryType, Option("The type of the images. Integers are rounded and clipped.", option_checks.dtype)
    ] = "float32"
    value_range: Annotated[
        tuple[float, float] | None,
        Option("The values of black and white. The default is (0, 1), or an integer type's range.", checks.interval),
    ] = None
    normalize: Annotated[
        bool | Address | tuple[float | Sequence[float], float | Sequence[float]],
        Option(
            "Standardizes by a (mean, std) on 0..1, by the statistics of this dataset if True, or by those of the "
            "dataset at this path.",
            option_checks.normalize,
        ),
    ] = False
    layout: Layout = "NHWC"
    small: Annotated[
        Literal["error", "skip", "pad"] | None,
        Option(
            "What to do about images that are smaller than the crop, and in evaluation about clips that are shorter "
            "than the window. The default is an error, except in training on the recipe compress. pad mirrors an "
            "image at its bottom and right."
        ),
    ] = None
    frames: Annotated[
        int | Literal["clip"] | None,
        Option("The length of a window of video, 3 by default. clip gives whole clips.", option_checks.frames),
    ] = None
    interval: Annotated[
        int | tuple[int, ...],
        Option(
            "How far apart the frames of a window are. In training it may be several numbers to draw from.",
            one_or_several(whole_number_from(1, 1000)),
        ),
    ] = 1
    input_frames: Annotated[
        FrameChoice,
        Option("The frames of a window that the input holds, counted from 0.", one_or_several(checks.whole_number)),
    ] = None
    target_frames: Annotated[
        FrameChoice,
        Option("The frames of a window that the target holds, counted from 0.", one_or_several(checks.whole_number)),
    ] = None
    stack: Annotated[
        Stacking | None,
        Option(
            "Stacks the inputs on channels and serves the middle target, by default, or gives both an axis of time."
        ),
    ] = None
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
        for names, hint in _HINTS.items():
            if name in names:
                raise Error(f"There is no option {name!r}. {hint}")
        super().refuse_unknown(name, value)


@dataclass(frozen=True, kw_only=True)
class TrainOptions(LoaderOptions):
    crop: _Crop = _REQUIRED
    batch_size: _BatchSize = _REQUIRED
    schedule: Annotated[
        Mapping[int, Mapping[str, Any]] | None,
        Option(
            'Changes crop and batch_size at some steps of a pass, as in {92_000: {"crop": 160, "batch_size": 5}}.',
            option_checks.schedule,
        ),
    ] = None
    epochs: Epochs = None
    start_pass: Annotated[int | None, Option("Resumes in this pass.", checks.whole_number)] = None
    shuffle: Annotated[bool, Option("Shows each epoch in a new order, and not in the order of the keys.")] = True
    augment: Annotated[
        Augmentation | Collection[Augmentation] | None,
        Option(
            "The random flips, quarter turns and reversals of time. By default only the recipe sr has any. "
            "bgr swaps red and blue at random, and mirror follows every window of video with its reverse.",
            option_checks.augment,
        ),
    ] = None
    sample: Annotated[
        Literal["uniform", "area"], Option("Shows every image equally often, or in proportion to its area.")
    ] = "uniform"
    rescale: Annotated[
        float | tuple[float, ...],
        Option(
            "Takes the crop from the target as it would be after resizing by this factor, or by one drawn from these.",
            one_or_several(number_from(1 / 64, 8)),
        ),
    ] = 1
    mixup: Annotated[
        float | None,
        Option(
            "Blends the samples of a batch in pairs, by one weight that is drawn from Beta(mixup, mixup).",
            number_from(0.001, 1000),
        ),
    ] = None
    mixup_probability: Annotated[float, Option("The share of batches that mixup blends.", number_from(0, 1))] = 1


@dataclass(frozen=True, kw_only=True)
class EvalOptions(LoaderOptions):
    augment: Annotated[
        Literal["mirror"] | Collection[Literal["mirror"]] | None,
        Option("mirror follows every window of video with its reverse.", option_checks.fixed_augment),
    ] = None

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
