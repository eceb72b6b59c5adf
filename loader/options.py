"""The loader's options, checked once, before the first batch."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.loader.mixture import Published
from cropfeed.loader.normalizing import normal_levels
from cropfeed.loader.outputs import Levels, Outputs, Style
from cropfeed.records.manifest import Manifest

DTYPES = ("float32", "float16", "bfloat16", "uint8", "uint16")
AUGMENTATIONS = ("hflip", "vflip", "rot90", "reverse")
USUAL_FRAMES = 3
_USUAL_CROP = 192
_MOST_FRAMES = 1000
_PAIR = ("input", "target")
_TRAINING_ONLY: dict[str, tuple[Any, ...]] = {
    "epochs": (1,),
    "shuffle": (False,),
    "augment": ((), []),
    "start_pass": (0,),
}
"""With the values that say what evaluation does anyway."""


@dataclass(frozen=True)
class LoaderOptions:
    """See docs/loader.md for their meanings."""

    training: bool
    crop: tuple[int, int] | None
    batch_size: int
    seed: int
    start_step: int
    start_pass: int | None
    epochs: int | None
    shuffle: bool
    drop_remainder: bool
    shard: tuple[int, int]
    augment: tuple[tuple[str, ...], ...]
    """For each dataset."""
    degrade: Any
    """None where the stored input is served, and () where the input is the target as it is."""
    scale: int
    outputs: Outputs
    dtype: str
    value_range: tuple[float, float]
    normalize: dict[str, Levels] | None
    layout: str
    small: tuple[str, ...]
    """For each dataset."""
    frames: int
    stack: str
    ends: str
    threads: int | None

    @classmethod
    def checked(cls, given: dict[str, Any], datasets: list[Published], training: bool) -> "LoaderOptions":
        manifest = datasets[0].manifest
        if {"cache", "cache_size"} & given.keys():
            raise Error("cache and cache_size belong to cropfeed.open, as in cropfeed.open(path, cache=folder).")
        checks.known_options(given, ["split", *(field.name for field in fields(cls)[1:])])
        _check_purpose(given, training)
        recipes = [one.manifest.loader_defaults for one in datasets]

        def option(name: str, default: Any) -> Any:
            return default if given.get(name) is None else given[name]

        def count(name: str, default: int | None, least: int, most: int = 2**62) -> Any:
            value = option(name, default)
            return None if value is None else checks.whole_number(name, value, least, most)

        scale = _scale(count("scale", None, 1, 64), manifest)
        crop = checked_crop(given.get("crop"), scale)
        outputs = _outputs(given, datasets)
        degrade = _degrade(given.get("degrade"), datasets, outputs, training)
        # A score must not leave images out unless that was asked for, whatever the recipe does in training.
        usual_small = [recipe.get("small", "error") if training else "error" for recipe in recipes]
        dtype = _dtype(option("dtype", "float32"))
        if given.get("normalize") and (given.get("value_range") or dtype.startswith("uint")):
            raise Error("normalize takes the place of value_range, and needs a float dtype. Leave out one of them.")
        options = cls(
            training=training,
            crop=crop,
            batch_size=count("batch_size", 1, 1, 1 << 20),
            seed=count("seed", 0, 0, 2**64 - 1),
            start_step=count("start_step", 0, 0, 1 << 36),
            start_pass=count("start_pass", None, 0),
            epochs=count("epochs", None, 1, 1 << 30) if training else 1,
            shuffle=training and checks.flag("shuffle", option("shuffle", True)),
            drop_remainder=checks.flag("drop_remainder", option("drop_remainder", False)),
            shard=_shard(option("shard", (0, 1))),
            augment=tuple(
                _augment(given.get("augment"), one.get("augment", ()), crop) if training else () for one in recipes
            ),
            degrade=degrade,
            scale=scale,
            outputs=outputs,
            dtype=dtype,
            value_range=_value_range(given.get("value_range"), dtype),
            normalize=normal_levels(given.get("normalize"), datasets),
            layout=checks.one_of("layout", option("layout", "NHWC"), ("NHWC", "NCHW")),
            small=tuple(checks.one_of("small", option("small", usual), ("error", "skip")) for usual in usual_small),
            frames=count("frames", USUAL_FRAMES if manifest.is_video else 1, 1, _MOST_FRAMES),
            stack=checks.one_of("stack", option("stack", "channels"), ("channels", "time")),
            ends=checks.one_of("ends", option("ends", "drop" if training else "mirror"), ("drop", "mirror")),
            threads=count("threads", None, 1, 256),
        )
        _check_video(options, manifest)
        return options

    def style(self, role: str) -> Style:
        """For pixels that come from this stored role."""
        levels = self.normalize[role] if self.normalize else (self.value_range[:1], self.value_range[1:])
        return Style(self.dtype, levels, self.layout, self.stack)


def _check_video(options: LoaderOptions, manifest: Manifest) -> None:
    reverses = any("reverse" in augment for augment in options.augment)
    asked = {"frames": options.frames, "stack": options.stack, "augment": reverses and "reverse"}
    allowed = {"frames": USUAL_FRAMES if manifest.is_video else 1, "stack": "channels", "augment": False}
    if not manifest.is_video:
        why = f"is for the recipe video, and this dataset's is {manifest.recipe}"
    elif manifest.is_warped and not options.degrade:
        why = "cannot be served from --warp, which stores each input as three frames on channels"
    else:
        return
    for name, value in asked.items():
        if value != allowed[name]:
            raise Error(f"{name}={value!r} {why}. Leave it out.")


def _scale(given: int | None, manifest: Manifest) -> int:
    if given not in (None, manifest.scale) and "input" in manifest.channels:
        raise Error(
            f"scale={given} is for datasets that store no input; this one has scale {manifest.scale}. Leave it out."
        )
    return given or manifest.scale


def _shared_default(datasets: list[Published], name: str, option: str) -> Any:
    """A recipe's default that holds for a whole batch, and so must be the same in all the datasets."""
    first, *others = datasets
    for other in others:
        if other.manifest.loader_defaults.get(name) != first.manifest.loader_defaults.get(name):
            raise Error(
                f"{first.storage.root} ({first.manifest.recipe}) and {other.storage.root} ({other.manifest.recipe}) "
                f"have different defaults for {option}, which cannot share a batch. Set {option}, or load them apart."
            )
    return first.manifest.loader_defaults.get(name)


def _outputs(given: dict[str, Any], datasets: list[Published]) -> Outputs:
    if given.get("outputs") is not None:
        return Outputs.checked(given["outputs"])
    # Degrading is for making an input, whatever the recipe serves by itself.
    return Outputs.checked(_PAIR if given.get("degrade") else _shared_default(datasets, "outputs", "outputs") or _PAIR)


def _degrade(given: Any, datasets: list[Published], outputs: Outputs, training: bool) -> Any:
    manifest = datasets[0].manifest
    # Where no input is served, it does not matter that only some of the datasets would add noise.
    has_noise = all("noise_sigma" in one.manifest.loader_defaults for one in datasets)
    matters = has_noise or outputs.names & {"input", "input2"}
    if given is None and matters and (sigmas := _shared_default(datasets, "noise_sigma", "degrade")):
        from cropfeed.transforms.degrade.noise import GaussianNoise

        return GaussianNoise(sigmas["training" if training else "evaluation"])
    is_none = isinstance(given, tuple | list) and not given
    if is_none or (given is None and manifest.is_video):
        return None if "input" in manifest.channels else ()
    if given is not None and not given:
        raise Error(f"degrade cannot be {given!r}. Give a step, a function, or () for none.")
    return given


def _check_purpose(given: dict[str, Any], training: bool) -> None:
    if training:
        if "crop" not in given:
            raise Error("Training needs crop: a side in target pixels, such as crop=192, or None for whole images.")
        if given.get("batch_size") is None:
            raise Error("Training needs batch_size, such as batch_size=16.")
        return
    for name, harmless in _TRAINING_ONLY.items():
        if given.get(name) not in (None, *harmless):
            raise Error(f"Evaluation is the same every time, so {name} cannot be {given[name]!r}. Leave it out.")


def usual_crop(shortest_side: int | None, scale: int) -> int:
    """For looking at a dataset, where no crop is given."""
    return max(min(_USUAL_CROP, shortest_side or _USUAL_CROP) // scale, 1) * scale


def checked_crop(crop: Any, scale: int) -> tuple[int, int] | None:
    if crop is None:
        return None
    sides = crop if isinstance(crop, tuple | list) else (crop, crop)
    if len(sides) != 2:
        raise Error(f"crop cannot be {crop!r}. Give a side, or (height, width).")
    height, width = (checks.whole_number("crop", side, 1) for side in sides)
    for side in (height, width):
        if side % scale:
            nearest = " or ".join(str(size) for size in (side // scale * scale, (side // scale + 1) * scale) if size)
            raise Error(
                f"crop={crop!r} counts target pixels, and {side} is no multiple of the scale, {scale}. Use {nearest}."
            )
    return height, width


def _dtype(dtype: Any) -> str:
    """Takes the types of NumPy, TensorFlow and PyTorch as well as their names."""
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    return checks.one_of("dtype", name, DTYPES)


def _value_range(given: Any, dtype: str) -> tuple[float, float]:
    limits = np.iinfo(dtype) if dtype.startswith("uint") else np.finfo("float16" if dtype == "float16" else "float32")
    if given is None:
        return (0, int(limits.max) if dtype.startswith("uint") else 1)
    low, high = checks.interval("value_range", given)
    if low < float(limits.min) or high > float(limits.max):
        raise Error(
            f"value_range={given!r} does not fit {dtype}, which ends at {limits.min} and {limits.max}. Change one."
        )
    if dtype.startswith("uint") and high - low <= 1:
        raise Error(f"value_range={given!r} would leave {dtype} two levels. Leave it out, or use a float dtype.")
    return low, high


def _shard(shard: Any) -> tuple[int, int]:
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise Error(f"shard cannot be {shard!r}. Give (index, count), such as (0, 4) for the first of four hosts.")
    count = checks.whole_number(f"In shard={shard!r}, the count", shard[1], 1, 1 << 20)
    return checks.whole_number(f"In shard={shard!r}, the index", shard[0], 0, count - 1), count


def _augment(given: Any, default: Iterable[str], crop: tuple[int, int] | None) -> tuple[str, ...]:
    if given is None:
        is_square = crop is not None and crop[0] == crop[1]
        return tuple(name for name in default if is_square or name != "rot90")
    names = given if isinstance(given, tuple | list | set | frozenset) else [given]
    return tuple(checks.one_of("augment", name, AUGMENTATIONS) for name in names)
