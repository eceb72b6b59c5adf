"""Makes the images of a batch: stored, resized from the target, or degraded."""

from functools import partial
from typing import NamedTuple

import numpy as np

from cropfeed.errors import Error
from cropfeed.loader.crops import BatchWriter, DecodingFailed, KernelCall, run_calls
from cropfeed.loader.making import Arrays, Make
from cropfeed.loader.making.degraded import DegradedOutputs, DrawnBlock
from cropfeed.loader.making.points import POINTS_NAMES, PointsWriter
from cropfeed.loader.making.resized import RESIZED_INPUT, Reader, open_reader
from cropfeed.loader.mixture import Mixture
from cropfeed.loader.outputs import IMAGE_NAMES, WHITE, DType, FrameChoice, ImageFormat
from cropfeed.loader.sampling.samples import Outline, Samples
from cropfeed.loader.settings import LoaderSettings
from cropfeed.records.manifest import Manifest


class _CroppedOutput(NamedTuple):
    """An output that is not degraded."""

    role: str
    frames: list[int] | None
    """Its places in the window, or None for all."""
    writer: BatchWriter


class _Plan(NamedTuple):
    samples: Samples
    readers: dict[str, Reader]
    drawn: DrawnBlock | None


def chosen_frames(choice: FrameChoice, form: ImageFormat) -> tuple[list[int] | None, ImageFormat]:
    """Returns the places in the window, and the format in which they are stacked."""
    if isinstance(choice, int):
        return [choice], form._replace(stack="channels")
    return None if choice is None else list(choice), form


def _has_given_input(manifest: Manifest) -> bool:
    """Whether a dataset stores inputs that are not just its targets made smaller."""
    is_shrunk = manifest.recipe == "sr" or (
        manifest.is_video and not manifest.is_warped and not any("input" in one.pairing for one in manifest.sources)
    )
    return "input" in manifest.channels and not is_shrunk


def input_role(mixture: Mixture, settings: LoaderSettings) -> str | None:
    """Returns the role that an input without a degradation is read from, if there is one."""
    manifest = mixture.manifest
    if settings.scale == manifest.scale and not settings.scale_range and "input" in manifest.channels:
        if not settings.rescale:
            return "input"
        asked = f"rescale={settings.rescale}"
    else:
        asked = f"scale={settings.scale_range or settings.scale}"
    for one in mixture.datasets:
        if _has_given_input(one.manifest):
            raise Error(
                f"{asked} needs an input that is made from the target, but {one.storage.root} has inputs of its own, "
                f"at scale {manifest.scale}. Leave it out, or make the input with degrade."
            )
    if settings.scale > 1 or settings.scale_range:
        return RESIZED_INPUT
    return "target" if settings.degrade is not None or "input" in manifest.channels else None


class ImageMaker:
    """Makes the wanted images for datasets that have the same roles and the same degradation."""

    def __init__(self, mixture: Mixture, settings: LoaderSettings, outline: Outline, wanted: set[str]) -> None:
        self._mixture, self._settings, self._outline = mixture, settings, outline
        self._degraded = DegradedOutputs(mixture, settings, outline, wanted) if settings.degrade else None
        self._has_margins = bool(self._degraded and self._degraded.names)
        self.unconverted: dict[str, ImageFormat] = {}
        """The outputs that keep their stored integers, each with the format that the front end must give it."""
        self._cropped = {name: self._cropped_output(name, role) for name, role in self._roles(wanted).items()}
        self._points = self._points_writer(wanted) if settings.points and wanted & set(POINTS_NAMES) else None
        self._frames_read = self._frames_by_role()
        # Steps in Python and points read the crops themselves, so then all the crops are decoded first.
        self._pending = not (self._points or (self._degraded and self._degraded.has_python_steps))
        self.specs = {
            name: output.writer.spec(None, *self._size(output.role, outline.size) or (None, None))
            for name, output in self._cropped.items()
        }
        self.specs |= self._points.specs if self._points else {}
        if self._degraded and (drawn := self._plan(outline.firsts[0]).drawn):
            self.specs |= self._degraded.specs(drawn)

    def _roles(self, wanted: set[str]) -> dict[str, str]:
        """Returns the role that each wanted output without a degradation is read from."""
        settings = self._settings
        roles = {"target": "target" if self._mixture.manifest.has_target and not settings.points else None}
        if not settings.degrade and wanted & {"input", "input2"}:
            roles["input"] = input_role(self._mixture, settings)
            roles["input2"] = roles["input"] if settings.degrade is not None else None
        wanted = wanted - self._degraded.names if self._degraded else wanted
        return {name: role for name in IMAGE_NAMES if name in wanted and (role := roles.get(name))}

    def _cropped_output(self, name: str, role: str) -> _CroppedOutput:
        mixture, settings = self._mixture, self._settings
        choice = settings.target_frames if name == "target" else settings.input_frames
        frames, form = chosen_frames(choice, settings.formats["target" if name == "target" else "input"])
        itemsize, *other_itemsizes = mixture.itemsizes
        if settings.converts_later and form.dtype not in WHITE and not other_itemsizes:
            self.unconverted[name] = form
            stored: DType = "uint8" if itemsize == 1 else "uint16"
            form = form._replace(dtype=stored, levels=((0,), (WHITE[stored],)))
        channels = mixture.manifest.channels["input" if role == "input" else "target"]
        count = len(frames) if frames else self._outline.frames
        writer = BatchWriter(channels, mixture.itemsizes, form, count, settings.swaps_colours)
        return _CroppedOutput(role, frames, writer)

    def _points_writer(self, wanted: set[str]) -> PointsWriter:
        settings, channels = self._settings, self._mixture.manifest.channels["target"]
        if self._degraded and "target" in self._degraded.names:
            raise Error("points takes pixels of the stored target, which degrade changes. Leave out one of them.")
        form = settings.formats["target"]._replace(layout="NHWC")
        writer = BatchWriter(channels, self._mixture.itemsizes, form, bgr=settings.swaps_colours)
        return PointsWriter(settings.points, channels, writer, wanted)

    def _frames_by_role(self) -> dict[str, list[int] | None]:
        """Each role is read once, with all the frames that any output needs."""
        read: dict[str, list[int] | None] = {"target": None} if self._has_margins or self._points else {}
        for role, frames, _ in self._cropped.values():
            others = read.get(role, [])
            read[role] = None if frames is None or others is None else sorted({*frames, *others})
        return {role: None if frames == [*range(self._settings.frames)] else frames for role, frames in read.items()}

    def _size(self, role: str, size: tuple[int, int] | None) -> tuple[int, int] | None:
        """Returns the size of a role's crop, given the target's."""
        settings = self._settings
        if role == "target":
            return size
        if settings.scale_range:
            return settings.input_crop
        return size and (size[0] // settings.scale, size[1] // settings.scale)

    def plan(self, samples: Samples) -> Make:
        return partial(self._make, self._plan(samples))

    def _plan(self, samples: Samples) -> _Plan:
        def open_role(role: str, boxes: np.ndarray) -> Reader:
            frames = self._frames_read[role]
            return open_reader(self._mixture, self._settings, samples, role, frames, self._pending, boxes)

        if not self._degraded:
            return _Plan(samples, {role: open_role(role, samples.boxes) for role in self._frames_read}, None)
        drawn = self._degraded.draw(samples)
        readers = {role: open_role(role, drawn.boxes) for role in self._frames_read}
        if self._has_margins:
            self._degraded.learn_shapes(drawn, readers["target"])
        return _Plan(samples, readers, drawn)

    def _make(self, plan: _Plan, part: slice) -> Arrays:
        try:
            return self._images(plan, part, decoded=False)
        except DecodingFailed:
            return self._images(plan, part, decoded=True)

    def _images(self, plan: _Plan, part: slice, decoded: bool) -> Arrays:
        samples, readers, drawn = plan
        crops = {role: reader.read(part, decoded) for role, reader in readers.items()}
        size = self._outline.size or samples.served_size(part.start)
        calls: list[KernelCall] = []
        arrays: Arrays = {}
        for name, (role, frames, writer) in self._cropped.items():
            table = crops[role].narrowed(samples.boxes[part]) if self._has_margins else crops[role].table
            if frames and frames != (read := self._frames_read[role]):
                table = table[:, [read.index(frame) for frame in frames] if read else frames]
            if role == "target" and self._settings.scale_range and len(table) > 1:
                sizes = map(samples.served_size, range(part.start, part.stop))
                arrays[name] = [writer.write(one[None], *own)[0] for one, own in zip(table, sizes, strict=True)]
            else:
                arrays[name] = writer.write_later(calls, table, *self._size(role, size) or size)
        run_calls(calls)
        if self._points:
            arrays |= self._points.write(crops["target"].narrowed(samples.boxes[part])[:, 0], samples, part)
        return arrays | self._degraded.make(drawn, crops, part) if self._degraded and drawn else arrays
