"""Video files. Each frame is an example, and a worker decodes only its own part of a file."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

from cropfeed.errors import BadExample, Error
from cropfeed.messages import option
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example, ExampleImages, Frame, position_key
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Found, Source, require_content
from cropfeed.pipelines.sources.listing import Tree, is_hidden, suffix_of
from cropfeed.pipelines.sources.pairing import Pairing
from cropfeed.pipelines.sources.splits import split_of_path
from cropfeed.results import Bad
from cropfeed.storage.base import File, Folder
from cropfeed.transforms.codecs.decode import Decoded, Header
from cropfeed.transforms.image import Image
from cropfeed.transforms.video.frames import VIDEO_SUFFIXES, VideoIndex, read_frames, scan


def is_video(path: str) -> bool:
    return suffix_of(path) in VIDEO_SUFFIXES and not is_hidden(path)


class VideoFiles(Source):
    def __init__(self, tree: Tree, options: BuildOptions) -> None:
        super().__init__(tree, options)
        if options.input:
            raise Error(
                f"{option('input')} is for folders of frames, with {{t:d}} in each template. "
                f"For video files give {option('scale')}."
            )
        self.templates = (options.target,) if options.target else ()
        self._pairing = Pairing((), options.target, bool(options.split)) if options.target else None

    def search(self, task: File | Folder, counts: BuildCounts) -> Iterator[tuple[str, Any]]:
        files = self.tree.wanted_files(task, is_video, "not videos", counts)
        if not self._pairing:
            return ((file.path, (file, split_of_path(file.path))) for file in files)
        matched = self._pairing.match_all(files, counts)
        return ((one.key, one) if isinstance(one, Bad) else (one.file.path, (one.file, one.split)) for one in matched)

    def join(self, items: list[Any]) -> Iterator[Found]:
        (item,) = items
        if isinstance(item, Bad):
            yield Found(item, [item.key])
            return
        file, split = item
        try:
            require_content(file)
            video = self.storage.retrying(file.path, partial(self._scan, file))
        except BadExample as error:
            yield Found(Bad(file.path, error.text), [file.path])
            return
        every, size = self.options.every, (video.height, video.width, video.itemsize)
        for number, time in enumerate(video.times):
            key = position_key(file.path, number)
            following = video.times[number + every] if number + every < len(video.times) else None
            starts_group = bisect_right(video.keyframes, number) > bisect_right(video.keyframes, number - every)
            frame = Frame(file.path, "", number, (time, following), starts_group, size)
            yield Found(None if number % every else Example(key, split, (file,), frame=frame), [key, file.path])

    def _scan(self, file: File) -> VideoIndex:
        with self.storage.open(file, whole=True) as opened:
            return scan(opened, self.decoding)

    def read_headers(self, example: Example) -> list[Header]:
        return [Header(*_frame_of(example).size)]

    def decode(self, example: Example) -> list[Decoded]:
        ((_, load),) = self.loaders([example], 1)
        return [Decoded(load().target)]

    def loaders(self, examples: list[Example], threads: int) -> Iterator[tuple[Example, Callable[[], ExampleImages]]]:
        for file, group in groupby(examples, lambda example: example.files[0]):
            waiting = list(group)
            times = [_frame_of(example).times for example in waiting]
            with self.storage.open(file, whole=True) as opened:
                frames = read_frames(opened, [time for time, _ in times], times[-1][1], self.decoding, threads)
                for done, example in enumerate(waiting):
                    try:
                        pixels, ends_scene = next(frames)
                    except BadExample as error:
                        # The lost frames share one key, so that they are one bad example.
                        lost = f"frames {_frame_of(example).number} to {_frame_of(waiting[-1]).number} are lost"
                        fail = partial(_fail, f"{error.text}; {lost}")
                        yield from ((one._replace(key=example.key), fail) for one in waiting[done:])
                        break
                    yield example, partial(_converted, example, pixels, ends_scene)


def _frame_of(example: Example) -> Frame:
    assert example.frame
    return example.frame


def _converted(example: Example, pixels: Callable[[], Image], ends_scene: bool) -> ExampleImages:
    return ExampleImages(example, [], pixels(), ends_scene=ends_scene)


def _fail(reason: str) -> ExampleImages:
    raise BadExample(reason)
