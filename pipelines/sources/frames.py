"""Folders of frames: each image gets a clip and a number, from a template or from its name."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from cropfeed.errors import BadExample, Error
from cropfeed.pipelines.counts import Tally
from cropfeed.pipelines.example import Bad, Example, Frame, split_of_path
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Found
from cropfeed.pipelines.sources.images import EveryImage, TemplatedImages, is_image
from cropfeed.pipelines.sources.listing import Tree, suffix_of
from cropfeed.storage.base import File, Folder
from cropfeed.transforms.codecs.decode import Decoded

_LAST_NUMBER = re.compile(r"(.*?)([0-9]+)([^0-9/]*)\.[^./]+", re.DOTALL)
_MOST_DIGITS = 18


def is_frame(path: str) -> bool:
    """Whether a file is an image with a number in its name."""
    return is_image(path) and bool(_LAST_NUMBER.fullmatch(path))


def template_for(frame: str) -> str:
    """Gives a template that fits a frame and others like it.

    >>> template_for("walk/im007.png")
    '{clip:path}/im{t:d}.png'
    """
    folder, _, name = frame.rpartition("/")
    found = _LAST_NUMBER.fullmatch(name)
    assert found
    return f"{'{clip:path}/' * bool(folder)}{found[1]}{{t:d}}{found[3]}.{suffix_of(name)}"


class _Frames(EveryImage):
    """What the two ways of numbering frames share."""

    def _placed(self, clip: str, place: str, member: Any) -> tuple[str, Any]:
        """`--every` counts from a clip's first frame, so then the whole clip must meet in one place."""
        return clip if self.options.every > 1 else place, (place, member)

    def _thinned(self, members: list[Any], join_frame: Callable[[list[Any]], Iterator[Found]]) -> Iterator[Found]:
        """Joins the members of each frame, and gives every fault and the frames that `--every` keeps."""
        places = defaultdict(list)
        for place, member in members:
            places[place].append(member)
        clips = defaultdict(list)
        for files in places.values():
            for made, names in join_frame(files):
                if isinstance(made, Bad):
                    yield made, names
                else:
                    clip, number = made.order
                    clips[clip].append((number, (made, names)))
        for frames in clips.values():
            first = min(number for number, _ in frames)
            yield from (found for number, found in frames if (number - first) % self.options.every == 0)

    def images(self, example: Example, sketches: bool) -> list[Decoded]:
        images = super().images(example, sketches)
        for file, image in zip(example.files, images, strict=True):
            if image.frames > 1:
                whose = "" if file.path == example.key else f"its partner {file.path} "
                raise BadExample(f"{whose}holds {image.frames} frames; save each as a file, or convert it to a video")
        return images


def _as_frame(example: Example, clip: str, number: str, variant: str) -> Example | Bad:
    if len(number.lstrip("0")) > _MOST_DIGITS:
        return Bad(example.key, f"has a frame number of over {_MOST_DIGITS} digits")
    return example._replace(frame=Frame(clip, variant, int(number)))


class NumberedFrames(_Frames):
    """The last number in a file's name is its frame, and the rest of its path names its clip."""

    def members(self, task: File | Folder, tally: Tally) -> Iterator[tuple[str, Any]]:
        for file in self._image_files(task, tally):
            if found := _LAST_NUMBER.fullmatch(file.path):
                clip = f"{found[1]}\0{found[3]}"
                yield self._placed(clip, f"{clip}\0{found[2].lstrip('0')}", file)
            else:
                yield self._placed(file.path, file.path, file)

    def join(self, members: list[Any]) -> Iterator[Found]:
        return self._thinned(members, self._join_frame)

    def _join_frame(self, members: list[File]) -> Iterator[Found]:
        file, *rivals = sorted(members)
        names: list[Any] = [file.path.rpartition("/")[0], *(member.path for member in members)]
        found = _LAST_NUMBER.fullmatch(file.path)
        if not found:
            yield (
                Bad(file.path, "has no frame number in its name; pick the frames with --target '{clip}/{t:d}.png'"),
                names,
            )
        elif rivals:
            yield Bad(file.path, f"has the same frame number as {rivals[0].path}; keep one, or give --target"), names
        else:
            example = Example(file.path, split_of_path(file.path), (file,))
            yield _as_frame(example, f"{found[1]}*{found[3]}", found[2], ""), names


class TemplatedFrames(_Frames, TemplatedImages):
    """`{t:d}` is the frame's number, and the other fields name its clip."""

    def __init__(self, tree: Tree, options: BuildOptions, target: str) -> None:
        super().__init__(tree, options, options.input, target)
        if any(template.kinds.get("t") != "d" for template in self._pairing.templates):
            raise Error(
                f"The recipe video needs the frame number {{t:d}} in each of {' and '.join(self.templates)}. "
                "Write a template such as {clip}/{t:d}.png."
            )
        self._number_at = 1 + self._pairing.shared.index("t")

    def members(self, task: File | Folder, tally: Tally) -> Iterator[tuple[str, Any]]:
        for place, member in super().members(task, tally):
            yield self._placed(place if isinstance(member, Bad) else self._clip_of(member), place, member)

    def _clip_of(self, member: Any) -> str:
        return "/".join(value for at, value in enumerate(member.place) if value and at != self._number_at)

    def join(self, members: list[Any]) -> Iterator[Found]:
        return self._thinned(members, self._join_frame)

    def _join_frame(self, members: list[Any]) -> Iterator[Found]:
        for made, names in super().join(members):
            if isinstance(made, Bad):
                yield made, names
                continue
            member = next(member for member in members if member.file.path == made.key)
            yield _as_frame(made, self._clip_of(member), member.place[self._number_at], "/".join(member.variant)), names
