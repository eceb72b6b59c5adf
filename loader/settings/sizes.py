"""Settles the scale, and the crop and the batch size of every stage."""

from typing import Any

from cropfeed.errors import Error
from cropfeed.loader.options import LoaderOptions
from cropfeed.loader.settings import Stage
from cropfeed.options import declared_options


def scales_of(options: LoaderOptions, stored: int, degrades: list[Any]) -> tuple[int, tuple[float, float] | None]:
    """Returns the scale on whose grid crops lie, and the range of scales if there is one."""
    if options.scale is None and stored == 1 and any(degrades):
        from cropfeed.transforms.degrade.chain import usual_scale

        return usual_scale([one for one in degrades if one]), None
    if not isinstance(options.scale, tuple):
        return options.scale or stored, None
    if options.input_crop is None:
        raise Error(f"With scale={options.scale} the target's size varies, so give input_crop in place of crop.")
    return 1, options.scale


def sides_of(crop: int | tuple[int, int] | None) -> tuple[int, int] | None:
    return (crop, crop) if isinstance(crop, int) else crop


def stages_of(options: LoaderOptions, scale: int, scale_range: tuple[float, float] | None) -> tuple[Stage, ...]:
    changes: dict[int, dict[str, Any]] = {0: {}} | (getattr(options, "schedule", None) or {})
    now: dict[str, Any] = {"crop": options.crop, "batch_size": options.batch_size}
    if sides := sides_of(options.input_crop):
        if options.crop not in (None, ...) or any("crop" in change for change in changes.values()):
            raise Error("crop and input_crop both say how large a sample is. Give one of them.")
        now["crop"] = tuple(round(side * (scale_range[1] if scale_range else scale)) for side in sides)
    for name, value in changes[0].items():
        if now[name] not in (..., value):
            raise Error(f"{name}={now[name]!r} differs from step 0 of schedule, which has {value!r}. Give one of them.")
    stages = []
    for step in sorted(changes):
        now |= changes[step]
        for name in (name for name, value in now.items() if value is ...):
            raise Error(f"The option {name} is required. {declared_options(LoaderOptions)[name].about.help}")
        stages.append(Stage(step, _crop(now["crop"], scale), now["batch_size"]))
    return tuple(stages)


def _crop(crop: int | tuple[int, int] | None, scale: int) -> tuple[int, int] | None:
    sides = sides_of(crop)
    for side in sides or ():
        if side % scale:
            nearest = " or ".join(str(size) for size in (side // scale * scale, (side // scale + 1) * scale) if size)
            raise Error(
                f"crop={crop!r} counts target pixels, and {side} is no multiple of the scale, {scale}. Use {nearest}."
            )
    return sides
