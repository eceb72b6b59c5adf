"""Settles the windows of video. The rest of the loader treats an image as a window of one frame."""

from dataclasses import replace

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.options import LoaderOptions
from cropfeed.loader.outputs import FrameChoice
from cropfeed.loader.settings import LoaderSettings
from cropfeed.messages import option
from cropfeed.records.manifest import Manifest

_USUAL_FRAMES = 3


def with_windows(settings: LoaderSettings, options: LoaderOptions, manifest: Manifest) -> LoaderSettings:
    if not manifest.is_video:
        _refuse_windows(settings, options, 1, f"is for the recipe video, and this dataset's is {manifest.recipe}")
        return settings
    is_warped = manifest.is_warped and not all(settings.task_degrades or [settings.degrade])
    if is_warped:
        why = f"cannot be served from {option('warp', True)}, which stores each input as three frames on channels"
        _refuse_windows(settings, options, _USUAL_FRAMES, why)
    if options.frames == "clip":
        _refuse(
            _parts_of_windows(options) | {"stack='channels'": options.stack == "channels"},
            'has no place beside frames="clip"',
        )
    frames = 0 if options.frames == "clip" else (options.frames or _USUAL_FRAMES) * (1 + settings.mirrors_window)
    stack = options.stack or ("channels" if frames else "time")
    intervals = options.interval if isinstance(options.interval, tuple) else (options.interval,)
    if len(set(intervals)) > 1 and not settings.training:
        raise Error(f"Evaluation is the same every time, so interval cannot be {options.interval}. Give one number.")
    middle = frames // 2
    return replace(
        settings,
        frames=frames,
        intervals=tuple(sorted(intervals)),
        mirrors_ends=options.ends == "mirror" if options.ends else not settings.training,
        formats={role: form._replace(stack=stack) for role, form in settings.formats.items()},
        input_frames=_choice("input_frames", options.input_frames, frames, middle if is_warped else None),
        target_frames=_choice("target_frames", options.target_frames, frames, None if stack == "time" else middle),
    )


def _choice(name: str, given: FrameChoice, frames: int, default: FrameChoice) -> FrameChoice:
    if given is not None and np.max(given) >= frames:
        raise Error(f"{name}={given} goes past the window, whose frames are 0 to {frames - 1}. Raise frames.")
    return default if given is None else given


def _parts_of_windows(options: LoaderOptions) -> dict[str, bool]:
    return {
        f"interval={options.interval}": options.interval != 1,
        f"input_frames={options.input_frames}": options.input_frames is not None,
        f"target_frames={options.target_frames}": options.target_frames is not None,
    }


def _refuse_windows(settings: LoaderSettings, options: LoaderOptions, frames: int, why: str) -> None:
    asked = {
        f"frames={options.frames!r}": options.frames not in (None, frames),
        "stack='time'": options.stack == "time",
        "augment='reverse'": any("reverse" in augment for augment in settings.augment),
        "augment='mirror'": settings.mirrors_window,
    }
    _refuse(asked | _parts_of_windows(options), why)


def _refuse(asked: dict[str, bool], why: str) -> None:
    for what, is_asked in asked.items():
        if is_asked:
            raise Error(f"{what} {why}. Leave it out.")
