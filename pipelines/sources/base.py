"""What every kind of SOURCE provides to a build."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from cropfeed.errors import BadExample
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example, ExampleImages, image_without_pixels
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.listing import Tree
from cropfeed.records.index import ValueType
from cropfeed.records.templates import Template
from cropfeed.results import Bad
from cropfeed.storage.base import File, Folder
from cropfeed.storage.local import DANGLING
from cropfeed.transforms.codecs.decode import Decoded, Decoding, Header
from cropfeed.transforms.codecs.profiles import require_same_colours

Name = str | tuple[str, ...]
"""A path, a key, or the values of the fields that an example's templates share."""


class Found(NamedTuple):
    example: Example | Bad | None
    """It is None for a frame that `every` skips, which a list may still name."""
    names: list[Name]
    """What a line of a list may call it."""


class Source(ABC):
    """Finds examples in three stages, which are `tasks`, `search` and `join`, and reads their images."""

    input_count = 0
    """How many input images an example comes with."""
    templates: tuple[str, ...] = ()
    value_types: Mapping[str, ValueType] = {}
    """The names and types of each `Example.values`."""
    list_fields: Template | None = None
    """Reads a line of a list as the values of the shared fields."""

    def __init__(self, tree: Tree, options: BuildOptions) -> None:
        self.tree, self.storage, self.address, self.options = tree, tree.storage, tree.address, options
        self.decoding = Decoding(
            options.grey,
            options.alpha,
            options.float_range,
            options.to_srgb,
            options.colour_matrix,
            options.colour_range,
            keep_channels=options.channels == "keep",
            yuv_size=options.yuv_size,
            yuv_format=options.yuv_format,
        )
        self.target_decoding = replace(self.decoding, develop_raw=options.develop_raw)

    def tasks(self) -> Iterator[Any]:
        """Divides the search into parts that different workers can do."""
        return self.tree.top_level()

    @abstractmethod
    def search(self, task: Any, counts: BuildCounts) -> Iterator[tuple[str, Any]]:
        """Yields what one task finds. Each item comes with a join key, which it shares with its partners."""

    @abstractmethod
    def join(self, items: list[Any]) -> Iterator[Found]:
        """Makes examples from all the items that have one join key."""

    @abstractmethod
    def read_headers(self, example: Example) -> list[Header]:
        """Gives the sizes of the inputs and then of the target, or raises `BadExample`."""

    @abstractmethod
    def decode(self, example: Example) -> list[Decoded]:
        """Gives the inputs and then the target, or raises `BadExample`."""

    def files_to_watch(self) -> Iterable[File | Folder]:
        """If none of these has changed, then no example has."""
        return self.tree.all_files()

    def sizes(self, example: Example) -> ExampleImages:
        """Gives images without pixels, which is enough to find wrong sizes before anything is decoded."""
        keeps, usual = self.decoding.keep_channels, self.decoding.channels
        *inputs, target = (
            image_without_pixels(height, width, channels if keeps and channels else usual, itemsize)
            for height, width, itemsize, channels in self.read_headers(example)
        )
        return ExampleImages(example, inputs, target, has_pixels=False)

    def pictures(self, example: Example) -> ExampleImages:
        """Decodes an example. The result has its `inputs` and its `target`, before any step of the recipe."""
        return self.images_from(example, self.decode(example))

    def images_from(self, example: Example, decoded: list[Decoded]) -> ExampleImages:
        *inputs, target = decoded
        images = ExampleImages(
            example,
            [one.image for one in inputs],
            target.image,
            input_file=inputs[0].file if len(inputs) == 1 else b"",
            target_file=target.file,
            has_several_frames=any(one.frames > 1 for one in decoded),
            was_composited=any(one.was_composited for one in decoded),
        )
        if inputs and not self.options.ignore_profiles:
            names, target_profile = images.names, target.read_profile()
            for name, one in zip(names, inputs, strict=False):
                require_same_colours(name, one.read_profile(), names[-1], target_profile)
        return images

    def loaders(self, examples: list[Example], threads: int) -> Iterator[tuple[Example, Callable[[], ExampleImages]]]:
        """For each example in order, yields a function that any thread may call to get its images."""
        return ((example, partial(self.pictures, example)) for example in examples)


def require_content(file: File) -> None:
    if file.stamp == DANGLING:
        raise BadExample("is a link that leads nowhere; fix or delete it")
    if not file.size:
        raise BadExample("is empty")
