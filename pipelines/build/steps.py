"""The deterministic steps that recipes are made of.

Each step is first called with sizes only, to find faults before anything is decoded, and later with the pixels.
"""

from collections.abc import Callable
from dataclasses import replace

from cropfeed.errors import BadExample
from cropfeed.messages import option
from cropfeed.pipelines.example import ExampleImages, image_without_pixels
from cropfeed.pipelines.options import BuildOptions
from cropfeed.transforms.codecs.header import MAX_PIXELS
from cropfeed.transforms.compare.placement import Corner, Placement
from cropfeed.transforms.compare.thumbnails import as_picture
from cropfeed.transforms.image import Image, chop

RecipeStep = Callable[[ExampleImages, BuildOptions], ExampleImages]


class TooSmall(Exception):
    """The recipe leaves this image out, as it was told to."""


def _size(image: Image) -> str:
    return f"{image.shape[1]}x{image.shape[0]}"


def as_inputs_alone(images: ExampleImages, options: BuildOptions) -> ExampleImages:
    """With `no_target`, what the source gives as the target is the last input."""
    if not options.no_target:
        return images
    last, scale = images.target, options.scale
    height, width, channels = (images.inputs or [last])[0].shape
    return replace(
        images,
        inputs=[*images.inputs, last],
        input_file=b"" if images.inputs else images.target_file,
        target=image_without_pixels(height * scale, width * scale, channels, last.itemsize),
        has_target=False,
    )


def shrink_into_input(images: ExampleImages, options: BuildOptions) -> ExampleImages:
    """Chops the target to the scale, and makes the input by MATLAB's bicubic, which published scores assume."""
    scale = options.scale
    if min(images.target.shape[:2]) < scale:
        raise BadExample(f"is {_size(images.target)}, too small to shrink by {option('scale', scale)}")
    images = images.with_target_part(0, 0, *chop(images.target, scale).shape[:2])
    if not images.has_pixels:
        return images.with_inputs([images.target[::scale, ::scale]])
    from cropfeed.transforms.bicubic import shrink

    return images.with_inputs([shrink(images.target, scale)])


def separate_halves(images: ExampleImages, options: BuildOptions) -> ExampleImages:
    if not options.side_by_side:
        return images
    whole = images.target
    half, odd = divmod(whole.shape[1], 2)
    if odd:
        raise BadExample(f"is {_size(whole)}; an odd width has no two equal halves for {option('side_by_side')}")
    left, right = whole[:, :half], whole[:, half:]
    given, wanted = (left, right) if options.side_by_side == "input-left" else (right, left)
    return images.with_inputs([given]).with_target(wanted)


def align_target(images: ExampleImages, options: BuildOptions) -> ExampleImages:
    """Chops the target to exactly `scale` times the input, at a place that the pixels agree with."""
    first, target, scale = images.inputs[0], images.target, options.scale
    for number, other in enumerate(images.inputs):
        if other.shape[:2] != first.shape[:2]:
            names = images.names
            raise BadExample(f"{names[0]} is {_size(first)} but {names[number]} is {_size(other)}; inputs must agree")
    placement = Placement(images.inputs, target, scale)
    if placement.spare == (0, 0):
        return images
    sizes = f"{images.names[0]} is {_size(first)} and {images.names[-1]} is {_size(target)}"
    fits = _fits(first, target, scale)
    mismatch = (
        f"{sizes}, which is not exactly {scale} times that" if fits else f"{sizes}, but {option('scale')} is {scale}"
    )
    question = "" if fits else _question_from_sizes(first, target)
    if min(placement.spare) < 0 or (question and not options.chop):
        raise BadExample(mismatch + question)
    if options.dry_run and not (fits or options.chop):
        raise BadExample(
            f"{mismatch}. Without {option('dry_run')}, the build also looks for the input within the target."
        )
    # Only the pixels can tell which chop is right, so until they are decoded any will do.
    corner: Corner | None = (0, 0)
    if images.has_pixels:
        placement = Placement([*map(as_picture, images.inputs)], as_picture(target), scale)
        corner = _chosen_corner(placement, options.chop, fits)
    if corner is None:
        raise BadExample(mismatch + _advice_from_pixels(placement, options.chop, question))
    return images.with_target_part(*corner, first.shape[0] * scale, first.shape[1] * scale)


def _fits(small: Image, large: Image, scale: int) -> bool:
    return scale > 0 and all(large.shape[axis] // scale == small.shape[axis] for axis in (0, 1))


def _chosen_corner(placement: Placement, chop: str | None, fits: bool) -> Corner | None:
    """Where the target is too plain or small to measure, the user's choice stands, if it names one place."""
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
        return f". Did you mean {option('scale', scale)}? {caution}"
    if _fits(target, given, given.shape[0] // target.shape[0]):
        return f". Are {option('input')} and {option('target')} swapped? {caution}"
    return ""


def _advice_from_pixels(placement: Placement, chop: str | None, question: str) -> str:
    centre, top_left = option("chop", "centre"), option("chop", "top-left")
    if placement.is_confirmed((0, 0)):
        return f". The input shows the top left of the target, which {top_left} keeps."
    if any(map(placement.is_confirmed, placement.centres)):
        return f". The input shows the centre of the target, which {centre} keeps."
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
            f"If you know it, give {centre} or {top_left}."
        )
    return ". The pixels confirm no chop that aligns them. Crop the target yourself, or leave the pair out."


def handle_small(images: ExampleImages, options: BuildOptions) -> ExampleImages:
    """Enlarges or drops a training image that has a side under `min_size`."""
    target, least = images.target, options.min_size or 0
    height, width, channels = target.shape
    shortest = min(height, width)
    if shortest >= least or images.example.split != "train":
        return images
    if options.small == "drop":
        raise TooSmall
    if options.small == "squash":
        height = width = least
    else:
        height, width = round(height * least / shortest), round(width * least / shortest)
    if height * width > MAX_PIXELS:
        raise BadExample(
            f"is {_size(target)}, and would be {width}x{height} when enlarged; try {option('small', 'drop')}"
        )
    if not images.has_pixels:
        return images.with_target(image_without_pixels(height, width, channels, target.itemsize))
    from cropfeed.transforms.bicubic import resize

    return images.with_target(resize(target, height, width))


def align_or_shrink(images: ExampleImages, options: BuildOptions) -> ExampleImages:
    """A frame may come with its input, have it computed, or have none at all."""
    if images.inputs:
        return align_target(images, options)
    return shrink_into_input(images, options) if options.scale > 1 else images


def warp_inputs(images: ExampleImages, options: BuildOptions) -> ExampleImages:
    """With `warp`, moves the other inputs onto the middle one by optical flow."""
    if not (options.warp and images.has_pixels and len(images.inputs) > 1):
        return images
    from cropfeed.transforms.warp import warp_onto

    inputs = images.inputs_of_one_depth()
    middle = inputs[len(inputs) // 2]
    return images.with_inputs([image if image is middle else warp_onto(image, middle) for image in inputs])


def warp_neighbours(
    before: ExampleImages | None, middle: ExampleImages, after: ExampleImages | None, options: BuildOptions
) -> ExampleImages:
    """Stacks a frame with its two neighbours, warped onto it. If one is missing, the other stands in for it."""
    neighbours = [before] if before and _follows(before, middle, options.every) else []
    neighbours += [after] if after and _follows(middle, after, options.every) else []
    window = (neighbours[0], middle, neighbours[-1]) if neighbours else (middle, middle, middle)
    return warp_inputs(middle.with_inputs([(one.inputs or [one.target])[0] for one in window]), options)


def _follows(earlier: ExampleImages, later: ExampleImages, every: int) -> bool:
    clip, number = earlier.example.order
    is_alike = (earlier.target.shape, earlier.target.dtype) == (later.target.shape, later.target.dtype)
    return is_alike and not earlier.ends_scene and later.example.order == (clip, number + every)
