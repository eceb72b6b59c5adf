"""The option `pages`, with which each page of a TIFF stack, or frame of an animation, is an example."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from cropfeed.errors import BadExample
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example, position_key
from cropfeed.pipelines.sources.base import Found, Source, require_content
from cropfeed.pipelines.sources.containers.base import ContainerSource, Decode, fail, naming_partner, position_in
from cropfeed.results import Bad
from cropfeed.storage.base import File, Folder
from cropfeed.transforms.codecs.sequence import ImageSequence


class Pages(ContainerSource):
    """Another source finds and pairs the files. Their pages then pair by number."""

    def __init__(self, files: Source) -> None:
        super().__init__(files.tree, files.options)
        self._files, self.input_count, self.templates = files, files.input_count, files.templates
        self.list_fields, self.value_types = files.list_fields, files.value_types

    def tasks(self) -> Iterator[Any]:
        return self._files.tasks()

    def files_to_watch(self) -> Iterable[File | Folder]:
        return self._files.files_to_watch()

    def search(self, task: Any, counts: BuildCounts) -> Iterator[tuple[str, Any]]:
        return self._files.search(task, counts)

    def join(self, items: list[Any]) -> Iterator[Found]:
        for whole, names in self._files.join(items):
            if isinstance(whole, Example):
                pages = self.storage.retrying(whole.key, partial(self._pages, whole))
                yield from (Found(page, [page.key, *names]) for page in pages)
            else:
                yield Found(whole, names)

    def _pages(self, whole: Example) -> list[Example | Bad]:
        pages: list[Example | Bad] = []
        try:
            with self._opened(whole, whole.key) as sequences:
                for number in range(len(sequences[0])):
                    key = position_key(whole.key, number)
                    try:
                        headers = _for_each(whole, whole.key, sequences, ImageSequence.header, number)
                        pages.append(whole._replace(key=key, headers=tuple(map(tuple, headers))))
                    except BadExample as error:
                        pages.append(Bad(key, error.text))
        except BadExample as error:
            return [Bad(whole.key, error.text)]
        return pages

    @contextmanager
    def _opened(self, example: Example, own_path: str) -> Iterator[list[ImageSequence]]:
        with ExitStack() as stack:
            sequences = []
            for file in example.files:
                with naming_partner(file, own_path):
                    require_content(file)
                    opened = stack.enter_context(self.storage.open(file))
                    sequences.append(stack.enter_context(ImageSequence(opened, self.decoding)))
            if len(set(map(len, sequences))) > 1:
                counts = (f"{len(one)} in {file.path}" for one, file in zip(sequences, example.files, strict=True))
                raise BadExample(f"has unequal numbers of pages, {' and '.join(counts)}, so they cannot be paired")
            yield sequences

    def _read(self, examples: list[Example]) -> Generator[Decode, None, None]:
        own_path = examples[0].key.rpartition("#")[0]
        with self._opened(examples[0], own_path) as sequences:
            for example in examples:
                # A sequence is for one thread, so the page is decoded here.
                try:
                    yield _for_each(example, own_path, sequences, ImageSequence.decode, position_in(example.key)).copy
                except BadExample as error:
                    yield partial(fail, error.text)


def _for_each(example: Example, own_path: str, sequences: list[ImageSequence], read: Any, number: int) -> list[Any]:
    results = []
    for file, sequence in zip(example.files, sequences, strict=True):
        with naming_partner(file, own_path):
            results.append(read(sequence, number))
    return results
