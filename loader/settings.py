"""Combines the options with what the datasets say, once, before the first batch."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.mixture import Component, read_manifests
from cropfeed.loader.options import LoaderOptions, TrainOptions
from cropfeed.loader.outputs import DType, ImageFormat, Levels, Outputs
from cropfeed.loader.steps import Remainder
from cropfeed.messages import option
from cropfeed.records.manifest import Manifest
from cropfeed.records.statistics import LEAST_STD, require_statistics
from cropfeed.transforms.degrade.chain import usual_scale

_USUAL_FRAMES = 3
_PAIR = ("input", "target")


@dataclass(frozen=True)
class LoaderSettings:
    """All that decides a batch. A field with the name of an option means what options.py says."""

    training: bool
    crop: tuple[int, int] | None
    batch_size: int
    seed: int
    start_step: int | None
    start_sample: int | None
    drop_remainder: bool
    shard: tuple[int, int] | None
    """It is None where the process's rank decides."""
    degrade: Any
    """It is None where the stored input is served, and () where the input is the target as it is."""
    scale: int
    outputs: Outputs
    formats: dict[str, ImageFormat]
    """How the pixels of each stored role are served."""
    threads: int | None
    small: tuple[str, ...]
    augment: tuple[tuple[str, ...], ...]
    """Like `small`, it has an entry for each dataset."""
    start_pass: int | None = None
    epochs: int | None = 1
    shuffle: bool = False
    frames: int = 1
    mirrors_ends: bool = False
    shares_remainder: bool = False
    """Training hosts may have batches of different sizes at the end of a pass."""
    converts_later: bool = False
    """The front end can turn stored integers into floats itself, on a device."""

    def remainder(self, hosts: int) -> Remainder:
        # In training, a host that ran out of batches before the others would hang them.
        if not self.training or hosts == 1:
            return "drop_batch" if self.drop_remainder else "serve"
        return "share" if self.shares_remainder and not self.drop_remainder else "drop_step"


def resolve(options: LoaderOptions, datasets: list[Component]) -> LoaderSettings:
    manifest, training = datasets[0].manifest, isinstance(options, TrainOptions)
    scale = _scale(options.scale, options.degrade, manifest)
    # A degradation is there to make an input, whatever the recipe serves by itself.
    outputs = Outputs(options.outputs or (not options.degrade and _shared_default(datasets, "outputs")) or _PAIR)
    dtype = cast(DType, options.dtype)
    levels = _levels(options, dtype, datasets)
    if options.start_step and options.start_sample:
        raise Error("start_step and start_sample both say where to resume. Give one of them.")
    settings = LoaderSettings(
        training=training,
        crop=_crop(options.crop, scale),
        batch_size=options.batch_size,
        seed=options.seed,
        start_step=options.start_step,
        start_sample=options.start_sample,
        drop_remainder=options.drop_remainder,
        shard=options.shard or (None if training else (0, 1)),
        degrade=_degrade(options.degrade, datasets, outputs, training),
        scale=scale,
        outputs=outputs,
        formats={role: ImageFormat(dtype, levels[role], options.layout, options.stack) for role in _PAIR},
        threads=options.threads,
        # A score must not leave images out unless that was asked for, whatever the recipe does in training.
        small=(options.small or "error",) * len(datasets),
        augment=((),) * len(datasets),
    )
    if isinstance(options, TrainOptions):
        defaults = [one.manifest.loader_defaults for one in datasets]
        settings = replace(
            settings,
            small=tuple(options.small or one.get("small", "error") for one in defaults),
            augment=tuple(_augment(options.augment, one.get("augment", ()), settings.crop) for one in defaults),
            start_pass=options.start_pass,
            epochs=options.epochs,
            shuffle=options.shuffle,
        )
    return _with_windows(settings, options, manifest)


def _with_windows(settings: LoaderSettings, options: LoaderOptions, manifest: Manifest) -> LoaderSettings:
    """Decides the windows of video. The rest of the loader treats an image as a window of one frame."""

    def refuse_other_windows(frames: int, why: str) -> None:
        for asked, is_refused in (
            (f"frames={options.frames}", options.frames not in (None, frames)),
            (f"stack={options.stack!r}", options.stack != "channels"),
            ("augment='reverse'", any("reverse" in augment for augment in settings.augment)),
        ):
            if is_refused:
                raise Error(f"{asked} {why}. Leave it out.")

    if not manifest.is_video:
        refuse_other_windows(1, f"is for the recipe video, and this dataset's is {manifest.recipe}")
        return settings
    if manifest.is_warped and not settings.degrade:
        why = f"cannot be served from {option('warp', True)}, which stores each input as three frames on channels"
        refuse_other_windows(_USUAL_FRAMES, why)
    return replace(
        settings,
        degrade=settings.degrade or (None if "input" in manifest.channels else ()),
        frames=options.frames or _USUAL_FRAMES,
        mirrors_ends=options.ends == "mirror" if options.ends else not settings.training,
    )


def _scale(given: int | None, degrade: Any, manifest: Manifest) -> int:
    if given is None and degrade and manifest.scale == 1:
        return usual_scale(degrade)
    if given not in (None, manifest.scale) and "input" in manifest.channels:
        raise Error(
            f"scale={given} is for datasets that store no input; this one has scale {manifest.scale}. Leave it out."
        )
    return given or manifest.scale


def _crop(crop: int | tuple[int, int] | None, scale: int) -> tuple[int, int] | None:
    sides = (crop, crop) if isinstance(crop, int) else crop
    for side in sides or ():
        if side % scale:
            nearest = " or ".join(str(size) for size in (side // scale * scale, (side // scale + 1) * scale) if size)
            raise Error(
                f"crop={crop!r} counts target pixels, and {side} is no multiple of the scale, {scale}. Use {nearest}."
            )
    return sides


def _augment(given: Any, default: Iterable[str], crop: tuple[int, int] | None) -> tuple[str, ...]:
    is_square = crop is not None and crop[0] == crop[1]
    return tuple(name for name in default if is_square or name != "rot90") if given is None else given


def _shared_default(datasets: list[Component], name: str, set_by: str = "outputs") -> Any:
    """Returns a recipe's default that holds for a whole batch, and so must be the same in all the datasets."""
    first, *others = datasets
    for other in others:
        if other.manifest.loader_defaults.get(name) != first.manifest.loader_defaults.get(name):
            raise Error(
                f"{first.storage.root} ({first.manifest.recipe}) and {other.storage.root} ({other.manifest.recipe}) "
                f"have different defaults for {set_by}, which cannot share a batch. Set {set_by}, or load them apart."
            )
    return first.manifest.loader_defaults.get(name)


def _degrade(given: Any, datasets: list[Component], outputs: Outputs, training: bool) -> Any:
    # Where no input is served, it does not matter that only some of the datasets would add noise.
    has_noise = all("noise_sigma" in one.manifest.loader_defaults for one in datasets)
    matters = has_noise or outputs.names & {"input", "input2"}
    if given is None and matters and (sigmas := _shared_default(datasets, "noise_sigma", "degrade")):
        from cropfeed.transforms.degrade.noise import GaussianNoise

        return GaussianNoise(sigmas["training" if training else "evaluation"])
    if isinstance(given, tuple | list) and not given:
        return None if "input" in datasets[0].manifest.channels else ()
    if given is not None and not given:
        raise Error(f"degrade cannot be {given!r}. Give a step, a function, or () for none.")
    return given


def _levels(options: LoaderOptions, dtype: DType, datasets: list[Component]) -> dict[str, Levels]:
    """Returns what black and white become, for each role."""
    if not options.normalize:
        low, high = _value_range(options.value_range, dtype)
        return dict.fromkeys(_PAIR, ((low,), (high,)))
    if options.value_range or dtype.startswith("uint"):
        raise Error("normalize takes the place of value_range, and needs a float dtype. Leave out one of them.")
    if isinstance(options.normalize, tuple):
        return dict.fromkeys(_PAIR, _standardized(*np.atleast_1d(*options.normalize)))
    source, *others = (
        read_manifests(options.normalize) if isinstance(options.normalize, str | os.PathLike) else datasets
    )
    if others:
        raise Error("normalize=True cannot tell which of these datasets' statistics count. Give that one's path.")
    found = require_statistics(source.storage, source.manifest)
    # An input that is not stored there is like the target.
    roles = {"input": found.get("input", found["target"]), "target": found["target"]}
    return {
        name: _standardized(role["mean"], [1 if std < LEAST_STD else std for std in role["std"]])
        for name, role in roles.items()
    }


def _standardized(means: Iterable[float], stds: Iterable[float]) -> Levels:
    pairs = [(float(mean), float(std)) for mean, std in zip(means, stds, strict=True)]
    return tuple(-mean / std for mean, std in pairs), tuple((1 - mean) / std for mean, std in pairs)


def _value_range(given: tuple[float, float] | None, dtype: str) -> tuple[float, float]:
    limits = np.iinfo(dtype) if dtype.startswith("uint") else np.finfo("float16" if dtype == "float16" else "float32")
    low, high = given or (0, int(limits.max) if dtype.startswith("uint") else 1)
    if low < float(limits.min) or high > float(limits.max):
        raise Error(
            f"value_range={given} does not fit {dtype}, which ends at {limits.min} and {limits.max}. Change one."
        )
    if dtype.startswith("uint") and high - low <= 1:
        raise Error(f"value_range={given} would leave {dtype} two levels. Leave it out, or use a float dtype.")
    return low, high
