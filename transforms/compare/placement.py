"""Finds out which part of a target an input shows, where the target is larger than `scale` times the input."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from cropfeed.transforms.compare.flatness import is_blank, is_mask
from cropfeed.transforms.compare.thumbnails import brightness
from cropfeed.transforms.image import Image
from cropfeed.transforms.pair_checks import TOLERANCE, Comparison, Outcome, compare

Corner = tuple[int, int]
"""The row and column of the target at which the input's view begins."""

# A part of a picture with a side of fewer input pixels gives no reliable shift.
_SMALLEST_END = 48

# A measured shift may differ from the expected one by this many target pixels.
_SLACK = 0.3


@dataclass(frozen=True)
class Placement:
    inputs: list[Image]
    target: Image
    scale: int

    @property
    def spare(self) -> tuple[int, int]:
        """How many rows and columns the target has too many."""
        height, width, _ = self.inputs[0].shape
        return self.target.shape[0] - height * self.scale, self.target.shape[1] - width * self.scale

    @property
    def centres(self) -> list[Corner]:
        """The corners of a centred crop. An odd number of spare pixels gives two, since programs round either way."""
        rows, columns = (sorted({pixels // 2, -(-pixels // 2)}) for pixels in self.spare)
        return list(product(rows, columns))

    def part(self, corner: Corner) -> Image:
        height, width, _ = self.inputs[0].shape
        return self.target[corner[0] :, corner[1] :][: height * self.scale, : width * self.scale]

    def is_confirmed(self, corner: Corner) -> bool:
        return self._compare(corner).is_in_place and not self._is_stretched

    def is_likely(self, corner: Corner) -> bool:
        """Like `is_confirmed`, but it allows a shift within the error of a noisy measurement."""
        found = self._compare(corner)
        return found.outcome == Outcome.MATCHED and not math.isnan(found.shift[0]) and not self._is_stretched

    def is_measurable(self) -> bool:
        """False if the target is so plain or small that not even a perfect input could confirm a chop."""
        part = self.part(self.centres[0])
        return not is_blank(part) and compare(self._like_input(part), part, self.scale).is_in_place

    def is_shifted_by_spare_pixels(self) -> bool:
        """Whether the input clearly includes pixels that a chop at the bottom and right would cut off.

        Any other shift, such as that of subsampling, is not caused by the chop.
        """
        # An input that was made from the whole target is furthest out of place at the bottom right.
        end = self._compare((0, 0), end=1)
        if end.is_in_place:
            return False
        whole = self._compare((0, 0))
        # The end alone has few tiles, so the whole picture must be shifted the same way.
        agrees = math.hypot(*whole.shift) > _SLACK / 2 and self._is_within_spare(whole)
        return agrees and any(one.outcome == Outcome.SHIFTED and self._is_within_spare(one) for one in (whole, end))

    def shows_the_whole(self) -> bool:
        """Whether the input is the whole target, resized by some other factor than `scale`."""
        return replace(self, target=self._like_input(self.target), scale=1).is_confirmed((0, 0))

    def find(self) -> Corner | None:
        """Returns the corner that the pixels confirm, if it is not far from the centre."""
        found = self._compare(self.centres[0])
        if found.outcome != Outcome.SHIFTED:
            return None
        top, left = np.rint(np.subtract(self.centres[0], found.shift)).clip(0, self.spare).astype(int).tolist()
        return (top, left) if self.is_confirmed((top, left)) else None

    def _like_input(self, image: Image) -> Image:
        return (brightness(image, *self.inputs[0].shape[:2]) * 257).astype(np.uint16)[..., None]

    def _is_within_spare(self, found: Comparison) -> bool:
        return all(-spare - _SLACK <= shift <= _SLACK for shift, spare in zip(found.shift, self.spare, strict=True))

    @cached_property
    def _is_stretched(self) -> bool:
        """An input at a slightly different scale is in place at one point, but its two ends are not."""
        first, last = (self._compare(self.centres[0], end) for end in (0, 1))
        drift = np.subtract(last.shift, first.shift)
        # If the whole target was squeezed into the input, the spare pixels add up along the way from end to end.
        squeeze = np.multiply(self.spare, np.divide(self._end_size, self.inputs[0].shape[:2]) - 1)
        is_sure = Outcome.SHIFTED in (first.outcome, last.outcome) or math.hypot(*drift) > 2 * TOLERANCE
        return is_sure and math.dist(drift, squeeze) < math.hypot(*squeeze) / 2

    @property
    def _end_size(self) -> list[int]:
        return [min(side, max(side // 3, _SMALLEST_END)) for side in self.inputs[0].shape[:2]]

    def _compare(self, corner: Corner, end: int | None = None) -> Comparison:
        """Compares the whole, or only the third at the top left (`end` is 0) or at the bottom right (1)."""
        inputs, target, scale = self._pictures(), self.part(corner), self.scale
        if end is not None:
            height, width = self._end_size
            top, left = end * (inputs[0].shape[0] - height), end * (inputs[0].shape[1] - width)
            inputs = [image[top : top + height, left : left + width] for image in inputs]
            target = target[top * scale : (top + height) * scale, left * scale : (left + width) * scale]
        if is_blank(target):
            return Comparison(Outcome.UNKNOWN)
        found = [self._without_subsampling(compare(image, target, scale)) for image in inputs]
        # Two views of a scene may lie on either side of their target.
        down, right = np.mean([one.shift for one in found], axis=0).tolist()
        if math.hypot(down, right) <= TOLERANCE:
            return Comparison(Outcome.MATCHED, (down, right))
        return min(found, key=lambda one: (one.outcome not in (Outcome.MATCHED, Outcome.SHIFTED), one.outcome))

    def _pictures(self) -> list[Image]:
        """The inputs that should line up with the target: not masks, and of three frames only the middle one."""
        pictures = [image for image in self.inputs if not is_mask(image)] or self.inputs
        return [pictures[len(pictures) // 2]] if len(pictures) % 2 else pictures

    def _without_subsampling(self, found: Comparison) -> Comparison:
        """At an even scale, `target[::scale, ::scale]` lies off by half a pixel more than any chop could cause."""
        offset = (self.scale - 1) / 2
        if self.scale % 2 == 0 and math.dist(found.shift, (offset, offset)) < _SLACK:
            return Comparison(Outcome.MATCHED, (0.0, 0.0))
        return found
