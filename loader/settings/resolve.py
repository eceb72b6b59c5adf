"""Combines the options with what the datasets say, once, before the first batch."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

from cropfeed.errors import Error
from cropfeed.loader.mixture import Component, leading_manifest
from cropfeed.loader.options import LoaderOptions, TrainOptions
from cropfeed.loader.outputs import ROLES, DType, ImageFormat, Outputs
from cropfeed.loader.settings import LoaderSettings, Stage
from cropfeed.loader.settings.levels import levels_by_role
from cropfeed.loader.settings.sizes import scales_of, sides_of, stages_of
from cropfeed.loader.settings.video import with_windows
from cropfeed.records.manifest import Manifest


def resolve(options: LoaderOptions, datasets: list[Component]) -> LoaderSettings:
    manifest, training = leading_manifest(datasets), isinstance(options, TrainOptions)
    given = [options.degrade if one.degrade is None else one.degrade for one in datasets]
    scale, scale_range = scales_of(options, manifest.scale, given)
    outputs = Outputs(options.outputs or _default_outputs(options, datasets))
    degrade, task_degrades = None, ()
    if datasets[0].task is None:
        degrade = _degrade(options.degrade, datasets, outputs, training)
    else:
        task_degrades = tuple(_degrade(own, [one], outputs, training) for own, one in zip(given, datasets, strict=True))
    dtype = cast(DType, options.dtype)
    levels = levels_by_role(options, dtype, datasets)
    if any(one is not None for one in task_degrades or [degrade]):
        # An input that is made from the target has the target's statistics.
        levels["input"] = levels["target"]
    if options.start_step and options.start_sample:
        raise Error("start_step and start_sample both say where to resume. Give one of them.")
    settings = LoaderSettings(
        training=training,
        stages=stages_of(options, scale, scale_range),
        input_crop=sides_of(options.input_crop),
        scale=scale,
        scale_range=scale_range,
        points=options.points or 0,
        align=options.align,
        seed=options.seed,
        start_step=options.start_step,
        start_sample=options.start_sample,
        drop_remainder=options.drop_remainder,
        shard=options.shard or (None if training else (0, 1)),
        degrade=degrade,
        task_degrades=task_degrades,
        transform=options.transform,
        outputs=outputs,
        formats={role: ImageFormat(dtype, levels[role], options.layout) for role in ROLES},
        threads=options.threads,
        # A score must not leave images out unless that was asked for, whatever the recipe does in training.
        small=(options.small or "error",) * len(datasets),
        augment=(getattr(options, "augment", None) or (),) * len(datasets),
    )
    if isinstance(options, TrainOptions):
        settings = _for_training(settings, options, datasets)
    if settings.swaps_colours and (settings.degrades or any(count % 3 for count in manifest.channels.values())):
        raise Error('augment="bgr" is for RGB images without degrade. Leave it out, or swap the channels in transform.')
    if settings.points:
        _check_points(settings, manifest)
    if scale_range:
        _check_range_of_scales(settings)
    return with_windows(replace(settings, chops=settings.pads or _resizes_like_a_build(given)), options, manifest)


def _for_training(settings: LoaderSettings, options: TrainOptions, datasets: list[Component]) -> LoaderSettings:
    defaults = [one.manifest.loader_defaults for one in datasets]
    rescale = options.rescale if isinstance(options.rescale, tuple) else (options.rescale,)
    if (rescales := set(rescale) != {1}) and not all(stage.crop for stage in settings.stages):
        raise Error(f"rescale={options.rescale} needs a crop. Set one, or leave out rescale.")
    if options.mixup is None and options.mixup_probability != 1:
        raise Error("mixup_probability needs mixup. Add it, as in mixup=1.2.")
    return replace(
        settings,
        small=tuple(options.small or one.get("small", "error") for one in defaults),
        augment=tuple(_augment(options.augment, one.get("augment", ()), settings.stages) for one in defaults),
        start_pass=options.start_pass,
        epochs=options.epochs,
        shuffle=options.shuffle,
        by_area=options.sample == "area",
        rescale=rescale if rescales else (),
        mixup=options.mixup,
        mixup_probability=options.mixup_probability,
    )


def _resizes_like_a_build(degrades: list[Any]) -> bool:
    if not any(degrades):
        return True
    from cropfeed.transforms.degrade.chain import Chain
    from cropfeed.transforms.degrade.resize import Resize

    return any(isinstance(step, Resize) and step.rounds for step in Chain([one for one in degrades if one]).steps)


def _check_points(settings: LoaderSettings, manifest: Manifest) -> None:
    crops = [stage.crop for stage in settings.stages if stage.crop]
    if manifest.is_video or not manifest.has_target or settings.mixup or len(crops) < len(settings.stages):
        raise Error("points is for crops of images that have targets, and without mixup. Leave it out.")
    if settings.scale_range and settings.input_crop:
        crops = [
            (round(settings.input_crop[0] * (low := settings.scale_range[0])), round(settings.input_crop[1] * low))
        ]
    if settings.points > (pixels := min(height * width for height, width in crops)):
        raise Error(f"points={settings.points} is more than the {pixels} pixels of the smallest target. Lower it.")


def _check_range_of_scales(settings: LoaderSettings) -> None:
    if settings.degrades:
        raise Error(
            f"scale={settings.scale_range} makes the input itself, so it takes no degradation. Give degrade=(), "
            "and degrade the input in transform if you need to."
        )
    if settings.batch_size > 1 and "target" in settings.outputs.names and not (settings.points or settings.transform):
        raise Error(
            f"With scale={settings.scale_range} the targets differ in size, so they cannot fill "
            f"batch_size={settings.batch_size}. Take equally many pixels of each, by points or transform, or use "
            "batch_size=1."
        )


def _default_outputs(options: LoaderOptions, datasets: list[Component]) -> Any:
    if not datasets[0].manifest.has_target:
        return "input"
    # A degradation is there to make an input, whatever the recipe serves by itself.
    makes_input = options.degrade or options.input_crop or any(one.degrade for one in datasets)
    return (not makes_input and _shared_default(datasets, "outputs")) or ROLES


def _augment(given: Any, default: Iterable[str], stages: tuple[Stage, ...]) -> tuple[str, ...]:
    is_square = all(stage.crop and stage.crop[0] == stage.crop[1] for stage in stages)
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
    manifest = datasets[0].manifest
    if (given is None and manifest.is_video) or (isinstance(given, tuple | list) and not given):
        return None if "input" in manifest.channels else ()
    if given is not None and not given:
        raise Error(f"degrade cannot be {given!r}. Give a step, a function, or () for none.")
    if given is not None and not manifest.has_target:
        raise Error(
            f"{datasets[0].storage.root} has inputs alone, so there is no target to degrade. Leave out degrade."
        )
    return given
