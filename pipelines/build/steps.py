"""The deterministic steps that recipes are made of."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cropfeed.errors import BadExample
from cropfeed.pipelines.options import BuildOptions
from cropfeed.transforms.codecs.decode import Decoded
from cropfeed.transforms.codecs.header import MAX_PIXELS
from cropfeed.transforms.compare.placement import Corner, Placement
from cropfeed.transforms.image import Image, chop, widen


class TooSmall(Exception):
    """The recipe leaves this image out, as it was told to."""


@dataclass(frozen=True)
class Pictures:
    """The images of one example, between steps."""

    inputs: list[Image]
    target: Image
    names: list[str]
    """Of the inputs, then of the target."""
    for_training: bool
    originals: list[Decoded]
    """The images as they were decoded, with their files."""
    ends_scene: bool = False

    def file_of(self, image: Image) -> bytes | None:
        """The file that decodes to `image`, but for what is chopped at the bottom and right."""
        for original, file, *_ in self.originals:
            if (image.ctypes.data, image.strides) == (original.ctypes.data, original.strides):
                # One half of a file would be stored at twice its cost.
                return file if 2 * image.size > original.size else None
        return None

    def by_role(self) -> dict[str, Image]:
        if not self.inputs:
            return {"target": self.target}
        if len(self.inputs) == 1:
            return {"input": self.inputs[0], "target": self.target}
        return {"input": np.dstack(_of_one_depth(self.inputs)), "target": self.target}

    def raw_bytes(self, channels: dict[str, int]) -> int:
        """As it will be stored, with these channels by role."""
        given = max(self.inputs or [self.target], key=lambda image: image.itemsize)
        return self.target.nbytes + given.nbytes // given.shape[2] * channels.get("input", 0)


Step = Callable[[Pictures, BuildOptions], Pictures]
"""Also takes sketches, and then only works out sizes: so a wrong size is known before anything is decoded."""

_ZEROS = bytes(2)


def sketch(height: int, width: int, channels: int, itemsize: int) -> Image:
    """An image that has a shape and a type, but no memory."""
    return np.ndarray((height, width, channels), np.uint8 if itemsize == 1 else np.uint16, _ZEROS, strides=(0, 0, 0))


def _is_sketch(image: Image) -> bool:
    return image.strides == (0, 0, 0)


def _size(image: Image) -> str:
    return f"{image.shape[1]}x{image.shape[0]}"


def chop_to_scale(pictures: Pictures, options: BuildOptions) -> Pictures:
    if min(pictures.target.shape[:2]) < options.scale:
        raise BadExample(f"is {_size(pictures.target)}, too small to shrink by --scale {options.scale}")
    return replace(pictures, target=chop(pictures.target, options.scale))


def shrink_into_input(pictures: Pictures, options: BuildOptions) -> Pictures:
    """Makes the input by MATLAB's bicubic, which is what published scores assume."""
    target, scale = pictures.target, options.scale
    if _is_sketch(target):
        return replace(pictures, inputs=[target[::scale, ::scale]])
    from cropfeed.transforms.bicubic import shrink

    return replace(pictures, inputs=[shrink(target, scale)])


def part_halves(pictures: Pictures, options: BuildOptions) -> Pictures:
    if not options.side_by_side:
        return pictures
    whole = pictures.target
    # The halves have one height, so only scale 1 can lie side by side.
    half, odd = divmod(whole.shape[1], 2)
    if odd:
        raise BadExample(f"is {_size(whole)}; an odd width has no two equal halves for --side-by-side")
    left, right = whole[:, :half], whole[:, half:]
    given, wanted = (left, right) if options.side_by_side == "input-left" else (right, left)
    return replace(pictures, inputs=[given], target=wanted, names=["its input half", "its target half"])


def align_target(pictures: Pictures, options: BuildOptions) -> Pictures:
    """Chops the target to exactly `scale` times the input, at a place that the pixels agree with."""
    first, target, scale = pictures.inputs[0], pictures.target, options.scale
    for name, other in zip(pictures.names[1:], pictures.inputs[1:], strict=False):
        if other.shape != first.shape:
            raise BadExample(f"{pictures.names[0]} is {_size(first)} but {name} is {_size(other)}; inputs must agree")
    placement = Placement(pictures.inputs, target, scale)
    if placement.spare == (0, 0):
        return pictures
    sizes = f"{pictures.names[0]} is {_size(first)} and {pictures.names[-1]} is {_size(target)}"
    fits = _fits(first, target, scale)
    mismatch = f"{sizes}, which is not exactly {scale} times that" if fits else f"{sizes}, but --scale is {scale}"
    question = "" if fits else _question_from_sizes(first, target)
    if min(placement.spare) < 0 or (question and not options.chop):
        raise BadExample(mismatch + question)
    if _is_sketch(target):
        if options.dry_run and not (fits or options.chop):
            raise BadExample(f"{mismatch}. Without --dry-run, the build also looks for the input within the target.")
        # Only the pixels can tell which chop is right, so the verdict waits for them.
        return replace(pictures, target=placement.part((0, 0)))
    corner = _chosen_corner(placement, options.chop, fits)
    if corner is None:
        raise BadExample(mismatch + _advice_from_pixels(placement, options.chop, question))
    return replace(pictures, target=placement.part(corner))


def _fits(small: Image, large: Image, scale: int) -> bool:
    return scale > 0 and all(large.shape[axis] // scale == small.shape[axis] for axis in (0, 1))


def _chosen_corner(placement: Placement, chop: str | None, fits: bool) -> Corner | None:
    """Where the target is too plain or small for any measurement, the user's word stands, if it names one place."""
    corners = {"centre": placement.centres, "top-left": [(0, 0)], None: []}[chop]
    if len(corners) == 1 and (placement.is_likely(corners[0]) or not placement.is_measurable()):
        return corners[0]
    if len(corners) > 1 and (confirmed := next(filter(placement.is_confirmed, corners), None)):
        return confirmed
    return (0, 0) if fits and not placement.is_shifted_by_spare_pixels() else None


def _question_from_sizes(given: Image, target: Image) -> str:
    """A crop can have the same size as a smaller copy, so sizes alone prove nothing."""
    caution = "Only the sizes suggest it, so check the result with `cropfeed audit`."
    if _fits(given, target, scale := target.shape[0] // given.shape[0]):
        return f". Did you mean --scale {scale}? {caution}"
    if _fits(target, given, given.shape[0] // target.shape[0]):
        return f". Are --input and --target swapped? {caution}"
    return ""


def _advice_from_pixels(placement: Placement, chop: str | None, question: str) -> str:
    if placement.is_confirmed((0, 0)):
        return ". The input shows the top left of the target, which --chop top-left keeps."
    if any(map(placement.is_confirmed, placement.centres)):
        return ". The input shows the centre of the target, which --chop centre keeps."
    if placement.shows_the_whole():
        return question or (
            ". The input shows the whole target at another scale, so no chop aligns them. "
            "Chop the target to a multiple of the scale and make the input again, as the sr recipe does."
        )
    if corner := placement.find():
        return f". The input shows the target from row {corner[0]} and column {corner[1]}. Crop the target there."
    if not chop and not placement.is_measurable():
        return (
            ". There is too little detail to tell which part of the target the input shows. "
            "If you know it, give --chop centre or --chop top-left."
        )
    return ". The pixels confirm no chop that aligns them. Crop the target yourself, or leave the pair out."


def handle_small(pictures: Pictures, options: BuildOptions) -> Pictures:
    """Enlarges or drops a training image with a side under `min_size`."""
    target, least = pictures.target, options.min_size or 0
    height, width, channels = target.shape
    shortest = min(height, width)
    if shortest >= least or not pictures.for_training:
        return pictures
    if options.small == "drop":
        raise TooSmall
    size = (
        (least, least)
        if options.small == "squash"
        else (round(height * least / shortest), round(width * least / shortest))
    )
    if size[0] * size[1] > MAX_PIXELS:
        raise BadExample(f"is {_size(target)}, and would be {size[1]}x{size[0]} when enlarged; try --small drop")
    if _is_sketch(target):
        return replace(pictures, target=sketch(size[0], size[1], channels, target.itemsize))
    from cropfeed.transforms.bicubic import resize

    return replace(pictures, target=resize(target, *size))


def align_or_shrink(pictures: Pictures, options: BuildOptions) -> Pictures:
    """For a frame, which may come with its input, or have none at all."""
    if pictures.inputs:
        return align_target(pictures, options)
    return shrink_into_input(chop_to_scale(pictures, options), options) if options.scale > 1 else pictures


def warp_neighbours(pictures: Pictures, options: BuildOptions) -> Pictures:
    """With `--warp`, moves the other inputs onto the middle one by optical flow."""
    if not options.warp or _is_sketch(pictures.target):
        return pictures
    from cropfeed.transforms.warp import warp_onto

    inputs = _of_one_depth(pictures.inputs)
    middle = inputs[len(inputs) // 2]
    return replace(pictures, inputs=[image if image is middle else warp_onto(image, middle) for image in inputs])


def _of_one_depth(images: list[Image]) -> list[Image]:
    return [widen(image) for image in images] if any(image.itemsize == 2 for image in images) else images
