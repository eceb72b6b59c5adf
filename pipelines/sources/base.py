"""What every kind of SOURCE provides to the one build graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from cropfeed.pipelines.build.steps import Pictures, sketch
from cropfeed.pipelines.counts import Tally
from cropfeed.pipelines.example import Bad, Example
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.listing import Tree
from cropfeed.pipelines.sources.selection import Name
from cropfeed.pipelines.sources.templates import Template
from cropfeed.storage.base import File, Folder
from cropfeed.transforms.codecs.decode import Decoded, decode_file
from cropfeed.transforms.codecs.profiles import require_same_colours

Found = tuple[Example | Bad, list[Name]]
"""An example or a fault, and the names by which a list may mean it."""


class Source(ABC):
    """Finds examples in three stages, each spread over workers, and reads their pixels."""

    input_count = 0
    """How many input images an example comes with."""
    templates: tuple[str, ...] = ()
    list_fields: Template | None = None
    """Reads a line of a list that is not a path."""

    def __init__(self, tree: Tree, options: BuildOptions) -> None:
        self.tree, self.storage, self.options = tree, tree.storage, options
        self.address, self._decoding = tree.address, options.decoding

    def tasks(self) -> Iterator[Any]:
        """Parts of the search that can go on apart."""
        return self.tree.top_level()

    def files_to_watch(self) -> Iterable[File | Folder]:
        """If none of these has changed, neither has any example."""
        return self.tree.all_files()

    @abstractmethod
    def members(self, task: File | Folder, tally: Tally) -> Iterator[tuple[str, Any]]:
        """What a task finds, each thing with the name of the place where it meets its partners."""

    @abstractmethod
    def join(self, members: list[Any]) -> Iterator[Found]:
        """What the members of one place make."""

    @abstractmethod
    def images(self, example: Example, sketches: bool) -> list[Decoded]:
        """The inputs and then the target; with `sketches`, only their sizes. Raises `BadExample`."""

    def _sketch(self, height: int, width: int, itemsize: int) -> Decoded:
        return Decoded(sketch(height, width, self._decoding.channels, itemsize))

    def _decoded(self, file: bytes) -> Decoded:
        return decode_file(file, self._decoding)

    def pictures(self, example: Example, sketches: bool = False) -> Pictures:
        return self._as_pictures(example, self.images(example, sketches))

    def loaders(self, examples: list[Example], threads: int) -> Iterator[tuple[Example, Callable[[], Pictures]]]:
        """For each example, in order, a call that any thread may make to get its pictures."""
        return ((example, partial(self.pictures, example)) for example in examples)

    def _as_pictures(self, example: Example, loaded: list[Decoded]) -> Pictures:
        *inputs, target = (one.image for one in loaded)
        names = ["its input", "its target"] if example.span else [file.path for file in example.files]
        if inputs and not self.options.ignore_profiles:
            *input_profiles, target_profile = (one.read_profile() for one in loaded)
            for place, profile in enumerate(input_profiles):
                name = "its input" if example.span else names[place]
                require_same_colours(name, profile, names[-1], target_profile)
        return Pictures(inputs, target, names, example.split == "train", loaded)
