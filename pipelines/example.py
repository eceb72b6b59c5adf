"""An example as it travels through Beam, which is by its names alone, and as it is once a worker has decoded it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cropfeed.records.index import Value, key_hash
from cropfeed.storage.base import File
from cropfeed.transforms.image import Image, widen


class Frame(NamedTuple):
    """Where an example stands in a video."""

    clip: str
    variant: str
    """Tells apart the clips of several inputs for one target."""
    number: int
    times: tuple[int, int | None] = (0, None)
    """In a video file, its own time and that of the next frame that is wanted."""
    starts_group: bool = True
    """Decoding can start here, without the frames before."""
    size: tuple[int, ...] = (0, 0, 0)
    """In a video file, the fields of its `Header`."""
    inputs: tuple["Frame", ...] = ()
    """Where the same frame stands in the video file of each input."""

    @property
    def full_clip(self) -> str:
        return f"{self.clip}/{self.variant}" if self.variant else self.clip


class Example(NamedTuple):
    """The files of one example, and its place in the dataset."""

    key: str
    split: str | None
    """It is None only until `FindExamples` has assigned one."""
    files: tuple[File, ...]
    """The inputs, then the target."""
    span: tuple[int, int] | None = None
    """The place and the bytes of its record, row or part of an array, if it is one."""
    raw_bytes: int = 0
    shortest_side: int = 0
    frame: Frame | None = None
    values: tuple[Value, ...] = ()
    """The named values to store, in the order of the job's `value_types`."""
    headers: tuple[tuple[int, ...], ...] = ()
    """The `Header` of each image, if they were read when the file that it shares with others was searched."""
    channels: tuple[int, ...] = ()
    """Those of each of its images, if the build keeps them."""

    @property
    def order(self) -> tuple[str, int]:
        """Its place in the split. Examples with the same first part, which are a clip's frames, are never parted."""
        return (self.frame.full_clip, self.frame.number) if self.frame else (self.key, 0)

    @property
    def shares_its_file(self) -> bool:
        return self.key.startswith(f"{self.files[0].path}#")

    @property
    def target_name(self) -> str:
        position = self.key[self.key.rindex("#") :] if self.span else ""
        return self.frame.clip if self.frame else self.files[-1].path + position


def position_key(path: str, position: int) -> str:
    """The key of an example that shares its file with others."""
    return f"{path}#{position:08d}"


def stable_fraction(name: str, purpose: bytes) -> float:
    """A number in [0, 1) that depends only on the name and the purpose, on every machine."""
    return key_hash(name, 6, purpose) / 2**48


@dataclass(frozen=True)
class ExampleImages:
    """The images of one example, as the steps of a recipe take and give them."""

    example: Example
    inputs: list[Image]
    target: Image
    has_pixels: bool = True
    """If it is False, only the shapes and types of the images mean anything."""
    input_file: bytes = b""
    target_file: bytes = b""
    """The original file of each role, for as long as the `source` encoding may store it in place of the image."""
    has_several_frames: bool = False
    was_composited: bool = False
    ends_scene: bool = False
    has_target: bool = True
    """If it is False, `target` has no pixels, and only the size that a target would have."""

    @property
    def names(self) -> list[str]:
        """What messages call the inputs and the target."""
        paths = [file.path for file in self.example.files] + ["its target"] * (not self.has_target)
        return paths if len(paths) == len(self.inputs) + 1 else [*["its input"] * len(self.inputs), "its target"]

    @property
    def channels(self) -> tuple[int, ...]:
        return tuple(image.shape[2] for image in (*self.inputs, self.target))

    def with_inputs(self, inputs: list[Image]) -> "ExampleImages":
        return replace(self, inputs=inputs, input_file=b"")

    def with_target(self, target: Image) -> "ExampleImages":
        return replace(self, target=target, target_file=b"")

    def with_target_part(self, top: int, left: int, height: int, width: int) -> "ExampleImages":
        part = self.target[top : top + height, left : left + width]
        # A reader trims a stored file at the bottom and right, which pays only if most of it is kept.
        keeps_file = (top, left) == (0, 0) and 2 * part.size > self.target.size
        return replace(self, target=part, target_file=self.target_file if keeps_file else b"")

    def inputs_of_one_depth(self) -> list[Image]:
        is_deep = any(image.itemsize == 2 for image in self.inputs)
        return [widen(image) for image in self.inputs] if is_deep else self.inputs

    def by_role(self) -> dict[str, Image]:
        if not self.inputs:
            return {"target": self.target}
        stacked = self.inputs[0] if len(self.inputs) == 1 else np.dstack(self.inputs_of_one_depth())
        return {"input": stacked, "target": self.target} if self.has_target else {"input": stacked}

    def raw_bytes(self, channels: dict[str, int]) -> int:
        """The size of its pixels when they are stored with these channels for each role."""
        deepest = max(self.inputs or [self.target], key=lambda image: image.itemsize)
        return self.target.nbytes * self.has_target + deepest.nbytes // deepest.shape[2] * channels.get("input", 0)


def image_without_pixels(height: int, width: int, channels: int, itemsize: int) -> Image:
    """An array of this shape and type that takes no memory."""
    return np.ndarray((height, width, channels), np.uint8 if itemsize == 1 else np.uint16, bytes(2), strides=(0, 0, 0))
