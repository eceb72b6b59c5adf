"""Video files. Each frame is an example, and a worker decodes only its own stretch of a file."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from cropfeed.errors import BadExample, Error
from cropfeed.pipelines.build.steps import Pictures
from cropfeed.pipelines.counts import Tally
from cropfeed.pipelines.example import Bad, Example, Frame, split_of_path
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Found, Source
from cropfeed.pipelines.sources.listing import Tree, is_hidden, suffix_of
from cropfeed.pipelines.sources.pairing import Pairing
from cropfeed.pipelines.sources.records import position_key
from cropfeed.storage.base import File, Folder
from cropfeed.storage.local import DANGLING
from cropfeed.transforms.codecs.decode import Decoded
from cropfeed.transforms.image import Image
from cropfeed.transforms.video import frames


def is_video(path: str) -> bool:
    return suffix_of(path) in frames.VIDEO_SUFFIXES and not is_hidden(path)


class VideoFiles(Source):
    def __init__(self, tree: Tree, options: BuildOptions) -> None:
        super().__init__(tree, options)
        if options.input:
            raise Error("--input is for folders of frames, with {t:d} in each template. For video files give --scale.")
        self.templates = (options.target,) if options.target else ()
        self._picking = Pairing((), options.target, bool(options.split)) if options.target else None

    def members(self, task: File | Folder, tally: Tally) -> Iterator[tuple[str, Any]]:
        for file in self.tree.files(task):
            if not is_video(file.path):
                tally.count("passed_over", "hidden" if is_hidden(file.path) else "not videos")
            elif not self._picking:
                yield file.path, (file, split_of_path(file.path))
            else:
                yield from self._picked(file, self._picking, tally)

    def _picked(self, file: File, picking: Pairing, tally: Tally) -> Iterator[tuple[str, Any]]:
        try:
            member = picking.member(file)
        except BadExample as error:
            yield file.path, Bad(file.path, str(error))
            return
        if member:
            tally.count("template_hits", self.templates[0])
            yield file.path, (file, member.split)
        else:
            tally.note("unmatched", file.path)

    def join(self, members: list[tuple[File, str | None] | Bad]) -> Iterator[Found]:
        (member,) = members
        if isinstance(member, Bad):
            yield member, [member.key, member.key.rpartition(".")[0]]
            return
        file, split = member
        names: list[Any] = [file.path, file.path.rpartition(".")[0]]
        try:
            video = self.storage.retrying(file.path, partial(self._scan, file))
        except BadExample as error:
            yield Bad(file.path, str(error)), names
            return
        every, size = self.options.every, (video.height, video.width, video.itemsize)
        for number in range(0, len(video.times), every):
            following = video.times[number + every] if number + every < len(video.times) else None
            starts_group = bisect_right(video.keyframes, number) > bisect_right(video.keyframes, number - every)
            frame = Frame(file.path, "", number, (video.times[number], following), starts_group, size)
            key = position_key(file.path, number)
            yield Example(key, split, (file,), frame=frame), [key, *names]

    def _scan(self, file: File) -> frames.VideoIndex:
        if file.stamp == DANGLING:
            raise BadExample("is a link that leads nowhere; mend or delete it")
        if not file.size:
            raise BadExample("is empty")
        with self.storage.open(file, whole=True) as opened:
            return frames.scan(opened, self._decoding)

    def images(self, example: Example, sketches: bool) -> list[Decoded]:
        if sketches:
            return [self._sketch(*_frame_of(example).size)]
        ((_, load),) = self.loaders([example], 1)
        return load().originals

    def loaders(self, examples: list[Example], threads: int) -> Iterator[tuple[Example, Callable[[], Pictures]]]:
        for file, group in groupby(examples, lambda example: example.files[0]):
            waiting = list(group)
            times = [_frame_of(example).times for example in waiting]
            with self.storage.open(file, whole=True) as opened:
                decoded = frames.read_frames(opened, [time for time, _ in times], times[-1][1], self._decoding, threads)
                for done, example in enumerate(waiting):
                    try:
                        pixels, ends_scene = next(decoded)
                    except BadExample as error:
                        reason = (
                            f"{error}; frames {_frame_of(example).number} to {_frame_of(waiting[-1]).number} are lost"
                        )
                        yield from ((lost._replace(key=example.key), partial(_fail, reason)) for lost in waiting[done:])
                        break
                    yield example, partial(self._converted, example, pixels, ends_scene)

    def _converted(self, example: Example, pixels: Callable[[], Image], ends_scene: bool) -> Pictures:
        return replace(self._as_pictures(example, [Decoded(pixels())]), ends_scene=ends_scene)


def _frame_of(example: Example) -> Frame:
    assert example.frame
    return example.frame


def _fail(reason: str) -> Pictures:
    raise BadExample(reason)
