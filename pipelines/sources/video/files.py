"""Files that each hold a clip, alone or in pairs. Each frame is an example, and a worker decodes only its own part."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from cropfeed.errors import BadExample
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example, ExampleImages, Frame, position_key
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Found, Name, Source, require_content
from cropfeed.pipelines.sources.containers.base import fail, naming_partner
from cropfeed.pipelines.sources.listing import Tree, is_hidden, suffix_of
from cropfeed.pipelines.sources.pairing import Pairing
from cropfeed.pipelines.sources.splits import split_of_path
from cropfeed.results import Bad
from cropfeed.storage.base import File, Folder
from cropfeed.transforms.codecs.decode import Decoded, Decoding, Header
from cropfeed.transforms.video.clips import read_clip, scan_clip
from cropfeed.transforms.video.frames import VIDEO_SUFFIXES, VideoIndex

_FrameReader = Generator[tuple[Callable[[], Decoded], bool], None, None]


def is_video(path: str) -> bool:
    return suffix_of(path) in VIDEO_SUFFIXES and not is_hidden(path)


class VideoFiles(Source):
    """Takes the files with these suffixes, which are videos, .yuv files, animations or TIFF stacks."""

    def __init__(
        self, tree: Tree, options: BuildOptions, suffixes: frozenset[str], inputs: Sequence[str], target: str | None
    ) -> None:
        super().__init__(tree, options)
        self._suffixes = suffixes
        self._pairing = Pairing(inputs, target, bool(options.split)) if target else None
        self.input_count, self.templates = len(inputs), (*inputs, target) if target else ()
        if self._pairing and inputs:
            self.value_types = self._pairing.value_types

    def search(self, task: File | Folder, counts: BuildCounts) -> Iterator[tuple[str, Any]]:
        files = self.tree.wanted_files(task, self._is_clip, "not videos", counts)
        if not self._pairing:
            yield from ((file.path, Example(file.path, split_of_path(file.path), (file,))) for file in files)
            return
        for one in self._pairing.match_all(files, counts):
            if isinstance(one, Bad):
                yield f"\0{one.key}", one
            elif self.input_count:
                yield "\0".join(one.join_key), one
            else:
                yield one.file.path, Example(one.file.path, one.split, (one.file,))

    def _is_clip(self, path: str) -> bool:
        return suffix_of(path) in self._suffixes and not is_hidden(path)

    def join(self, items: list[Any]) -> Iterator[Found]:
        first = items[0]
        if isinstance(first, Bad):
            yield Found(first, [first.key])
        elif isinstance(first, Example):
            yield from self._frames_of(first, "")
        else:
            assert self._pairing
            for clip, files in self._pairing.join(items):
                if isinstance(clip, Bad):
                    yield Found(clip, [file.path for file in files])
                else:
                    variant = next(item.variant for item in items if item.file == clip.files[0])
                    yield from self._frames_of(clip, "/".join(variant))

    def _frames_of(self, clip: Example, variant: str) -> Iterator[Found]:
        """Makes an example of each frame. The frames of a pair's files belong together by their numbers."""
        paths: list[Name] = [file.path for file in clip.files]
        name, every = clip.files[0].path, self.options.every
        try:
            videos = [self._scan(clip, role) for role in range(len(clip.files))]
            for file, video in zip(clip.files, videos, strict=True):
                if len(video.times) != len(videos[0].times):
                    raise BadExample(
                        f"has {len(videos[0].times)} frames, but its partner {file.path} has {len(video.times)}; "
                        "cut both to the frames that they share"
                    )
        except BadExample as error:
            yield Found(Bad(name, error.text), paths)
            return
        for number in range(len(videos[0].times)):
            key, example = position_key(name, number), None
            if number % every == 0:
                *inputs, frame = (_place_in(video, number, every) for video in videos)
                frame = frame._replace(clip=clip.files[-1].path, variant=variant, inputs=tuple(inputs))
                example = clip._replace(key=key, frame=frame)
            yield Found(example, [key, *paths])

    def _scan(self, clip: Example, role: int) -> VideoIndex:
        file = clip.files[role]

        def scan() -> VideoIndex:
            with self.storage.open(file, whole=True) as opened:
                return scan_clip(opened, file.path, self._decoding_of(role))

        with naming_partner(file, clip.files[0].path):
            require_content(file)
            return self.storage.retrying(file.path, scan)

    def _decoding_of(self, role: int) -> Decoding:
        is_input = role < self.input_count and not self.options.no_target
        return replace(self.decoding, input_scale=self.options.scale) if is_input else self.decoding

    def read_headers(self, example: Example) -> list[Header]:
        return [Header(*place.size) for place in _places_of(example)]

    def decode(self, example: Example) -> list[Decoded]:
        with ExitStack() as files:
            return [next(reader)[0]() for reader in self._open([example], 1, files)]

    def loaders(self, examples: list[Example], threads: int) -> Iterator[tuple[Example, Callable[[], ExampleImages]]]:
        for _, group in groupby(examples, lambda example: example.files):
            waiting = list(group)
            with ExitStack() as files:
                readers = self._open(waiting, threads, files)
                for done, example in enumerate(waiting):
                    try:
                        frames = [next(reader) for reader in readers]
                    except BadExample as error:
                        # The lost frames share one key, so that they are one bad example.
                        first, last = (_places_of(one)[-1].number for one in (example, waiting[-1]))
                        load = partial(fail, f"{error.text}; frames {first} to {last} are lost")
                        yield from ((one._replace(key=example.key), load) for one in waiting[done:])
                        break
                    yield example, partial(self._converted, example, frames)

    def _open(self, examples: list[Example], threads: int, files: ExitStack) -> list[_FrameReader]:
        """Returns a reader for each file that the examples share."""
        return [
            files.enter_context(closing(self._read(examples, role, threads))) for role in range(len(examples[0].files))
        ]

    def _read(self, examples: list[Example], role: int, threads: int) -> _FrameReader:
        file, times = examples[0].files[role], [_places_of(example)[role].times for example in examples]
        # Only the target is searched for cuts, since noise or blur in an input would cause false ones.
        is_target = role == self.input_count
        wanted, following = [time for time, _ in times], times[-1][1] if is_target else None
        with naming_partner(file, examples[0].files[0].path), self.storage.open(file, whole=True) as opened:
            decoding = self._decoding_of(role)
            yield from read_clip(opened, file.path, wanted, following, decoding, threads, is_target)

    def _converted(self, example: Example, frames: list[tuple[Callable[[], Decoded], bool]]) -> ExampleImages:
        images = self.images_from(example, [convert() for convert, _ in frames])
        return replace(images, ends_scene=frames[-1][1])


def _place_in(video: VideoIndex, number: int, every: int) -> Frame:
    following = video.times[number + every] if number + every < len(video.times) else None
    starts_group = bisect_right(video.keyframes, number) > bisect_right(video.keyframes, number - every)
    size = video.height, video.width, video.itemsize, video.channels
    return Frame("", "", number, (video.times[number], following), starts_group, size)


def _places_of(example: Example) -> list[Frame]:
    """Where the frame is in each of the example's files."""
    assert example.frame
    return [*example.frame.inputs, example.frame]
