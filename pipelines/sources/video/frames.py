"""Folders of frames, in which each image gets a clip and a number from a template or from its name."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from cropfeed.errors import BadExample, Error
from cropfeed.messages import option
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example, Frame
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Found, Name
from cropfeed.pipelines.sources.images import ImageFiles, TemplatedImages, is_image
from cropfeed.pipelines.sources.listing import Tree, suffix_of
from cropfeed.pipelines.sources.pairing import MatchedFile
from cropfeed.pipelines.sources.splits import split_of_path
from cropfeed.results import Bad
from cropfeed.storage.base import File, Folder
from cropfeed.transforms.codecs.decode import Decoded, Decoding

_LAST_NUMBER = re.compile(r"(.*?)([0-9]+)([^0-9/]*)\.[^./]+", re.DOTALL)
_MOST_DIGITS = 18


def template_for(path: str) -> str | None:
    """If a file is an image with a number in its name, gives a template that fits it and others like it.

    >>> template_for("walk/im007.png")
    '{clip:path}/im{t:d}.png'
    """
    folder, _, name = path.rpartition("/")
    found = _LAST_NUMBER.fullmatch(name) if is_image(path) else None
    return f"{'{clip:path}/' * bool(folder)}{found[1]}{{t:d}}{found[3]}.{suffix_of(name)}" if found else None


class _Frames(ImageFiles):
    @abstractmethod
    def _search_frames(self, task: File | Folder, counts: BuildCounts) -> Iterator[tuple[str, str, Any]]:
        """Yields each item after the join keys of its clip and of its frame."""

    @abstractmethod
    def _join_frame(self, items: list[Any]) -> Iterator[Found]: ...

    def search(self, task: File | Folder, counts: BuildCounts) -> Iterator[tuple[str, Any]]:
        # `every` counts from a clip's first frame, so then one worker must see the whole clip.
        for clip, frame, item in self._search_frames(task, counts):
            yield clip if self.options.every > 1 else frame, (frame, item)

    def join(self, items: list[Any]) -> Iterator[Found]:
        frames = defaultdict(list)
        for frame, item in items:
            frames[frame].append(item)
        found = [one for own in frames.values() for one in self._join_frame(own)]
        orders = [example.order for example, _ in found if isinstance(example, Example)]
        first_numbers = dict(sorted(orders, reverse=True))
        for example, names in found:
            if isinstance(example, Example):
                clip, number = example.order
                example = None if (number - first_numbers[clip]) % self.options.every else example
            yield Found(example, names)

    def _decode_file(self, file: File, decoding: Decoding) -> Decoded:
        decoded = super()._decode_file(file, decoding)
        if decoded.frames > 1:
            whole = option("target", "{clip:path}." + suffix_of(file.path))
            raise BadExample(f"holds {decoded.frames} frames; to take such files as clips, give {whole}")
        return decoded


def _as_frame(example: Example, clip: str, number: str, variant: str) -> Example | Bad:
    if len(number.lstrip("0")) > _MOST_DIGITS:
        return Bad(example.key, f"has a frame number of over {_MOST_DIGITS} digits")
    return example._replace(frame=Frame(clip, variant, int(number)))


class NumberedFrames(_Frames):
    """The last number in a file's name is its frame, and the rest of its path names its clip."""

    def _search_frames(self, task: File | Folder, counts: BuildCounts) -> Iterator[tuple[str, str, Any]]:
        for file in self._image_files(task, counts):
            found = _LAST_NUMBER.fullmatch(file.path)
            clip = f"{found[1]}\0{found[3]}" if found else file.path
            yield clip, f"{clip}\0{found[2].lstrip('0')}" if found else clip, file

    def _join_frame(self, items: list[File]) -> Iterator[Found]:
        file, *rivals = sorted(items)
        names: list[Name] = [item.path for item in items]
        found = _LAST_NUMBER.fullmatch(file.path)
        if not found:
            advice = f"pick the frames with {option('target', '{clip}/{t:d}.png')}"
            yield Found(Bad(file.path, f"has no frame number in its name; {advice}"), names)
        elif rivals:
            advice = f"keep one, or give {option('target')}"
            yield Found(Bad(file.path, f"has the same frame number as {rivals[0].path}; {advice}"), names)
        else:
            example = Example(file.path, split_of_path(file.path), (file,))
            yield Found(_as_frame(example, f"{found[1]}*{found[3]}", found[2], ""), names)


class TemplatedFrames(_Frames, TemplatedImages):
    """The field `{t:d}` is the frame's number, and the other fields name its clip."""

    def __init__(self, tree: Tree, options: BuildOptions, target: str) -> None:
        super().__init__(tree, options, options.input, target)
        if any(template.kinds.get("t") != "d" for template in self._pairing.templates):
            raise Error(
                f"The recipe video needs the frame number {{t:d}} in each of {' and '.join(self.templates)}. "
                "Write a template such as {clip}/{t:d}.png."
            )
        self._number_at = 1 + self._pairing.shared.index("t")

    def _search_frames(self, task: File | Folder, counts: BuildCounts) -> Iterator[tuple[str, str, Any]]:
        for frame, item in TemplatedImages.search(self, task, counts):
            yield frame if isinstance(item, Bad) else self._clip_of(item), frame, item

    def _clip_of(self, matched: MatchedFile) -> str:
        return "/".join(value for at, value in enumerate(matched.join_key) if value and at != self._number_at)

    def _join_frame(self, items: list[Any]) -> Iterator[Found]:
        for example, names in TemplatedImages.join(self, items):
            if isinstance(example, Example):
                own = next(item for item in items if item.file.path == example.key)
                example = _as_frame(example, self._clip_of(own), own.join_key[self._number_at], "/".join(own.variant))
            yield Found(example, names)
