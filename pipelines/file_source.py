"""Sources in which each image is a file: alone, paired by templates, or paired by a table."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from cropfeed.errors import BadExample
from cropfeed.pipelines.example import Bad, Example, split_of_path
from cropfeed.pipelines.listing import Tree, is_hidden, suffix_of
from cropfeed.pipelines.mailbox import Letter
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.pairing import Member, Pairing
from cropfeed.pipelines.selection import Name
from cropfeed.pipelines.source import Found, Source
from cropfeed.pipelines.tally import Tally
from cropfeed.pipelines.templates import Template
from cropfeed.records.local_storage import DANGLING
from cropfeed.records.storage import File, Folder
from cropfeed.transforms.decode import IMAGE_SUFFIXES, Decoded, probe


def is_image(path: str) -> bool:
    return suffix_of(path) in IMAGE_SUFFIXES and not is_hidden(path)


class EveryImage(Source):
    """Each image file is an example."""

    def members(self, task: File | Folder, tally: Tally) -> Iterator[tuple[str, Any]]:
        return ((file.path, file) for file in self._image_files(task, tally))

    def _image_files(self, task: File | Folder, tally: Tally) -> Iterator[File]:
        for file in self.tree.files(task):
            if is_image(file.path):
                yield file
            else:
                tally.count("passed_over", "hidden" if is_hidden(file.path) else "not images")

    def join(self, members: list[File]) -> Iterator[Found]:
        (file,) = members
        yield Example(file.path, split_of_path(file.path), (file,)), [file.path, file.path.rpartition(".")[0]]

    def images(self, example: Example, sketches: bool) -> list[Decoded]:
        images = []
        for file in example.files:
            try:
                if file.stamp == DANGLING:
                    raise BadExample("is a link that leads nowhere; mend or delete it")
                if not file.size:
                    raise BadExample("is empty")
                images.append(self._probe(file) if sketches else self._decode(file))
            except BadExample as error:
                if file.path == example.key:
                    raise
                raise BadExample(f"its partner {file.path} {error}") from error
        return images

    def _probe(self, file: File) -> Decoded:
        def read_header() -> Any:
            with self.storage.open(file) as opened:
                return probe(opened)

        return self._sketch(*self.storage.retrying(file.path, read_header))

    def _decode(self, file: File) -> Decoded:
        read = partial(self.storage.read_exactly, file.path, 0, file.size)
        return self._decoded(self.storage.retrying(file.path, read))


class TemplatedImages(EveryImage):
    """Templates pick the files, and their fields pair them."""

    def __init__(self, tree: Tree, options: BuildOptions, inputs: tuple[str, ...], target: str) -> None:
        super().__init__(tree, options)
        self._pairing = Pairing(inputs, target, whole_source=bool(options.split))
        self.input_count, self.templates = len(inputs), (*inputs, target)
        kinds = self._pairing.templates[-1].kinds
        self._listed = [number for number, name in enumerate(self._pairing.shared, 1) if name != "t"]
        fields = [f"{{{name}:{kinds[name]}}}" for name in self._pairing.shared if name != "t"]
        self.list_fields = Template.parse("/".join(fields))

    def members(self, task: File | Folder, tally: Tally) -> Iterator[tuple[str, Any]]:
        for file in self._image_files(task, tally):
            try:
                member = self._pairing.member(file)
            except BadExample as error:
                yield f"\0{file.path}", Bad(file.path, str(error))
                continue
            if member:
                tally.count("template_hits", self.templates[member.role])
                tally.note("matched", file.path)
                yield "\0".join(member.place), member
            else:
                tally.note("unmatched", file.path)

    def join(self, members: list[Any]) -> Iterator[Found]:
        first: Member | Bad = members[0]
        if isinstance(first, Bad):
            yield first, [first.key]
            return
        fields: Name = tuple(first.place[number] for number in self._listed)
        for made, files in self._pairing.join(members):
            yield made, [fields, *(file.path for file in files)]


class TabledPairs(EveryImage):
    """The rows of `--pairs` say which files belong together."""

    def __init__(self, tree: Tree, options: BuildOptions, rows: Letter[list[list[str]]], input_count: int) -> None:
        super().__init__(tree, options)
        self._rows, self.input_count = rows, input_count

    def files_to_watch(self) -> Iterator[File | Folder]:
        return filter(None, (self.storage.stat(path) for row in self.tasks() for path in self._relative(row)))

    def _relative(self, row: list[str]) -> tuple[str, ...]:
        return tuple(self.storage.relative(path) for path in row)

    def tasks(self) -> Iterator[list[str]]:
        return iter(self._rows.read())

    def members(self, task: Any, tally: Tally) -> Iterator[tuple[str, Any]]:
        paths = self._relative(task)
        yield paths[self.input_count // 2], paths

    def join(self, members: list[Any]) -> Iterator[Found]:
        paths, *rivals = sorted(set(members))
        key = paths[self.input_count // 2]
        files = [self.storage.retrying(path, partial(self.storage.stat, path)) for path in paths]
        made: Example | Bad
        if rivals:
            made = Bad(key, f"is in several rows of --pairs: with {paths[-1]} and with {rivals[0][-1]}")
        elif missing := [path for path, file in zip(paths, files, strict=True) if not isinstance(file, File)]:
            made = Bad(key, f"--pairs names {' and '.join(missing)}, and SOURCE has no such file")
        else:
            made = Example(key, split_of_path(paths[-1]), tuple(file for file in files if isinstance(file, File)))
        yield made, [*paths]
